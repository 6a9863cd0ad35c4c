"""What a loop needs of an env, and that for one Gymnasium Env."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from slstd_agents.spaces.numbers import as_number

MAX_EPISODE_STEPS = 10_000
MASK = "action_mask"
_NUMBERS = (int, float, np.number, np.bool_)

Chooser = Callable[[Any, Any], Any]  # (obs, mask or None) -> action


class EnvStep(NamedTuple):
    """One true transition, in values that the env cannot change afterwards."""

    env_index: int  # which env of a vector env
    obs: Any
    action: Any
    reward: float
    next_obs: Any  # None if a vector env may have overwritten it
    terminated: bool
    truncated: bool
    next_mask: Any


class Runner(ABC):
    """Steps `num_envs` envs side by side. An episode that ends is followed by a new one."""

    def __init__(
        self,
        env: Any,
        num_envs: int,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
    ) -> None:
        self.env, self.num_envs = env, num_envs
        self.observation_space, self.action_space = observation_space, action_space

    @abstractmethod
    def reset(self, seed: int | None = None) -> None:
        """Start a new episode in every env."""

    @abstractmethod
    def step(self, choosers: Sequence[Chooser]) -> list[EnvStep]:
        """Call `env.step` once, with each env's action from its chooser."""

    def was_reset_elsewhere(self) -> bool:
        """Whether others have used the env since the last step, where it shows that."""
        return False


class EnvRunner(Runner):
    """One Gymnasium Env."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env, 1, env.observation_space, env.action_space)
        self._ended = True

    def reset(self, seed: int | None = None) -> None:
        obs, info = self.env.reset(seed=seed)
        self._obs, self._mask, self._ended = snapshot(obs), info.get(MASK), False

    def step(self, choosers: Sequence[Chooser]) -> list[EnvStep]:
        if self._ended:
            self.reset()
        obs = self._obs
        action = choosers[0](obs, self._mask)
        next_obs, reward, terminated, truncated, info = self.env.step(snapshot(action))
        if type(reward) is not float:
            reward = float(reward) if isinstance(reward, _NUMBERS) else as_number(reward, "reward")
        self._obs, self._mask = snapshot(next_obs), snapshot(info.get(MASK))
        self._ended = terminated or truncated
        return [EnvStep(0, obs, action, reward, self._obs, terminated, truncated, self._mask)]


def inner_envs(env: Any) -> list[gym.Env[Any, Any]]:
    """The single envs that a vector env steps in this process, if it has any."""
    return [] if isinstance(env, gym.Env) else getattr(env.unwrapped, "envs", [])


def runs_in_subprocesses(env: Any) -> bool:
    return hasattr(env.unwrapped, "processes")


def episode_cap(env: Any) -> int:
    """The length at which to cut episodes, so that a policy that never finishes is no hang.

    A spec can understate the env's time limit, so the cap is never under `MAX_EPISODE_STEPS`.
    """
    base, time_limits = env.unwrapped, [MAX_EPISODE_STEPS]
    for spec in base.get_attr("spec") if hasattr(base, "get_attr") else [env.spec]:
        if spec is not None:
            time_limits += spec.max_episode_steps, spec.kwargs.get("max_episode_steps")
    for each in inner_envs(env) or [env]:
        if isinstance(each, gym.Env) and each.has_wrapper_attr("_max_episode_steps"):
            time_limits.append(each.get_wrapper_attr("_max_episode_steps"))
    return int(max(filter(None, time_limits)))


def snapshot(value: Any) -> Any:
    """A copy that an env or a policy cannot change in place."""
    if type(value) is np.ndarray:
        return value.copy()
    if value is None or isinstance(value, _NUMBERS):
        return value
    if isinstance(value, dict):
        return {key: snapshot(part) for key, part in value.items()}
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    return copy.deepcopy(value)
