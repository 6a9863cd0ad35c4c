"""Posterior draws of a policy's value, from a log whose states recur exactly.

The model is the log's own counts. A draw gives each row a random weight (the Bayesian bootstrap),
and solves the Markov chains that the policy and the logged behaviour make of that model.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.linalg import bicgstab, spsolve

from slstd_agents.arrays import Floats, Integers, one_blas_thread
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.learners.batch.targets import arrivals, return_bounds

_HIGHEST_GAMMA = 1 - 1e-8  # so that a policy that never ends has a value
_DENSE_STATES, _DIRECT_STATES = 100, 1000  # beyond the latter, a factorisation may fill in
_END = -1  # the next state of a row that terminates
_BEYOND = 0.125  # a draw from so far beyond the possible returns lands on each end 1 time in 10


def tabular_draws(
    log: Batch,
    actions: int,
    choose: Callable[[Floats], Integers],
    gamma: float,
    rng: np.random.Generator,
    draws: int,
) -> tuple[Floats, Floats, float]:
    """Draws of the policy's value and of the logged behaviour's, and the share with no data.

    Values are discounted, and averaged over the log's states. `choose` gives the policy's action
    indices, and is asked once, for the distinct observations. A state–action pair with no data may
    be worth any possible return. The share is of the policy's discounted steps, and counts those
    at such a pair and all that would follow it.
    """
    gamma = min(gamma, _HIGHEST_GAMMA)
    model = _CountedModel(with_fields(log, actions, ["weights"]), actions, gamma)
    count, (low, high) = len(model.states), return_bounds(log, gamma)
    policy = np.zeros((count, actions))
    policy[np.arange(count), np.asarray(choose(model.states)).ravel()] = 1.0
    values = np.empty((2, draws))
    with one_blas_thread():
        for draw in range(draws):
            outcomes, shares, behaviour = model.draw(rng)
            # One number for all such pairs, since their errors need not cancel.
            unknown = low + (high - low) * np.clip(rng.uniform(-_BEYOND, 1 + _BEYOND), 0, 1)
            for row, chances in enumerate((policy, behaviour)):
                values[row, draw] = model.value(chances, outcomes, shares, model.rewards, unknown)
        outcomes, shares = model.counted()
        ones = np.ones(len(model.rewards))
        known = model.value(policy, outcomes, shares, ones, 0.0)
        beyond = model.value(policy, outcomes, shares, 0 * ones, 1 / (1 - gamma))
    return values[0], values[1], float(np.clip(beyond / (known + beyond), 0, 1))


class _CountedModel:
    """The log's distinct outcomes, in the order of their state–action pairs."""

    def __init__(self, log: Batch, actions: int, gamma: float) -> None:
        log, self._gamma = log.rows(log.weights > 0), gamma
        both = np.vstack([log.observations, arrivals(log)]) + 0.0  # −0 becomes 0
        self.states, places = np.unique(both, axis=0, return_inverse=True)
        starts, ends = places.reshape(2, -1)
        rows = [starts * actions + log.actions, np.where(log.terminated, _END, ends), log.rewards]
        distinct, kinds = np.unique(np.column_stack(rows), axis=0, return_inverse=True)
        pairs, self._ends = distinct[:, :2].T.astype(np.int64)
        self.rewards, self._actions = distinct[:, 2], actions
        self._weights = np.bincount(kinds, log.weights)
        size = len(self.states) * actions
        self.visits = np.bincount(pairs, self._weights, size).reshape(-1, actions)
        # A sum of randomly weighted rows is drawn at once, with the same mean and variance.
        self._scales = np.bincount(kinds, log.weights**2) / self._weights
        self._tried, rows_of_pairs = np.unique(starts * actions + log.actions, return_counts=True)
        self._pairs = np.concatenate([pairs, self._tried])  # the counted, then the imagined
        self._one_row = self.visits.ravel()[self._tried] / rows_of_pairs
        self._novelty = _novelty(pairs, np.bincount(kinds))
        # Jeffreys's half visit for each next state: a count of rare ones is more often too low.
        links = np.unique(distinct[:, :2], axis=0, return_inverse=True)[1]
        parts = self._weights / np.bincount(links, self._weights)[links]
        self._shapes = self._weights / self._scales + self._novelty / 2 * parts
        self._kinds_by_state = kinds[np.argsort(starts, kind="stable")]
        stops = np.cumsum(np.bincount(starts))
        self._spans = np.append(0, stops)[self._tried // actions], stops[self._tried // actions]
        self._chances = self.visits.sum(axis=1) / self.visits.sum()

    def draw(self, rng: np.random.Generator) -> tuple[Integers, Floats, Floats]:
        """Outcomes, each one's share of its pair, and the actions' frequencies in each state.

        The bootstrap takes a pair that was seen once for certain. So, as far as outcomes vary in
        this log, each pair also gets half a visit, which ends like some step from its state.
        """
        counted = rng.gamma(self._shapes, self._scales)
        imagined = rng.gamma(self._novelty / 2, self._one_row)
        visits = np.bincount(self._pairs[: len(counted)], counted, self.visits.size)
        visits = visits.reshape(self.visits.shape)
        totals = visits.sum(axis=1, keepdims=True)
        like = self._kinds_by_state[rng.integers(*self._spans)]
        return *self._shared(counted, like, imagined), visits / np.where(totals > 0, totals, 1.0)

    def counted(self) -> tuple[Integers, Floats]:
        """Outcomes and their shares, as they were counted."""
        return self._shared(self._weights, 0 * self._tried, np.zeros(len(self._tried)))

    def _shared(self, counted: Floats, like: Integers, imagined: Floats) -> tuple[Integers, Floats]:
        weights = np.concatenate([counted, imagined])
        shares = weights / np.bincount(self._pairs, weights)[self._pairs]
        return np.concatenate([np.arange(len(counted)), like]), shares

    def value(
        self, policy: Floats, outcomes: Integers, shares: Floats, rewards: Floats, unknown: float
    ) -> float:
        """Of a states × actions policy, where leaving the data is worth `unknown`."""
        count, starts, ends = len(self.states), self._pairs // self._actions, self._ends[outcomes]
        chances = shares * policy.ravel()[self._pairs]
        leaves = 1 - (policy * (self.visits > 0)).sum(axis=1)
        paid = np.bincount(starts, chances * rewards[outcomes], count)
        paid += unknown * np.where(leaves > 1e-9, leaves, 0.0)
        on = (ends != _END) & (chances > 0)
        return float(self._chances @ _solve(starts[on], ends[on], self._gamma * chances[on], paid))


def _solve(starts: Integers, ends: Integers, flows: Floats, paid: Floats) -> Floats:
    """The values v = paid + F·v, where F sums the `flows` from `starts` to `ends`."""
    count = len(paid)
    if count <= _DENSE_STATES:
        dense = np.bincount(starts * count + ends, flows, count**2).reshape(count, count)
        return np.linalg.solve(np.eye(count) - dense, paid)
    matrix = sparse.eye_array(count) - sparse.csr_array((flows, (starts, ends)), (count, count))
    if count > _DIRECT_STATES:
        values, failed = bicgstab(matrix, paid, rtol=1e-9, maxiter=500)
        if not failed:
            return values
    return spsolve(matrix.tocsc(), paid)


def _novelty(pairs: Integers, counts: Integers) -> float:
    """The chance that two visits of a pair end differently, from each outcome's pair and count."""
    visits, alike = np.bincount(pairs, counts), np.bincount(pairs, counts * (counts - 1.0))
    again = visits > 1
    return float(np.mean(1 - alike[again] / (visits * (visits - 1))[again])) if again.any() else 1.0
