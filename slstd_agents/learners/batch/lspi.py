"""Least-squares policy iteration on a linear model.

Policy iteration is Newton's method on the projected Bellman equation, and like it overshoots when
far from the solution. So each evaluation looks only `lookahead` steps ahead before it leans on
the last values (λ-policy iteration). The lookahead grows while the equation's residual falls.
It changes the path, and never the fixed point.
"""

from typing import cast

import numpy as np
lazy from scipy.linalg import block_diag

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers
from slstd_agents.defaults import lspi as tuned
from slstd_agents.estimators.action_gap import gap_penalty
from slstd_agents.estimators.least_squares import SharedRidge, shared_precision
from slstd_agents.estimators.lstdq import Design, Features, PolicyProducts, chunks
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.cells import Ceilings, reweighted
from slstd_agents.learners.batch.regression import prior_penalty
from slstd_agents.learners.batch.replay import (
    LinearReplayLearner,
    ReplaySettings,
    RidgePosterior,
    Solved,
)
from slstd_agents.learners.batch.targets import arrivals, greedy, of_taken, value_bounds
from slstd_agents.learners.unlogged import logged_actions, rank_last
from slstd_agents.models import Nystroem
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.solution import Solution
from slstd_agents.models.units import ValueUnits, largest_reward
from slstd_agents.settings import setting

_CACHED_NUMBERS = 12_000_000  # beyond this, features are computed again whenever they are needed


class PolicyIterationSettings(ReplaySettings):
    lookahead: float = setting(1e15, "fewest steps that an evaluation looks ahead", 1)


class LspiLearner(LinearReplayLearner):
    settings: PolicyIterationSettings
    online_iterations = tuned.ONLINE_ITERATIONS

    def __init__(
        self,
        function: LinearFunction,
        settings: PolicyIterationSettings,
        *,
        gamma: float,
        seed: int,
    ) -> None:
        limits.require_matrices(function.size, "FittedQ, which solves each action apart")
        super().__init__(function, settings, gamma=gamma, seed=seed)

    def solve(self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator) -> Solved:
        function = cast(LinearFunction, start.function.calibrated(rows.observations, rng))
        theta, limit = (
            np.zeros((function.actions, function.head_width)),
            self.iteration_limit(online),
        )
        units, lookahead = ValueUnits(action_gap=self.action_gap), self.settings.lookahead
        weighted, ceilings = rows, None
        if not online and isinstance(function.basis, Nystroem):
            ceilings = Ceilings(function, rows, self.gamma)
            part = int(tuned.REWEIGHTING_SHARE * limit)
            for _ in range(tuned.REWEIGHTINGS if part else 0):
                theta = _iterate(
                    self._equation(function, weighted, ceilings), theta, part, lookahead
                )[0]
                rough = Solution(function, theta.ravel(), units)
                weights = reweighted(rows, rough, self.gamma)[0].weights
                # Their sum is kept: policy iteration needs the whole of its ridge to stay steady.
                total = rows.weights.sum() or len(weights)
                weighted = rows._replace(weights=weights * total / weights.sum())
        equation = self._equation(function, weighted, ceilings)
        if online:
            before = start.function.values(start.theta, rows.observations)
            theta = equation.regress(of_taken(before, rows))
        theta, iterations, converged = _iterate(equation, theta, limit, lookahead)
        if not equation.logged.all():
            one_reward = equation.regress(np.full(len(rows.rewards), largest_reward(rows.rewards)))
            rank_last(theta, equation.logged, one_reward)
        return Solved(Solution(function, theta.ravel(), units), iterations, converged)

    def _equation(
        self, function: LinearFunction, rows: Batch, ceilings: Ceilings | None
    ) -> BellmanEquation:
        return BellmanEquation(function, rows, self.settings, self.gamma, self.action_gap, ceilings)

    def posterior(self, solution: Solution, rows: Batch) -> RidgePosterior:
        function = cast(LinearFunction, solution.function)
        design = _design(function, rows)
        penalty = self.settings.ridge * _penalty(function, design)
        ridge = SharedRidge(design.grams, penalty, self.settings.shared_prior)
        return RidgePosterior(ridge, function)


