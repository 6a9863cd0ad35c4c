"""Observations of any supported space as flat rows of float64."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.spaces.numbers import as_floats, first_outside

Writer = Callable[[Any], None]

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Environments write "no bound" as the largest float32, int32 or int64.
_UNBOUNDED_FLOAT, _UNBOUNDED_INTEGER = 1e30, 2**31 - 1


class Part:
    """One Box or discrete space within an observation space, and its columns in a row."""

    def __init__(self, space: spaces.Space[Any], path: tuple[Any, ...], start: int) -> None:
        self.space, self.path = space, path
        self.shape: tuple[int, ...] = space.shape or ()
        self.size = math.prod(self.shape)
        self.columns = slice(start, start + self.size)
        self.discrete = not isinstance(space, spaces.Box)
        self._is_integer_box = np.dtype(space.dtype).kind != "f"
        self.low, self.high = value_range(space)

    def label(self, name: str) -> str:
        return name + "".join(f"[{key!r}]" for key in self.path)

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


class ObservationCodec:
    """Turns observations into rows. A discrete value keeps one column, holding that value."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        leaves = list(_leaves(space, ()))
        self.size = sum(math.prod(leaf.shape or ()) for leaf, _ in leaves)
        limits.require_within(
            "numbers in an observation",
            self.size,
            limits.OBSERVATION_SIZE,
            "For images use a deep-RL library such as Stable-Baselines3, "
            "or wrap the env so that it gives a few features.",
        )
        if not leaves or any(0 in (leaf.shape or ()) for leaf, _ in leaves):
            raise ValueError(f"the observation space {space} has a part with nothing in it")
        self.parts: list[Part] = []
        for leaf, path in leaves:
            self.parts.append(Part(leaf, path, self.parts[-1].columns.stop if self.parts else 0))
        self.low = np.concatenate([part.low for part in self.parts])
        self.high = np.concatenate([part.high for part in self.parts])
        self.discrete = np.concatenate([np.full(part.size, part.discrete) for part in self.parts])
        # How many values each column takes; 0 for a continuous one.
        self.levels = np.where(self.discrete, self.high - self.low + 1, 0).astype(np.int64)
        self.states: int | None = math.prod(self.levels.tolist()) or None
        # Of a model that has one input for each value of a discrete column.
        self.input_size: int = sum(np.maximum(self.levels, 1).tolist())
        self._nested = not isinstance(space, _LEAVES)

    def writer(self, row: Floats, name: str) -> Writer:
        """A function that checks one observation and copies it into `row`."""
        return _nested_writer(self.space, (part.writer(row, name) for part in self.parts), name)

    def read(self, obs: Any, name: str, rows: int | None = None) -> tuple[Floats, bool]:
        """Rows for one observation or a batch, and whether it was one. `rows` demands a batch.

        A batch of Tuple or Dict observations is a list of them, a tuple or dict of arrays, or a
        matrix with one flat observation in each row.
        """
        values: list[Any]
        if not self._nested:
            values = [obs]
        elif isinstance(obs, np.ndarray) and obs.shape[1:] == (self.size,):
            values = [obs[:, part.columns].reshape(-1, *part.shape) for part in self.parts]
        elif isinstance(obs, list) and obs and all(isinstance(o, tuple | Mapping) for o in obs):
            values = list(zip(*(_split(self.space, o, name) for o in obs), strict=True))
        else:
            values = list(_split(self.space, obs, name))
        read = [part.read(v, name, rows) for part, v in zip(self.parts, values, strict=True)]
        if len({(len(block), single) for block, single in read}) > 1:
            lengths = [len(block) for block, _ in read]
            raise ValueError(f"the parts of {name} hold different numbers of rows: {lengths}")
        blocks = [block for block, _ in read]
        joined = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
        return np.require(joined, requirements=["C", "W", "A"]), read[0][1]

    def require_rows(self, rows: Floats) -> None:
        """Check rows from a file. Compiled code uses discrete values as indices."""
        for part in self.parts:
            part.read(rows[:, part.columns], "a saved observation", len(rows))

    def decode(self, row: Floats) -> Any:
        """The observation that `row` stands for, as a user's function expects it."""
        if not self._nested:
            return self.parts[0].decode(row)
        return _join(self.space, (part.decode(row) for part in self.parts))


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


def _children(space: spaces.Space[Any]) -> list[tuple[Any, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    raise TypeError(
        f"observations in {space!r} are not supported. Pass env.observation_space: a Box, "
        "Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those. "
        "gymnasium.wrappers.TransformObservation can turn others into these."
    )


def _leaves(space: spaces.Space[Any], path: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    if isinstance(space, _LEAVES):
        yield space, path
    else:
        for key, child in _children(space):
            yield from _leaves(child, (*path, key))


def _nested_writer(space: spaces.Space[Any], leaves: Iterator[Writer], name: str) -> Writer:
    if isinstance(space, _LEAVES):
        return next(leaves)
    writers = {
        key: _nested_writer(child, leaves, f"{name}[{key!r}]") for key, child in _children(space)
    }
    usual: Any = dict if isinstance(space, spaces.Dict) else tuple
    keys, pairs = writers.keys(), list(writers.items())

    def write(obs: Any) -> None:
        if type(obs) is not usual or (
            obs.keys() != keys if usual is dict else len(obs) != len(keys)
        ):
            _require_parts(space, obs, name)
        for key, write_part in pairs:
            write_part(obs[key])

    return write


def _require_parts(space: Any, obs: Any, name: str) -> None:
    if isinstance(space, spaces.Dict):
        if not isinstance(obs, Mapping) or obs.keys() != space.spaces.keys():
            found = list(obs) if isinstance(obs, Mapping) else type(obs).__name__
            raise ValueError(f"{name} must be a dict with keys {list(space.spaces)}; got {found}")
    else:
        is_sequence = isinstance(obs, tuple | list) or np.ndim(obs) > 0
        if not is_sequence or len(obs) != len(space):
            found = f"{len(obs)} parts" if is_sequence else type(obs).__name__
            raise ValueError(f"{name} must be a tuple of {len(space)} parts; got {found}")


def _split(space: spaces.Space[Any], obs: Any, name: str) -> Iterator[Any]:
    _require_parts(space, obs, name)
    for key, child in _children(space):
        if isinstance(child, _LEAVES):
            yield obs[key]
        else:
            yield from _split(child, obs[key], f"{name}[{key!r}]")


def _join(space: spaces.Space[Any], values: Iterator[Any]) -> Any:
    if isinstance(space, _LEAVES):
        return next(values)
    joined = {key: _join(child, values) for key, child in _children(space)}
    return joined if isinstance(space, spaces.Dict) else tuple(joined.values())
