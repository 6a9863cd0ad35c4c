"""Finding which actions an env allows."""

from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.rollout.wrappers import call_each, each_has, inner_envs, runs_in_subprocesses
from slstd_agents.spaces.masks import MASK, MaskForms

_METHOD = "action_masks"


class MaskSource:
    """Reads `info["action_mask"]`, or else `obs["action_mask"]`, or else `action_masks()`."""

    def __init__(
        self, env: Any, observation_space: gym.Space[Any], action_space: gym.Space[Any]
    ) -> None:
        self._env, self.forms = env, MaskForms(action_space)
        self._is_observed = (
            isinstance(observation_space, gym.spaces.Dict) and MASK in observation_space.spaces
        )
        self.has_method = each_has(env, _METHOD) or hasattr(env.unwrapped, _METHOD)
        self.looks_beyond_info = self.has_method or self._is_observed

    def ask(self, indices: list[int]) -> dict[int, Any]:
        """What `action_masks()` returns now in these envs, by index."""
        if not (self.has_method and indices):
            return {}
        env = self._env
        if singles := [env] if isinstance(env, gym.Env) else inner_envs(env):
            return {i: ask_one(singles[i]) for i in indices}
        is_remote = runs_in_subprocesses(env)
        answers = call_each(env, _METHOD) if is_remote else env.unwrapped.action_masks()
        return {i: answers[i] for i in indices}

    def settle(self, obs: Any, from_info: Any, from_method: Any) -> Any:
        """The mask that counts, or None. The method's comes in the form that Gymnasium uses."""
        mask = obs[MASK] if from_info is None and self._is_observed else from_info
        # An env that repeats the method's result elsewhere means it in the same way there.
        if from_method is None or not (mask is None or np.array_equal(mask, from_method)):
            return mask
        parts = self.forms.by_dimension(from_method, concatenated=True)
        return _as_flags(from_method) if parts is None else tuple(map(_as_flags, parts))


def ask_one(env: gym.Env[Any, Any]) -> Any:
    answer = env.get_wrapper_attr(_METHOD)
    return answer() if callable(answer) else answer


def _as_flags(mask: Any) -> np.ndarray:
    """A copy, with int8 for bool, as `Space.sample` needs."""
    array = np.array(mask)
    return array.astype(np.int8) if array.dtype == np.bool_ else array
