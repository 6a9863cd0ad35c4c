"""Which steps continue the one before them. Eligibility traces follow only those."""

import numpy as np

from slstd_agents.arrays import Flags
from slstd_agents.learners.base import Batch


def continuing(batch: Batch) -> Flags:
    """For each row, whether it starts where the row before it stopped, in the same episode."""
    follows = np.zeros(len(batch.rewards), np.bool_)
    follows[1:] = (batch.observations[1:] == batch.next_observations[:-1]).all(axis=1)
    follows[1:] &= ~(batch.terminated | batch.truncated)[:-1]
    return follows


def is_in_order(batch: Batch, follows: Flags) -> bool:
    """Whether the rows lie in trajectories. Shuffled discrete states also meet, by chance."""
    unfinished = np.flatnonzero(~(batch.terminated | batch.truncated)[:-1])
    if not len(unfinished):
        return True
    strangers = np.random.default_rng(0).permutation(unfinished) + 1
    meetings = (batch.observations[strangers] == batch.next_observations[unfinished]).all(axis=1)
    chance, found = meetings.mean(), follows[unfinished + 1].mean()
    return bool(found == 1 or found - chance >= (1 - chance) / 3)
