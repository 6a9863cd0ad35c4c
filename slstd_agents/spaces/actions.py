"""Actions of any supported space as indices from 0, and masks over those indices."""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents import limits
from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.settings import checked
from slstd_agents.spaces.masks import MaskForms
from slstd_agents.spaces.numbers import as_floats, first_outside
from slstd_agents.spaces.parts import ARRAY_SPACES, value_range

_FEWER_ACTIONS = (
    f"Use fewer actions, a coarser `grid`, or Planner (to {limits.ACTUATORS} actuators)."
)


class ActionCodec:
    """Numbers every action, the last dimension fastest. A Box is cut into an even grid.

    Attributes:
        n: The number of actions.
        table: Every action, in the order of their indices.
        grid: The number of points along each dimension of a Box.
    """

    def __init__(self, space: spaces.Space[Any], grid: int | None = None) -> None:
        if not isinstance(space, ARRAY_SPACES) or 0 in (space.shape or ()):
            raise TypeError(
                f"actions in {space!r} are not supported. Pass env.action_space: a Discrete, "
                "MultiDiscrete, MultiBinary or low-dimensional Box. "
                "gymnasium.wrappers.TransformAction can turn others into these."
            )
        self.space = space
        self._shape: tuple[int, ...] = space.shape or ()
        limits.require_within(
            "numbers in an action", math.prod(self._shape), limits.ACTION_SIZE, _FEWER_ACTIONS
        )
        self._low, self._high = value_range(space)
        self._is_box = isinstance(space, spaces.Box)
        if not np.isfinite(self._high - self._low).all():
            raise ValueError(f"a grid of actions needs finite bounds; got {space}")
        usual_grid = 5 if len(self._low) == 1 else 3
        self.grid = usual_grid if grid is None else checked("grid", grid, int, 2, limits.ACTIONS)
        is_continuous = np.dtype(space.dtype).kind == "f"
        widths = (self._high - self._low).tolist()
        self._levels = [self._count_levels(width, is_continuous) for width in widths]
        self.n = math.prod(self._levels)
        limits.require_within("distinct actions", self.n, limits.ACTIONS, _FEWER_ACTIONS)
        axes = map(np.linspace, self._low, self._high, self._levels, strict=True)
        points = np.array(list(itertools.product(*axes)))
        if not is_continuous:
            points = np.rint(points)
        self.table = points.astype(space.dtype).reshape(self.n, *self._shape)
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self._axes = list(zip(self._low.tolist(), self._high.tolist(), self._levels, strict=True))
        self.mask_forms = MaskForms(space, self._levels)

    def _count_levels(self, width: float, is_continuous: bool) -> int:
        if is_continuous:
            return self.grid if width else 1
        return min(self.grid, int(width) + 1) if self._is_box else int(width) + 1

    def action(self, index: int) -> Any:
        """The action to give to `env.step`."""
        return np.array(self.table[index]) if self._start is None else index + self._start

    def index(self, action: Any) -> int:
        """The index of one action; in a Box, of the nearest grid point."""
        if self._start is not None:
            if isinstance(action, (int, np.integer)) and 0 <= int(action) - self._start < self.n:
                return int(action) - self._start
        elif type(action) is np.ndarray and action.shape == self._shape:
            index = self._quick_index(action)
            if index is not None:
                return index
        array = as_floats(action, "action")
        if array.shape != self._shape and not array.size == len(self._low) == 1:
            raise ValueError(f"action has shape {array.shape}; expected {self._shape}")
        return int(self.indices(array.reshape(1, -1), "action")[0])

    def _quick_index(self, action: np.ndarray) -> int | None:
        """`indices` for one valid action, at a tenth of the cost. None leaves the rest to it."""
        if action.dtype.kind not in ("fiub" if self._is_box else "iub"):
            return None
        index = 0
        for value, (low, high, levels) in zip(action.ravel().tolist(), self._axes, strict=True):
            if not low <= value <= high:
                return None
            index = index * levels + round((value - low) / (high - low or 1) * (levels - 1))
        return index

    def indices(self, actions: Any, name: str) -> Integers:
        """The index of each action in a batch."""
        array = as_floats(actions, name)
        if array.size != len(array) * len(self._low):
            raise ValueError(f"{name} has shape {array.shape}; expected {self._shape} in each row")
        array = array.reshape(len(array), len(self._low))
        width = self._high - self._low
        # A bound that was rounded to float32 still admits the number that it was made from.
        slack = 1e-6 * np.maximum(np.abs(self._low), np.abs(self._high)) * self._is_box
        inside = (array >= self._low - slack) & (array <= self._high + slack)
        if not self._is_box:
            inside &= array == np.floor(array)
        if not inside.all():
            raise ValueError(f"{name} must be in {self.space}; got {first_outside(array, inside)}")
        steps = np.array(self._levels) - 1
        places = np.rint((array - self._low) / np.where(width, width, 1) * steps).astype(np.int64)
        return np.ravel_multi_index(tuple(places.T), self._levels, mode="clip").astype(np.int64)

    def mask(self, mask: Any, name: str, *, may_be_empty: bool = False) -> Floats:
        """1 for each allowed action, from any of the `MaskForms`."""
        is_plain = type(mask) is np.ndarray and mask.dtype.kind in "iub"
        if is_plain and mask.shape == (self.n,) and {1} <= set(mask.tolist()) <= {0, 1}:
            return mask.astype(np.float64)
        array = as_floats(self.mask_forms.by_action(mask), name)
        if array.shape != (self.n,):
            raise ValueError(f"{name} has shape {array.shape}; expected ({self.n},)")
        return self.masks(array[None], name, may_be_empty=may_be_empty)[0]

    def masks(
        self,
        masks: Any,
        name: str,
        *,
        may_be_empty: bool | Flags = False,
        concatenated: bool = False,
    ) -> Floats:
        """`mask` for a batch. `may_be_empty` marks the rows after which no action is chosen."""
        array, forms = np.array(as_floats(masks, name), order="C"), self.mask_forms
        concatenated = array.ndim == 2 and forms.is_concatenated(array.shape[1], concatenated)
        if array.shape[1:] != (self.n,) and not concatenated:
            raise ValueError(f"{name} has shape {array.shape}; expected {self.n} in each row")
        inside = (array == 0) | (array == 1)
        if not inside.all():
            raise ValueError(f"{name} must hold 0 or 1; got {first_outside(array, inside)}")
        if concatenated:
            array = (array != 0)[:, forms.entries()].all(axis=2).astype(np.float64, order="C")
        empty = ~array.any(axis=1)
        refused = np.flatnonzero(empty & ~np.asarray(may_be_empty))
        if len(refused):
            place = f" in row {refused[0]}" if len(array) > 1 else ""
            raise ValueError(f"{name} allows no action{place}; expected at least one of {self.n}")
        array[empty] = 1.0
        return array
