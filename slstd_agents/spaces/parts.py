"""An observation space as a tree: Dicts and Tuples that hold parts, each with its own columns."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.spaces.numbers import as_floats, first_outside

Writer = Callable[[Any], None]
KeyPath = tuple[Any, ...]  # the keys and positions that lead from an observation to a part of it

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Environments write "no bound" as the largest float32, int32 or int64.
_UNBOUNDED_FLOAT, _UNBOUNDED_INTEGER = 1e30, 2**31 - 1


def value_range(space: spaces.Space[Any]) -> tuple[Floats, Floats]:
    """The lowest and highest value of each number in a space; infinite where there is none."""
    if isinstance(space, spaces.Box):
        low, high = np.ravel(space.low).astype(float), np.ravel(space.high).astype(float)
        huge = _UNBOUNDED_FLOAT if np.dtype(space.dtype).kind == "f" else _UNBOUNDED_INTEGER
        return np.where(low <= -huge, -np.inf, low), np.where(high >= huge, np.inf, high)
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(math.prod(space.shape)), np.ones(math.prod(space.shape))
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    low = np.ravel(space.start).astype(float)
    high = low + np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    largest = int(max(-low.min(), high.max()))
    limits.require_within("a discrete value", largest, limits.DISCRETE_VALUE, "Number them from 0.")
    return low, high


class Part:
    """One Box or discrete space within an observation space, and its columns in a row."""

    def __init__(self, space: spaces.Space[Any], path: KeyPath, start: int) -> None:
        self.space, self.path = space, path
        self.shape: tuple[int, ...] = space.shape or ()
        self.size = math.prod(self.shape)
        self.columns = slice(start, start + self.size)
        self.discrete = not isinstance(space, spaces.Box)
        self._is_integer_box = np.dtype(space.dtype).kind != "f"

    # Bounds are made on first use, so that a space that is too large is refused before that.
    @cached_property
    def low(self) -> Floats:
        return value_range(self.space)[0]

    @cached_property
    def high(self) -> Floats:
        return value_range(self.space)[1]

    def label(self, name: str) -> str:
        """How to reach this part of an observation called `name`, such as `obs['speed']`."""
        return _label(name, self.path)

    def read(self, value: Any, name: str, rows: int | None = None) -> tuple[Floats, bool]:
        """Rows for one value or a batch, and whether it was one. `rows` demands a batch."""
        name = self.label(name)
        array = as_floats(value, name)
        single = rows is None and array.shape == self.shape
        flattened = rows is not None and array.ndim <= 2 and array.size == rows * self.size
        if not (single or flattened or (array.ndim and array.shape[1:] == self.shape)):
            raise ValueError(
                f"{name} has shape {array.shape}; expected {self.shape} for each observation"
            )
        array = array.reshape(-1, self.size)
        if self.discrete:
            inside = (array >= self.low) & (array <= self.high) & (array == np.floor(array))
            if not inside.all():
                raise ValueError(
                    f"{name} must be in {self.space}; got {first_outside(array, inside)}"
                )
        return array, single

    def writer(self, row: Floats, name: str) -> Writer:
        """A function that checks one value and copies it into `row`, quickly in usual cases."""
        flat = row[self.columns]
        shaped, shape = flat.reshape(self.shape), self.shape

        def write_anything(value: Any) -> None:
            array, single = self.read(value, name)
            if not single:
                raise ValueError(
                    f"{self.label(name)} has shape {np.shape(value)}; expected {shape}"
                )
            flat[:] = array[0]

        def write_box(value: Any) -> None:
            if type(value) is np.ndarray and value.shape == shape and value.dtype.kind in "fiu":
                shaped[...] = value
                if math.hypot(*flat.tolist()) < limits.MAGNITUDE:
                    return
            write_anything(value)

        low, high = self.low.tolist(), self.high.tolist()

        def write_integer(value: Any) -> None:
            if isinstance(value, (int, np.integer)) and low[0] <= value <= high[0]:
                flat[0] = value
            else:
                write_anything(value)

        def write_integers(value: Any) -> None:
            if type(value) is np.ndarray and value.shape == shape and value.dtype.kind in "iub":
                shaped[...] = value
                if all(a <= x <= b for a, x, b in zip(low, flat.tolist(), high, strict=True)):
                    return
            write_anything(value)

        if not self.discrete:
            return write_box
        return write_integers if shape else write_integer

    def decode(self, row: Floats) -> Any:
        values = row[self.columns].reshape(self.shape)
        if self.discrete:
            return values.astype(np.int64) if self.shape else int(values)
        is_whole = self._is_integer_box and (values == np.floor(values)).all()
        return values.astype(np.int64) if is_whole else values.copy()


class Group:
    """A Dict or Tuple within an observation space."""

    def __init__(self, path: KeyPath, children: dict[Any, Part | Group], is_dict: bool) -> None:
        self._path, self._children, self._is_dict = path, children, is_dict

    def split(self, obs: Any, name: str) -> Iterator[Any]:
        """The value of each part, in the order of their columns."""
        self._require_children(obs, name)
        for key, child in self._children.items():
            if isinstance(child, Part):
                yield obs[key]
            else:
                yield from child.split(obs[key], name)

    def writer(self, row: Floats, name: str) -> Writer:
        writers = [(key, child.writer(row, name)) for key, child in self._children.items()]
        keys, is_dict = self._children.keys(), self._is_dict

        def write(obs: Any) -> None:
            if is_dict:
                is_plain = type(obs) is dict and obs.keys() == keys
            else:
                is_plain = type(obs) is tuple and len(obs) == len(keys)
            if not is_plain:
                self._require_children(obs, name)
            for key, write_child in writers:
                write_child(obs[key])

        return write

    def decode(self, row: Floats) -> Any:
        values = {key: child.decode(row) for key, child in self._children.items()}
        return values if self._is_dict else tuple(values.values())

    def _require_children(self, obs: Any, name: str) -> None:
        keys = self._children.keys()
        if self._is_dict:
            if isinstance(obs, Mapping) and obs.keys() == keys:
                return
            found = list(obs) if isinstance(obs, Mapping) else type(obs).__name__
            expected = f"a dict with keys {list(keys)}"
        else:
            is_sequence = isinstance(obs, tuple | list) or np.ndim(obs) > 0
            if is_sequence and len(obs) == len(keys):
                return
            found = f"{len(obs)} parts" if is_sequence else type(obs).__name__
            expected = f"a tuple of {len(keys)} parts"
        raise ValueError(f"{_label(name, self._path)} must be {expected}; got {found}")


def _label(name: str, path: KeyPath) -> str:
    return name + "".join(f"[{key!r}]" for key in path)
