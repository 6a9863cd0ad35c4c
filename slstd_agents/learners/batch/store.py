"""Kept transitions, within a fixed number of rows."""

from collections.abc import Callable

import numpy as np

from slstd_agents.compiled.arithmetic import fill, set_scaled
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.experience.batch import UNKNOWN, Batch, blank_batch, join, restored_batch
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.spaces import ObservationCodec

_OPTIONAL = ("weights", "episodes", "steps", "logged")


class Store:
    """Up to `capacity` rows in order of arrival. Memory is taken as it is needed.

    A full store keeps its first rows for good, since a trained policy no longer makes the
    mistakes that are recorded there. The rest is a queue.
    """

    def __init__(
        self,
        observations: ObservationCodec,
        actions: int,
        capacity: int,
        *,
        continuous: bool = False,
    ) -> None:
        """If they are `continuous`, `actions` is the number of actuators."""
        self._fields = ("controls" if continuous else "next_masks", *_OPTIONAL)
        self._observations, self._actions, self.capacity = observations, actions, capacity
        self._arrays = blank_batch(0, observations.size, actions, *self._fields)
        self._size = self._room = 0
        self._copy_rows: Callable[..., None] | None = None

    def __len__(self) -> int:
        return self._size

    @property
    def rows(self) -> Batch:
        """Views of the kept rows. The next change spoils them."""
        return self._arrays.rows(slice(self._size))

    def since(self, row: int) -> Batch:
        """Like `rows`, from this one on."""
        return self._arrays.rows(slice(row, self._size))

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
                self._drop_oldest()
            self._reserve(min(self._size + count - start, self.capacity))
            stop = min(count, start + self._room - self._size)
            self.add(batch.rows(slice(start, stop)))
            start = stop

    def with_log(self, log: Batch) -> Batch:
        """The kept rows and then a data set's, however many. The store does not change."""
        return join([self.rows, log], self._actions) if self._size else log

    def replace(self, rows: Batch, rng: np.random.Generator) -> None:
        """Keep these rows in place of the present ones: a random sample, if they do not fit."""
        self._size = 0
        self.add(sample(rows, self.capacity, rng))

    def _drop_oldest(self) -> None:
        """Free a tenth of the capacity."""
        first, count = int(tuned.PERMANENT_SHARE * self.capacity), max(self.capacity // 10, 1)
        for array in filter(len, self._arrays):
            array[first : self._size - count] = array[first + count : self._size]
        self._size -= count

    def _reserve(self, rows: int) -> None:
        if rows > self._room:
            self._room = min(max(rows, 2 * self._room, 1024), self.capacity)
            larger = blank_batch(self._room, self._observations.size, self._actions, *self._fields)
            _copy_rows(self.rows, larger, 0)
            self._arrays = larger

    def snapshot(self) -> Snapshot:
        return self.rows.snapshot()

    def restore(self, saved: SavedArrays) -> None:
        rows = restored_batch(saved, self._observations, self._actions)
        if (size := len(rows.rewards)) > self.capacity:
            raise ValueError(f"it holds {size:,} transitions; its capacity is {self.capacity:,}")
        if size and bool(len(rows.controls)) != ("controls" in self._fields):
            raise ValueError("its transitions have another kind of action")
        self._size = 0
        self.add(rows)


def sample(rows: Batch, count: int, rng: np.random.Generator) -> Batch:
    """At most `count` of the rows, in their order."""
    if len(rows.rewards) <= count:
        return rows
    return rows.rows(np.sort(rng.choice(len(rows.rewards), count, replace=False)))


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
        target.episodes[place] = source.episodes[row] if len(source.episodes) else UNKNOWN
        target.steps[place] = source.steps[row] if len(source.steps) else UNKNOWN
        target.logged[place] = len(source.logged) > 0 and source.logged[row]
        if len(target.controls):
            set_scaled(target.controls[place], 1.0, source.controls[row])
        elif len(source.next_masks):
            set_scaled(target.next_masks[place], 1.0, source.next_masks[row])
        else:
            fill(target.next_masks[place], 1.0)
