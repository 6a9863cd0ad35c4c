"""The planner computes in single precision, so it first takes out offsets and sizes."""

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.defaults.scaling import REAL_EVENTS
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.planning.network import Singles
from slstd_agents.learners.planning.search import LARGEST_STATE
from slstd_agents.learners.planning.world import Experience
from slstd_agents.models import moments
from slstd_agents.persistence.snapshots import Snapshot


def first_steps(rows: Batch) -> Flags:
    is_first: Flags = rows.steps == 0
    return is_first if is_first.any() else np.r_[True, (rows.terminated | rows.truncated)[:-1]]


class Units:
    """A state is (observation − center)·gain. A gain, or the reward's unit, is 0 until known."""

    def __init__(self, sensors: int) -> None:
        self.center, self.gain, self.reward = np.zeros(sensors), np.zeros(sensors), np.zeros(1)
        self.lowest, self.highest = np.zeros((2, sensors))
        self.usual_range = np.zeros((2, sensors))  # without stray readings

    def extended(self, rows: Batch) -> Units:
        """With the rows' range. Units that are known stay, since the networks depend on them."""
        units, seen = Units(0), np.vstack([rows.observations, rows.next_observations])
        units.lowest, units.highest = seen.min(axis=0), seen.max(axis=0)
        unbounded = np.full_like(self.gain, np.inf)
        moments.measure(usual := moments.new(-unbounded, unbounded), rows.observations)
        # A far reading that recurs is no stray.
        place = min(REAL_EVENTS, len(rows.rewards)) - 1
        ends = np.partition(rows.observations, [place, -1 - place], axis=0)[[place, -1 - place]]
        ends = np.vstack([ends, *moments.summarize(usual)[2:]])
        units.usual_range = np.array([ends.min(axis=0), ends.max(axis=0)])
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

    def experience(self, rows: Batch) -> Experience:
        return Experience(
            states=self.states(rows.observations),
            controls=np.ascontiguousarray(rows.controls.T, np.float32),
            rewards=(rows.rewards / self.reward_unit).clip(-1e9, 1e9).astype(np.float32),
            next_states=self.states(rows.next_observations),
            terminated=rows.terminated,
            is_first=first_steps(rows),
        )

    def changes(self, changes_of_state: Singles) -> Floats:
        """In the observations' own units, with a row for each."""
        return changes_of_state.T / np.where(self.gain, self.gain, np.inf)

    @property
    def reward_unit(self) -> float:
        return self.reward.item() or 1.0

    def snapshot(self) -> Snapshot:
        names = ("center", "gain", "reward", "lowest", "highest", "usual_range")
        return {name: getattr(self, name) for name in names}
