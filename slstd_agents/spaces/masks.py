"""The forms that a mask takes when an action has several dimensions."""

import math
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents import limits
from slstd_agents.arrays import Integers

MASK = "action_mask"  # the key in an info or an observation


class MaskForms:
    """Converts between a flag for each action and flags for each dimension's values.

    The second kind comes as Gymnasium's tuple, as its array of 0, 1 or 2 for a MultiBinary, or
    concatenated as in sb3-contrib. A concatenated mask can be as long as one with a flag for each
    action, as for `MultiDiscrete([2, 2])`. Then the argument `concatenated` says which it is.
    """

    def __init__(self, space: spaces.Space[Any], levels: list[int] | None = None) -> None:
        self._binary_shape = space.shape if isinstance(space, spaces.MultiBinary) else None
        if isinstance(space, spaces.MultiDiscrete):
            levels = space.nvec.ravel().tolist()
        elif self._binary_shape:
            levels = [2] * math.prod(self._binary_shape)
        self.levels = levels if levels and space.shape else []
        self._actions, self._starts = math.prod(self.levels), np.cumsum([0, *self.levels])

    def by_dimension(
        self, mask: Any, *, concatenated: bool = False
    ) -> tuple[np.ndarray, ...] | None:
        """The flags of each dimension, or None if `mask` does not give those."""
        if not self.levels:
            return None
        parts = _leaves(mask)
        if isinstance(mask, tuple) and [part.size for part in parts] == self.levels:
            return tuple(parts)
        if len(parts) > 1:
            return None
        if parts[0].shape == self._binary_shape and np.isin(parts[0], (0, 1, 2)).all():
            return tuple(np.array([[1, 0], [0, 1], [1, 1]], np.int8)[parts[0].ravel().astype(int)])
        if parts[0].ndim == 1 and self.is_concatenated(parts[0].size, concatenated):
            return tuple(np.split(parts[0], self._starts[1:-1]))
        return None

    def by_action(self, mask: Any) -> Any:
        """`mask` with a flag for each action, or None if there are too many actions to list."""
        if mask is None or not self.levels or (parts := self.by_dimension(mask)) is None:
            return mask
        return reduce(np.multiply.outer, parts).ravel() if self._actions <= limits.ACTIONS else None

    def is_concatenated(self, size: int, if_in_doubt: bool) -> bool:
        fits = bool(self.levels) and size == self._starts[-1]
        return bool(fits and (if_in_doubt or size != self._actions))

    def entries(self) -> Integers:
        """Actions × dimensions: the places in a concatenated mask that an action needs set."""
        return np.indices(self.levels).reshape(len(self.levels), -1).T + self._starts[:-1]


def _leaves(mask: Any) -> list[np.ndarray]:
    """The arrays in a tuple, which Gymnasium nests as deep as the action's shape."""
    if isinstance(mask, tuple) and not all(map(np.isscalar, mask)):
        return [leaf for part in mask for leaf in _leaves(part)]
    try:
        return [np.asarray(mask)]
    except ValueError:
        raise ValueError(f"masks for each dimension must be in a tuple; got {mask!r}") from None
