"""True transitions from vector envs, each of which hides an episode's end in its own way."""

from collections.abc import Iterable, Sequence
from operator import call
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from slstd_agents.rollout.masks import MaskSource, ask_one
from slstd_agents.rollout.old_api import ADVICE, explain_step, explaining_reset
from slstd_agents.rollout.runners import Chooser, EnvRunner, EnvStep, Runner, snapshot
from slstd_agents.rollout.wrappers import inner_envs, runs_in_subprocesses
from slstd_agents.spaces.masks import MASK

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
        f"Stable-Baselines3 VecEnv; got {env!r}" + (f". {ADVICE}" if hasattr(env, "step") else "")
    )


class _ResettingRunner(Runner):
    """For envs that may reset within `step`.

    Neither Gymnasium nor SB3 copies an episode's last observation before that reset, so an env
    that reuses its array or its info overwrites it. In this process we copy it in time; in another
    we cannot.
    """

    _obs: list[Any]
    _masks: list[Any]

    def __init__(self, env: Any, *spaces: gym.Space[Any]) -> None:
        super().__init__(env, env.num_envs, *spaces)
        self._base = env.unwrapped
        self._copying = [_CopyAtEnd(inner, self._source) for inner in inner_envs(env)]
        self._is_remote = runs_in_subprocesses(env)

    def _step_envs(self, actions: np.ndarray, may_reset: bool = True) -> Any:
        stands_in = may_reset and self._copying
        if stands_in:
            envs, self._base.envs = self._base.envs, self._copying
        try:
            return self.env.step(actions)
        except ValueError as error:
            explain_step(error)
            raise
        finally:
            if stands_in:
                self._base.envs = envs

    def _settle_masks(self, indices: Iterable[int], terminal: Sequence[int] = ()) -> None:
        """Where `_masks` holds what the infos gave, put the masks that count."""
        source = self._source
        if source.looks_beyond_info:
            indices = list(indices)
            answers = source.ask([index for index in indices if index not in terminal])
            for i in indices:
                self._masks[i] = source.settle(self._obs[i], self._masks[i], answers.get(i))

    def _with_true_end(self, step: EnvStep, mask: Any, last_obs: Any, last_mask: Any) -> EnvStep:
        """`step`, which leads to the next episode's start, leading to its own end instead.

        `mask` was in force before the step, and `last_mask` is from the episode's last info.
        """
        if last_obs is None:
            return step._replace(next_obs=None)
        source, flags = self._source, self._source.forms.by_action
        answer = self._copying[step.env_index].last_answer if self._copying else None
        last_mask = flags(source.settle(last_obs, last_mask, answer))
        if not (step.terminated or self._copying):
            is_lost = source.has_method and last_mask is None  # it is too late to ask
            if self._is_remote and last_mask is not None:
                is_lost = _looks_overwritten(flags(mask), last_mask, step.next_mask)
            if self._is_remote and not np.isscalar(last_obs):
                space, seen = self.observation_space, (step.obs, last_obs, step.next_obs)
                is_lost |= _looks_overwritten(*(gym.spaces.flatten(space, obs) for obs in seen))
            last_obs = None if is_lost else last_obs
        return step._replace(next_obs=last_obs, next_mask=last_mask)


def _looks_overwritten(before: Any, last: Any, restart: Any) -> bool:
    return np.array_equal(last, restart) and not np.array_equal(last, before)


