"""Every agent as a Stable-Baselines3 algorithm: `sb3.SLSTDQ("MlpPolicy", env).learn(10_000)`."""

try:
    import stable_baselines3  # noqa: F401
except ImportError as error:
    raise ImportError(
        "slstd_agents.sb3 needs Stable-Baselines3: install this project with its 'sb3' extra. "
        "The agents themselves, `learn` and `evaluate` work without it."
    ) from error

from slstd_agents import agents
from slstd_agents.sb3.algorithm import Algorithm


class SLSTDQ(Algorithm):
    """`slstd_agents.SLSTDQ` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.SLSTDQ


class NeuralLSTD(Algorithm):
    """`slstd_agents.NeuralLSTD` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.NeuralLSTD


class KTDQ(Algorithm):
    """`slstd_agents.KTDQ` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.KTDQ


class QLearning(Algorithm):
    """`slstd_agents.QLearning` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.QLearning


class FittedQ(Algorithm):
    """`slstd_agents.FittedQ` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.FittedQ


class LSPI(Algorithm):
    """`slstd_agents.LSPI` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.LSPI


class Planner(Algorithm):
    """`slstd_agents.Planner` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.Planner


class ActorCritic(Algorithm):
    """`slstd_agents.ActorCritic` as an SB3 algorithm. `Algorithm` lists the arguments."""

    agent_type = agents.ActorCritic


# By command-line name, as RL Zoo's `ALGOS` wants them.
ALGORITHMS = {cls.agent_type.kind: cls for cls in Algorithm.__subclasses__()}

__all__ = [
    "ALGORITHMS",
    "KTDQ",
    "LSPI",
    "SLSTDQ",
    "ActorCritic",
    "Algorithm",
    "FittedQ",
    "NeuralLSTD",
    "Planner",
    "QLearning",
]
