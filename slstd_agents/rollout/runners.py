"""What a loop needs of an env, and that for one Gymnasium Env."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from slstd_agents.rollout.masks import MaskSource
from slstd_agents.rollout.old_api import explain_step, explaining_reset
from slstd_agents.rollout.wrappers import attribute_of_each, runs_in_subprocesses
from slstd_agents.spaces.masks import MASK
from slstd_agents.spaces.numbers import as_number

MAX_EPISODE_STEPS = 10_000
_NUMBERS = (int, float, np.number, np.bool_)

Chooser = Callable[[Any, Any], Any]  # (obs, mask or None) -> action


class EnvStep(NamedTuple):
    """One true transition, in values that the env cannot change afterwards."""

    env_index: int  # which env of a vector env
    obs: Any
    action: Any
    reward: float
    next_obs: Any  # None if a vector env may have overwritten it, or its mask
    terminated: bool
    truncated: bool
    next_mask: Any  # a flag for each action, or None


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
        self._source = MaskSource(env, observation_space, action_space)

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
        with explaining_reset():
            obs, info = self.env.reset(seed=seed)
            self._look(obs, info, False)
        self._ended = False

    def step(self, choosers: Sequence[Chooser]) -> list[EnvStep]:
        if self._ended:
            self.reset()
        obs = self._obs
        action = choosers[0](obs, self._mask)
        try:
            next_obs, reward, terminated, truncated, info = self.env.step(snapshot(action))
        except ValueError as error:
            explain_step(error)
            raise
        if type(reward) is not float:
            reward = float(reward) if isinstance(reward, _NUMBERS) else as_number(reward, "reward")
        mask = self._look(next_obs, info, terminated)
        self._ended = terminated or truncated
        return [EnvStep(0, obs, action, reward, self._obs, terminated, truncated, mask)]

    def _look(self, obs: Any, info: Mapping[str, Any], terminated: bool) -> Any:
        """Keep the observation and its mask, and return the mask with a flag for each action."""
        source = self._source
        self._obs, self._mask = snapshot(obs), info.get(MASK)
        if source.looks_beyond_info:
            answer = None if terminated else source.ask([0]).get(0)
            self._mask = source.settle(self._obs, snapshot(self._mask), answer)
        elif self._mask is None:
            return None
        else:
            self._mask = snapshot(self._mask)
        return source.forms.by_action(self._mask)


def episode_cap(env: Any) -> int:
    """The length at which to cut episodes, so that a policy that never finishes is no hang.

    A spec can understate the env's time limit, so the cap is never under `MAX_EPISODE_STEPS`.
    """
    time_limits = [MAX_EPISODE_STEPS, *attribute_of_each(env, "_max_episode_steps")]
    # A spec holds its wrappers' arguments, which a process may die trying to pickle.
    specs = [] if runs_in_subprocesses(env) else attribute_of_each(env, "spec")
    for spec in filter(None, specs or [getattr(env.unwrapped, "spec", None)]):
        time_limits += spec.max_episode_steps, spec.kwargs.get("max_episode_steps")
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
