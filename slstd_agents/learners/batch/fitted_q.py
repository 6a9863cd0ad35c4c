"""Fitted Q-iteration on a linear model: keep the transitions, and solve again as they grow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.estimators.returns import Backup
from slstd_agents.learners.batch.adaptive_basis import recalibrated, with_centers
from slstd_agents.learners.batch.regression import Regression
from slstd_agents.learners.batch.replay import ReplayLearner, Solved
from slstd_agents.learners.batch.store import sample
from slstd_agents.learners.batch.targets import used_actions
from slstd_agents.learners.learner import Batch, Solution
from slstd_agents.models import Nystroem
from slstd_agents.models.linear import LinearFunction
from slstd_agents.persistence.snapshots import SavedArrays
from slstd_agents.settings import Settings, setting

_REFITS_PER_BASIS = 4
_DOUBT = 12.0  # standard errors of a value
_TOLERANCE = 1e-5  # of the values' size, for the change that an iteration makes
_SAMPLE_ROWS = 100_000  # a larger log is solved on a sample, and then refined on every row
_REFINEMENTS = 12
_SURVEY_ITERATIONS = 50
_USUAL_NOISE = 0.002  # the targets' variance over the values'
_MOST_NOISE = 30.0
_PARALLEL = 0.999999  # the squared cosine between two changes
_REFITS_TO_SETTLE = 40  # until then the policy keeps less of its past, and learns faster


@dataclass(frozen=True, kw_only=True)
class FittedSettings(Settings):
    capacity: int = setting(100_000, "transitions kept", 100, 10_000_000)
    warmup: int = setting(100, "random steps before the first solve", 1, 10**9)
    iterations: int = setting(300, "most value iterations in `fit`", 1, 10**6)
    ridge: float = setting(0.25, "weight of the prior", 1e-12, 1e12)
    shared_prior: float = setting(1e3, "prior variance that actions share, over their own", 0, 1e6)
    action_gap: float = setting(0.65, "share by which targets widen gaps between actions", 0, 0.95)
    trace: float = setting(0.7, "λ of the returns along observed episodes", 0, 1)
    recency: float = setting(2.0, "a step's weight is its rank in time to this power", 0, 10)
    averaging: float = setting(0.8, "share of the last policy that later solves keep", 0, 0.99)


class FittedLearner(ReplayLearner):
    settings: FittedSettings
    online_iterations = 12

    def __init__(
        self, function: LinearFunction, settings: FittedSettings, *, gamma: float, seed: int
    ) -> None:
        advice, width = "Use fewer features or actions.", function.head_width
        limits.require_within("features of FittedQ", width, limits.SECOND_ORDER_PARAMETERS, advice)
        entries = function.actions * width**2
        limits.require_within("actions × features²", entries, limits.GRAM_ENTRIES, advice)
        self._full = function
        super().__init__(function, settings, gamma=gamma, seed=seed)

    def solve(self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator) -> Solved:
        return self._update(rows, start, rng) if online else self._converge(rows, rng)

    def _update(self, rows: Batch, start: Solution, rng: np.random.Generator) -> Solved:
        """A few iterations from the last policy. Actions follow them; the policy moves part way."""
        function: Any = start.function
        is_due = self.refits < _REFITS_PER_BASIS or self.refits % _REFITS_PER_BASIS == 0
        if function.needs_data and is_due:
            function = recalibrated(self._full, start, rows.observations, rng)
        unit, backup = self._backup(rows, online=True)
        regression = self._regression(function, rows, unit, recency=self.settings.recency)
        before = np.zeros((function.actions, function.head_width))
        if self.refits:
            values = start.function.values(start.theta, rows.observations)
            values = values[np.arange(len(values)), rows.actions] + start.offset
            values *= start.reward_scale / unit if unit else 1.0
            # Gaps are widened, so a bad action's value may lie below any true value.
            span = (backup.highest - backup.lowest) / (1 - backup.gap)
            values = np.clip(values, backup.highest - span, backup.highest + span)
            before = regression.fit(values - backup.offset)
        limit = self.iteration_limit(online=True)
        latest, iterations, converged = _iterate(regression, backup, before, limit)
        kept = self.settings.averaging * min(self.refits / _REFITS_TO_SETTLE, 1.0)
        theta = latest + kept * (before - latest)
        solution = Solution(function, theta.ravel(), unit, backup.offset, backup.gap)
        return Solved(solution, iterations, converged, latest.ravel())

    def _converge(self, rows: Batch, rng: np.random.Generator) -> Solved:
        """The fixed point of one-step targets, with every row counting alike."""
        unit, backup = self._backup(rows, online=False)
        some, function = sample(rows, _SAMPLE_ROWS, rng), self._full
        last, limit = Solution(function, function.initial_theta), self.settings.iterations
        values, noise = np.zeros(len(some.rewards)), 1.0
        if isinstance(function.basis, Nystroem):
            last, values, noise = self._survey(some, unit, backup, rng)
        if function.needs_data:
            function = recalibrated(self._full, last, some.observations, rng)
        regression = self._regression(function, some, unit, noise=noise)
        theta, iterations, converged = _iterate(regression, backup, regression.fit(values), limit)
        margin = regression.fit(np.full(len(values), 0.01))
        if some is not rows:
            del regression  # before the next one takes its memory
            regression = self._regression(function, rows, unit, noise=noise)
            theta, _, converged = _iterate(regression, backup, theta, min(_REFINEMENTS, limit))
        used = backup.used > 0  # actions with no data are rated below the others' mean
        theta[~used] = (theta - margin)[used].mean(axis=0)
        solution = Solution(function, theta.ravel(), unit, backup.offset, backup.gap)
        return Solved(solution, iterations, converged)

    def _survey(
        self, rows: Batch, unit: float, backup: Backup, rng: np.random.Generator
    ) -> tuple[Solution, Floats, float]:
        """A rough solution, its values of the rows, and how much more ridge their noise needs."""
        blank = Solution(self._full, self._full.initial_theta)
        function = recalibrated(self._full, blank, rows.observations, rng)
        regression, start = self._regression(function, rows, unit), function.initial_theta
        limit = min(_SURVEY_ITERATIONS, self.settings.iterations)
        theta = _iterate(regression, backup, start.reshape(function.actions, -1), limit)[0]
        values = function.values(theta.ravel(), rows.observations)
        errors = regression.gradient(theta, backup)[1] / regression.rows
        noise = errors / (_USUAL_NOISE * values.max(axis=1).var() + 1e-30)
        taken = values[np.arange(len(values)), rows.actions]
        return Solution(function, theta.ravel()), taken, min(max(noise, 1.0), _MOST_NOISE)

    def _regression(
        self, function: Any, rows: Batch, unit: float, *, recency: float = 0.0, noise: float = 1.0
    ) -> Regression:
        weights = _ranks(rows) ** recency
        weights *= len(weights) / (weights.sum() or 1.0)
        if len(rows.weights):
            weights *= rows.weights
        ridge, shared = noise * self.settings.ridge, self.settings.shared_prior
        return Regression(function, rows, weights, ridge=ridge, shared=shared, unit=unit or 1.0)

    def _backup(self, rows: Batch, *, online: bool) -> tuple[float, Backup]:
        """The model's unit of reward, which is 0 until there is a reward, and its targets."""
        unit = float(np.abs(rows.rewards).max())
        rewards = rows.rewards / (unit or 1.0)
        horizon = 1 / (1 - self.gamma) if self.gamma < 1 else float(len(rewards))
        # Untried actions and places start out attractive, and more so before any reward.
        offset = max(rewards.mean(), 0.0) * horizon * (self.gamma < 1) if unit else float(online)
        used = used_actions(rows, self._full.actions) | online
        return unit, Backup(
            gamma=self.gamma,
            trace=self.settings.trace * online,
            doubt=1.0,
            gap=self.gap,
            offset=float(offset),
            lowest=float(rewards.min(initial=0) * horizon),
            highest=float(max(rewards.max(initial=0) * horizon, offset)),
            used=used.astype(np.float64),
        )

    def variances(self, function: Any, theta: Floats, rows: Batch) -> Callable[[Floats], Floats]:
        ridge = self._regression(function, rows, 1.0).ridge
        return lambda observations: ridge.variances(function.features(observations))

    def restore(self, saved: SavedArrays) -> None:
        if isinstance(self._full.basis, Nystroem):
            count = len(saved.take("solution.model.phases", np.float64, (None,)))
            function = with_centers(self._full, min(count, self._full.basis.count))
            self._adopt(Solved(Solution(function, function.initial_theta)))
        super().restore(saved)


def _ranks(rows: Batch) -> Floats:
    """Each row's place in time, up to 1. A log's rows are all as recent as its last."""
    count = len(rows.rewards)
    ranks = np.where(rows.truncated, count, np.arange(1, count + 1))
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
            doubt = _DOUBT * np.sqrt(errors * regression.ridge.freedom()) / rows
            backup = backup._replace(trace=trace, doubt=max(float(doubt), 1e-12))
        theta, earlier, last = theta + change, last, (gradient, length)
        if earlier is not None and iteration < limit:
            # Once changes only shrink along one line, as the values' level does, sum the series.
            ratio = np.vdot(change, earlier[0]) / earlier[1]
            if 0 < ratio < 1 and ratio**2 * earlier[1] > _PARALLEL * length:
                ratio = min(ratio, backup.gamma, 0.999)
                theta, last = theta + change * ratio / (1 - ratio), None
    return theta, limit, False
