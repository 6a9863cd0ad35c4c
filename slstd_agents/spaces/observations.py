"""Observations of any supported space as flat rows of float64."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.spaces.parts import ARRAY_SPACES, Group, KeyPath, Part, Writer


class ObservationCodec:
    """Turns observations into rows. A discrete value keeps one column, holding that value.

    Attributes:
        size: The number of columns.
        parts: Each Box or discrete space within `space`, in the order of their columns.
        low, high: The bounds of each column; infinite where there is none.
        discrete: Whether each column is discrete.
        levels: How many values each column takes; 0 for a continuous one.
        states: How many observations there are; None if any column is continuous.
        input_size: The inputs of a model that has one for each value of a discrete column.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space, self.size = space, 0
        self.parts: list[Part] = []
        self._root = self._lay_out(space, ())
        limits.require_within(
            "numbers in an observation",
            self.size,
            limits.OBSERVATION_SIZE,
            "For images use a deep-RL library such as Stable-Baselines3, "
            "or wrap the env so that it gives a few features.",
        )
        if not self.parts or any(part.size == 0 for part in self.parts):
            raise ValueError(f"the observation space {space} has a part with nothing in it")
        self.low = np.concatenate([part.low for part in self.parts])
        self.high = np.concatenate([part.high for part in self.parts])
        self.discrete = np.concatenate([np.full(part.size, part.discrete) for part in self.parts])
        self.levels = np.where(self.discrete, self.high - self.low + 1, 0).astype(np.int64)
        self.states: int | None = math.prod(self.levels.tolist()) or None
        self.input_size: int = sum(np.maximum(self.levels, 1).tolist())

    def _lay_out(self, space: spaces.Space[Any], path: KeyPath) -> Part | Group:
        """Give the next columns to each part of `space`."""
        if isinstance(space, ARRAY_SPACES):
            part = Part(space, path, self.size)
            self.parts.append(part)
            self.size += part.size
            return part
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            raise TypeError(
                f"observations in {space!r} are not supported. Pass env.observation_space: a Box, "
                "Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those. "
                "gymnasium.wrappers.TransformObservation can turn others into these."
            )
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        children = {key: self._lay_out(child, (*path, key)) for key, child in items}
        return Group(path, children, is_dict=isinstance(space, spaces.Dict))

    def writer(self, row: Floats, name: str) -> Writer:
        """A function that checks one observation and copies it into `row`."""
        return self._root.writer(row, name)

    def read(self, obs: Any, name: str, rows: int | None = None) -> tuple[Floats, bool]:
        """Rows for one observation or a batch, and whether it was one. `rows` demands a batch.

        A batch of Tuple or Dict observations is a list of them, a tuple or dict of arrays, or a
        matrix with one flat observation in each row.
        """
        if isinstance(self._root, Part):
            block, single = self._root.read(obs, name, rows)
        else:
            block, single = self._read_nested(self._root, obs, name, rows)
        return np.require(block, requirements=["C", "W", "A"]), single

    def _read_nested(
        self, root: Group, obs: Any, name: str, rows: int | None
    ) -> tuple[Floats, bool]:
        values: Iterable[Any]
        if isinstance(obs, np.ndarray) and obs.shape[1:] == (self.size,):
            values = [obs[:, part.columns].reshape(-1, *part.shape) for part in self.parts]
        elif isinstance(obs, list) and obs and all(isinstance(o, tuple | Mapping) for o in obs):
            values = zip(*(root.split(each, name) for each in obs), strict=True)
        else:
            values = list(root.split(obs, name))
        read = [part.read(v, name, rows) for part, v in zip(self.parts, values, strict=True)]
        blocks, singles = zip(*read, strict=True)
        lengths = list(map(len, blocks))
        if len(set(lengths)) > 1 or len(set(singles)) > 1:
            raise ValueError(f"the parts of {name} hold different numbers of rows: {lengths}")
        return np.hstack(blocks), singles[0]

    def require_rows(self, rows: Floats) -> None:
        """Check rows from a file. Compiled code uses discrete values as indices."""
        for part in self.parts:
            part.read(rows[:, part.columns], "a saved observation", len(rows))

    def decode(self, row: Floats) -> Any:
        """The observation that `row` stands for, as a user's function expects it."""
        return self._root.decode(row)
