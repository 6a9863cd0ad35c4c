"""What has been learned: all that a greedy policy needs."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.units import ValueUnits
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested


class Solution(NamedTuple):
    function: ValueFunction
    theta: Floats
    units: ValueUnits = ValueUnits()

    def values(self, observations: Floats) -> Floats:
        """Rows × actions of true action values."""
        return self.units.to_rewards(self.function.values(self.theta, observations))

    def snapshot(self) -> Snapshot:
        model = nested("model", self.function.snapshot())
        return {"theta": self.theta, **self.units.snapshot(), **model}

    @classmethod
    def restored(cls, function: ValueFunction, saved: SavedArrays) -> "Solution":
        function.restore(saved.within("model"))
        theta = saved.take("theta", np.float64, (function.size,)).copy()
        return cls(function, theta, ValueUnits.restored(saved))
