"""Fitted Q-iteration on a linear model: keep the transitions, and solve again as they grow."""

from typing import cast

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.estimators.averaging import add_to_average
from slstd_agents.estimators.returns import Backup
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.adaptive_basis import GrowingKernel
from slstd_agents.learners.batch.cells import Ceilings, reweighted
from slstd_agents.learners.batch.outliers import RunawayWeights
from slstd_agents.learners.batch.regression import Regression
from slstd_agents.learners.batch.replay import (
    LinearReplayLearner,
    ReplaySettings,
    RidgePosterior,
    Solved,
)
from slstd_agents.learners.batch.store import sample
from slstd_agents.learners.batch.targets import of_taken, return_bounds
from slstd_agents.learners.unlogged import logged_actions, rank_last
from slstd_agents.models import Nystroem
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.solution import Solution
from slstd_agents.models.units import ValueUnits, largest_reward
from slstd_agents.persistence.snapshots import SavedArrays
from slstd_agents.settings import setting

_TOLERANCE = 1e-5  # of the values' size, for the change that an iteration makes
_SAMPLE_ROWS = 100_000  # a larger log is solved on a sample, and then refined on every row
_PARALLEL = 0.999999  # the squared cosine between two changes


class FittedSettings(ReplaySettings):
    trace: float = setting(0.0, "λ of the returns along observed episodes", 0, 1)
    recency: float = setting(0.0, "a step's weight is its rank in time to this power", 0, 10)
    averaging: float = setting(0.0, "share of the last policy that later solves keep", 0, 0.99)


class FittedLearner(LinearReplayLearner):
    settings: FittedSettings
    online_iterations = tuned.ONLINE_ITERATIONS
    follows_episodes = True

    def __init__(
        self, function: LinearFunction, settings: FittedSettings, *, gamma: float, seed: int
    ) -> None:
        advice, width = "Use fewer features or actions.", function.head_width
        limits.require_within("features of FittedQ", width, limits.SECOND_ORDER_PARAMETERS, advice)
        entries = function.actions * width**2
        limits.require_within("actions × features²", entries, limits.GRAM_ENTRIES, advice)
        self._full, basis = function, function.basis
        self._kernel = GrowingKernel(function, basis) if isinstance(basis, Nystroem) else None
        super().__init__(function, settings, gamma=gamma, seed=seed)

    def fit(self, batch: Batch) -> None:
        # Returns are not followed through a log, so its rows may lie in any order.
        super().fit(batch._replace(episodes=batch.episodes[:0], steps=batch.steps[:0]))

    def solve(self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator) -> Solved:
        return self._update(rows, start, rng) if online else self._converge(rows, rng)

    def _update(self, rows: Batch, start: Solution, rng: np.random.Generator) -> Solved:
        """A few iterations from the last policy. Actions follow them; the policy moves part way."""
        function = cast(LinearFunction, start.function)
        is_due = self.refits < tuned.REFITS_PER_BASIS or self.refits % tuned.REFITS_PER_BASIS == 0
        if is_due:
            function = self._fitted_basis(start, rows, rng)
        unit, backup = self._backup(rows, online=True)
        if (weigh := RunawayWeights(start, rows)).are_needed:
            rows = rows._replace(weights=rows.weights * weigh(rows.observations))
        regression = self._regression(function, rows, unit, recency=self.settings.recency)
        before = np.zeros((function.actions, function.head_width))
        if self.refits:
            values = start.function.values(start.theta, rows.observations)
            values = of_taken(values, rows) + start.units.offset
            values *= start.units.reward_scale / unit if unit else 1.0
            # Gaps are widened, so a bad action's value may lie below any true value.
            span = (backup.highest - backup.lowest) / (1 - backup.action_gap)
            values = np.clip(values, backup.highest - span, backup.highest + span)
            before = regression.fit(values - backup.offset)
        limit = self.iteration_limit(online=True)
        latest, iterations, converged = _iterate(regression, backup, before, limit)
        kept = self.settings.averaging * min(self.refits / tuned.REFITS_TO_SETTLE, 1.0)
        average = before.flatten()
        _add_to_average(average, latest.ravel(), 1 / (1 - kept))
        solution = Solution(function, average, ValueUnits(unit, backup.offset, backup.action_gap))
        return Solved(solution, iterations, converged, latest.ravel())

    def _converge(self, rows: Batch, rng: np.random.Generator) -> Solved:
        """The fixed point of one-step targets, whatever the order of the rows."""
        unit, backup = self._backup(rows, online=False)
        last, limit = Solution(self._full, self._full.initial_theta), self.settings.iterations
        noise = 1.0
        if self._kernel is not None:
            last = self._survey(sample(rows, _SAMPLE_ROWS, rng), unit, backup, rng)
            rows, noise = reweighted(rows, last, self.gamma)
            noise = min(
                max(noise / tuned.USUAL_NOISE, 1.0), tuned.MOST_NOISE
            )  # it raises the ridge
        some = sample(rows, _SAMPLE_ROWS, rng)
        function = self._fitted_basis(last, some, rng)
        values = np.zeros(len(some.rewards))
        if self._kernel is not None:
            values = of_taken(last.function.values(last.theta, some.observations), some)
        regression = self._log_regression(function, some, unit, noise)
        theta, iterations, converged = _iterate(regression, backup, regression.fit(values), limit)
        one_reward = regression.fit(np.ones(len(values)))
        if some is not rows:
            del regression  # before the next one takes its memory
            regression = self._log_regression(function, rows, unit, noise)
            theta, _, converged = _iterate(regression, backup, theta, min(tuned.REFINEMENTS, limit))
        rank_last(theta, backup.candidates > 0, one_reward)
        units = ValueUnits(unit, backup.offset, backup.action_gap)
        return Solved(Solution(function, theta.ravel(), units), iterations, converged)

    def plain_basis(self, rows: Batch, rng: np.random.Generator) -> LinearFunction:
        return self._fitted_basis(Solution(self._full, self._full.initial_theta), rows, rng)

    def _fitted_basis(
        self, last: Solution, rows: Batch, rng: np.random.Generator
    ) -> LinearFunction:
        if self._kernel is None:
            return self._full.calibrated(rows.observations, rng)
        return self._kernel.fitted(last, rows.observations, rng)

    def _survey(
        self, rows: Batch, unit: float, backup: Backup, rng: np.random.Generator
    ) -> Solution:
        """A rough solution, which shows the sensors and the rows that matter."""
        function = self.plain_basis(rows, rng)
        regression, start = self._log_regression(function, rows, unit), function.initial_theta
        limit = min(tuned.SURVEY_ITERATIONS, self.settings.iterations)
        theta = _iterate(regression, backup, start.reshape(function.actions, -1), limit)[0]
        return Solution(function, theta.ravel(), ValueUnits(unit or 1.0, 0.0, backup.action_gap))

    def _log_regression(
        self, function: LinearFunction, rows: Batch, unit: float, noise: float = 1.0
    ) -> Regression:
        ceilings = Ceilings(function, rows, self.gamma, unit or 1.0) if self._kernel else None
        return self._regression(function, rows, unit, noise=noise, ceilings=ceilings)

    def _regression(
        self,
        function: LinearFunction,
        rows: Batch,
        unit: float,
        *,
        recency: float = 0.0,
        noise: float = 1.0,
        ceilings: Ceilings | None = None,
    ) -> Regression:
        weights = _ranks(rows) ** recency
        weights *= len(weights) / (weights.sum() or 1.0)
        if len(rows.weights):
            weights *= rows.weights
        ridge, shared = noise * self.settings.ridge, self.settings.shared_prior
        return Regression(
            function, rows, weights, ridge=ridge, shared=shared, unit=unit or 1.0, ceilings=ceilings
        )

    def _backup(self, rows: Batch, *, online: bool) -> tuple[float, Backup]:
        """The model's unit of reward, which is 0 until there is a reward, and its targets."""
        unit = largest_reward(rows.rewards)
        gamma = self.gamma if self.gamma < 1 else 1 - 1 / len(rows.rewards)
        lowest, highest = (bound / (unit or 1.0) for bound in return_bounds(rows, gamma))
        offset = float(online and not unit)  # until the first reward, unvisited states look best
        candidates = logged_actions(rows, self._full.actions) | online
        return unit, Backup(
            gamma=self.gamma,
            trace=self.settings.trace * online,
            regret_scale=1.0,
            action_gap=self.action_gap,
            offset=offset,
            lowest=min(lowest, 0.0),
            highest=max(highest, offset),
            candidates=candidates.astype(np.float64),
        )

    def posterior(self, solution: Solution, rows: Batch) -> RidgePosterior:
        function = cast(LinearFunction, solution.function)
        return RidgePosterior(self._regression(function, rows, 1.0).ridge, function)

    def recursive_regression(self, solution: Solution, rows: Batch) -> RidgePosterior:
        return self.posterior(solution, rows)._replace(weigh=RunawayWeights(solution, rows))

    def restore(self, saved: SavedArrays) -> None:
        if self._kernel is not None:
            count = len(saved.take("solution.model.phases", np.float64, (None,)))
            function = self._kernel.with_centers(count)
            self._adopt(Solved(Solution(function, function.initial_theta)))
        super().restore(saved)


