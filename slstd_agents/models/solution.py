"""What has been learned: all that a greedy policy needs."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.units import UNBOUNDED, ValueUnits
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested


class Solution(NamedTuple):
    function: ValueFunction
    theta: Floats
    units: ValueUnits = ValueUnits()
    bounds: tuple[float, float] = UNBOUNDED  # the lowest and highest possible return

    def values(self, observations: Floats) -> Floats:
        """Rows × actions of true action values."""
        values = self.function.values(self.theta, observations)
        self.units.convert(values, self.bounds)
        return values

    def snapshot(self) -> Snapshot:
        model = nested("model", self.function.snapshot())
        bounds = np.array(() if self.bounds == UNBOUNDED else self.bounds)  # files hold no infinity
        return {"theta": self.theta, **self.units.snapshot(), "bounds": bounds, **model}

    @classmethod
    def restored(cls, function: ValueFunction, saved: SavedArrays) -> Solution:
        function.restore(saved.within("model"))
        theta = saved.take("theta", np.float64, (function.size,)).copy()
        low, high = saved.take("bounds", np.float64, (None,)).tolist() or UNBOUNDED
        return cls(function, theta, ValueUnits.restored(saved), (low, high))
