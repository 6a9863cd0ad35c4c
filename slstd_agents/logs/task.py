"""The spaces that a log implies, for a user who has no env to take them from."""

import math
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from slstd_agents.logs.nested import NestedArrays

States = Literal["auto", "discrete", "continuous"]

MAX_TABLE_STATES = 10_000
MIN_VISITS_PER_STATE = 5
MAX_ACTION_CODES = 1_000
MAX_ACTION_LEVELS = 25
MIN_ROWS_PER_LEVEL = 2


def infer_observation_space(seen: NestedArrays, states: States) -> spaces.Space:
    if states not in ("auto", "discrete", "continuous"):
        raise ValueError(f"states must be 'auto', 'discrete' or 'continuous', got {states!r}.")
    if isinstance(seen, dict):
        return spaces.Dict(
            [(key, infer_observation_space(part, states)) for key, part in seen.items()]
        )
    if isinstance(seen, tuple):
        return spaces.Tuple([infer_observation_space(part, states) for part in seen])
    if states == "discrete" and not _is_whole(seen):
        raise ValueError("Discrete states must be whole numbers, but the log has fractions.")
    if states == "discrete" or (states == "auto" and _are_state_codes(seen)):
        return _spanning_space(seen)
    # The range in a log is no bound on what the controller will meet.
    return spaces.Box(-np.inf, np.inf, seen.shape[1:] or (1,), np.float64)


def infer_actions(
    taken: np.ndarray, labels: tuple[str, ...] | None, masked: int | None
) -> tuple[spaces.Space, tuple[Any, ...] | None, np.ndarray]:
    """The action space, what each action stands for, and `taken` as members of that space.

    `masked` is the number of actions in the log's masks, if it has any.
    """
    if not labels and (space := _coded_actions(taken, masked)) is not None:
        return space, None, taken
    distinct, codes = _distinct_rows(taken)
    are_levels = len(distinct) <= min(MAX_ACTION_LEVELS, len(taken) / MIN_ROWS_PER_LEVEL)
    if masked is not None and (labels or not are_levels or len(distinct) != masked):
        raise ValueError(
            f"Cannot tell which action each of the {masked} mask columns stands for. "
            f"Number the actions from 0 to {masked - 1}."
        )
    if labels:
        return spaces.Discrete(len(labels)), labels, taken
    if are_levels:
        levels = tuple(row[0] if len(row) == 1 else tuple(row) for row in distinct.tolist())
        return spaces.Discrete(len(levels)), levels, codes
    rows = taken.reshape(len(taken), -1).astype(np.float64)
    return spaces.Box(rows.min(axis=0), rows.max(axis=0), dtype=np.float64), None, taken


def _are_state_codes(seen: np.ndarray) -> bool:
    """Whole numbers that fit a small table and come back often; else they are a sensor's counts."""
    if not _is_whole(seen) or (cells := math.prod(_spans(seen))) > MAX_TABLE_STATES:
        return False
    visited = len(_distinct_rows(seen)[0])
    return len(seen) / 2 >= MIN_VISITS_PER_STATE * visited or cells <= min(2 * visited, 100)


def _coded_actions(taken: np.ndarray, masked: int | None) -> spaces.Space | None:
    """A space for whole numbers that fill at least half of their range."""
    if not _is_whole(taken):
        return None
    columns = taken.reshape(len(taken), -1).T
    if masked is not None and len(columns) == 1:
        low, high = int(taken.min()), int(taken.max())
        if low >= 0 and high < masked:
            return spaces.Discrete(masked)
        return spaces.Discrete(masked, start=low) if high - low + 1 == masked else None
    spans = _spans(taken)
    is_dense = all(span <= 2 * len(np.unique(c)) for span, c in zip(spans, columns, strict=True))
    return _spanning_space(taken) if is_dense and math.prod(spans) <= MAX_ACTION_CODES else None


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all() and np.abs(values.astype(float)).max() < 2**53)


def _spans(values: np.ndarray) -> list[int]:
    rows = values.reshape(len(values), -1)
    return [int(high) - int(low) + 1 for low, high in zip(rows.min(0), rows.max(0), strict=True)]


def _spanning_space(values: np.ndarray) -> spaces.Space:
    spans, start = _spans(values), values.min(axis=0).astype(np.int64)
    if len(spans) == 1:
        return spaces.Discrete(spans[0], start=start.item())
    return spaces.MultiDiscrete(np.reshape(spans, start.shape), start=start)


def _distinct_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct rows, and each row's place among them."""
    rows = values.reshape(len(values), -1)
    codes = np.zeros(len(rows), np.int64)
    for column in rows.T:  # far quicker than np.unique along an axis
        levels, places = np.unique(column, return_inverse=True)
        _, first, codes = np.unique(
            codes * len(levels) + places, return_index=True, return_inverse=True
        )
    return rows[first], codes
