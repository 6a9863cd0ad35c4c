"""What NFQ and neural LSPI share: the units, prior and uncertainty of a nonlinear model."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.defaults import Family
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.estimators.least_squares import recursive_least_squares, shared_precision
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.replay import ReplayLearner, Solved
from slstd_agents.learners.batch.store import sample
from slstd_agents.learners.batch.targets import value_bounds
from slstd_agents.learners.unlogged import logged_actions, rank_outputs_last
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.solution import Solution
from slstd_agents.models.units import ValueUnits, largest_reward, rescale

_GRADIENT_NUMBERS = 10_000_000  # rows × parameters in a sample


class NonlinearLearner(ReplayLearner):
    @abstractmethod
    def iterate(
        self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator
    ) -> Solved:
        """Improve on `start`, keeping its function and units."""

    def solve(self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator) -> Solved:
        function = start.function.calibrated(rows.observations, rng)
        theta, scale = start.theta.copy(), 1.0
        if function.head_rows:
            scale = self.value_scale(rows)
            rescale(function, theta, start.units.reward_scale if self.refits else scale, scale)
        elif (
            function.family is Family.SQUASHED_NETWORK
        ):  # its output must reach every possible value
            scale = float(np.abs(value_bounds(rows, min(self.gamma, 0.999))).max()) or 1.0
        units = ValueUnits(scale, action_gap=self.action_gap)
        solved = self.iterate(rows, Solution(function, theta, units), online, rng)
        logged = logged_actions(rows, function.actions)
        rank_outputs_last(function, solved.solution.theta, logged, rows.observations)
        return solved

    def value_scale(self, rows: Batch) -> float:
        """The size of a typical value: a network learns best in these units."""
        horizon = 1 / max(1 - self.gamma * (1 - rows.terminated.mean()), 1e-3)
        last = largest_reward(rows.rewards[rows.terminated])
        return max(float(np.abs(rows.rewards).mean() * horizon), last) or 1.0

    @staticmethod
    def draw(rows: Batch, function: ValueFunction, rng: np.random.Generator) -> Batch:
        return sample(rows, min(tuned.SAMPLE_ROWS, _GRADIENT_NUMBERS // function.size), rng)

    def precision(self, function: ValueFunction) -> Floats:
        """Of the prior. What the outputs share is nearly free, so data on one moves them all."""
        precision, outputs = tuned.HIDDEN_PRECISION * np.eye(function.size), function.head_rows
        between_outputs = shared_precision(outputs, self.settings.shared_prior)
        precision[function.head, function.head] = np.kron(
            between_outputs, np.eye(function.head_width)
        )
        return self.settings.ridge * precision

    def posterior(self, solution: Solution, rows: Batch) -> LaplacePosterior:
        return LaplacePosterior(solution, _inverse(self._curvature(solution, rows)))

    def recursive_regression(self, solution: Solution, rows: Batch) -> OutputRegression:
        # A large error would throw the hidden weights beyond where their slopes hold.
        moved = solution.function.head if solution.function.head_rows else slice(None)
        covariance = _inverse(self._curvature(solution, rows)[moved, moved])
        return OutputRegression(solution, moved, covariance)

    def _curvature(self, solution: Solution, rows: Batch) -> Floats:
        function = solution.function
        drawn = self.draw(rows, function, np.random.default_rng(self.seed))
        slopes = function.gradients(solution.theta, drawn.observations, drawn.actions)
        weights = drawn.weights * len(rows.rewards) / max(len(slopes), 1)
        return (slopes.T * weights) @ slopes + self.precision(function)


def _inverse(curvature: Floats) -> Floats:
    levels, axes = np.linalg.eigh(curvature)
    return axes / np.maximum(levels, 1e-14 * levels.max()) @ axes.T


class OutputRegression(NamedTuple):
    """Of the output weights, or of every parameter if the model has none."""

    solution: Solution
    moved: slice
    covariance: Floats

    def absorb(
        self, observations: Floats, actions: Integers, errors: Floats, change: Floats
    ) -> None:
        slopes = self.solution.function.gradients(self.solution.theta, observations, actions)
        recursive_least_squares(
            self.covariance[None],
            change[self.moved][None],
            slopes[:, self.moved].copy(),
            np.zeros_like(actions),
            errors,
            np.empty(len(self.covariance)),
        )


class LaplacePosterior(NamedTuple):
    """The model is taken as linear in θ."""

    solution: Solution
    matrix: Floats

    def variances(self, observations: Floats) -> Floats:
        return self.solution.function.variances(self.solution.theta, self.matrix, observations)

    def covariance(self) -> Floats:
        return self.matrix