class BellmanEquation:
    """(ΦᵀΦ + prior)·θ = Φᵀ(r + γ·max Q(s′, ·) − gap·regret), about the latest greedy policy."""

    def __init__(
        self,
        function: LinearFunction,
        rows: Batch,
        settings: PolicyIterationSettings,
        gamma: float,
        gap: float,
        ceilings: Ceilings | None,
    ) -> None:
        self._rows, self._gamma, self._gap, self._ceilings = rows, gamma, gap, ceilings
        design = self.design = _design(function, rows)
        self._next_features = _features(function, arrivals(rows))
        self._next = PolicyProducts(design, self._next_features)
        self._own = PolicyProducts(design, design.features)
        self.logged = logged_actions(rows, function.actions)
        self._bounds = value_bounds(rows, gamma)

        penalty, shared = settings.ridge * _penalty(function, design), settings.shared_prior
        self._ridge = SharedRidge(design.grams.copy(), penalty, shared)
        between_actions = shared_precision(function.actions, shared)
        self._grams = block_diag(*design.grams)
        self._fixed = self._grams + np.kron(between_actions, penalty)
        self._rewards = design.sum(rows.rewards).ravel()
        self._departures = design.sum(~rows.terminated) / (design.weights @ ~rows.terminated or 1)
        self.tolerance = 1e-7 * np.sqrt(design.weights @ rows.rewards**2)

    def regress(self, targets: Floats) -> Floats:
        return self._ridge.solve(self.design.sum(targets))

    def improve(self, theta: Floats) -> float:
        """Take θ's greedy policy. Returns the equation's residual at θ."""
        rows, masks = self._rows, self._rows.next_masks
        policy, later = self._greedy(self._next_features, theta, masks)
        # An impossible value would feed on itself, so its row is given the bound instead.
        bounded = np.clip(later, *self._bounds)
        if self._ceilings is not None and self._gamma:
            targets = rows.rewards + self._gamma * bounded * ~rows.terminated
            bounded -= self._ceilings.excess(targets) / self._gamma
        impossible = (bounded != later) & ~rows.terminated
        self._changes = self._next.follow(np.where(impossible | rows.terminated, -1, policy))
        self._backup = self._gamma * self._next.matrix
        if self._gap:
            self._changes += self._own.follow(
                self._greedy(self.design.features, theta, masks[:0])[0]
            )
            self._backup -= gap_penalty(self._gap, self._own.matrix, self._grams)
        targets = self._rewards + self._gamma * self.design.sum(bounded * impossible).ravel()
        self._error = targets - (self._fixed - self._backup) @ theta.ravel()
        correction = self._ridge.solve(self._error.reshape(theta.shape))
        return float(np.sqrt(abs(self._error @ correction.ravel())))

    def evaluate(self, theta: Floats, lookahead: float) -> Floats:
        """LSTD-Q for that policy: exactly, if it did not change or the lookahead is endless."""
        cut = 1 / lookahead if self._changes else 0.0
        # Past the lookahead every state is taken to lead to the average one, which lets the
        # values' common level settle at once.
        average = self._gamma * np.outer(self._departures, self._next.sums)
        matrix = self._fixed - (1 - cut) * self._backup - cut * average
        return theta + np.linalg.solve(matrix, self._error).reshape(theta.shape)

    def _greedy(self, features: Features, theta: Floats, masks: Floats) -> tuple[Integers, Floats]:
        rows = len(self._rows.rewards)
        policy, best = np.empty(rows, np.int64), np.empty(rows)
        for part in chunks(rows):
            policy[part], best[part] = greedy(features(part) @ theta.T, self.logged, masks[part])
        return policy, best


def _iterate(
    equation: BellmanEquation, theta: Floats, limit: int, shortest: float
) -> tuple[Floats, int, bool]:
    lookahead, residual, late = shortest, equation.improve(theta), []
    for iteration in range(1, limit + 1):
        theta = equation.evaluate(theta, lookahead)
        previous, residual = residual, equation.improve(theta)
        if residual <= equation.tolerance:
            return theta, iteration, True
        factor = tuned.LOOKAHEAD_GROWTH if residual < previous else tuned.LOOKAHEAD_CUT
        lookahead = max(lookahead * factor, shortest)
        if iteration > limit // 2:
            late.append((residual, theta))
    # In a cycle, the mean of its better half is steadier than any one iterate.
    better = sorted(late, key=lambda pair: pair[0])[: (len(late) + 1) // 2]
    return np.mean([theta for _, theta in better], axis=0), limit, False


def _design(function: LinearFunction, rows: Batch) -> Design:
    shape = function.actions, function.head_width
    return Design(_features(function, rows.observations), rows.actions, rows.weights, shape)


def _penalty(function: LinearFunction, design: Design) -> Floats:
    parts = map(design.features, chunks(len(design.taken)))
    return prior_penalty(function, parts, function.head_precision())


def _features(function: LinearFunction, observations: Floats) -> Features:
    if len(observations) * function.head_width <= _CACHED_NUMBERS:
        return function.features(observations).__getitem__
    return lambda rows: function.features(observations[rows])
