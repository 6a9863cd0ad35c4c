"""The first transitions, held back until they show the observations' scale."""

import numpy as np

from slstd_agents.experience.batch import Batch, join

_MOST_BATCHES = 500  # then they are joined, since many small arrays waste memory


class WarmUp:
    def __init__(self, length: int, actions: int) -> None:
        self.room, self._actions = length, actions
        self._batches: list[Batch] = []

    def hold(self, batch: Batch) -> None:
        """Keep a copy of at most `room` rows."""
        self._batches.append(batch.rows(np.arange(len(batch.rewards))))
        self.room -= len(batch.rewards)
        if len(self._batches) > _MOST_BATCHES:
            self._batches = [self.rows()]

    def rows(self) -> Batch:
        return join(self._batches, self._actions)
