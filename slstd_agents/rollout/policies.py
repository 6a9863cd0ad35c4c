"""Every kind of policy as one kind of function."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.rollout.runners import Chooser


def as_function(policy: object, action_space: gym.Space[Any], seed: int | None = None) -> Chooser:
    """`choose(obs, mask)` for a function, an agent or an object with SB3's `predict`.

    An agent is frozen first. None plays at random from `seed`. The mask reaches whatever has a
    `mask` or `action_masks` argument. Use a `copy.copy` for each episode, since a recurrent policy
    has a memory.
    """
    if policy is None:
        return _random_chooser(action_space, seed)
    if isinstance(policy, type):
        raise TypeError(f"policy is the class {policy.__name__}; pass an object made from it")
    if hasattr(policy, "greedy_policy"):
        policy = policy.greedy_policy()
    if callable(policy) and "mask" in _parameters(policy):
        return lambda obs, mask: policy(obs, mask=mask)
    if hasattr(policy, "predict"):
        return _PredictChooser(policy.predict, action_space)
    if not callable(policy):
        raise TypeError(f"policy must be None, a function or have `predict`, got {policy!r}.")
    if getattr(policy, "__name__", None) == "predict" and "deterministic" in _parameters(policy):
        return _PredictChooser(policy, action_space)
    return lambda obs, _: policy(obs)


def own_seed(seed: int | None, *purpose: int) -> int:
    """A seed whose stream is unrelated to that of `seed` itself, and to other purposes'."""
    return int(np.random.SeedSequence(seed, spawn_key=purpose or (0,)).generate_state(1)[0])


class _PredictChooser:
    """Calls SB3's `predict` with the options that it takes, and carries its recurrent state."""

    def __init__(self, predict: Callable[..., Any], action_space: gym.Space[Any]) -> None:
        self._predict, self._parameters = predict, _parameters(predict)
        self._is_discrete = isinstance(action_space, gym.spaces.Discrete)
        self._state: Any = None

    def __call__(self, obs: Any, mask: Any) -> Any:
        options = {"deterministic": True, "state": self._state, "action_masks": mask}
        if "episode_start" in self._parameters:
            options["episode_start"] = np.array([self._state is None])
        wanted = {name: value for name, value in options.items() if name in self._parameters}
        if "kwargs" in self._parameters:
            wanted["deterministic"] = True
        result = self._predict(obs, **wanted)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"predict must return (action, state), as in SB3; got {result!r}")
        action, self._state = np.asarray(result[0]), result[1]
        return action.item() if self._is_discrete else action


def _random_chooser(action_space: gym.Space[Any], seed: int | None) -> Chooser:
    space = copy.deepcopy(action_space)
    space.seed(own_seed(seed))
    if isinstance(space, gym.spaces.Discrete):
        return lambda _, mask: int(
            space.sample(None if mask is None else np.asarray(mask, np.int8))
        )
    return lambda _, mask: space.sample()


def _parameters(function: Callable[..., Any]) -> set[str]:
    """The names of the arguments, with "kwargs" for any `**name`."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return set()
    return {"kwargs" if each.kind is each.VAR_KEYWORD else each.name for each in found}
