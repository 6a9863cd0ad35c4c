"""Which step continues which. An eligibility trace follows only its own trajectory.

A step continues one that stopped at its very observation, with no flag. Where several did, as with
discrete states, any of them will do: by the Markov property the future does not depend on which.
"""

from collections.abc import Callable

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.learners.learner import Batch
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot

_MOST_PAUSED = 1_024
_MOST_PAUSED_NUMBERS = 20_000_000


def continuing(batch: Batch) -> Flags:
    """For each row, whether it starts where the row before it stopped, in the same episode."""
    follows = np.zeros(len(batch.rewards), np.bool_)
    follows[1:] = (batch.observations[1:] == batch.next_observations[:-1]).all(axis=1)
    follows[1:] &= ~(batch.terminated | batch.truncated)[:-1]
    return follows


def is_in_order(batch: Batch) -> bool:
    """Whether the rows lie in trajectories. Shuffled discrete states also meet, by chance."""
    unfinished = np.flatnonzero(~(batch.terminated | batch.truncated)[:-1])
    if not len(unfinished):
        return True
    strangers = np.random.default_rng(0).permutation(unfinished) + 1
    meetings = (batch.observations[strangers] == batch.next_observations[unfinished]).all(axis=1)
    chance, found = meetings.mean(), continuing(batch)[unfinished + 1].mean()
    return bool(found == 1 or found - chance >= (1 - chance) / 3)


def trajectory_order(batch: Batch, rng: np.random.Generator) -> Integers:
    """An order that puts shuffled or interleaved rows back into trajectories."""
    successors = _successors(batch, rng)
    rows = rng.permutation(len(successors))
    # First those that continue nothing. Any that they do not lead to lie on cycles.
    starts = np.concatenate([rows[~np.isin(rows, successors)], rows])
    after, waiting, order = successors.tolist(), [True] * len(rows), []
    for row in starts.tolist():
        while row >= 0 and waiting[row]:
            order.append(row)
            waiting[row], row = False, after[row]
    return np.array(order)


def _successors(batch: Batch, rng: np.random.Generator) -> Integers:
    """Pairs the rows that arrive at each state, at random, with those that leave it; else −1."""
    count = len(batch.rewards)
    both = np.vstack([batch.observations, batch.next_observations]) + 0.0  # −0 becomes 0
    states = np.unique(both.view(f"V{both[0].nbytes}").ravel(), return_inverse=True)[1]

    def queued(rows: Integers, at: Integers) -> tuple[Integers, Integers]:
        rows = rng.permutation(rows)
        rows = rows[np.argsort(at[rows], kind="stable")]
        places = np.arange(len(rows)) - np.searchsorted(at[rows], at[rows])
        return rows, at[rows] * count + places

    arriving, wanted = queued(np.flatnonzero(~(batch.terminated | batch.truncated)), states[count:])
    leaving, offered = queued(np.arange(count), states[:count])
    _, before, after = np.intersect1d(wanted, offered, assume_unique=True, return_indices=True)
    successors = np.full(count, -1)
    successors[arriving[before]] = leaving[after]
    return successors


class Traces:
    """Swaps the estimator's `trace` as single steps arrive from several environments in turn."""

    def __init__(self, trace: Floats, observation_size: int) -> None:
        self._trace, self._observation_size = trace, observation_size
        self._capacity = min(_MOST_PAUSED, _MOST_PAUSED_NUMBERS // len(trace))
        self._paused: dict[tuple[float, ...], Floats] = {}  # by the state that would continue each
        self.resumes_at: tuple[float, ...] = ()  # the same for `trace`; empty if it has ended

    def follow(self, row: Batch, learn: Callable[[Batch], None], may_pause: bool) -> None:
        """`learn` the one `row`, with the trace that it continues."""
        state, ends = tuple(row.observations.tolist()[0]), row.terminated[0] or row.truncated[0]
        # The learner reads `truncated` as a cut before the step: see `slopes.next_trace`.
        row.truncated[0] = state != self.resumes_at and state not in self._paused
        if state == self.resumes_at or not may_pause:
            learn(row)
        else:
            self._switch(state, row, learn)
        self.resumes_at = () if ends else tuple(row.next_observations.tolist()[0])

    def _switch(self, state: tuple[float, ...], row: Batch, learn: Callable[[Batch], None]) -> None:
        paused, left = self._paused, self._trace.copy()
        self._trace[:] = paused.get(state, left)
        try:
            learn(row)
        except BaseException:
            self._trace[:] = left
            raise
        paused.pop(state, None)
        if self.resumes_at:
            if self.resumes_at in paused:
                left += paused.pop(self.resumes_at)
            paused[self.resumes_at] = left
            if len(paused) > self._capacity:
                del paused[next(iter(paused))]

    def snapshot(self) -> Snapshot:
        return {
            "resumes_at": np.array(self.resumes_at, np.float64),
            "states": np.reshape(list(self._paused), (-1, self._observation_size)),
            "paused": np.reshape(list(self._paused.values()), (-1, len(self._trace))),
        }

    def restore(self, saved: SavedArrays) -> None:
        self.resumes_at = tuple(saved.take("resumes_at", np.float64, (None,)).tolist())
        states = saved.take("states", np.float64, (None, self._observation_size))
        paused = saved.take("paused", np.float64, (len(states), len(self._trace))).copy()
        self._paused = dict(zip(map(tuple, states.tolist()), paused, strict=True))