_add_to_average = Kernel(add_to_average)


def _ranks(rows: Batch) -> Floats:
    """Each row's place in time, up to 1. A log's rows are all as recent as its last."""
    count = len(rows.rewards)
    ranks = np.where(rows.logged, count, np.arange(1, count + 1))
    return np.minimum.accumulate(ranks[::-1])[::-1] / count


def _iterate(
    regression: Regression, backup: Backup, theta: Floats, limit: int
) -> tuple[Floats, int, bool]:
    """Value iteration from θ: the result, the iterations made, and whether it converged."""
    trace, rows, last = backup.trace, regression.rows, None
    backup = backup._replace(trace=0.0)
    for iteration in range(1, limit + 1):
        gradient, errors, size = regression.gradient(theta, backup)
        change = regression.ridge.solve(gradient)
        length = np.vdot(change, gradient)
        if length <= _TOLERANCE**2 * size:
            return theta + change, iteration, True
        if iteration == 1 and trace:
            # The one-step errors give the standard error of a typical value.
            regret_scale = tuned.REGRET_SCALE * np.sqrt(errors * regression.ridge.freedom()) / rows
            backup = backup._replace(trace=trace, regret_scale=max(float(regret_scale), 1e-12))
        theta, earlier, last = theta + change, last, (gradient, length)
        if earlier is not None and iteration < limit:
            # Once changes only shrink along one line, as the values' level does, sum the series.
            ratio = np.vdot(change, earlier[0]) / earlier[1]
            if 0 < ratio < 1 and ratio**2 * earlier[1] > _PARALLEL * length:
                ratio = min(ratio, backup.gamma, 0.999)
                theta, last = theta + change * ratio / (1 - ratio), None
    return theta, limit, False
