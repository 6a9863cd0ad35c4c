"""Batches of observations: one array, or a dict or tuple of batches, with rows along axis 0."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

NestedArrays = Any  # an array, or a dict or tuple of NestedArrays


def map_arrays(function: Callable[..., Any], batch: NestedArrays, *others: Any) -> NestedArrays:
    """Apply `function` to each array of a batch, and to its counterparts in `others`."""
    if isinstance(batch, Mapping):
        return {key: map_arrays(function, batch[key], *(o[key] for o in others)) for key in batch}
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(batch, *others, strict=True))
    return function(batch, *others)


def row_shapes(batch: NestedArrays) -> Any:
    """The shape of one row, in a form that compares and prints well."""
    return map_arrays(lambda array: list(array.shape[1:]), batch)


def as_matrix(batch: NestedArrays) -> np.ndarray:
    """The batch with each row flattened."""
    parts: list[np.ndarray] = []
    map_arrays(lambda a: parts.append(a.reshape(len(a), math.prod(a.shape[1:]))), batch)
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def arrange(batch: NestedArrays, space: spaces.Space, field: str) -> NestedArrays:
    """The batch in the structure and shape of `space`."""
    if isinstance(space, spaces.Dict) or isinstance(batch, dict):
        keys = set(batch) if isinstance(batch, dict) else None
        if not isinstance(space, spaces.Dict) or keys != set(space.spaces):
            raise ValueError(
                f"{field} has rows of shape {row_shapes(batch)}, but the space is {space}. A Dict "
                "needs a dict with its keys, or columns with names such as obs{key}[0]."
            )
        return {key: arrange(batch[key], part, f"{field}[{key!r}]") for key, part in space.items()}
    if isinstance(space, spaces.Tuple) and isinstance(batch, tuple) and len(batch) == len(space):
        return tuple(arrange(batch[i], part, f"{field}[{i}]") for i, part in enumerate(space))

    matrix = as_matrix(batch)
    if (width := matrix.shape[1]) != _width(space):
        raise ValueError(f"{field} has {width} numbers in a row, but {space} has {_width(space)}.")
    if isinstance(space, spaces.Tuple):
        parts = np.split(matrix, np.cumsum([_width(part) for part in space])[:-1], axis=1)
        return arrange(tuple(parts), space, field)
    shape = space.shape or ()
    if len(shape) > 1 and np.ndim(batch) > 2 and batch.shape[1:] != shape:
        raise ValueError(f"{field} has rows of shape {batch.shape[1:]}, but the space has {shape}.")
    return matrix.reshape(len(matrix), *shape)


def _width(space: spaces.Space) -> int:
    if isinstance(space, spaces.Tuple):
        return sum(map(_width, space))
    return math.prod(space.shape or ())
