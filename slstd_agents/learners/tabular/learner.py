"""Learning a table: LSTD's solution from sparse counts, or else tabular Q-learning.

Two sets of values are kept. The true ones are reported. The hopeful ones choose actions: they
imagine that each pair has also been seen to lead somewhere better than anything known.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.learners.batch.targets import used_actions
from slstd_agents.learners.learner import Batch, Learner, Solution
from slstd_agents.learners.tabular import counts as columns
from slstd_agents.learners.tabular.counts import (
    Values,
    empty_counts,
    empty_values,
    target_variances,
)
from slstd_agents.learners.tabular.loop import (
    ENDS,
    LINKS,
    RANDOM,
    REPEATS,
    STEPS,
    UNLINKED,
    Tabulation,
    choose_hopefully,
    count_rows,
)
from slstd_agents.learners.tabular.policy_iteration import (
    enqueue_all,
    settle,
    solved_afresh,
    sweep_for,
)
from slstd_agents.learners.unlogged import masked_parts
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested

_WORK = 150  # links that each set of values may visit in a step
_HOPEFUL_WORK = 10**6  # and that the hopeful ones may visit after `fit`; later steps go on
_DOUBT = 0.2  # imagined visits to each pair, where outcomes are random
_LEAST_DOUBT = 0.02
# Nearer 1, a stale value in a loop would hardly fade, so reported values are solved afresh.
_RUNNING_GAMMA = 0.999
_TOLERANCE, _HOPEFUL_TOLERANCE = 1e-11, 1e-4
_ROWS_BETWEEN_RETURNS = 10_000


class TableLearner(Learner):
    """With a `rate` it is Q-learning, whose step is rate·(n₀ + 1) / (n₀ + a pair's visits)."""

    def __init__(
        self, function: ValueFunction, gamma: float, *, rate: float = 0.0, rate_delay: float = 0.0
    ) -> None:
        self.function, self.gamma = function, gamma
        counts = empty_counts(function.size // function.actions, function.actions, 1)
        running = min(gamma, _RUNNING_GAMMA)
        true = empty_values(counts, gamma if rate else running, _TOLERANCE, 0.0)
        # Q-learning has one table, so its hope is not passed back: it only sways the choice.
        hopeful = true if rate else empty_values(counts, running, _HOPEFUL_TOLERANCE, 0.0)
        self.table = Tabulation(
            form=function.form,
            counts=counts,
            true=true,
            hopeful=hopeful._replace(gamma=running, unknown=1.0, doubt=_DOUBT),
            tallies=np.zeros(6, np.int64),
            scratch=np.zeros(function.actions),
            all_actions=np.ones(function.actions),
            rate=rate,
            rate_delay=rate_delay,
        )
        self._largest = 0.0  # within a factor of 2 of the largest reward
        self._review_at = 0
        self._stop = 0  # the step at which Python is next needed
        self._solved: tuple[int, Values, Solution] | None = None
        self._count: Callable[..., int] | None = None
        self._choose: Callable[..., int] | None = None

    def choose(self, obs: Floats, allowed: Floats, draw: float, epsilon: float) -> int:
        table = self.table
        fixed = table.form, table.counts, table.hopeful, table.scratch
        if self._choose is None:
            self._choose = choose_hopefully.entry(*fixed, obs, allowed, 0.0, 0.0)
        return self._choose(*fixed, obs, allowed, draw, epsilon)

    def learn(self, batch: Batch) -> None:
        self._add(batch, _WORK)

    def fit(self, batch: Batch) -> None:
        used = self.table.counts.visits.any(axis=0) | used_actions(batch, self.function.actions)
        # Q-learning's max would otherwise take the zero that an untried action starts from.
        for part in masked_parts(batch, used) if self.table.rate and not used.all() else [batch]:
            self._add(part, 0)
        self._review()
        if not self.table.rate:
            counts, true, hopeful = self.table.counts, self.table.true, self.table.hopeful
            settle(counts, true)
            hopeful.q[...], hopeful.passed[...] = true.q, true.passed
            self._review()  # hope depends on the true values
            sweep_for(counts, self.table.true, 1)
            sweep_for(counts, self.table.hopeful, _HOPEFUL_WORK / len(counts.links))

    def _add(self, batch: Batch, work: int) -> None:
        if self._count is None:
            self._count = count_rows.entry(self.table, batch, 0, 0.0, 0)
        while True:
            done = self._count(self.table, batch, self._stop, 2 * self._largest, work)
            if done == len(batch.rewards):
                return
            batch = batch.rows(slice(done, None))
            self._prepare(abs(float(batch.rewards[0])))

    def _prepare(self, reward: float) -> None:
        """Do what compiled code cannot, before a step with a reward of this size."""
        steps, hopeful = int(self.table.tallies[STEPS]), self.table.hopeful
        if reward > 2 * self._largest:
            if not self._largest:  # until now, hope had no units
                hopeful.q[...] *= reward
                hopeful.passed[...] *= reward
            self._largest, self._review_at = reward, steps
        if steps >= self._review_at:
            self._review()
        room = _ROWS_BETWEEN_RETURNS
        if not self.table.rate:
            used = int(self.table.tallies[LINKS]) + 1
            if len(self.table.counts.links) < used + 100:
                self._resize(min(2 * used + 100, limits.TABLE_LINKS))
            if len(self.table.counts.links) < limits.TABLE_LINKS:
                room = min(room, len(self.table.counts.links) - used)
        self._stop = min(self._review_at, steps + room)

    def _resize(self, links: int) -> None:
        def resized(array: np.ndarray) -> Any:
            more = np.zeros((links - len(array), *array.shape[1:]), array.dtype)
            return np.concatenate([array, more]) if len(more) else array

        table, counts = self.table, self.table.counts
        self.table = table._replace(
            counts=counts._replace(links=resized(counts.links), sums=resized(counts.sums)),
            true=table.true._replace(passed=resized(table.true.passed)),
            hopeful=table.hopeful._replace(passed=resized(table.hopeful.passed)),
        )

    def _review(self) -> None:
        """Set what is assumed where there is no data, from the data so far."""
        table, counts, tallies = self.table, self.table.counts, self.table.tallies.tolist()
        goes_on = table.hopeful.gamma * (1 - tallies[ENDS] / max(tallies[STEPS], 1))
        mean = float((counts.visits * counts.rewards).sum() / (counts.visits.sum() or 1.0))
        hope = 2 * max(float(table.true.q.max()), 0.0) + (self._largest or 1.0)
        random = (tallies[RANDOM] + 1) / (tallies[REPEATS] + 1)
        self.table = table._replace(
            true=table.true._replace(unknown=min(mean, 0.0) / (1 - goes_on)),
            hopeful=table.hopeful._replace(unknown=hope, doubt=max(_DOUBT * random, _LEAST_DOUBT)),
        )
        enqueue_all(counts, table.true)
        enqueue_all(counts, table.hopeful)
        self._review_at = tallies[STEPS] + 10 + tallies[STEPS] // 4
        self._stop = 0

    def _current(self) -> tuple[Values, Solution]:
        steps, values = int(self.table.tallies[STEPS]), self.table.true
        if self._solved is None or self._solved[0] != steps:
            if values.gamma != self.gamma:
                values = solved_afresh(self.table.counts, values, self.gamma)
            # An action with no data is rated below all that have some.
            tried = self.table.counts.visits > 0
            lowest = values.q.min(axis=1, keepdims=True, where=tried, initial=np.inf)
            seen = tried.any(axis=1, keepdims=True)
            lowest = np.where(seen, lowest, 0.0)
            below = lowest - 1e-6 * (np.abs(lowest) + (self._largest or 1e-6))
            theta = np.where(tried, values.q, np.where(seen, np.minimum(below, values.unknown), 0))
            self._solved = steps, values, Solution(self.function, theta.ravel())
        return self._solved[1:]

    def solution(self) -> Solution:
        return self._current()[1]

    def deviations(self, observations: Floats) -> Floats:
        """The standard error of each pair's mean target, with one imagined visit far off."""
        if self.table.rate:
            return super().deviations(observations)
        counts, values = self.table.counts, self._current()[0]
        states = self.function.features(observations)[:, 0].astype(np.int64)
        visits = counts.visits[states]
        variances = np.empty_like(visits)
        target_variances(counts, values, states, variances)
        far = max(self.table.hopeful.unknown / 2, -values.unknown, self._largest)
        if not self._largest:
            far = 1 / (1 - self.table.hopeful.gamma)
        return np.sqrt(visits * variances + far**2) / (visits + 1)

    def diagnostics(self) -> dict[str, Any]:
        table = self.table
        found = {
            "parameters": self.function.size,
            "pairs_tried": int(np.count_nonzero(table.counts.visits)),
        }
        if table.rate:
            return found
        return found | {
            "links": int(table.tallies[LINKS]),
            "unlinked_steps": int(table.tallies[UNLINKED]),
            "converged": not self._current()[0].span[1],
        }

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {"tallies": self.table.tallies, **self.table.counts._asdict()}
        for name in ("true", "hopeful"):
            fields = getattr(self.table, name)._asdict().items()
            arrays |= nested(name, {k: v for k, v in fields if isinstance(v, np.ndarray)})
        return arrays

    def snapshot(self) -> Snapshot:
        return {
            "largest": self._largest,
            "review_at": self._review_at,
            "stop": self._stop,
            "unknown": self.table.true.unknown,
            "hope": self.table.hopeful.unknown,
            "doubt": self.table.hopeful.doubt,
            **self._arrays(),
        }

    def restore(self, saved: SavedArrays) -> None:
        links = saved.indices("links", (None, self.table.counts.links.shape[1]), 0, 2**32)
        self._resize(len(links))
        saved.fill(self._arrays())
        states, actions = self.table.counts.visits.shape
        used = int(saved.indices("tallies", (6,), 0, 2**62)[LINKS])
        # Compiled code follows these lists, so each must lead downward to link 0.
        follows = links[:, [columns.NEXT_OUT, columns.NEXT_IN]].max(axis=1)
        if (
            used >= len(links)
            or (follows >= np.maximum(np.arange(len(links)), 1)).any()
            or links[:, [columns.STATE, columns.TARGET]].max() >= states
            or links[:, columns.ACTION].max() >= actions
        ):
            raise ValueError("the table's links are damaged")
        saved.indices("first_out", (states, actions), 0, used)
        saved.indices("first_in", (states,), 0, used)
        for name in ("true", "hopeful"):
            saved.indices(f"{name}.ring", (states,), 0, states - 1)
            if saved.indices(f"{name}.span", (2,), 0, states)[0] == states:
                raise ValueError("the table's queue is damaged")
        self._largest, self._review_at = saved.number("largest", 0), saved.count("review_at")
        self._stop = saved.count("stop")
        hope, doubt = saved.number("hope"), saved.number("doubt", 0)
        self.table = self.table._replace(
            true=self.table.true._replace(unknown=saved.number("unknown")),
            hopeful=self.table.hopeful._replace(unknown=hope, doubt=doubt),
        )
