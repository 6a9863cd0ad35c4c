"""Agents and models by name, with their settings."""

import dataclasses
import inspect
import json
import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from slstd_agents import exploration, limits, models
from slstd_agents.agents import AGENTS, Agent, QAgent, memoryless
from slstd_agents.harness.assignments import Call, known_name, require_known
from slstd_agents.harness.tables import aligned
from slstd_agents.harness.tasks import Task
from slstd_agents.harness.user_code import split_reference
from slstd_agents.learners.tabular.learner import TableLearner
from slstd_agents.models.bases import Basis
from slstd_agents.settings import Component, is_ours
from slstd_agents.spaces import ObservationCodec, is_continuous

DEFAULT_AGENT, CONTINUOUS_AGENT = "fitted-q", "planner"
AgentChoice = str | type[Agent]  # a built-in agent's name, `module:Class`, or the class itself
SHARED_LEARNER = "the tabular learner, which all least-squares agents share on a Table"

_BASES = ("RandomFeatures", "Nystroem", "RBFGrid", "Fourier", "TileCoding", "Raw")
_MODELS: dict[str, Any] = {name: getattr(models, name) for name in (*_BASES, "MLP", "Table")}
_LISTED = _MODELS | {"LinearDecay": exploration.LinearDecay}
_CALLABLE = _LISTED | {"Linear": models.Linear}  # in the value of a setting
# The meanings of the models' settings that are lists.
_UNRANGED = {
    "low": "the grid's lower corner; by default the space's, or the data's",
    "high": "the grid's upper corner",
    "width": "σ; by default the distance between neighbours",
    "hidden": "the widths of the hidden layers",
}


def agent_class(agent: AgentChoice) -> type[Agent]:
    found: object = agent
    if isinstance(agent, str):
        module, name = split_reference(agent)
        known = AGENTS if module is None else dict(inspect.getmembers(module, inspect.isclass))
        found = known[known_name(name, known, "there is no agent")]
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise TypeError(f"{agent!r} is not a subclass of slstd_agents.Agent")
    return found


def best_agent(
    observation_space: gym.Space[Any], action_space: gym.Space[Any], settings: Mapping[str, Any]
) -> str:
    """The agent for a user who names none."""
    usual, continuous = (_meanings(AGENTS[name]) for name in (DEFAULT_AGENT, CONTINUOUS_AGENT))
    # A setting that both have may mean something else to each, as `epsilon` does.
    given = settings.keys() - {"gamma", "memory"}
    is_usual_meant = given & usual.keys() and not given & (continuous.keys() - usual.keys())
    suits = (
        is_continuous(action_space)
        and math.prod(action_space.shape or ()) <= limits.ACTUATORS
        and ObservationCodec(observation_space).states is None
        and not is_usual_meant
    )
    return CONTINUOUS_AGENT if suits else DEFAULT_AGENT


def build_agent(
    agent: AgentChoice,
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    settings: Mapping[str, Any],
    seed: int,
) -> Agent:
    """`settings` are the agent's own, `gamma` and `model`, as objects or as they were parsed."""
    kind = agent_class(agent)
    require_known(settings, _meanings(kind), f"{kind.__name__} has no setting")
    built = {
        key: build_model(value) if key == "model" else _build(value)
        for key, value in settings.items()
    }
    return kind(observation_space, action_space, seed=seed, **built)


def uses_shared_learner(agent: object) -> bool:
    """Whether the agent's own method gives way to `SHARED_LEARNER`."""
    learner = getattr(agent, "learner", None)
    return isinstance(learner, TableLearner) and not learner.table.rate  # which Q-learning has


def build_model(value: Any) -> Any:
    """The model that a name or a `Call` describes. A basis stands for a linear model on it."""
    model = _build(Call(value, (), {}) if isinstance(value, str) else value)
    return models.Linear(model) if isinstance(model, Basis) else model


def _build(value: Any) -> Any:
    if not isinstance(value, Call):
        return value
    own = {name: kind for name, kind in Component.types.items() if not is_ours(kind)}
    known = _CALLABLE | own  # a user's schedules and exploration rules, once imported
    kind = known[known_name(value.name, known, "there is no model")]
    require_known(value.keywords, _meanings(kind), f"{value.name} has no setting")
    keywords = {key: _build(each) for key, each in value.keywords.items()}
    return kind(*map(_build, value.arguments), **keywords)


def _meanings(kind: Any) -> dict[str, str]:
    """The meaning of each setting of an agent's or a model's class."""
    meanings = {}
    if issubclass(kind, Agent):
        meanings = {"gamma": "the discount"}
        if issubclass(kind, QAgent):
            meanings["model"] = "the model of the values"
        meanings["memory"] = "past steps to remember, or auto"
        kind = kind.settings_type
    for field in dataclasses.fields(kind):
        meanings[field.name] = field.metadata.get("doc") or _UNRANGED.get(field.name, "")
        if choices := field.metadata.get("rules", {}).get("choices"):
            meanings[field.name] += f": {', '.join(choices)}"
    return meanings


def settings_of(agent: Any) -> dict[str, Any]:
    """Every setting in use, defaults included, as JSON values. An object becomes its `repr`."""
    model = {"model": agent.model} if isinstance(memoryless(agent), QAgent) else {}
    settings = {"gamma": agent.gamma, **model, "memory": None, **agent.settings.as_dict()}
    return json.loads(json.dumps(settings, default=repr))


def describe_choices() -> str:
    return "\n\n".join(
        aligned([(title, ""), *((name, _summary(kind)) for name, kind in kinds.items())])
        for title, kinds in (("Agent", AGENTS), ("Model", _MODELS))
    )


def describe_settings(name: str, env_id: str | None, env_args: Mapping[str, Any]) -> str:
    """The settings of an agent or a model, with their meanings and their defaults on an env."""
    if ":" not in name:
        name = known_name(name, AGENTS | _LISTED, "there is no agent or model")
    if kind := _LISTED.get(name):
        defaults, footer = vars(kind()), ""
    else:
        kind = agent_class(name)
        example = "CartPole-v1" if issubclass(kind, QAgent) else "Pendulum-v1"
        with Task(env_id or example, env_args).make() as env:
            agent = build_agent(kind, env.observation_space, env.action_space, {}, 0)
        defaults = settings_of(agent)
        model = defaults.pop("model", None)  # too long for a column
        footer = f"\n\nmodel={model}" if model else ""
    shown = {key: f"{x:g}" if isinstance(x, float) else x for key, x in defaults.items()}
    rows = [(key, shown[key], doc) for key, doc in _meanings(kind).items() if key in shown]
    return f"{_summary(kind)}\n\n{aligned([('Setting', 'Default', 'Meaning'), *rows])}{footer}"


def _summary(kind: type) -> str:
    return str(inspect.getdoc(kind)).partition("\n")[0]
