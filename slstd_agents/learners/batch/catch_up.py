"""Bringing a solution up to date with the rows that came after it, without solving again."""

from typing import Protocol

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.targets import arrivals, greedy, of_taken, return_bounds
from slstd_agents.learners.glitches import GlitchFilter, is_exposed
from slstd_agents.learners.unlogged import logged_actions
from slstd_agents.learners.wild_rewards import RewardCap
from slstd_agents.models.solution import Solution

_PART_ROWS = 1000


class RecursiveRegression(Protocol):
    def absorb(
        self, observations: Floats, actions: Integers, errors: Floats, change: Floats
    ) -> None:
        """Add rows to the regression. `errors` are the solved θ's; `change` is added to that θ."""


class CatchUp:
    """Recursive least squares from a solution, toward that solution's one-step targets.

    A row costs the same however many are stored, and the result does not depend on how the rows
    are split among calls.
    """

    def __init__(
        self, solved: Solution, older: Batch, regression: RecursiveRegression, gamma: float
    ) -> None:
        self._solved, self._regression, self._gamma = solved, regression, gamma
        self._logged = logged_actions(older, solved.function.actions)
        self._cap, self._older = RewardCap.of(older), len(older.rewards)
        self._visits = np.bincount(older.actions, minlength=solved.function.actions)
        self._largest = np.zeros(2)  # of the added rewards, as `limits` are
        known = solved.function.scaler.moments
        self._filter = GlitchFilter(known, older) if is_exposed(solved.function) else None
        self._change = np.zeros(len(solved.theta))
        self.solution, self.count = solved, 0

    def add(self, rows: Batch) -> bool:
        """Whether it could. If the rows change how earlier rewards are capped, start again."""
        counted = np.minimum(self._largest, self._cap.limits)
        self._cap.add(rows, self._older + self.count, self._visits)
        if (np.minimum(self._largest, self._cap.limits) != counted).any():
            return False
        np.maximum.at(self._largest, rows.terminated.view(np.uint8), np.abs(rows.rewards))
        self.count += len(rows.rewards)
        rows = rows._replace(rewards=self._cap.capped(rows))
        rows = self._filter(rows) if self._filter else rows
        if len(rows.rewards):
            self._absorb(rows)
        return True

    def _absorb(self, rows: Batch) -> None:
        function, theta, units, _ = self._solved
        for start in range(0, len(rows.rewards), _PART_ROWS):
            part = rows.rows(slice(start, start + _PART_ROWS))
            later = greedy(self._solved.values(arrivals(part)), self._logged, part.next_masks)[1]
            taken = of_taken(units.to_rewards(function.values(theta, part.observations)), part)
            errors = part.rewards + self._gamma * later * ~part.terminated - taken
            errors /= units.reward_scale
            self._regression.absorb(part.observations, part.actions, errors, self._change)
        theta = theta + self._change
        if function.head_rows == function.actions and not self._logged.all():
            # Actions that had no data keep their place below the others' mean.
            changes = self._change[function.head].reshape(function.actions, -1)
            weights = theta[function.head].reshape(changes.shape)
            weights[~self._logged] += changes[self._logged].mean(axis=0)
        (low, high), (lowest, highest) = return_bounds(rows, self._gamma), self.solution.bounds
        self.solution = Solution(function, theta, units, (min(low, lowest), max(high, highest)))
