"""True transitions from vector envs, each of which hides an episode's end in its own way."""

from collections.abc import Sequence
from operator import call
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from slstd_agents.rollout.runners import (
    MASK,
    Chooser,
    EnvRunner,
    EnvStep,
    Runner,
    inner_envs,
    runs_in_subprocesses,
    snapshot,
)

_Info = dict[str, Any] | list[dict[str, Any]]  # a list under the wrapper `DictInfoToList`


def runner_for(env: object) -> Runner:
    """The runner for a Gymnasium Env, a Gymnasium vector env or an SB3 VecEnv."""
    if isinstance(env, gym.Env):
        return EnvRunner(env)
    if isinstance(env, VectorEnv):
        return VectorEnvRunner(env)
    if hasattr(env, "step_wait") and hasattr(env, "num_envs"):
        return VecEnvRunner(env)
    raise TypeError(
        "env must be a Gymnasium Env (as gym.make gives), a Gymnasium vector env or a "
        f"Stable-Baselines3 VecEnv; got {env!r}"
    )


class _ResettingRunner(Runner):
    """For envs that may reset within `step`.

    Neither Gymnasium nor SB3 copies an episode's last observation before that reset, so an env
    that reuses its array overwrites it. In this process we copy it in time; in another we cannot.
    """

    def __init__(self, env: Any, *spaces: gym.Space[Any]) -> None:
        super().__init__(env, env.num_envs, *spaces)
        self._base = env.unwrapped
        self._copying = [_CopyAtEnd(inner) for inner in inner_envs(env)]
        self._is_remote = runs_in_subprocesses(env)

    def _step_and_reset(self, actions: np.ndarray) -> Any:
        if not self._copying:
            return self.env.step(actions)
        envs, self._base.envs = self._base.envs, self._copying
        try:
            return self.env.step(actions)
        finally:
            self._base.envs = envs

    def _with_true_end(self, step: EnvStep, last_obs: Any, last_mask: Any) -> EnvStep:
        """`step`, which leads to the next episode's start, leading to its own end instead."""
        if self._is_remote and not step.terminated and not np.isscalar(last_obs):
            before, last, restart = (
                np.asarray(gym.spaces.flatten(self.observation_space, obs))
                for obs in (step.obs, last_obs, step.next_obs)
            )
            if np.array_equal(last, restart) and not np.array_equal(last, before):
                last_obs = None  # the reset may have overwritten it
        return step._replace(next_obs=last_obs, next_mask=last_mask)


class VectorEnvRunner(_ResettingRunner):
    """A Gymnasium vector env, in any of its autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        # The attribute comes first: metadata can be a dict that all envs of a class share.
        mode = getattr(self._base, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)

    def reset(self, seed: int | None = None) -> None:
        obs, info = self.env.reset(seed=seed)
        self._obs, self._masks = _rows(obs), self._by_env(info, MASK)
        self._actions: list[Any] = [None] * self.num_envs
        self._running: Sequence[int] = range(self.num_envs)

    def step(self, choosers: Sequence[Chooser]) -> list[EnvStep]:
        before, actions, running = self._obs, self._actions, self._running
        for index in running:
            actions[index] = choosers[index](before[index], self._masks[index])
        same_step = self._mode is AutoresetMode.SAME_STEP
        step_env = self._step_and_reset if same_step else self.env.step
        obs, *outcome, info = step_env(np.array(actions, self.action_space.dtype))
        after, masks = self._obs, self._masks = _rows(obs), self._by_env(info, MASK)
        rewards, terminated, truncated = (np.asarray(part).tolist() for part in outcome)
        steps = [
            EnvStep(
                i,
                before[i],
                actions[i],
                rewards[i],
                after[i],
                terminated[i],
                truncated[i],
                masks[i],
            )
            for i in running
        ]
        ended = [index for index in running if terminated[index] or truncated[index]]
        if self._mode is AutoresetMode.NEXT_STEP:
            # An env that has ended spends the next call on a reset, and ignores its action.
            self._running = sorted(set(range(self.num_envs)).difference(ended))
        elif ended and same_step:
            last_obs, last_masks = self._by_env(info, "final_obs"), self._final_masks(info)
            for index in ended:
                steps[index] = self._with_true_end(steps[index], last_obs[index], last_masks[index])
        elif ended:
            self._reset_envs(ended)
        return steps

    def _final_masks(self, info: _Info) -> list[Any]:
        if isinstance(info, list):
            return self._by_env([each.get("final_info", {}) for each in info], MASK)
        return self._by_env(info.get("final_info", {}), MASK)

    def _reset_envs(self, indices: list[int]) -> None:
        chosen = np.zeros(self.num_envs, np.bool_)
        chosen[indices] = True
        obs, info = self.env.reset(options={"reset_mask": chosen})
        rows, masks = _rows(obs), self._by_env(info, MASK)
        for index in indices:
            self._obs[index], self._masks[index] = rows[index], masks[index]

    def _by_env(self, info: _Info, key: str) -> list[Any]:
        """A copy of each env's `info[key]`, or None."""
        if isinstance(info, list):
            return [snapshot(each.get(key)) for each in info]
        if key not in info:
            return [None] * self.num_envs
        given = info.get(f"_{key}", [True] * self.num_envs)
        values = snapshot(info[key])
        return [value if has else None for value, has in zip(values, given, strict=True)]


