"""Second-order, derivative-free value learning for Gymnasium.

Importing this registers the `slstd/...` environments. All else loads when first used, which
keeps the command line quick to answer.
"""

import importlib
from typing import TYPE_CHECKING, Any

import slstd_envs  # noqa: F401

if TYPE_CHECKING:
    from slstd_agents import analysis, exploration, models, prediction, presets, rules, testing
    from slstd_agents import sb3 as sb3
    from slstd_agents.agents import (
        AGENTS,
        KTDQ,
        LSPI,
        SLSTDQ,
        ActorCritic,
        ActorPolicy,
        Agent,
        FittedQ,
        NeuralLSTD,
        PlannedPolicy,
        Planner,
        Policy,
        QAgent,
        QLearning,
    )
    from slstd_agents.logs import Transitions
    from slstd_agents.persistence.saving import load
    from slstd_agents.rollout.evaluation import Evaluation, evaluate
    from slstd_agents.settings import setting

__all__ = [
    "AGENTS",
    "KTDQ",
    "LSPI",
    "SLSTDQ",
    "ActorCritic",
    "ActorPolicy",
    "Agent",
    "Evaluation",
    "FittedQ",
    "NeuralLSTD",
    "PlannedPolicy",
    "Planner",
    "Policy",
    "QAgent",
    "QLearning",
    "Transitions",
    "analysis",
    "evaluate",
    "exploration",
    "load",
    "models",
    "prediction",
    "presets",
    "rules",
    "setting",
    "testing",
]

_MODULES = ("analysis", "exploration", "models", "prediction", "presets", "rules", "sb3", "testing")
_HOMES = {
    "Evaluation": "rollout.evaluation",
    "evaluate": "rollout.evaluation",
    "Transitions": "logs",
    "setting": "settings",
    "load": "persistence.saving",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'agents')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