class VectorEnvRunner(_ResettingRunner):
    """A Gymnasium vector env, in any of its autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        # The attribute comes first: metadata can be a dict that all envs of a class share.
        mode = getattr(self._base, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)

    def reset(self, seed: int | None = None) -> None:
        with explaining_reset():
            obs, info = self.env.reset(seed=seed)
        self._obs, self._masks = _rows(obs), self._by_env(info, MASK)
        self._settle_masks(range(self.num_envs))
        self._actions: list[Any] = [None] * self.num_envs
        self._running: Sequence[int] = range(self.num_envs)

    def step(self, choosers: Sequence[Chooser]) -> list[EnvStep]:
        before, in_force, actions, running = self._obs, self._masks, self._actions, self._running
        for index in running:
            actions[index] = choosers[index](before[index], in_force[index])
        same_step = self._mode is AutoresetMode.SAME_STEP
        obs, *outcome, info = self._step_envs(np.array(actions, self.action_space.dtype), same_step)
        after, masks = self._obs, self._masks = _rows(obs), self._by_env(info, MASK)
        rewards, terminated, truncated = (np.asarray(part).tolist() for part in outcome)
        ended = [index for index in running if terminated[index] or truncated[index]]
        terminal = [] if same_step else [index for index in ended if terminated[index]]
        self._settle_masks(range(self.num_envs), terminal)
        flags = self._source.forms.by_action
        steps = [
            EnvStep(
                i,
                before[i],
                actions[i],
                rewards[i],
                after[i],
                terminated[i],
                truncated[i],
                flags(masks[i]),
            )
            for i in running
        ]
        if self._mode is AutoresetMode.NEXT_STEP:
            # An env that has ended spends the next call on a reset, and ignores its action.
            self._running = sorted(set(range(self.num_envs)).difference(ended))
        elif ended and same_step:
            last_obs, last_masks = self._by_env(info, "final_obs"), self._final_masks(info)
            for i in ended:
                steps[i] = self._with_true_end(steps[i], in_force[i], last_obs[i], last_masks[i])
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
        self._settle_masks(indices)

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
        with explaining_reset():
            self.begin(self.env.reset())

    def begin(self, obs: Any) -> None:
        """Go on from what `env.reset` has just returned."""
        self._obs = _rows(obs)
        self._masks = [snapshot(info.get(MASK)) for info in self._base.reset_infos]
        self._settle_masks(range(self.num_envs))
        self._leave_marker()

    def _leave_marker(self) -> None:
        """Put a dict of our own where a reset puts its info, which may be one dict each time."""
        first, *others = self._base.reset_infos
        self._marker = dict(first)
        self._base.reset_infos = [self._marker, *others]

    def was_reset_elsewhere(self) -> bool:
        # SB3's users often evaluate in the training env.
        return self._base.reset_infos[0] is not self._marker

    def step(self, choosers: Sequence[Chooser]) -> list[EnvStep]:
        before, in_force = self._obs, self._masks
        actions = list(map(call, choosers, before, in_force, strict=True))
        batch = np.array(actions, self.action_space.dtype)
        obs, rewards, dones, infos = self._step_envs(batch)
        self.latest = dict(actions=batch, new_obs=obs, rewards=rewards, dones=dones, infos=infos)
        starts = self._base.reset_infos
        if starts[0] is not self._marker:
            self._leave_marker()
        after = self._obs = _rows(obs)
        ended = dones.tolist()
        masks = self._masks = [
            snapshot(starts[index].get(MASK)) if ended[index] else info.get(MASK)
            for index, info in enumerate(infos)
        ]
        self._settle_masks(range(self.num_envs))
        if self._normalizes_rewards:
            rewards = self.env.get_original_reward()
        steps = []
        for index, reward in enumerate(rewards.tolist()):
            mask = self._source.forms.by_action(masks[index])
            step = EnvStep(
                index, before[index], actions[index], reward, after[index], False, False, mask
            )
            if ended[index]:
                info = infos[index]
                truncated = bool(info.get("TimeLimit.truncated"))
                step = step._replace(terminated=not truncated, truncated=truncated)
                last_obs = info.get("terminal_observation")
                step = self._with_true_end(step, in_force[index], last_obs, info.get(MASK))
            steps.append(step)
        return steps


class _CopyAtEnd:
    """Stands in for one env of a vector env, and copies what it shows at an episode's end."""

    def __init__(self, env: gym.Env[Any, Any], source: MaskSource) -> None:
        self._env, self._source = env, source
        self.last_answer: Any = None  # from `action_masks()`

    def step(self, action: Any) -> Any:
        result = self._env.step(action)
        if not (result[2] or result[3]):
            return result
        obs, reward, terminated, truncated, info = result
        is_asked = self._source.has_method and not terminated
        self.last_answer = snapshot(ask_one(self._env)) if is_asked else None
        info = {**info, MASK: snapshot(info[MASK])} if MASK in info else dict(info)
        return snapshot(obs), reward, terminated, truncated, info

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
