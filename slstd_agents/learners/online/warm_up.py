"""Transitions that are held for a while, such as the warm-up's and those that come behind them."""

from collections import deque

import numpy as np

from slstd_agents.experience.batch import Batch, join

_MOST_LOOSE = 50  # batches, which are then joined, since many small arrays waste memory


class HeldRows:
    """A queue of rows."""

    def __init__(self, actions: int) -> None:
        self.count, self._actions = 0, actions
        self._joined: deque[Batch] = deque()
        self._loose: list[Batch] = []

    def hold(self, batch: Batch) -> None:
        """Keep a copy of these rows, behind the others."""
        if rows := len(batch.rewards):
            self._loose.append(batch.rows(np.arange(rows)))
            self.count += rows
        if len(self._loose) == _MOST_LOOSE:
            self._join_loose()

    def first(self, most: int) -> Batch:
        """At least one of the oldest rows."""
        if not self._joined:
            self._join_loose()
        return self._joined[0].rows(slice(most))

    def drop(self, count: int) -> None:
        """Forget this many of the rows that `first` gave."""
        rest = self._joined.popleft().rows(slice(count, None))
        if len(rest.rewards):
            self._joined.appendleft(rest)
        self.count -= count

    def rows(self) -> Batch:
        return join([*self._joined, *self._loose], self._actions)

    def _join_loose(self) -> None:
        self._joined.append(join(self._loose, self._actions))
        self._loose = []
