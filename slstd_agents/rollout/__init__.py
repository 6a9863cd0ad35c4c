"""Running any policy in any kind of env. Learning, evaluating and collecting all step here."""

from slstd_agents.rollout.claims import apart_from_training, training_in
from slstd_agents.rollout.policies import as_function, own_seed
from slstd_agents.rollout.runners import Chooser, EnvStep, Runner, episode_cap, snapshot
from slstd_agents.rollout.vectors import VecEnvRunner, runner_for

__all__ = [
    "Chooser",
    "EnvStep",
    "Runner",
    "VecEnvRunner",
    "apart_from_training",
    "as_function",
    "episode_cap",
    "own_seed",
    "runner_for",
    "snapshot",
    "training_in",
]
