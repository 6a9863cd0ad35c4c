"""Turn what a user gives for one field of a log into checked, read-only arrays of our own."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from slstd_agents.logs.nested import NestedArrays


def frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def require(good: np.ndarray, values: np.ndarray, field: str, expected: str) -> None:
    """Refuse `values`, naming the first row in which `good` is false."""
    if not good.all():
        first = np.unravel_index(np.argmin(good), good.shape)
        raise ValueError(f"{field}, row {first[0]}: expected {expected}, got {values[first]}.")


def numbers(values: Any, field: str, rows: int | None = None) -> np.ndarray:
    """A copy of `values` as finite numbers, with one row for each transition."""
    try:
        array = np.asarray(values).copy()
        if array.dtype == object and array.ndim:
            array = np.array(array.tolist())
    except ValueError:
        raise _first_bad_row(values, field) from None
    if array.ndim == 0:
        raise ValueError(
            f"{field} must have one row for each transition, got {reprlib.repr(values)}."
        )
    if array.dtype.kind not in "biuf":
        raise _first_bad_row(values, field)
    if rows is not None and len(array) != rows:
        hint = " (Transitions.from_episodes takes T+1 observations to T rewards)"
        is_off_by_one = "observations" in field and abs(len(array) - rows) == 1
        raise ValueError(
            f"{field} has {len(array)} rows, expected {rows} to go with the rewards"
            f"{hint if is_off_by_one else ''}."
        )
    if 0 in array.shape[1:]:
        raise ValueError(f"{field} has empty rows: its shape is {array.shape}.")
    require(np.isfinite(array), array, field, "a finite number")
    return frozen(array)


def scalars(values: Any, field: str, rows: int | None = None) -> np.ndarray:
    """One float64 for each transition."""
    array = numbers(values, field, rows)
    if array.size != len(array):
        raise ValueError(f"{field} must have one number in a row, but has shape {array.shape}.")
    return frozen(array.reshape(-1).astype(np.float64, copy=False))


def flags(array: np.ndarray, field: str) -> np.ndarray:
    require((array == 0) | (array == 1), array, field, "true or false (1 or 0)")
    return frozen(array.astype(bool))


def counts(values: Any, field: str, rows: int) -> np.ndarray:
    """One int64, zero or more, for each transition."""
    array = numbers(values, field, rows)
    if array.ndim != 1:
        raise ValueError(f"{field} must have one number in a row, but has shape {array.shape}.")
    is_count = (array >= 0) & (array < 2.0**63) & (array == np.rint(array))
    require(is_count, array, field, "a whole number, zero or more")
    return frozen(array.astype(np.int64, copy=False))


def observation_batch(values: Any, field: str, rows: int, *, zipped: bool = False) -> NestedArrays:
    """A batch from an array, a list of observations, or a dict or tuple of either.

    `zipped` says that a tuple with one entry for each row is a sequence of observations, as
    `zip(*steps)` makes, even if it could be the parts of a Tuple observation.
    """
    if isinstance(values, tuple) and len(values) == rows:
        are_parts = all(
            isinstance(part, Mapping | tuple) or _length(part) == rows for part in values
        )
        if zipped or not are_parts:
            values = list(values)
    if isinstance(values, np.ndarray) and values.dtype == object and values.ndim:
        values = values.tolist()
    if isinstance(values, list) and values and isinstance(values[0], Mapping | tuple):
        values = _transpose(values, field)
    if not isinstance(values, Mapping | tuple):
        return numbers(values, field, rows)
    if not values:
        raise ValueError(f"{field} is empty: expected {rows} rows.")
    if isinstance(values, Mapping):
        return {key: observation_batch(values[key], f"{field}[{key!r}]", rows) for key in values}
    return tuple(observation_batch(part, f"{field}[{i}]", rows) for i, part in enumerate(values))


def text_labels(values: Any) -> list[str]:
    """The distinct entries of `values`, if all of them are text."""
    if isinstance(values, str) or not _length(values) or not isinstance(next(iter(values)), str):
        return []
    return sorted(map(str, set(values))) if all(isinstance(v, str) for v in values) else []


def action_rows(values: Any, field: str, rows: int, labels: list[str]) -> np.ndarray:
    """Actions as numbers; a label becomes its position in `labels`."""
    if labels and text_labels(values):
        codes = {label: code for code, label in enumerate(labels)}
        values = [codes[label] for label in values]
    array = numbers(values, field, rows)
    return frozen(array.astype(np.int64)) if array.dtype == bool else array


def _length(values: Any) -> int | None:
    try:
        return len(values)
    except TypeError:
        return None


def _transpose(rows: list[Any], field: str) -> Any:
    first = rows[0]
    for index, row in enumerate(rows):
        if isinstance(first, Mapping):
            alike = isinstance(row, Mapping) and row.keys() == first.keys()
        else:
            alike = not isinstance(row, Mapping) and _length(row) == len(first)
        if not alike:
            raise ValueError(
                f"{field}, row {index}: expected the same parts as row 0, "
                f"{reprlib.repr(first)}, got {reprlib.repr(row)}."
            )
    if isinstance(first, Mapping):
        return {key: [row[key] for row in rows] for key in first}
    return tuple([row[i] for row in rows] for i in range(len(first)))


def _first_bad_row(values: Any, field: str) -> ValueError:
    shape = None
    for index, row in enumerate(values.to_numpy() if hasattr(values, "to_numpy") else values):
        try:
            array = np.asarray(row.tolist() if isinstance(row, np.ndarray) else row)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            return ValueError(f"{field}, row {index}: expected numbers, got {reprlib.repr(row)}.")
        shape = array.shape if shape is None else shape
        if array.shape != shape:
            return ValueError(
                f"{field}, row {index}: expected the shape of row 0, {shape}, got {array.shape}."
            )
    return ValueError(f"{field} must be an array of numbers, got {reprlib.repr(values)}.")


def action_masks(values: Any, terminated: np.ndarray) -> np.ndarray:
    masks = flags(numbers(values, "next_masks", len(terminated)), "next_masks")
    if masks.ndim != 2:
        raise ValueError(f"next_masks must have shape (rows, actions), got {masks.shape}.")
    if (stuck := np.flatnonzero(~masks.any(axis=1) & ~terminated)).size:
        raise ValueError(f"next_masks, row {stuck[0]}: allows no action, but is not terminated.")
    return masks
