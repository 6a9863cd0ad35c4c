"""Every kind of policy as one kind of function."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.models.acting import Acting
from slstd_agents.rollout.runners import Chooser
from slstd_agents.spaces import ActionCodec, value_range
from slstd_agents.spaces.masks import MaskForms
from slstd_agents.spaces.parts import ARRAY_SPACES


def as_function(policy: object, action_space: gym.Space[Any], seed: int | None = None) -> Chooser:
    """`choose(obs, mask)` for a function, an agent or an object with SB3's `predict`.

    An agent is frozen first. None plays at random from `seed`. The mask reaches whatever has a
    `mask` or `action_masks` argument. Use a `copy.copy` for each episode, since a policy may have a
    memory, and `side_by_side` for episodes that run at once.
    """
    if policy is None:
        return _random_chooser(action_space, seed)
    if isinstance(policy, type):
        raise TypeError(f"policy is the class {policy.__name__}; pass an object made from it")
    is_predict = getattr(policy, "__name__", None) == "predict"
    owner = getattr(policy, "__self__", None)
    if is_predict and (hasattr(owner, "greedy_policy") or isinstance(owner, Acting)):
        policy = owner  # ours, which takes a mask in the env's own form
    if hasattr(policy, "greedy_policy"):
        policy = policy.greedy_policy()
    if policy.remembers if isinstance(policy, Acting) else _can_reset(policy):
        return _EpisodicChooser(policy, action_space)
    return _chooser(policy, action_space)


def as_memoryless(policy: object, action_space: gym.Space[Any]) -> Chooser:
    """`as_function`, for a caller that asks about observations in no order."""
    frozen = policy.greedy_policy() if hasattr(policy, "greedy_policy") else policy
    if isinstance(frozen, Acting) and frozen.remembers:
        raise ValueError(
            "this needs a policy whose action follows from one observation, and yours has a "
            "memory. Use its `inner` policy, on the states of `policy.memory.remember(log)`."
        )
    return as_function(frozen, action_space)


def side_by_side(choose: Chooser, count: int) -> list[Chooser]:
    """Copies of what `as_function` gave, for so many episodes at once."""
    other = choose.apart if isinstance(choose, _EpisodicChooser) else partial(copy.copy, choose)
    return [copy.copy(choose), *(other() for _ in range(count - 1))]


def _chooser(policy: Any, action_space: gym.Space[Any]) -> Chooser:
    is_predict = getattr(policy, "__name__", None) == "predict"
    if callable(policy) and "mask" in _parameters(policy):
        return lambda obs, mask: policy(obs, mask=mask)
    if hasattr(policy, "predict"):
        return _PredictChooser(policy.predict, action_space)
    if not callable(policy):
        raise TypeError(f"policy must be None, a function or have `predict`, got {policy!r}.")
    if is_predict and "deterministic" in _parameters(policy):
        return _PredictChooser(policy, action_space)
    return lambda obs, _: policy(obs)


def own_seed(seed: int | None, *purpose: int) -> int:
    """A seed whose stream is unrelated to that of `seed` itself, and to other purposes'."""
    return int(np.random.SeedSequence(seed, spawn_key=purpose or (0,)).generate_state(1)[0])


def _can_reset(policy: object) -> bool:
    try:
        inspect.signature(policy.reset).bind()  # type: ignore[attr-defined]
    except AttributeError, TypeError, ValueError:
        return False
    return True


class _EpisodicChooser:
    """Resets its policy before the first choice. Ours is copied, so the caller's is left alone."""

    def __init__(self, policy: Any, action_space: gym.Space[Any]) -> None:
        self._policy = copy.copy(policy) if isinstance(policy, Acting) else policy
        self._action_space, self._has_begun = action_space, False
        self._choose = _chooser(self._policy, action_space)

    def __call__(self, obs: Any, mask: Any) -> Any:
        if not self._has_begun:
            self._policy.reset()
            self._has_begun = True
        return self._choose(obs, mask)

    def __copy__(self) -> _EpisodicChooser:
        return _EpisodicChooser(self._policy, self._action_space)

    def apart(self) -> _EpisodicChooser:
        """One that shares no state with this."""
        if isinstance(self._policy, Acting):
            return copy.copy(self)
        twin = self._policy
        with suppress(TypeError):  # it holds a lock, a socket or the like
            twin = copy.deepcopy(twin)
        if twin is self._policy:
            raise ValueError(
                "the policy has reset(), so each env of a vector env needs its own, but it cannot "
                "be copied. Use a single env."
            )
        return _EpisodicChooser(twin, self._action_space)


class _PredictChooser:
    """Calls SB3's `predict` with the options that it takes, and carries its recurrent state."""

    def __init__(self, predict: Callable[..., Any], action_space: gym.Space[Any]) -> None:
        self._predict, self._parameters = predict, _parameters(predict)
        self._is_discrete = isinstance(action_space, gym.spaces.Discrete)
        self._forms = MaskForms(action_space)
        self._state: Any = None

    def __call__(self, obs: Any, mask: Any) -> Any:
        if mask is not None and (parts := self._forms.by_dimension(mask)):
            mask = np.concatenate(parts)  # as sb3-contrib takes it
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
    forms, codec_with = MaskForms(space), cache(partial(ActionCodec, space))

    def choose(_: Any, mask: Any) -> Any:
        if isinstance(space, gym.spaces.Discrete):
            return int(space.sample(None if mask is None else np.asarray(mask, np.int8)))
        if mask is None or not isinstance(space, ARRAY_SPACES):
            return space.sample(mask)
        if parts := forms.by_dimension(mask):
            if not all(map(np.any, parts)):
                raise ValueError(f"the env's mask allows no action: {mask}")
            places = [space.np_random.choice(np.flatnonzero(part)) for part in parts]
            return (value_range(space)[0] + places).astype(space.dtype).reshape(space.shape)
        grid = None
        if isinstance(space, gym.spaces.Box):  # the mask is for a grid, and shows which
            is_split = isinstance(mask, tuple) and np.ndim(mask[0])
            grid = len(mask[0]) if is_split else round(len(mask) ** (1 / space.low.size))
        codec = codec_with(grid)
        allowed = np.flatnonzero(codec.mask(mask, "the env's mask"))
        return codec.action(int(space.np_random.choice(allowed)))

    return choose


def _parameters(function: Callable[..., Any]) -> set[str]:
    """The names of the arguments, with "kwargs" for any `**name`."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return set()
    return {"kwargs" if each.kind is each.VAR_KEYWORD else each.name for each in found}
