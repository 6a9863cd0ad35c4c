"""The papers' environments. Importing this package registers them with Gymnasium."""

import gymnasium as gym

from slstd_envs.chains import BairdStar, BoyanChain, ChainModel, TsitsiklisChain
from slstd_envs.pendulum import InvertedPendulum, Physics

__all__ = [
    "BairdStar",
    "BoyanChain",
    "ChainModel",
    "InvertedPendulum",
    "Physics",
    "TsitsiklisChain",
]

gym.register(
    "slstd/InvertedPendulum-v0", "slstd_envs.pendulum:InvertedPendulum", max_episode_steps=3000
)
gym.register(
    "slstd/InvertedPendulumContinuous-v0",
    "slstd_envs.pendulum:InvertedPendulum",
    max_episode_steps=3000,
    kwargs={"continuous": True},
)
gym.register("slstd/TsitsiklisChain-v0", "slstd_envs.chains:TsitsiklisChain")
gym.register("slstd/BoyanChain-v0", "slstd_envs.chains:BoyanChain")
gym.register("slstd/BairdStar-v0", "slstd_envs.chains:BairdStar")
