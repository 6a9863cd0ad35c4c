"""Runaway episodes, which least squares would spread over unrelated states."""

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.models.solution import Solution

_SAMPLE_ROWS = 2_000


class RunawayWeights:
    """Less weight for states that are far worse than nearly all others.

    Where costs grow without bound, one runaway episode has errors that dwarf the differences among
    actions in the states that matter. A weight depends on the state alone, so it adds no bias.
    """

    def __init__(self, solution: Solution, rows: Batch) -> None:
        self._solution = solution
        running = rows.rewards[~rows.terminated]
        top, reach = _usual_range(running)
        self.are_needed = reach > 0 and top - float(running.min()) > reach
        if self.are_needed:
            sample = rows.observations[:: 1 + len(running) // _SAMPLE_ROWS]
            self._top, self._reach = _usual_range(self._values(sample))
            self.are_needed = self._reach > 0

    def __call__(self, observations: Floats) -> Floats:
        if not self.are_needed:
            return np.ones(len(observations))
        return np.maximum((self._top - self._values(observations)) / self._reach, 1.0) ** -2

    def _values(self, observations: Floats) -> Floats:
        return self._solution.function.values(self._solution.theta, observations).max(axis=1)


def _usual_range(numbers: Floats) -> tuple[float, float]:
    """A high quantile, and how far below it a number may lie and still be usual."""
    low, top = np.quantile(numbers, [0.25, 0.95]) if len(numbers) else (0.0, 0.0)
    return float(top), float(tuned.RUNAWAY_SPREADS * (top - low))
