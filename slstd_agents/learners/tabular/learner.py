"""Learning a table: LSTD's solution from sparse counts, or else tabular Q-learning.

Two sets of values are kept. The true ones are reported. The optimistic ones choose actions: they
imagine that each pair has also been seen to lead somewhere better than anything known.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers
from slstd_agents.defaults import tables as tuned
from slstd_agents.defaults.fitted_q import MOST_RANDOM_SHARE
from slstd_agents.experience.batch import Batch
from slstd_agents.exploration.optimism import above_all_known
from slstd_agents.learners.learner import NO_COVARIANCE, Learner
from slstd_agents.learners.support import FromLog, allowed_actions, rests_on_log
from slstd_agents.learners.tabular import counts as columns
from slstd_agents.learners.tabular.counts import (
    Values,
    empty_counts,
    empty_values,
    target_variances,
)
from slstd_agents.learners.tabular.loop import (
    EDGES,
    ENDS,
    RANDOM,
    REPEATS,
    STEPS,
    UNCOUNTED,
    TableState,
    choose_optimistically,
    count_rows,
)
from slstd_agents.learners.tabular.peaks import DUE, NEXT, empty_peaks, revise
from slstd_agents.learners.tabular.policy_iteration import (
    enqueue_all,
    settle,
    solved_afresh,
    sweep_for,
)
from slstd_agents.learners.tabular.safe_policy import random_share, safe_choices
from slstd_agents.learners.unlogged import barely_tried, logged_actions, parts_without_unlogged
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.solution import Solution
from slstd_agents.models.table import CompiledTable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested

_OPTIMISTIC_BACKUPS = 10**6  # that the optimistic values get after `fit`; later steps go on
# Nearer 1, a stale value in a loop would hardly fade, so reported values are solved afresh.
_RUNNING_GAMMA = 0.999
_TOLERANCE, _OPTIMISTIC_TOLERANCE = 1e-11, 1e-4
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
        # Q-learning has one table, so its optimism is not passed back: it only sways the choice.
        optimistic = true if rate else empty_values(counts, running, _OPTIMISTIC_TOLERANCE, 0.0)
        assert isinstance(function.compiled, CompiledTable)
        self.table = TableState(
            model=function.compiled,
            counts=counts,
            true=true,
            optimistic=optimistic._replace(
                gamma=running, unknown=1.0, pseudo_count=tuned.PSEUDO_COUNT
            ),
            peaks=empty_peaks(counts),
            returns=np.array([limits.MAGNITUDE, -limits.MAGNITUDE]),  # none yet
            tallies=np.zeros(6, np.int64),
            scratch=np.zeros(function.actions),
            all_actions=np.ones(function.actions),
            gamma=gamma,
            rate=rate,
            rate_delay=rate_delay,
        )
        self._largest = 0.0  # within a factor of 2 of the largest reward
        self._review_at = 0
        self._stop = 0  # the step at which Python is next needed
        self._solved: tuple[int, Values, Solution] | None = None
        self._safe: Integers | None = None  # after a controller's log: each state's action, or −1
        self._count: Callable[..., int] | None = None
        self._choose: Callable[..., int] | None = None

    def choose(self, obs: Floats, allowed: Floats, draw: float, epsilon: float) -> int:
        if self._safe is not None and draw >= epsilon:
            action = int(self._safe[self._states(obs[None])[0]])
            if action >= 0 and allowed[action]:
                return action
        table = self.table
        fixed = table.model, table.counts, table.optimistic, table.scratch
        if self._choose is None:
            self._choose = choose_optimistically.entry(*fixed, obs, allowed, 0.0, 0.0)
        return self._choose(*fixed, obs, allowed, draw, epsilon)

    def learn(self, batch: Batch) -> None:
        self._add(batch, tuned.BACKUPS_PER_STEP)

    def fit(self, batch: Batch) -> None:
        visits = self.table.counts.visits
        if self.table.rate:  # their values lean on the zeros of that time, and no row revises them
            stray = barely_tried(visits.sum(axis=0), batch)
            visits[:, stray] = self.table.true.q[:, stray] = 0.0
        steps = int(self.table.tallies[STEPS])
        own_steps, self._safe = steps if self._safe is None else 0, None
        logged = visits.any(axis=0) | logged_actions(batch, self.function.actions)
        # Q-learning's max would otherwise take the zero that an untried action starts from.
        for part in parts_without_unlogged(batch, logged) if self.table.rate else [batch]:
            self._add(part, 0)
        self._review()
        if not self.table.rate:
            counts, true, optimistic = self.table.counts, self.table.true, self.table.optimistic
            settle(counts, true)
            optimistic.q[...], optimistic.passed[...] = true.q, true.passed
            self._review()  # optimism depends on the true values
            sweep_for(counts, self.table.true, 1)
            sweep_for(counts, self.table.optimistic, _OPTIMISTIC_BACKUPS / len(counts.edges))
            self.from_log = FromLog()
            if self.function.actions > 1 and rests_on_log(own_steps, batch):
                self._follow_law(batch, steps)

    def _states(self, observations: Floats) -> Integers:
        return self.function.features(observations)[:, 0].astype(np.int64)

    def _follow_law(self, log: Batch, steps: int) -> None:
        """Start from the log's controller, if it has one."""
        visits = self.table.counts.visits
        logged, states = logged_actions(log, self.function.actions), self._states(log.observations)
        choices, taken = np.ones(len(visits)), np.zeros_like(visits)
        choices[states] = np.maximum(allowed_actions(log, len(logged))[:, logged].sum(axis=1), 1)
        np.add.at(taken, (states, log.actions), log.weights > 0 if len(log.weights) else 1)
        if (share := random_share(taken, choices)) < MOST_RANDOM_SHARE:
            self.from_log = FromLog.of_controller(share, len(log.rewards), steps)
            self._safe = np.where(visits.any(axis=1), 0, -1)
            self._step_safely()

    def _step_safely(self) -> None:
        assert self._safe is not None and self.from_log is not None
        table, known, self._solved = self.table, self._safe >= 0, None
        if table.tallies[STEPS] >= self.from_log.careful_until:
            self._safe, self.from_log = None, self.from_log._replace(is_kept=False)
            return
        self._safe = safe_choices(table.counts, table.true, known, self.gamma)
        is_law = self._safe == table.counts.visits.argmax(axis=1)
        self.from_log = self.from_log._replace(
            is_kept=self.from_log.is_kept and bool(is_law[known].all())
        )

    def _add(self, batch: Batch, backups: int) -> None:
        if self._count is None:
            self._count = count_rows.entry(self.table, batch, 0, 0.0, 0)
        while True:
            done = self._count(self.table, batch, self._stop, 2 * self._largest, backups)
            if done == len(batch.rewards):
                return
            batch = batch.rows(slice(done, None))
            if self.table.peaks.status[DUE]:
                self._revise()
            self._prepare(abs(float(self.table.peaks.status[NEXT])))

    def _revise(self) -> None:
        """Cut down the rewards that have turned out wild, and restore those that proved real."""
        table, counts, peaks = self.table, self.table.counts, self.table.peaks
        before, changes = np.abs(peaks.counted), np.zeros(counts.visits.shape)
        revise(peaks, counts, not table.rate, changes)
        after = np.abs(peaks.counted)
        if (after == before).all():
            return
        if not (is_cut := after < before).any():
            table.true.q[...] += changes
            if not table.rate:
                table.optimistic.q[...] += changes
        elif table.rate:  # no reward had recurred yet, so the values are made of little else
            table.true.q[...] *= (after[is_cut] / before[is_cut]).min()
        else:  # what was passed back may have rounded all else away
            solved = solved_afresh(counts, table.true, table.true.gamma)
            for values in (table.true, table.optimistic):
                values.q[...], values.passed[...] = solved.q, solved.passed
        self._largest, self._review_at = float(after.max()), 0

    def _prepare(self, reward: float) -> None:
        """Do what compiled code cannot, before a step with a reward of this size."""
        steps, optimistic = int(self.table.tallies[STEPS]), self.table.optimistic
        if reward > 2 * self._largest:
            if not self._largest:  # until now, optimism had no units
                optimistic.q[...] *= reward
                optimistic.passed[...] *= reward
            self._largest, self._review_at = reward, steps
        if steps >= self._review_at:
            self._review()
            if self._safe is not None:
                self._step_safely()
        room = _ROWS_BETWEEN_RETURNS
        if not self.table.rate:
            used = int(self.table.tallies[EDGES]) + 1
            if len(self.table.counts.edges) < used + 100:
                self._resize(min(2 * used + 100, limits.TABLE_TRANSITIONS))
            if len(self.table.counts.edges) < limits.TABLE_TRANSITIONS:
                room = min(room, len(self.table.counts.edges) - used)
        self._stop = min(self._review_at, steps + room)

    def _resize(self, edges: int) -> None:
        def resized(array: np.ndarray) -> Any:
            more = np.zeros((edges - len(array), *array.shape[1:]), array.dtype)
            return np.concatenate([array, more]) if len(more) else array

        table, counts = self.table, self.table.counts
        self.table = table._replace(
            counts=counts._replace(edges=resized(counts.edges), sums=resized(counts.sums)),
            true=table.true._replace(passed=resized(table.true.passed)),
            optimistic=table.optimistic._replace(passed=resized(table.optimistic.passed)),
        )

    def _review(self) -> None:
        """Set what is assumed where there is no data, from the data so far."""
        table, counts, tallies = self.table, self.table.counts, self.table.tallies.tolist()
        goes_on = table.optimistic.gamma * (1 - tallies[ENDS] / max(tallies[STEPS], 1))
        mean = float((counts.visits * counts.rewards).sum() / (counts.visits.sum() or 1.0))
        optimism = above_all_known(table.true.q, self._largest)
        random = (tallies[RANDOM] + 1) / (tallies[REPEATS] + 1)
        self.table = table._replace(
            true=table.true._replace(unknown=min(mean, 0.0) / (1 - goes_on)),
            optimistic=table.optimistic._replace(
                unknown=optimism,
                pseudo_count=max(tuned.PSEUDO_COUNT * random, tuned.LEAST_PSEUDO_COUNT),
            ),
        )
        enqueue_all(counts, table.true)
        enqueue_all(counts, table.optimistic)
        self._review_at = int((1 + tuned.REVIEW_GROWTH) * tallies[STEPS]) + tuned.REVIEW_STEPS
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
            low, high = self.table.returns if seen.any() else (0.0, 0.0)
            untried = np.minimum(below, max(values.unknown, low))
            theta = np.where(tried, values.q, np.where(seen, untried, np.clip(0.0, low, high)))
            if self._safe is not None:  # what the data do not support is rated just below
                known = np.flatnonzero(self._safe >= 0)
                chosen = known, self._safe[known]
                own = theta[chosen]
                under = own - 1e-7 * (np.abs(own) + (self._largest or 1e-6))
                theta[known] = np.minimum(theta[known], under[:, None])
                theta[chosen] = own
            self._solved = steps, values, Solution(self.function, theta.ravel())
        return self._solved[1:]

    def solution(self) -> Solution:
        return self._current()[1]

    def deviations(self, observations: Floats) -> Floats:
        return self._deviations(self._states(observations))

    def covariance(self) -> Floats:
        return np.diag(self._deviations(np.arange(len(self.table.counts.visits))).ravel() ** 2)

    def _deviations(self, states: Integers) -> Floats:
        """The standard error of each pair's mean target, with one imagined visit far off."""
        if self.table.rate:
            raise NotImplementedError(NO_COVARIANCE)
        counts, values = self.table.counts, self._current()[0]
        visits = counts.visits[states]
        variances = np.empty_like(visits)
        target_variances(counts, values, states, variances)
        far = max(self.table.optimistic.unknown / 2, -values.unknown, self._largest)
        if not self._largest:
            far = 1 / (1 - self.table.optimistic.gamma)
        return np.sqrt(visits * variances + far**2) / (visits + 1)

    def diagnostics(self) -> dict[str, Any]:
        table = self.table
        found = {
            "parameters": self.function.size,
            "pairs_tried": int(np.count_nonzero(table.counts.visits)),
            "capped_rewards": int(np.count_nonzero(table.peaks.counted != table.peaks.paid)),
        }
        if table.rate:
            return found
        return found | {
            "links": int(table.tallies[EDGES]),
            "unlinked_steps": int(table.tallies[UNCOUNTED]),
            "converged": not self._current()[0].span[1],
        }

    def _arrays(self) -> dict[str, np.ndarray]:
        table, counts = self.table, self.table.counts
        return {
            "tallies": table.tallies,
            "visits": counts.visits,
            "rewards": counts.rewards,
            "squares": counts.squares,
            "drift": counts.drift,
            "retries": counts.retries,
            "returns": table.returns,
            **nested("peaks", table.peaks._asdict()),
            "masked_out": counts.masked_out,
            "first_out": counts.first_out,
            "first_in": counts.first_in,
            "edges": counts.edges,
            "sums": counts.sums,
            **nested("true", _arrays_of(table.true)),
            **nested("optimistic", _arrays_of(table.optimistic)),
        }

    def snapshot(self) -> Snapshot:
        return {
            "largest": self._largest,
            "review_at": self._review_at,
            "stop": self._stop,
            "unknown": self.table.true.unknown,
            "optimism": self.table.optimistic.unknown,
            "pseudo_count": self.table.optimistic.pseudo_count,
            **self._arrays(),
            **(self.from_log.snapshot() if self.from_log else {}),
            **({} if self._safe is None else {"safe": self._safe}),
        }

    def restore(self, saved: SavedArrays) -> None:
        edges = saved.indices("edges", (None, self.table.counts.edges.shape[1]), 0, 2**32)
        self._resize(len(edges))
        saved.fill(self._arrays())
        states, actions = self.table.counts.visits.shape
        used = int(saved.indices("tallies", (6,), 0, 2**62)[EDGES])
        # Compiled code follows these lists, so each must lead downward to edge 0.
        follows = edges[:, [columns.NEXT_OUT, columns.NEXT_IN]].max(axis=1)
        if (
            used >= len(edges)
            or (follows >= np.maximum(np.arange(len(edges)), 1)).any()
            or edges[:, [columns.STATE, columns.TARGET]].max() >= states
            or edges[:, columns.ACTION].max() >= actions
        ):
            raise ValueError("the table's edges are damaged")
        saved.indices("first_out", (states, actions), 0, used)
        saved.indices("first_in", (states,), 0, used)
        for name in ("true", "optimistic"):
            saved.indices(f"{name}.queue", (states,), 0, states - 1)
            if saved.indices(f"{name}.span", (2,), 0, states)[0] == states:
                raise ValueError("the table's queue is damaged")
        self._largest, self._review_at = saved.number("largest", 0), saved.count("review_at")
        self._stop, self.from_log = saved.count("stop"), FromLog.restored(saved)
        if self.from_log is not None and "safe" in saved:
            self._safe = saved.indices("safe", (states,), -1, actions - 1).copy()
        optimism, pseudo_count = saved.number("optimism"), saved.number("pseudo_count", 0)
        self.table = self.table._replace(
            true=self.table.true._replace(unknown=saved.number("unknown")),
            optimistic=self.table.optimistic._replace(unknown=optimism, pseudo_count=pseudo_count),
        )


def _arrays_of(values: Values) -> dict[str, np.ndarray]:
    queue = {"queue": values.queue, "waiting": values.waiting, "span": values.span}
    return {"q": values.q, "passed": values.passed, **queue}
