"""SB3's and RL Zoo's ways of giving settings, as an agent's keyword arguments."""

from contextlib import suppress
from typing import Any

from slstd_agents.agents import Agent, QAgent, memoryless
from slstd_agents.models import MLP
from slstd_agents.settings import suggest


def agent_arguments(
    kind: type[Agent], policy_kwargs: dict[str, Any] | None, given: dict[str, Any]
) -> dict[str, Any]:
    arguments = {name: _plain(name, value) for name, value in given.items()}
    if not policy_kwargs:
        return arguments
    if not issubclass(kind, QAgent):
        raise ValueError(f"{kind.__name__} has no network, so leave out policy_kwargs")
    if set(policy_kwargs) != {"net_arch"} or "model" in arguments:
        raise ValueError(
            "policy_kwargs takes only net_arch, in place of model=MLP(hidden), since there is no "
            f"torch policy; got {policy_kwargs}"
        )
    return arguments | {"model": MLP(policy_kwargs["net_arch"])}


def require_unchanged(agent: Any, arguments: dict[str, Any]) -> None:
    """RL Zoo repeats the settings when it loads. What was learned depends on them."""
    model = {"model": agent.model} if isinstance(memoryless(agent), QAgent) else {}
    saved = {"gamma": agent.gamma, **model, "memory": None, **agent.settings.as_dict()}
    for name, value in arguments.items():
        if name not in saved:
            raise TypeError(f"load has no argument {name!r}. {suggest(name, saved)}")
        if value != saved[name]:
            raise ValueError(
                f"the saved agent learned with {name}={saved[name]!r}, which cannot change to "
                f"{value!r}. Leave it out, or train a new agent."
            )


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, str):  # YAML reads 1e-3 as text
        with suppress(ValueError):
            return float(value)
    if name == "learning_rate" and callable(value):  # RL Zoo makes a schedule even of a constant
        if value(1.0) != value(0.0):
            raise ValueError("learning_rate must be a number: schedules are not supported")
        return value(1.0)
    return value
