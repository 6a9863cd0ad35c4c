"""Fitted Q-iteration on a linear model: keep the transitions, and solve again as they grow."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.estimators.least_squares import SharedRidge, add_grams
from slstd_agents.estimators.returns import Backup, Steps, target_errors
from slstd_agents.learners.base import Batch, Learner, Solution
from slstd_agents.learners.store import Store, sample, successors
from slstd_agents.models.linear import LinearFunction
from slstd_agents.settings import Settings, setting
from slstd_agents.snapshots import SavedArrays, Snapshot, nested


@dataclass(frozen=True, kw_only=True)
class FittedSettings(Settings):
    capacity: int = setting(100_000, "transitions kept", 100, 10_000_000)
    warmup: int = setting(200, "random steps before the first solve", 1, 10**9)
    ridge: float = setting(1.0, "weight of the prior", positive=True)
    shared_prior: float = setting(30.0, "prior variance that actions share, over their own", 0, 1e6)
    trace: float = setting(0.7, "λ of the returns along observed episodes", 0, 1)
    action_gap: float = setting(0.7, "share by which targets widen gaps between actions", 0, 0.95)
    iterations: int = setting(500, "most value iterations in `fit`", 1, 10**6)


class FittedLearner(Learner):
    def __init__(
        self, function: LinearFunction, settings: FittedSettings, *, gamma: float, seed: int
    ) -> None:
        self.settings, self.gamma, self.seed = settings, gamma, seed
        self.store = Store(function.observations, function.actions, settings.capacity)
        self._gap = settings.action_gap
        self._steps = self._refits = self._calibrated = self._iterations = 0
        self._due = settings.warmup
        self._converged = False
        self._adopt(Solution(function, function.initial_theta.copy()))

    def _adopt(self, solution: Solution) -> None:
        self._solution, self.choose = solution, solution.function.chooser(solution.theta)

    def learn(self, batch: Batch) -> None:
        function = self._solution.function
        if function.callback is not None:
            function.features(np.vstack([batch.observations, batch.next_observations]))
        while len(batch.rewards) >= (room := self._due - self._steps):
            self.store.add(batch.rows(slice(room)))
            self._steps += room
            self._refit(self.store.rows, 10, 0.5)
            batch = batch.rows(slice(room, None))
        self.store.add(batch)
        self._steps += len(batch.rewards)

    def fit(self, batch: Batch) -> None:
        rng = np.random.default_rng([self.seed, self._steps])
        rows = sample(self.store.with_log(batch), self.settings.capacity, rng)
        self._refit(rows, self.settings.iterations, 1.0)
        self.store.replace(rows, rng)
        self._steps += len(batch.rewards)
        self._due = self._steps + max(100, len(self.store) // 20)

    def _refit(self, rows: Batch, iterations: int, share: float) -> None:
        with one_blas_thread():
            solution, self._iterations, self._converged = self._solve(rows, iterations, share)
        if solution.function is not self._solution.function:
            self._calibrated = self._steps
        self._adopt(solution)
        self._refits += 1
        self._due = self._steps + max(100, len(self.store) // 20)

    def _ridge(self, function: Any, features: Floats, rows: Batch, weights: Floats) -> SharedRidge:
        grams = np.zeros((function.actions, function.head_width, function.head_width))
        add_grams(grams, features, rows.actions, weights)
        penalty = self.settings.ridge * function.head_precision()
        return SharedRidge(grams, penalty, self.settings.shared_prior)

    def _solve(self, rows: Batch, iterations: int, share: float) -> tuple[Solution, int, bool]:
        old, count = self._solution, len(rows.rewards)
        function = old.function
        if function.needs_data and (share == 1 or self._steps >= 1.3 * self._calibrated):
            function = function.copy()
            function.calibrate(rows.observations, np.random.default_rng([self.seed, self._steps]))
        arrivals = successors(rows)
        loose = np.flatnonzero((arrivals < 0) & ~rows.terminated)
        arrivals[loose] = count + np.arange(len(loose))
        features = function.features(np.vstack([rows.observations, rows.next_observations[loose]]))
        weights = np.ones(count) if share == 1 else np.arange(1, count + 1) * (2 / count)
        ridge = self._ridge(function, features[:count], rows, weights)
        horizon = 1 / (1 - self.gamma) if self.gamma < 1 else 1e100
        offset = max(rows.rewards.mean(), 0.0) * horizon * (self.gamma < 1)
        bounds = min(rows.rewards.min(), 0) * horizon, max(rows.rewards.max(), 0) * horizon
        backup = Backup(self.gamma, self.settings.trace, self._gap, offset, *bounds)
        steps = Steps(rows.actions, rows.rewards, arrivals, rows.next_choices)
        taken = np.arange(count), rows.actions
        spread = np.zeros((count, function.actions))
        before = old.function.values(old.theta, rows.observations)[taken] + old.offset - offset
        spread[taken] = weights * before
        start = theta = ridge.solve(spread.T @ features[:count])
        returns, errors = np.empty(count), np.empty(count)
        for iteration in range(1, iterations + 1):  # noqa: B007
            values = features @ theta.T
            target_errors(backup, steps, values, returns, errors)
            spread[taken] = weights * errors
            change = ridge.solve(spread.T @ features[:count] - ridge.shrinkage(theta))
            theta = theta + change
            converged = np.abs(features[:500] @ change.T).max() <= 1e-5 * np.abs(values).max()
            if converged:
                break
        theta = start + (share if self._refits else 1.0) * (theta - start)
        return Solution(function, theta.ravel(), 1.0, offset, self._gap), iteration, bool(converged)

    def solution(self) -> Solution:
        if self._refits or not self._steps:
            return self._solution
        with one_blas_thread():
            return self._solve(self.store.rows, self.settings.iterations, 1.0)[0]

    def deviations(self, observations: Floats) -> Floats:
        function, rows = self.solution().function, self.store.rows
        with one_blas_thread():
            features = function.features(rows.observations)
            ridge = self._ridge(function, features, rows, np.ones(len(features)))
            scale = np.abs(rows.rewards).max(initial=0) or 1.0
            return scale * np.sqrt(ridge.variances(function.features(observations)))

    def expect_masks(self) -> None:
        self._gap = 0.0

    def diagnostics(self) -> dict[str, Any]:
        return {
            "parameters": self._solution.function.size,
            "stored": len(self.store),
            "refits": self._refits,
            "iterations": self._iterations,
            "converged": self._converged,
        }

    def snapshot(self) -> Snapshot:
        return {
            "counts": np.array([self._steps, self._refits, self._calibrated, self._iterations]),
            "due": self._due,
            "converged": self._converged,
            "gap": self._gap,
            **nested("solution", self._solution.snapshot()),
            **nested("store", self.store.snapshot()),
        }

    def restore(self, saved: SavedArrays) -> None:
        counts = saved.indices("counts", (4,), 0, 2**62).tolist()
        self._steps, self._refits, self._calibrated, self._iterations = counts
        self._due, self._converged = saved.count("due"), saved.flag("converged")
        self._gap = saved.number("gap", 0, 1)
        self._adopt(Solution.restored(self._solution.function, saved.within("solution")))
        self.store.restore(saved.within("store"))
