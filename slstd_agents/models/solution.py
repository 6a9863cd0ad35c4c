"""What has been learned: all that a greedy policy needs."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.units import ValueUnits
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested

UNBOUNDED = (-np.inf, np.inf)


class Solution(NamedTuple):
    function: ValueFunction
    theta: Floats
    units: ValueUnits = ValueUnits()
    bounds: tuple[float, float] = UNBOUNDED  # the lowest and highest possible return

    def values(self, observations: Floats) -> Floats:
        """Rows × actions of true action values."""
        values = self.units.to_rewards(self.function.values(self.theta, observations))
        if self.bounds != UNBOUNDED:
            _clipper()(values, *self.bounds)
        return values

    def snapshot(self) -> Snapshot:
        model = nested("model", self.function.snapshot())
        bounds = {} if self.bounds == UNBOUNDED else {"bounds": np.array(self.bounds)}
        return {"theta": self.theta, **self.units.snapshot(), **bounds, **model}

    @classmethod
    def restored(cls, function: ValueFunction, saved: SavedArrays) -> "Solution":
        function.restore(saved.within("model"))
        theta = saved.take("theta", np.float64, (function.size,)).copy()
        low, high = saved.take("bounds", np.float64, (2,)) if "bounds" in saved else UNBOUNDED
        return cls(function, theta, ValueUnits.restored(saved), (float(low), float(high)))


@Kernel
def _clip(values: Floats, low: float, high: float) -> None:
    """Clip in place. The best action stays ahead, by the last bit if need be."""
    for row in range(len(values)):
        best = -np.inf
        for value in values[row]:
            best = max(best, value)
        first = min(max(best, np.nextafter(low, high)), high)
        second = np.nextafter(first, -np.inf)
        for action, value in enumerate(values[row]):
            values[row, action] = first if value == best else min(max(value, low), second)


@cache
def _clipper() -> Callable[..., None]:
    return _clip.entry(np.zeros((1, 1)), *UNBOUNDED)
