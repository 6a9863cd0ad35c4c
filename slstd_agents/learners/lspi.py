"""Least-squares policy iteration on a linear model.

Policy iteration is Newton's method on the projected Bellman equation, and like it overshoots when
far from the solution. So each evaluation looks only `lookahead` steps ahead before it leans on
the last values (λ-policy iteration). The lookahead grows while the equation's residual falls.
It changes the path, and never the fixed point.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.estimators.least_squares import SharedRidge, add_grams
from slstd_agents.estimators.lstdq import Features, PolicyProducts
from slstd_agents.learners.base import Batch, Solution
from slstd_agents.learners.replay import ReplayLearner, Solved, greedy, good_iterate
from slstd_agents.settings import Settings, setting

_CACHED_NUMBERS = 12_000_000  # beyond this, features are computed again whenever they are needed
_CHUNK = 8192
_ONLINE_ITERATIONS = 4


@dataclass(frozen=True, kw_only=True)
class PolicyIterationSettings(Settings):
    capacity: int = setting(100_000, "transitions kept", 100, 10_000_000)
    warmup: int = setting(200, "random steps before the first solve", 1, 10**9)
    iterations: int = setting(30, "most policy iterations in `fit`", 1, 10**6)
    ridge: float = setting(0.01, "weight of the prior", 1e-12, 1e12)
    shared_prior: float = setting(30.0, "prior variance that actions share, over their own", 0, 1e6)
    action_gap: float = setting(0.0, "share by which targets widen gaps between actions", 0, 0.95)
    lookahead: float = setting(3.0, "fewest steps that a linear model's evaluation looks ahead", 1)


class Regression:
    """The part of the least-squares system that no policy changes."""

    def __init__(self, function: Any, rows: Batch, settings: PolicyIterationSettings) -> None:
        self.actions, self.shape = rows.actions, (function.actions, function.head_width)
        self.weights = rows.weights if len(rows.weights) else np.ones(len(rows.rewards))
        self.features = _features(function, rows.observations)
        self.grams = np.zeros((*self.shape, function.head_width))
        for part in self.chunks():
            add_grams(self.grams, self.features(part), self.actions[part], self.weights[part])
        self.penalty = settings.ridge * function.head_precision()
        self.ridge = SharedRidge(self.grams.copy(), self.penalty, settings.shared_prior)

    def chunks(self) -> Iterator[slice]:
        return (slice(start, start + _CHUNK) for start in range(0, len(self.actions), _CHUNK))

    def sums(self, *targets: Floats) -> Floats:
        """Σ weight·target·φ(s, a), as actions × features, for each vector of targets."""
        total = np.zeros((len(targets) * self.shape[0], self.shape[1]))
        for part in self.chunks():
            taken = (
                np.equal.outer(np.arange(self.shape[0]), self.actions[part]) * self.weights[part]
            )
            total += np.vstack([taken * target[part] for target in targets]) @ self.features(part)
        return total.reshape(-1, *self.shape)

    def policy(self, features: Features, theta: Floats, usable: Any, masks: Floats) -> Any:
        return np.concatenate(
            [greedy(features(part) @ theta.T, usable, masks[part]) for part in self.chunks()]
        )


class LspiLearner(ReplayLearner):
    settings: PolicyIterationSettings

    def __init__(self, function: Any, settings: Any, *, gamma: float, seed: int) -> None:
        limits.require_within(
            "parameters of LSPI, which solves a p × p system",
            function.size,
            limits.SECOND_ORDER_PARAMETERS,
            "Use fewer features or actions, or FittedQ, which solves each action apart.",
        )
        super().__init__(function, settings, gamma=gamma, seed=seed)

    def solve(self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator) -> Solved:
        function = start.function
        if function.needs_data:
            function = function.copy()
            function.calibrate(rows.observations, rng)
        data = Regression(function, rows, self.settings)
        theta, limit = np.zeros(data.shape), self.settings.iterations
        if online:
            limit = min(limit, _ONLINE_ITERATIONS)
            before = start.function.values(start.theta, rows.observations)
            theta = data.ridge.solve(data.sums(before[np.arange(len(before)), rows.actions])[0])
        theta, iterations, converged = self._iterate(function, rows, data, theta, limit)
        return Solved(Solution(function, theta.ravel(), gap=self.gap), iterations, converged)

    def _iterate(
        self, function: Any, rows: Batch, data: Regression, theta: Floats, limit: int
    ) -> tuple[Floats, int, bool]:
        from scipy.linalg import block_diag

        gamma, gap, settings, actions = self.gamma, self.gap, self.settings, function.actions
        rewards, goes_on, no_masks = rows.rewards, ~rows.terminated, rows.next_choices[:0]
        # A terminal state may be one that a user's features cannot take.
        arrivals = np.where(goes_on[:, None], rows.next_observations, rows.observations)
        next_features = _features(function, arrivals)
        following, present = (
            PolicyProducts(data.features, right, rows.actions, data.weights, data.shape)
            for right in (next_features, data.features)
        )
        target, continuing, total = data.sums(rewards, goes_on, np.ones(len(rewards)))
        mean_flow = continuing.ravel() / (data.weights @ goes_on or 1.0)
        used = np.bincount(rows.actions, data.weights, actions) > 0
        grams = block_diag(*data.grams)
        pull = settings.shared_prior / (1 + actions * settings.shared_prior)
        fixed = grams + np.kron(np.eye(actions) - pull, data.penalty)
        tolerance = 1e-7 * np.sqrt(data.weights @ rewards**2)

        lookahead, iterates, residuals = settings.lookahead, [], [np.inf]
        for iteration in range(limit + 1):
            policy = data.policy(next_features, theta, used, rows.next_choices)
            changes = following.follow(np.where(goes_on, policy, -1))
            backup = gamma * following.matrix
            if gap:
                changes += present.follow(data.policy(data.features, theta, used, no_masks))
                backup += gap * (grams - present.matrix)
            error = target.ravel() - (fixed - backup) @ theta.ravel()
            residual = np.sqrt(abs(error @ data.ridge.solve(error.reshape(data.shape)).ravel()))
            if iteration:
                iterates.append(theta)
                lookahead *= 1.5 if residual < residuals[-1] else 0.25
                lookahead = max(lookahead, settings.lookahead)
            residuals.append(residual)
            if residual <= tolerance or iteration == limit:
                break
            # Beyond the lookahead, any state is taken to lead to the average one. This lets the
            # values' common level settle at once.
            cut = 1 / lookahead if changes else 0.0
            backup *= 1 - cut
            backup += np.outer(cut * gamma * mean_flow, following.right_sums)
            theta = theta + np.linalg.solve(fixed - backup, error).reshape(data.shape)

        converged = bool(residual <= tolerance)
        theta = theta if converged else good_iterate(iterates, residuals[2:])
        if used.any() and not used.all():  # rate actions with no data just below the others' mean
            unit = data.ridge.solve(total)[used].mean(axis=0)
            theta[~used] = theta[used].mean(axis=0) - 0.01 * np.abs(rewards).max() * unit
        return theta, iteration, converged

    def variances(self, function: Any, theta: Floats, rows: Batch) -> Any:
        ridge = Regression(function, rows, self.settings).ridge
        return lambda observations: ridge.variances(function.features(observations))


def _features(function: Any, observations: Floats) -> Features:
    if len(observations) * function.head_width <= _CACHED_NUMBERS:
        return function.features(observations).__getitem__
    return lambda rows: function.features(observations[rows])
