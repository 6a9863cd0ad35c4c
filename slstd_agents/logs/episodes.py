"""The fields of a log, from recorded episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from slstd_agents.logs import validation
from slstd_agents.logs.nested import map_arrays, row_shapes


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
    log = map_arrays(lambda *arrays: np.concatenate(arrays), *parts)
    lengths = [len(part["rewards"]) for part in parts]
    log["episodes"] = np.repeat(np.arange(len(parts)), lengths)
    log["steps"] = np.concatenate([np.arange(length) for length in lengths])
    return log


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
        return validation.flags(validation.scalars(values, field, steps), field)

    rewards = validation.scalars(need("rewards"), "rewards")
    if not (steps := len(rewards)):
        return None
    observations = validation.observation_batch(need("observations"), "observations", steps + 1)
    terminated = flags(need("terminations", "terminated"), "terminations")
    truncations = find("truncations", "truncated")
    truncated = np.zeros(steps, bool) if truncations is None else flags(truncations, "truncations")
    if (ends := np.flatnonzero((terminated | truncated)[:-1])).size:
        raise ValueError(f"it ends at step {ends[0]} but has {steps} steps. Split it there.")

    actions = need("actions")
    if isinstance(actions, Mapping):
        raise ValueError("its actions are a dict. Give one number or one array for each step.")
    labels = validation.text_labels(actions)
    numeric = validation.action_rows(actions, "actions", steps, labels)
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
        masks = validation.numbers(infos["action_mask"], "action_mask")
        if len(masks) not in (steps, steps + 1):
            raise ValueError(f"action_mask has {len(masks)} rows, expected {steps + 1}.")
        part["next_masks"] = masks[-steps:]
    return part
