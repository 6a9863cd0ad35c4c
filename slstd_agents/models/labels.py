"""What to call a policy's observation columns and actions, in pictures and exported code."""

from typing import Any

import numpy as np

from slstd_agents.models.acting import Acting
from slstd_agents.models.action_values import ActionValued
from slstd_agents.spaces import ActionCodec


def column_labels(source: Acting) -> list[str]:
    """`notes["observation_names"]`, or else how each number is reached, as obs['goal'][1]."""
    paths = [
        part.label("obs") + "".join(f"[{i}]" for i in index)
        for part in source.observation_codec.parts
        for index in np.ndindex(part.shape)
    ]
    return _noted(source.notes.get("observation_names"), paths)


def actuator_labels(source: Acting) -> list[str]:
    """`notes["action_names"]`, or else how each number of an action is reached, as action[1]."""
    places = np.ndindex(source.action_space.shape or ())
    paths = ["action" + "".join(f"[{i}]" for i in index) for index in places]
    return _noted(source.notes.get("action_names"), paths)


def action_codec_of(source: Acting) -> ActionCodec:
    """The numbering of a finite set of actions."""
    if isinstance(source, ActionValued):
        return source.action_codec
    if source.remembers:
        return ActionCodec(source.action_space, source.memory.grid)  # type: ignore[attr-defined]
    return ActionCodec(source.action_space)


def action_labels(source: Acting) -> list[str]:
    """`notes["action_labels"]`, or else each action's numbers."""
    codec = action_codec_of(source)
    rows = codec.table.reshape(codec.n, -1).tolist()
    numbers = [", ".join(f"{x:g}" if isinstance(x, float) else f"{x:d}" for x in r) for r in rows]
    return _noted(source.notes.get("action_labels"), numbers)


def _noted(labels: Any, otherwise: list[str]) -> list[str]:
    fits = isinstance(labels, list | tuple) and len(labels) == len(otherwise)
    return list(map(str, labels)) if fits else otherwise
