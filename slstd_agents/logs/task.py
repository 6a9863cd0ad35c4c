"""The spaces that a log implies, for a user who has no env to take them from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from gymnasium import spaces

from .nested import Batch, map_arrays

if TYPE_CHECKING:
    from .transitions import Transitions

States = Literal["auto", "discrete", "continuous"]

MAX_TABLE_STATES = 10_000
MIN_VISITS_PER_STATE = 5
MAX_ACTION_CODES = 1_000
MAX_ACTION_LEVELS = 25
MIN_ROWS_PER_LEVEL = 2


@dataclass(frozen=True)
class LoggedTask:
    """A log with the spaces inferred from it. Prints as a summary of what was read.

    Attributes:
        transitions: The log, with its actions as members of `action_space`. Fit on these.
        action_levels: What each action of a Discrete space stands for, if the log had names or
            levels such as −50, 0 and 50; None if the log's actions are used as they are.
        action_counts: The number of rows for each action of a Discrete space, by its logged value.
    """

    transitions: Transitions
    observation_space: spaces.Space
    action_space: spaces.Space
    action_levels: tuple[Any, ...] | None
    action_counts: dict[Any, int]

    def __str__(self) -> str:
        log, origin = self.transitions, self.transitions.origin
        ends = f"{log.terminated.sum():,} terminated, {log.truncated.sum():,} truncated"
        lines = [("rows", f"{len(log):,} ({ends})")]
        if origin is not None:
            used = {**origin.columns, "ignored columns": origin.ignored}
            lines += [
                (role.replace("_", " "), ", ".join(names)) for role, names in used.items() if names
            ]
        lines.append(("observation space", str(self.observation_space)))
        lines.append(("action space", str(self.action_space)))
        if self.action_levels is not None:
            meanings = (f"{code} = {level}" for code, level in enumerate(self.action_levels))
            lines.append(("action meanings", ", ".join(meanings)))
        if self.action_counts:
            counts = (f"{action}: {rows:,}" for action, rows in self.action_counts.items())
            lines.append(("rows per action", "; ".join(counts)))
        lines += [("note", note) for note in (origin.notes if origin else ())]
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in lines)


def infer_task(log: Transitions, states: States) -> LoggedTask:
    if states not in ("auto", "discrete", "continuous"):
        raise ValueError(f"states must be 'auto', 'discrete' or 'continuous', got {states!r}.")
    if not len(log):
        raise ValueError("There are no transitions to infer spaces from.")
    seen = map_arrays(lambda *both: np.concatenate(both), log.observations, log.next_observations)
    observation_space = _observation_space(seen, states)

    taken = log.actions
    if log.next_actions is not None:
        taken = np.concatenate([taken, log.next_actions[~log.terminated]])
    masked = None if log.next_masks is None else log.next_masks.shape[1]
    levels: tuple[Any, ...] | None = log.action_labels
    action_space = spaces.Discrete(len(levels)) if levels else _coded_actions(taken, masked)
    if action_space is None:
        distinct, codes = _distinct_rows(taken)
        if len(distinct) <= min(MAX_ACTION_LEVELS, len(taken) / MIN_ROWS_PER_LEVEL):
            levels = tuple(r[0] if len(r) == 1 else tuple(r) for r in distinct.tolist())
            action_space = spaces.Discrete(len(levels))
            log = _recoded(log, codes)
        else:
            action_space = _action_box(taken)
    if masked is not None and (levels or isinstance(action_space, spaces.Box)):
        _require_masks_fit(log, action_space, masked)
    log = log.arranged_for(observation_space, action_space)

    counts = {}
    if isinstance(action_space, spaces.Discrete):
        start, n = int(action_space.start), int(action_space.n)
        rows = np.bincount(log.actions.astype(np.int64) - start, minlength=n).tolist()
        counts = dict(zip(levels or range(start, start + n), rows, strict=True))
    return LoggedTask(log, observation_space, action_space, levels, counts)


def _observation_space(seen: Batch, states: States) -> spaces.Space:
    if isinstance(seen, dict):
        return spaces.Dict([(key, _observation_space(part, states)) for key, part in seen.items()])
    if isinstance(seen, tuple):
        return spaces.Tuple([_observation_space(part, states) for part in seen])
    if states == "discrete" and not _is_whole(seen):
        raise ValueError("Discrete states must be whole numbers, but the log has fractions.")
    if states == "discrete" or (states == "auto" and _are_state_codes(seen)):
        return _spanning_space(seen)
    # The range in a log is no bound on what the controller will meet.
    return spaces.Box(-np.inf, np.inf, seen.shape[1:] or (1,), np.float64)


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


def _require_masks_fit(log: Transitions, action_space: spaces.Space, masked: int) -> None:
    if log.action_labels or getattr(action_space, "n", None) != masked:
        raise ValueError(
            f"Cannot tell which action each of the {masked} mask columns stands for. "
            f"Number the actions from 0 to {masked - 1}."
        )


def _action_box(taken: np.ndarray) -> spaces.Box:
    rows = taken.reshape(len(taken), -1).astype(np.float64)
    return spaces.Box(rows.min(axis=0), rows.max(axis=0), dtype=np.float64)


def _recoded(log: Transitions, codes: np.ndarray) -> Transitions:
    changes = {"actions": codes[: len(log)]}
    if log.next_actions is not None:
        changes["next_actions"] = next_codes = changes["actions"].copy()
        next_codes[~log.terminated] = codes[len(log) :]
    return log._with(**changes)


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