class VecEnvRunner(_ResettingRunner):
    """A Stable-Baselines3 VecEnv. Rewards are read from before any VecNormalize.

    Attributes:
        latest: The last step's arrays, under the names that SB3's callbacks know.
    """

    latest: dict[str, Any]

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)
        self._normalizes_rewards = getattr(env, "norm_reward", False)

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self.env.seed(seed)
        self.begin(self.env.reset())

    def begin(self, obs: Any) -> None:
        """Go on from what `env.reset` has just returned."""
        self._obs = _rows(obs)
        self._masks = [info.get(MASK) for info in self._base.reset_infos]
        self._reset_info = self._base.reset_infos[0]

    def was_reset_elsewhere(self) -> bool:
        # SB3's users often evaluate in the training env. Each reset leaves a new info behind.
        return self._base.reset_infos[0] is not self._reset_info

    def step(self, choosers: Sequence[Chooser]) -> list[EnvStep]:
        before, masks = self._obs, self._masks
        actions = list(map(call, choosers, before, masks))
        batch = np.array(actions, self.action_space.dtype)
        obs, rewards, dones, infos = self._step_and_reset(batch)
        self.latest = dict(actions=batch, new_obs=obs, rewards=rewards, dones=dones, infos=infos)
        self._reset_info = self._base.reset_infos[0]
        after = self._obs = _rows(obs)
        if self._normalizes_rewards:
            rewards = self.env.get_original_reward()
        steps = []
        for index, reward in enumerate(rewards.tolist()):
            info = infos[index]
            mask = masks[index] = info.get(MASK)
            step = EnvStep(
                index, before[index], actions[index], reward, after[index], False, False, mask
            )
            if dones[index]:
                truncated = bool(info.get("TimeLimit.truncated"))
                step = step._replace(terminated=not truncated, truncated=truncated)
                step = self._with_true_end(step, info["terminal_observation"], mask)
                masks[index] = self._base.reset_infos[index].get(MASK)
            steps.append(step)
        return steps


class _CopyAtEnd:
    """Stands in for one env of a vector env, and copies the last observation of an episode."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env = env

    def step(self, action: Any) -> Any:
        result = self._env.step(action)
        if not (result[2] or result[3]):
            return result
        obs, *outcome, info = result
        if MASK in info:
            info = {**info, MASK: snapshot(info[MASK])}
        return snapshot(obs), *outcome, info

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)  # a new copy has no _env yet


def _rows(batch: Any) -> list[Any]:
    """A copy of each env's observation."""
    if isinstance(batch, np.ndarray):
        if batch.ndim == 1:
            return batch.tolist()
        return [batch[0].copy()] if len(batch) == 1 else list(batch.copy())
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in _rows(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(_rows, batch), strict=True))
    return _rows(np.asarray(batch))
