"""Kept transitions, within a fixed number of rows."""

from collections.abc import Callable

import numpy as np

from slstd_agents.arrays import Integers, fill, set_scaled
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.learners.learner import Batch, empty_batch
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.spaces import ObservationCodec

# Rows between a step and its continuation: at least the number of interleaved environments.
_FARTHEST_LINK = 256


class Store:
    """Up to `capacity` rows in order of arrival. Memory is taken as it is needed.

    A full store keeps its first quarter for good, since a trained policy no longer makes the
    mistakes that are recorded there. The rest is a queue.
    """

    def __init__(self, observations: ObservationCodec, actions: int, capacity: int) -> None:
        self._observations, self._actions, self.capacity = observations, actions, capacity
        self._arrays = empty_batch(0, observations.size, actions)
        self._size = self._room = 0
        self._copy_rows: Callable[..., None] | None = None

    def __len__(self) -> int:
        return self._size

    @property
    def rows(self) -> Batch:
        """Views of the kept rows, with every field filled in. The next change spoils them."""
        return self._arrays.rows(slice(self._size))

    def add(self, batch: Batch) -> None:
        """Append rows, as if they came one at a time."""
        count = len(batch.rewards)
        if self._size + count <= self._room:
            if self._copy_rows is None:
                self._copy_rows = _copy_rows.entry(batch, self._arrays, 0)
            self._copy_rows(batch, self._arrays, self._size)
            self._size += count
            return
        start = 0
        while start < count:
            if self._size == self.capacity:
                self.drop_oldest()
            self._reserve(min(self._size + count - start, self.capacity))
            stop = min(count, start + self._room - self._size)
            self.add(batch.rows(slice(start, stop)))
            start = stop

    def with_log(self, log: Batch) -> Batch:
        """The kept rows and then a data set's, however many. The store does not change.

        A log's rows may lie in any order, so each is marked as truncated: none leads to another.
        """
        log = log._replace(truncated=np.ones(len(log.rewards), np.bool_))
        if not self._size:
            return log
        joined = empty_batch(self._size + len(log.rewards), self._observations.size, self._actions)
        _copy_rows(self.rows, joined, 0)
        _copy_rows(log, joined, self._size)
        return joined

    def replace(self, rows: Batch, rng: np.random.Generator) -> None:
        """Keep these rows in place of the present ones: a random sample, if they do not fit."""
        self._size = 0
        self.add(sample(rows, self.capacity, rng))

    def drop_oldest(self) -> None:
        """Free a tenth of the capacity."""
        first, count = self.capacity // 4, max(self.capacity // 10, 1)
        for array in self._arrays:
            array[first : self._size - count] = array[first + count : self._size]
        self._size -= count

    def _reserve(self, rows: int) -> None:
        if rows > self._room:
            self._room = min(max(rows, 2 * self._room, 1024), self.capacity)
            larger = empty_batch(self._room, self._observations.size, self._actions)
            _copy_rows(self.rows, larger, 0)
            self._arrays = larger

    def snapshot(self) -> Snapshot:
        return self.rows._asdict()

    def restore(self, saved: SavedArrays) -> None:
        size = len(saved.indices("actions", (None,), 0, self._actions - 1))
        if size > self.capacity:
            raise ValueError(f"it holds {size:,} transitions; its capacity is {self.capacity:,}")
        self._size = 0
        self._reserve(size)
        self._size = size
        rows = self.rows
        saved.fill(rows._asdict())
        if (rows.weights < 0).any():
            raise ValueError("it holds a transition with a negative weight")
        self._observations.require_rows(rows.observations)
        self._observations.require_rows(rows.next_observations)


def default_capacity(observations: ObservationCodec, actions: int) -> int:
    """100,000 rows, or as many as fit in 80 MB."""
    return min(100_000, 10_000_000 // (2 * observations.size + actions + 4))


def sample(rows: Batch, count: int, rng: np.random.Generator) -> Batch:
    """At most `count` of the rows, in their order."""
    if len(rows.rewards) <= count:
        return rows
    return rows.rows(np.sort(rng.choice(len(rows.rewards), count, replace=False)))


def successors(rows: Batch) -> Integers:
    """For each row, the later row that starts exactly where it ended, or −1.

    Neighbours need not be consecutive steps: environments interleave, and resets go unflagged.
    """
    found = np.empty(len(rows.rewards), np.int64)
    _link(rows, found)
    return found


@Kernel
def _copy_rows(source: Batch, target: Batch, start: int) -> None:
    for row in range(len(source.rewards)):
        place = start + row
        set_scaled(target.observations[place], 1.0, source.observations[row])
        set_scaled(target.next_observations[place], 1.0, source.next_observations[row])
        target.actions[place], target.rewards[place] = source.actions[row], source.rewards[row]
        target.terminated[place] = source.terminated[row]
        target.truncated[place] = source.truncated[row]
        target.weights[place] = source.weights[row] if len(source.weights) else 1.0
        if len(source.next_choices):
            set_scaled(target.next_choices[place], 1.0, source.next_choices[row])
        else:
            fill(target.next_choices[place], 1.0)


@Kernel
def _link(rows: Batch, found: Integers) -> None:
    size = rows.observations.shape[1]
    for row in range(len(found)):
        found[row] = -1
        if rows.terminated[row] or rows.truncated[row]:
            continue
        for later in range(row + 1, min(row + 1 + _FARTHEST_LINK, len(found))):
            k = 0
            while k < size and rows.observations[later, k] == rows.next_observations[row, k]:
                k += 1
            if k == size:
                found[row] = later
                break
