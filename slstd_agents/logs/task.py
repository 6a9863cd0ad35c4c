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
    if states == "discrete" and not is_whole(seen):
        raise ValueError("Discrete states must be whole numbers, but the log has fractions.")
    if states == "discrete" or (states == "auto" and _are_state_codes(seen)):
        return _spanning_space(seen)
    # The range in a log is no bound on what the controller will meet.
    return spaces.Box(-np.inf, np.inf, seen.shape[1:] or (1,), np.float64)


def infer_actions(
    taken: np.ndarray, labels: tuple[str, ...] | None, masked: int, max_actions: int
) -> tuple[spaces.Space, tuple[Any, ...] | None, np.ndarray]:
    """The action space, what each action stands for, and `taken` as members of that space.

    `masked` is the number of actions in the log's masks, or 0 if it has none. Numbers that would
    make more than `max_actions` actions are continuous.
    """
    rows = taken.reshape(len(taken), -1)
    if labels:
        return spaces.Discrete(len(labels)), labels, taken
    if rows.shape[1] == 1 and np.isin(rows, range(masked)).all():
        return spaces.Discrete(masked), None, taken
    if is_whole(rows) and math.prod(spans := _spans(rows)) <= max_actions:
        filled = np.array([len(np.unique(column)) for column in rows.T])
        if (2 * filled >= spans).all() or spans == [masked]:
            return _spanning_space(taken), None, taken
    distinct, codes = _distinct_rows(rows)
    if len(distinct) <= min(max_actions, MAX_ACTION_LEVELS, len(rows) / MIN_ROWS_PER_LEVEL):
        levels = tuple(row[0] if len(row) == 1 else tuple(row) for row in distinct.tolist())
        return spaces.Discrete(len(levels)), levels, codes
    low, high = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
    return spaces.Box(low, high, dtype=np.float64), None, taken


def _are_state_codes(seen: np.ndarray) -> bool:
    """Whole numbers that fit a small table and come back often; else they are a sensor's counts."""
    if not is_whole(seen) or (cells := math.prod(_spans(seen))) > MAX_TABLE_STATES:
        return False
    visited = len(_distinct_rows(seen.reshape(len(seen), -1))[0])
    return len(seen) / 2 >= MIN_VISITS_PER_STATE * visited or cells <= min(2 * visited, 100)


def is_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all() and np.abs(values.astype(float)).max() < 2**53)


def _spans(values: np.ndarray) -> list[int]:
    rows = values.reshape(len(values), -1)
    return [int(high) - int(low) + 1 for low, high in zip(rows.min(0), rows.max(0), strict=True)]


def _spanning_space(values: np.ndarray) -> spaces.Space:
    spans, start = _spans(values), values.min(axis=0).astype(np.int64)
    if len(spans) == 1:
        return spaces.Discrete(spans[0], start=start.item())
    return spaces.MultiDiscrete(np.reshape(spans, start.shape), start=start)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct rows, and each row's place among them."""
    codes = np.zeros(len(rows), np.int64)
    for column in rows.T:  # far quicker than np.unique along an axis
        levels, places = np.unique(column, return_inverse=True)
        combined = codes * len(levels) + places
        _, first, codes = np.unique(combined, return_index=True, return_inverse=True)
    return rows[first], codes
