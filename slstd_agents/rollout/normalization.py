"""Gymnasium's `NormalizeObservation` and SB3's `VecNormalize`, whose statistics must not move."""

from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.rollout.wrappers import (
    attribute_of_each,
    each_has,
    inner_envs,
    layers,
    runs_in_subprocesses,
)

NOTE = "normalization"  # the key in an agent's notes
ADVICE = (
    "The agents scale observations themselves: remove the wrapper, or pass VecNormalize "
    "norm_obs=False. To keep its present statistics, set VecNormalize's training or "
    "NormalizeObservation's update_running_mean to False."
)


class Normalizers:
    """The wrappers of an env that normalise its observations. False if there are none."""

    def __init__(self, env: Any) -> None:
        self._env = env
        outer = list(layers(env))
        self._stacks = [[*outer, *layers(each)] for each in inner_envs(env)] or [outer]
        self._found = [each for stack in self._stacks for each in stack if "obs_rms" in vars(each)]
        self._has_remote = runs_in_subprocesses(env) and each_has(env, "obs_rms")

    def __bool__(self) -> bool:
        return bool(self._found) or self._has_remote

    def require_frozen(self, name: str) -> None:
        for each in filter(_is_active, self._found):
            if getattr(each, "training" if "norm_obs" in vars(each) else "update_running_mean", 0):
                raise ValueError(
                    f"{name} has a {type(each).__name__}, whose moving statistics would change "
                    f"the meaning of observations already learned from. {ADVICE}"
                )

    def statistics(self) -> list[dict[str, Any]]:
        """As JSON, each distinct clip((obs[key] − mean) / std). A key of None is all of `obs`."""
        found = [
            (each.obs_rms, getattr(each, "epsilon", 0.0), vars(each).get("clip_obs", np.inf))
            for each in filter(_is_active, self._found)
        ]
        if self._has_remote:  # `epsilon` may be another wrapper's there, so take its default
            found += [(each, 1e-8, np.inf) for each in attribute_of_each(self._env, "obs_rms")]
        parts = [
            {
                "key": key,
                "mean": np.ravel(moments.mean).tolist(),
                "std": np.sqrt(np.ravel(moments.var) + epsilon).tolist(),
                "clip": float(min(clip, np.finfo(float).max)),
            }
            for each, epsilon, clip in found
            for key, moments in (each if isinstance(each, dict) else {None: each}).items()
        ]
        return [part for index, part in enumerate(parts) if part not in parts[:index]]

    def come_last(self) -> bool:
        """Whether the agent is known to get its observations straight from one normaliser."""
        return not self._has_remote and all(map(_normalizes_last, self._stacks))


def _is_active(layer: Any) -> bool:
    return "obs_rms" in vars(layer) and vars(layer).get("norm_obs", True)


def _normalizes_last(stack: list[Any]) -> bool:
    places = [place for place, layer in enumerate(stack) if _is_active(layer)]
    if len(places) != 1:
        return False
    outside, normalizer = stack[: places[0]], stack[places[0]]
    transforms = gym.ObservationWrapper | gym.vector.VectorObservationWrapper
    return not any(
        isinstance(layer, transforms) or _shape(layer) != _shape(normalizer) for layer in outside
    )


def _shape(layer: Any) -> tuple[int, ...] | None:
    is_batched = isinstance(layer, gym.vector.VectorEnv)
    return (layer.single_observation_space if is_batched else layer.observation_space).shape
