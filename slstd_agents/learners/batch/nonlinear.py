"""What NFQ and neural LSPI share: the units, prior and uncertainty of a nonlinear model."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.estimators.least_squares import shared_precision
from slstd_agents.learners.batch.replay import ReplayLearner, Solved
from slstd_agents.learners.batch.store import sample
from slstd_agents.learners.batch.targets import used_actions, value_bounds
from slstd_agents.learners.learner import Batch, Solution
from slstd_agents.learners.unlogged import rate_below
from slstd_agents.models.model import ValueFunction

# An iteration on more rows, or more rows × parameters, than these draws a fresh sample of them.
_ROWS, _GRADIENT_NUMBERS = 10_000, 10_000_000
_HIDDEN_PRECISION = 5.0  # relative to an output weight's


class NonlinearLearner(ReplayLearner):
    @staticmethod
    def default_ridge(function: ValueFunction) -> float:
        """A network's values are scaled to about 1. Of a user's function nothing is known."""
        return 0.02 if function.callback is None else 1e-4

    @abstractmethod
    def iterate(
        self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator
    ) -> Solved:
        """Improve on `start`, keeping its function and units."""

    def solve(self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator) -> Solved:
        function, theta, scale = start.function, start.theta.copy(), 1.0
        if function.needs_data:
            function = function.copy()
            function.calibrate(rows.observations, rng)
        if function.head_rows:
            scale = self.value_scale(rows)
            theta[function.head] *= start.reward_scale / scale if self.refits else 1.0
        elif function.callback is None:  # a squashed output must reach every possible value
            scale = float(np.abs(value_bounds(rows, min(self.gamma, 0.999))).max()) or 1.0
        solved = self.iterate(rows, Solution(function, theta, scale, gap=self.gap), online, rng)
        used = used_actions(rows, function.actions)
        rate_below(function, [solved.solution.theta], used, rows.observations)
        return solved

    def value_scale(self, rows: Batch) -> float:
        """The size of a typical value: a network learns best in these units."""
        horizon = 1 / max(1 - self.gamma * (1 - rows.terminated.mean()), 1e-3)
        sizes = np.abs(rows.rewards)
        last = sizes.max(initial=0, where=rows.terminated)
        return float(max(sizes.mean() * horizon, last)) or 1.0

    @staticmethod
    def draw(rows: Batch, function: ValueFunction, rng: np.random.Generator) -> Batch:
        return sample(rows, min(_ROWS, _GRADIENT_NUMBERS // function.size), rng)

    def precision(self, function: ValueFunction) -> Floats:
        """Of the prior. What the outputs share is nearly free, so data on one moves them all."""
        precision, outputs = _HIDDEN_PRECISION * np.eye(function.size), function.head_rows
        between_outputs = shared_precision(outputs, self.settings.shared_prior)
        precision[function.head, function.head] = np.kron(
            between_outputs, np.eye(function.head_width)
        )
        return self.settings.ridge * precision

    def variances(
        self, function: ValueFunction, theta: Floats, rows: Batch
    ) -> Callable[[Floats], Floats]:
        """Laplace's approximation: the model is taken as linear in θ."""
        drawn = self.draw(rows, function, np.random.default_rng(self.seed))
        slopes = function.gradients(theta, drawn.observations, drawn.actions)
        weights = drawn.weights * len(rows.rewards) / max(len(slopes), 1)
        levels, axes = np.linalg.eigh((slopes.T * weights) @ slopes + self.precision(function))
        root = axes / np.sqrt(np.maximum(levels, 1e-14 * levels.max()))

        def variances(observations: Floats) -> Floats:
            out = np.empty((len(observations), function.actions))
            for part in function.chunks(len(out), 100 * function.size):
                for action in range(function.actions):
                    taken = np.full(len(out[part]), action)
                    spread = function.gradients(theta, observations[part], taken) @ root
                    out[part, action] = np.einsum("ij,ij->i", spread, spread)
            return out

        return variances
