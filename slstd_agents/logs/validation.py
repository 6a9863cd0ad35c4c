"""Turn what a user gives for one field of a log into checked arrays of our own."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from slstd_agents.logs.nested import NestedArrays, row_shapes


def require(good: Any, values: Any, field: str, expected: str) -> None:
    """Refuse `values`, naming the first row in which `good` is false."""
    if not np.all(good):
        row = np.unravel_index(np.argmin(good), np.shape(good))[0]
        found = values[row].tolist() if isinstance(values, np.ndarray) else values[row]
        raise ValueError(f"{field}, row {row}: expected {expected}, got {reprlib.repr(found)}.")


def as_array(values: Any) -> np.ndarray | None:
    """An array of numbers, or None if `values` are anything else."""
    try:
        array = np.array(values, order="C")
    except ValueError:  # ragged
        return None
    return array if array.dtype.kind in "biuf" else None


def numbers(values: Any, field: str, rows: int | None = None) -> np.ndarray:
    """A copy of `values` as finite numbers, with one row for each transition."""
    if not np.iterable(values) or isinstance(values, str | Mapping | set):
        found = reprlib.repr(values)
        raise ValueError(f"{field} must have one row for each transition, got {found}.")
    if (array := as_array(values)) is None:  # an array of objects, or a bad row
        values = np.asarray(values).tolist() if hasattr(values, "shape") else list(values)
        shapes = [getattr(as_array(row), "shape", None) for row in values]
        require([shape is not None for shape in shapes], values, field, "numbers")
        require([shape == shapes[0] for shape in shapes], values, field, "the shape of row 0")
        array = np.array(values)
    if rows is not None and len(array) != rows:
        hint = ". For T+1 observations, see from_episodes" if len(array) == rows + 1 else ""
        raise ValueError(f"{field} has {len(array)} rows, expected {rows} for the rewards{hint}.")
    if not array.size and len(array):
        raise ValueError(f"{field} has empty rows: its shape is {array.shape}.")
    require(np.isfinite(array), array, field, "a finite number")
    return array


def scalars(values: Any, field: str, rows: int | None = None) -> np.ndarray:
    """One float64 for each transition."""
    array = numbers(values, field, rows)
    if array.size != len(array):
        raise ValueError(f"{field} must have one number in a row, but has shape {array.shape}.")
    return array.reshape(-1).astype(np.float64, copy=False)


def flags(values: Any, field: str, rows: int) -> np.ndarray:
    array = scalars(values, field, rows)
    require((array == 0) | (array == 1), array, field, "true or false (1 or 0)")
    return array == 1


def counts(values: Any, field: str, rows: int) -> np.ndarray:
    array = scalars(values, field, rows)
    is_count = (array >= 0) & (array < 2**53) & (array == np.rint(array))
    require(is_count, array, field, "a whole number, zero or more")
    return array.astype(np.int64)


def nested(values: Any, field: str, rows: int) -> NestedArrays:
    """A batch from an array, a list of observations, or a dict or tuple of either."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    if isinstance(values, list) and values and isinstance(first := values[0], Mapping | tuple):
        keys = _keys(first)
        require([_keys(row) == keys for row in values], values, field, "the same parts as row 0")
        parts = {key: [row[key] for row in values] for key in keys}
        values = parts if isinstance(first, Mapping) else tuple(parts.values())
    if not isinstance(values, Mapping | tuple) or not values:
        return numbers(values, field, rows)
    parts = {key: nested(values[key], f"{field}[{key!r}]", rows) for key in _keys(values)}
    return parts if isinstance(values, Mapping) else tuple(parts.values())


def require_alike(following: NestedArrays, present: NestedArrays, field: str) -> None:
    if (shape := row_shapes(following)) != (expected := row_shapes(present)):
        raise ValueError(f"next_{field} has rows of shape {shape}, but {field} has {expected}.")


def text_labels(values: Any) -> set[str]:
    """The distinct entries of `values`, if all of them are text."""
    is_text = np.iterable(values) and all(isinstance(value, str) for value in values)
    return set(map(str, values)) if is_text and not isinstance(values, str | Mapping) else set()


def actions(values: Any, field: str, rows: int, labels: list[str]) -> np.ndarray:
    """Actions as numbers; a label becomes its position in `labels`."""
    if text_labels(values):
        codes = {label: code for code, label in enumerate(labels)}
        values = [codes[label] for label in values]
    array = numbers(values, field, rows)
    return array.astype(np.int64) if array.dtype == bool else array


def masks(values: Any, terminated: np.ndarray) -> np.ndarray:
    array = numbers(values, "next_masks", len(terminated))
    if array.ndim != 2:
        raise ValueError(f"next_masks must have shape (rows, actions), got {array.shape}.")
    require((array == 0) | (array == 1), array, "next_masks", "true or false (1 or 0)")
    require(array.any(axis=1) | terminated, array, "next_masks", "an action that is allowed")
    return array == 1


def _keys(row: Any) -> Any:
    if isinstance(row, Mapping):
        return row.keys()
    return range(len(row)) if isinstance(row, tuple | list | np.ndarray) else None
