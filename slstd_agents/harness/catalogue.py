"""Agents and models by name, with their settings."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym

from slstd_agents import models
from slstd_agents.agents import AGENTS, Agent
from slstd_agents.harness.assignments import Call, parse_value
from slstd_agents.harness.peers import PEERS
from slstd_agents.harness.tables import aligned
from slstd_agents.models.bases import Basis
from slstd_agents.settings import suggest

_MODELS = (
    *("RandomFeatures", "Nystroem", "RBFGrid", "Fourier", "TileCoding", "Raw"),
    *("MLP", "Table"),
)
# The meanings of the models' settings that are lists.
_UNRANGED = {
    "low": "the grid's lower corner; by default the space's, or the data's",
    "high": "the grid's upper corner",
    "width": "σ; by default the distance between neighbours",
    "hidden": "the widths of the hidden layers",
}


def agent_name(name: str, *, others: Iterable[str] = ()) -> str:
    """The command-line name for `name`, which may also be written as the class's."""
    known = [*AGENTS, *others]
    if found := _match(name, known):
        return found
    if name.lower() in PEERS:
        raise ValueError(f"{name} is Stable-Baselines3's, and runs only in a comparison")
    raise ValueError(f"there is no agent {name!r}. {suggest(name, known)}")


def build_agent(
    name: str,
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    settings: Mapping[str, Any],
    seed: int,
) -> Agent:
    """`settings` are the agent's own, `gamma` and `model`."""
    name, settings = agent_name(name), dict(settings)
    fields = dataclasses.fields(AGENTS[name].settings_type)
    known = ["gamma", "model", *(field.name for field in fields)]
    for key in settings:
        if key == "seed":
            raise TypeError("the seed is not a setting: it has an option of its own")
        if key not in known:
            raise TypeError(f"{name} has no setting {key!r}. {suggest(key, known)}")
    if "model" in settings:
        settings["model"] = build_model(settings["model"])
    return AGENTS[name](observation_space, action_space, seed=seed, **settings)


def build_model(value: Any) -> Any:
    """The model that a name or a `Call` describes. A basis stands for a linear model on it."""
    if isinstance(value, str):
        parsed = parse_value(value)
        if "(" in value and not isinstance(parsed, Call):
            raise ValueError(f"cannot read the model {value!r}: write it as Fourier(order=5)")
        value = parsed if isinstance(parsed, Call) else Call(value, (), {})
    if not isinstance(value, Call):
        return value
    name = _match(value.name, ["Linear", *_MODELS])
    if name is None:
        raise ValueError(f"there is no model {value.name!r}. {suggest(value.name, _MODELS)}")
    if name == "Linear":
        bases = [*value.arguments, *value.keywords.values()]
        model = build_model(bases[0]) if len(bases) == 1 else None
        if not isinstance(model, models.Linear):
            raise ValueError("Linear takes one basis, as in Linear(Fourier(order=5))")
        return model
    kind = getattr(models, name)
    known = [field.name for field in dataclasses.fields(kind)]
    for key in value.keywords:
        if key not in known:
            hint = suggest(key, known) if known else "It has none."
            raise TypeError(f"{name} has no setting {key!r}. {hint}")
    model = kind(*value.arguments, **value.keywords)
    return models.Linear(model) if isinstance(model, Basis) else model


def settings_of(agent: Agent) -> dict[str, Any]:
    """Every setting in use, defaults included, as JSON values."""
    return {"gamma": agent.gamma, "model": repr(agent.model), **dataclasses.asdict(agent.settings)}


def describe_choices() -> str:
    agents = [(name, _summary(kind)) for name, kind in AGENTS.items()]
    kinds = [(name, _summary(getattr(models, name))) for name in _MODELS]
    return f"{aligned([('Agent', ''), *agents])}\n\n{aligned([('Model', ''), *kinds])}"


def describe_settings(name: str, env: gym.Env) -> str:
    """The settings of an agent or a model, with their meanings and their defaults on `env`."""
    header = ("Setting", "Default", "Meaning")
    if model := _match(name, _MODELS):
        kind = getattr(models, model)
        return f"{inspect.getdoc(kind)}\n\n{aligned([header, *_field_rows(kind())])}"
    name = agent_name(name, others=_MODELS)
    agent = build_agent(name, env.observation_space, env.action_space, {}, 0)
    rows = [header, ("gamma", agent.gamma, "the discount"), *_field_rows(agent.settings)]
    return f"{_summary(type(agent))}\n\n{aligned(rows)}\n\nmodel={agent.model}"


def _field_rows(settings: Any) -> list[tuple[str, Any, str]]:
    rows = []
    for field in dataclasses.fields(settings):
        value, meaning = getattr(settings, field.name), field.metadata.get("doc")
        meaning = meaning or _UNRANGED.get(field.name, "")
        if choices := field.metadata.get("rules", {}).get("choices"):
            meaning += f": {', '.join(choices)}"
        rows.append((field.name, f"{value:g}" if isinstance(value, float) else value, meaning))
    return rows


def _summary(kind: type) -> str:
    return str(inspect.getdoc(kind)).partition("\n")[0]


def _match(name: str, known: Iterable[str]) -> str | None:
    def letters(word: str) -> str:
        return word.lower().replace("-", "").replace("_", "")

    return next((other for other in known if letters(other) == letters(name)), None)
