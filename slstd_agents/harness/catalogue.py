"""Agents and models by name, with their settings."""

import dataclasses
import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

import gymnasium as gym

from slstd_agents import exploration, models
from slstd_agents.agents import AGENTS, Agent
from slstd_agents.harness.assignments import Call, parse_value, require_known
from slstd_agents.harness.peers import PEERS
from slstd_agents.harness.tables import aligned
from slstd_agents.harness.user_code import split_reference
from slstd_agents.models.bases import Basis
from slstd_agents.settings import suggest

DEFAULT_AGENT = "fitted-q"
AgentChoice = str | type[Agent]  # a built-in agent's name, `module:Class`, or the class itself

_MODELS: dict[str, Any] = {
    name: getattr(models, name)
    for name in (
        *("RandomFeatures", "Nystroem", "RBFGrid", "Fourier", "TileCoding", "Raw"),
        *("MLP", "Table"),
    )
}
_CALLABLE = _MODELS | {"LinearDecay": exploration.LinearDecay}  # in the value of a setting
# The meanings of the models' settings that are lists.
_UNRANGED = {
    "low": "the grid's lower corner; by default the space's, or the data's",
    "high": "the grid's upper corner",
    "width": "σ; by default the distance between neighbours",
    "hidden": "the widths of the hidden layers",
}


def agent_class(agent: AgentChoice, *, others: Iterable[str] = ()) -> type[Agent]:
    """The class that `agent` stands for. An error also offers `others`, the caller's own names."""
    found: object = agent
    if isinstance(agent, str):
        module, name = split_reference(agent)
        if module is None:
            if match(name, PEERS):
                raise ValueError(f"{name} is Stable-Baselines3's, and runs only in a comparison")
            found, known = AGENTS.get(match(name, AGENTS) or name), [*AGENTS, *others]
        else:
            found = getattr(module, name, None)
            known = [key for key, _ in inspect.getmembers(module, is_agent_class)]
        if found is None:
            hint = suggest(name, known) if known else "That module has none."
            raise ValueError(f"there is no agent {agent!r}. {hint}")
    if not is_agent_class(found):
        raise TypeError(f"{agent!r} is not a subclass of slstd_agents.Agent")
    return found


def is_agent_class(value: object) -> TypeGuard[type[Agent]]:
    return isinstance(value, type) and issubclass(value, Agent)


def build_agent(
    agent: AgentChoice,
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    settings: Mapping[str, Any],
    seed: int,
) -> Agent:
    """`settings` are the agent's own, `gamma` and `model`, as objects or as they were parsed."""
    kind = agent_class(agent)
    if "seed" in settings:
        raise TypeError("the seed is not a setting: it has an option of its own")
    require_known(settings, list_settings(kind), f"{kind.__name__} has no setting")
    built = {
        key: build_model(value) if key == "model" else build_object(value)
        for key, value in settings.items()
    }
    return kind(observation_space, action_space, seed=seed, **built)


def build_object(value: Any) -> Any:
    """The object that a `Call` describes. Any other value stands for itself."""
    if not isinstance(value, Call):
        return value
    name = match(value.name, _CALLABLE)
    if name is None:
        raise ValueError(f"there is no model {value.name!r}. {suggest(value.name, _CALLABLE)}")
    require_known(value.keywords, list_settings(_CALLABLE[name]), f"{name} has no setting")
    keywords = {key: build_object(each) for key, each in value.keywords.items()}
    return _CALLABLE[name](*map(build_object, value.arguments), **keywords)


def build_model(value: Any) -> Any:
    """The model that a name or a `Call` describes. A basis stands for a linear model on it."""
    if isinstance(value, str):
        parsed = parse_value(value)
        if "(" in value and not isinstance(parsed, Call):
            raise ValueError(f"cannot read the model {value!r}: write it as Fourier(order=5)")
        value = parsed if isinstance(parsed, Call) else Call(value, (), {})
    if isinstance(value, Call) and match(value.name, ["Linear"]):
        bases = [*value.arguments, *value.keywords.values()]
        if len(bases) != 1 or not isinstance(model := build_model(bases[0]), models.Linear):
            raise ValueError("Linear takes one basis, as in Linear(Fourier(order=5))")
        return model
    model = build_object(value)
    return models.Linear(model) if isinstance(model, Basis) else model


def list_settings(kind: Any) -> dict[str, str]:
    """The meaning of each setting of an agent's or a model's class."""
    meanings = {}
    if issubclass(kind, Agent):
        meanings = {"gamma": "the discount", "model": "the model of the values"}
        kind = kind.settings_type
    for field in dataclasses.fields(kind):
        meanings[field.name] = field.metadata.get("doc") or _UNRANGED.get(field.name, "")
        if choices := field.metadata.get("rules", {}).get("choices"):
            meanings[field.name] += f": {', '.join(choices)}"
    return meanings


def settings_of(agent: Agent) -> dict[str, Any]:
    """Every setting in use, defaults included, as JSON values. An object becomes its `repr`."""
    settings = {"gamma": agent.gamma, "model": getattr(agent, "model", None)}
    settings |= agent.settings.as_dict()
    return json.loads(json.dumps(settings, default=repr))


def describe_choices() -> str:
    return "\n\n".join(
        aligned([(title, ""), *((name, _summary(kind)) for name, kind in kinds.items())])
        for title, kinds in (("Agent", AGENTS), ("Model", _MODELS))
    )


def describe_settings(name: str, env: gym.Env) -> str:
    """The settings of an agent or a model, with their meanings and their defaults on `env`."""
    if model := match(name, _CALLABLE):
        kind = _CALLABLE[model]
        return f"{inspect.getdoc(kind)}\n\n{_settings_table(kind, vars(kind()))}"
    kind = agent_class(name, others=_CALLABLE)
    defaults = settings_of(build_agent(kind, env.observation_space, env.action_space, {}, 0))
    model = defaults.pop("model")  # too long for a column
    return f"{_summary(kind)}\n\n{_settings_table(kind, defaults)}\n\nmodel={model}"


def _settings_table(kind: type, defaults: Mapping[str, Any]) -> str:
    shown = {key: f"{x:g}" if isinstance(x, float) else x for key, x in defaults.items()}
    rows = [(key, shown[key], doc) for key, doc in list_settings(kind).items() if key in shown]
    return aligned([("Setting", "Default", "Meaning"), *rows])


def _summary(kind: type) -> str:
    return str(inspect.getdoc(kind)).partition("\n")[0]


def match(name: str, known: Iterable[str]) -> str | None:
    """The known name that differs from `name` at most in case, hyphens and underscores."""

    def letters(word: str) -> str:
        return word.lower().replace("-", "").replace("_", "")

    return next((other for other in known if letters(other) == letters(name)), None)
