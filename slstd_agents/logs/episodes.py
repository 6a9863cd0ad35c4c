"""The fields of a log, from recorded episodes or by running an env."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.logs import validation
from slstd_agents.logs.nested import map_arrays, row_shapes
from slstd_agents.rollout import as_function, episode_cap, runner_for, snapshot
from slstd_agents.settings import checked


def join_episodes(episodes: Any) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    for index, episode in enumerate(episodes):
        find = episode.get if isinstance(episode, Mapping) else partial(getattr, episode)
        try:
            if not len(rewards := validation.scalars(find("rewards", None), "rewards")):
                continue
            parts.append(part := _episode_fields(find, rewards, index))
            if row_shapes(part) != row_shapes(parts[0]):
                raise ValueError(f"its shapes are {row_shapes(part)}, not {row_shapes(parts[0])}.")
        except ValueError as error:
            raise ValueError(f"Episode {index}: {error}") from None
    if not parts:
        raise ValueError("There are no episodes with a step in them.")
    return map_arrays(lambda *arrays: np.concatenate(arrays), *parts)


def _episode_fields(find: Callable[..., Any], rewards: np.ndarray, index: int) -> dict[str, Any]:
    steps, actions, truncations = len(rewards), find("actions", None), find("truncations", None)
    states = validation.nested(find("observations", None), "observations", steps + 1)
    truncations = np.zeros(steps) if truncations is None else truncations
    labels = sorted(validation.text_labels(actions))
    actions = validation.actions(actions, "actions", steps, labels)
    part = {
        "observations": map_arrays(lambda array: array[:-1], states),
        "actions": np.array(labels)[actions] if labels else actions,
        "rewards": rewards,
        "next_observations": map_arrays(lambda array: array[1:], states),
        "terminated": validation.flags(find("terminations", None), "terminations", steps),
        "truncated": validation.flags(truncations, "truncations", steps),
        "episodes": np.full(steps, index),
        "steps": np.arange(steps),
    }
    if (ends := np.flatnonzero((part["terminated"] | part["truncated"])[:-1])).size:
        raise ValueError(f"it ends at step {ends[0]} but has {steps} steps. Split it there.")
    if isinstance(infos := find("infos", None), Mapping) and "action_mask" in infos:
        part["next_masks"] = validation.numbers(infos["action_mask"][-steps:], "action_mask", steps)
    return part


def run_env(
    env: gym.Env,
    policy: Any,
    steps: int | None,
    episodes: int | None,
    seed: int | None,
    max_steps: int | None,
) -> dict[str, Any]:
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be one gymnasium.Env, as gym.make gives, got {env!r}.")
    if steps is None and episodes is None:
        raise ValueError("Say how much to collect, with steps=N or episodes=N.")
    steps, episodes, max_steps = (
        None if limit is None else checked(name, limit, int, 1)
        for name, limit in {"steps": steps, "episodes": episodes, "max_steps": max_steps}.items()
    )
    if max_steps is None and steps is None:
        max_steps = episode_cap(env)

    runner, chooser = runner_for(env), as_function(policy, env.action_space, seed)
    rows: list[tuple[Any, ...]] = []
    episode = position = 0

    def choose(observation: Any, mask: Any) -> Any:
        """A policy may change its observation, or reuse its action, in place."""
        return snapshot(fresh(snapshot(observation), mask))

    while episode != episodes and len(rows) != steps:
        if position == 0:
            runner.reset(None if rows or seed is None else int(seed))
            fresh = copy.copy(chooser)  # a recurrent policy starts each episode with no memory
        (step,) = runner.step([choose])
        if position + 1 == max_steps and not step.terminated:
            step = step._replace(truncated=True)
        rows.append((*step[1:], episode, position))
        is_end = step.terminated or step.truncated
        episode, position = (episode + 1, 0) if is_end else (episode, position + 1)

    names = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")
    *values, masks, numbers, positions = map(list, zip(*rows, strict=True))
    log = dict(zip(names, values, strict=True), episodes=numbers, steps=positions)
    if (example := next((mask for mask in masks if mask is not None), None)) is not None:
        log["next_masks"] = [np.ones_like(example) if mask is None else mask for mask in masks]
    return log
