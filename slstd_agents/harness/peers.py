"""Stable-Baselines3's DQN, PPO and SAC, set up as RL Zoo tunes them, to compare our agents with."""

import importlib.util
import json
import operator
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
lazy from stable_baselines3 import DQN, PPO, SAC
lazy from stable_baselines3.common.env_util import make_vec_env
lazy from stable_baselines3.common.vec_env import VecNormalize

from slstd_agents.spaces import is_continuous
from slstd_agents.spaces.parts import ARRAY_SPACES

PEERS = ("dqn", "ppo", "sac")

EnvSource = str | EnvSpec | Callable[[], gym.Env]


def zoo_settings(name: str, env_id: str | None) -> dict[str, Any]:
    """RL Zoo's settings for a peer on a task; empty where we ship none."""
    if name not in PEERS:
        raise ValueError(f"Unknown peer {name!r}: choose one of {', '.join(PEERS)}.")
    settings = json.loads(Path(__file__).with_name("zoo_settings.json").read_text())
    return settings[name].get(env_id, {})


def require_able(name: str, env: gym.Env, *, runs_here: bool = True) -> None:
    """Refuse a peer that cannot take the env's spaces, or that is not installed where it runs."""
    observations, actions = env.observation_space, env.action_space
    if name == "dqn" and not isinstance(actions, gym.spaces.Discrete):
        raise ValueError(f"dqn needs Discrete actions, but the env has {actions}. Use ppo.")
    if name == "sac" and not is_continuous(actions):
        raise ValueError(f"sac needs a Box of float actions, but the env has {actions}. Use ppo.")
    is_unbounded = isinstance(actions, gym.spaces.Box) and not actions.is_bounded()
    if is_unbounded or not isinstance(actions, ARRAY_SPACES):
        raise ValueError(f"{name} needs actions in one bounded array, but the env has {actions}")
    parts = observations.values() if isinstance(observations, gym.spaces.Dict) else [observations]
    if not all(isinstance(part, ARRAY_SPACES) for part in parts):
        raise ValueError(
            f"{name} cannot take observations in {observations}. "
            "Wrap the env in gymnasium.wrappers.FlattenObservation."
        )
    if runs_here and importlib.util.find_spec("stable_baselines3") is None:
        raise ImportError(f"{name} needs Stable-Baselines3: install slstd's 'sb3' extra")


class Peer:
    """SB3's `dqn`, `ppo` or `sac` on an env: an id, an `EnvSpec` or a function that makes one.

    Attributes:
        model: The SB3 algorithm.
        zoo_steps: The length of run that RL Zoo tuned for. None if it runs on SB3's defaults.
    """

    def __init__(self, name: str, env: EnvSource, *, seed: int | None = None) -> None:
        make_env = env if callable(env) else partial(gym.make, env)
        with make_env() as probe:
            settings = zoo_settings(name, probe.spec.id if probe.spec else None)
            require_able(name, probe)
            has_dict_observations = isinstance(probe.observation_space, gym.spaces.Dict)

        self.zoo_steps: int | None = settings.pop("n_timesteps", None)
        for key in settings.pop("linear_decay", []):
            settings[key] = partial(operator.mul, settings[key])  # by the part of the run left
        self._envs = make_vec_env(make_env, n_envs=settings.pop("n_envs", 1), seed=seed)
        if settings.pop("normalize", False):
            self._envs = VecNormalize(self._envs, gamma=settings["gamma"])
        policy = "MultiInputPolicy" if has_dict_observations else "MlpPolicy"
        algorithm = {"dqn": DQN, "ppo": PPO, "sac": SAC}[name]
        self.model = algorithm(policy, self._envs, seed=seed, device="cpu", **settings)

    def train(self, steps: int, *, every: int, check: Callable[[int], bool | None]) -> int:
        """Train for `steps` steps and return how many were taken.

        `check(steps_so_far)` is called each time a multiple of `every` is passed, and stops the
        run by returning False. Exploration and learning-rate schedules keep the length that
        RL Zoo tuned, so a shorter run is the start of the tuned one.
        """
        next_check = every

        def on_step(_locals: dict[str, Any], _globals: dict[str, Any]) -> bool:
            nonlocal next_check
            taken = self.model.num_timesteps
            if taken >= next_check:
                next_check = (taken // every + 1) * every
                if check(taken) is False:
                    return False
            return taken < steps

        self.model.learn(max(steps, self.zoo_steps or 0), callback=on_step)
        return self.model.num_timesteps

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        """The current policy's action for a raw observation or a batch of them."""
        normalizer = self.model.get_vec_normalize_env()
        if normalizer is not None:
            observation = normalizer.normalize_obs(observation)
        return self.model.predict(observation, state, episode_start, deterministic)

    def close(self) -> None:
        """Close the training environments."""
        self._envs.close()
