"""The fields of a log, from recorded episodes or by running an env."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.rollout import Chooser, as_function, episode_cap, runner_for, snapshot
from slstd_agents.settings import checked

from . import fields
from .nested import map_arrays, row_shapes


def join_episodes(episodes: Any) -> dict[str, Any]:
    if hasattr(episodes, "iterate_episodes"):
        episodes = episodes.iterate_episodes()
    elif isinstance(episodes, Mapping) or hasattr(episodes, "rewards"):
        episodes = [episodes]
    parts: list[dict[str, Any]] = []
    for index, episode in enumerate(episodes):
        try:
            part = _episode_fields(episode)
        except ValueError as error:
            raise ValueError(f"Episode {index}: {error}") from None
        if part is None:
            continue
        if parts and row_shapes(part) != row_shapes(parts[0]):
            raise ValueError(
                f"Episode {index} has rows of shape {row_shapes(part)}, "
                f"but earlier episodes have {row_shapes(parts[0])}."
            )
        parts.append(part)
    if not parts:
        raise ValueError("There are no episodes with a step in them.")
    return map_arrays(lambda *arrays: np.concatenate(arrays), *parts)


def _episode_fields(episode: Any) -> dict[str, Any] | None:
    def find(*names: str) -> Any:
        given = episode.get if isinstance(episode, Mapping) else lambda n: getattr(episode, n, None)
        return next((given(name) for name in names if given(name) is not None), None)

    def need(*names: str) -> Any:
        if (values := find(*names)) is None:
            raise ValueError(
                f"it has no {names[0]!r}. An episode has observations (T+1 rows), and actions, "
                "rewards, terminations and optionally truncations (T rows)."
            )
        return values

    def flags(values: Any, field: str) -> np.ndarray:
        return fields.flags(fields.scalars(values, field, steps), field)

    rewards = fields.scalars(need("rewards"), "rewards")
    if not (steps := len(rewards)):
        return None
    observations = fields.observation_batch(need("observations"), "observations", steps + 1)
    terminated = flags(need("terminations", "terminated"), "terminations")
    truncations = find("truncations", "truncated")
    truncated = np.zeros(steps, bool) if truncations is None else flags(truncations, "truncations")
    if (ends := np.flatnonzero((terminated | truncated)[:-1])).size:
        raise ValueError(f"it ends at step {ends[0]} but has {steps} steps. Split it there.")

    actions = need("actions")
    if isinstance(actions, Mapping):
        raise ValueError("its actions are a dict. Give one number or one array for each step.")
    labels = fields.text_labels(actions)
    numeric = fields.action_rows(actions, "actions", steps, labels)
    part = {
        "observations": map_arrays(lambda array: array[:-1], observations),
        "actions": np.array(labels)[numeric] if labels else numeric,
        "rewards": rewards,
        "next_observations": map_arrays(lambda array: array[1:], observations),
        "terminated": terminated,
        "truncated": truncated,
    }
    infos = find("infos")
    if isinstance(infos, Mapping) and "action_mask" in infos:
        masks = fields.numbers(infos["action_mask"], "action_mask")
        if len(masks) not in (steps, steps + 1):
            raise ValueError(f"action_mask has {len(masks)} rows, expected {steps + 1}.")
        part["next_masks"] = masks[-steps:]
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

    runner, choose = runner_for(env), as_function(policy, env.action_space, seed)
    rows: list[tuple[Any, ...]] = []
    for episode in count():
        if episode == episodes or len(rows) == steps:
            break
        runner.reset(int(seed) if episode == 0 and seed is not None else None)
        choosers = [_on_copies(copy.copy(choose))]
        for length in count(1):
            (step,) = runner.step(choosers)
            if length == max_steps and not step.terminated:
                step = step._replace(truncated=True)
            rows.append(step[1:])
            if step.terminated or step.truncated or len(rows) == steps:
                break

    names = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")
    *columns, masks = map(list, zip(*rows, strict=True))
    log: dict[str, Any] = dict(zip(names, columns, strict=True))
    if (example := next((mask for mask in masks if mask is not None), None)) is not None:
        log["next_masks"] = [np.ones_like(example) if mask is None else mask for mask in masks]
    return log


def _on_copies(choose: Chooser) -> Chooser:
    """A policy may change its observation, or reuse its action, in place."""
    return lambda observation, mask: snapshot(choose(snapshot(observation), mask))
