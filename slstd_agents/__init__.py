"""Second-order, derivative-free value learning for Gymnasium.

Importing this registers the `slstd/...` environments. All else loads when first used, which
keeps the command line quick to answer.
"""

import slstd_envs  # noqa: F401
lazy from slstd_agents import analysis, exploration, models, prediction, presets, rules, testing
lazy from slstd_agents import sb3 as sb3
lazy from slstd_agents.agents import (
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
    RememberingAgent,
    RememberingPolicy,
)
lazy from slstd_agents.logs import Transitions
lazy from slstd_agents.persistence.saving import load
lazy from slstd_agents.prediction.assessment import Assessment, assess
lazy from slstd_agents.rollout.evaluation import Evaluation, evaluate
lazy from slstd_agents.settings import setting

__all__ = [
    "AGENTS",
    "KTDQ",
    "LSPI",
    "SLSTDQ",
    "ActorCritic",
    "ActorPolicy",
    "Agent",
    "Assessment",
    "Evaluation",
    "FittedQ",
    "NeuralLSTD",
    "PlannedPolicy",
    "Planner",
    "Policy",
    "QAgent",
    "QLearning",
    "RememberingAgent",
    "RememberingPolicy",
    "Transitions",
    "analysis",
    "assess",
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


def __dir__() -> list[str]:
    return __all__  # without `sb3`, which a tool that lists members could not import
