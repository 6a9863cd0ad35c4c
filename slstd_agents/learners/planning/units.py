"""The planner computes in single precision, so it first takes out offsets and sizes."""

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.planning.network import Singles
from slstd_agents.learners.planning.search import LARGEST_STATE
from slstd_agents.persistence.snapshots import Snapshot


class Units:
    """A state is (observation − center)·gain. A gain, or the reward's unit, is 0 until known."""

    def __init__(self, sensors: int) -> None:
        self.center, self.gain, self.reward = np.zeros(sensors), np.zeros(sensors), np.zeros(1)
        self.lowest, self.highest = np.zeros((2, sensors))

    def extended(self, rows: Batch) -> Units:
        """With the rows' range. Units that are known stay, since the networks depend on them."""
        units, seen = Units(0), np.vstack([rows.observations, rows.next_observations])
        units.lowest, units.highest = seen.min(axis=0), seen.max(axis=0)
        spread = (units.highest - units.lowest) / 2
        gain = 1 / np.where(spread > 1e-13 * np.abs(units.highest) + 1e-100, spread, np.inf)
        units.center = np.where(self.gain, self.center, units.lowest + spread)
        units.gain = np.where(self.gain, self.gain, gain)
        units.reward = np.where(self.reward, self.reward, np.abs(rows.rewards).max())
        return units

    def are_outgrown(self, rows: Batch) -> bool:
        """Whether the first rows gave units so small that single precision could overflow."""
        sizes = np.r_[
            (self.highest - self.lowest) * self.gain, np.abs(rows.rewards).max() / self.reward_unit
        ]
        return bool(sizes.max() > tuned.OUTGROWN)

    def states(self, observations: Floats) -> Singles:
        states = ((observations - self.center) * self.gain).clip(-LARGEST_STATE, LARGEST_STATE)
        return np.ascontiguousarray(states.T, np.float32)

    def changes(self, changes_of_state: Singles) -> Floats:
        """In the observations' own units, with a row for each."""
        return changes_of_state.T / np.where(self.gain, self.gain, np.inf)

    @property
    def reward_unit(self) -> float:
        return self.reward.item() or 1.0

    def snapshot(self) -> Snapshot:
        names = ("center", "gain", "reward", "lowest", "highest")
        return {name: getattr(self, name) for name in names}
