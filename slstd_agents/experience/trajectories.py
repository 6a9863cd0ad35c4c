"""Which row of a batch continues which.

Rows that carry their episode and step say so themselves. For the rest there is one fallback: a row
continues one that stopped at its very observation, with no flag. Where several did, as with
discrete states, any will do, since by the Markov property the future does not depend on which.
"""

import numpy as np

from slstd_agents.arrays import Flags, Integers
from slstd_agents.experience.batch import Batch


def junctions(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Where each row starts and stops. One continues another if it starts where that stopped."""
    if not len(batch.episodes):
        return batch.observations, batch.next_observations
    starts = np.column_stack([batch.episodes, batch.steps])
    return starts, starts + np.array([0, 1])


def is_unfinished(batch: Batch) -> Flags:
    return ~(batch.terminated | batch.truncated)


def continuing(batch: Batch) -> Flags:
    """For each row, whether it continues the row just before it."""
    starts, stops = junctions(batch)
    follows = (starts[1:] == stops[:-1]).all(axis=1) & is_unfinished(batch)[:-1]
    return np.append(False, follows)


def is_in_order(batch: Batch) -> bool:
    """Whether the rows lie in trajectories. Shuffled discrete states also meet, by chance."""
    unfinished, (starts, stops) = np.flatnonzero(is_unfinished(batch)[:-1]), junctions(batch)
    if not len(unfinished):
        return True
    strangers = np.random.default_rng(0).permutation(unfinished) + 1
    chance = (starts[strangers] == stops[unfinished]).all(axis=1).mean()
    found = continuing(batch)[unfinished + 1].mean()
    return bool(found == 1 or found - chance >= (1 - chance) / 3)


def trajectory_order(batch: Batch, rng: np.random.Generator) -> Integers:
    """An order that puts shuffled or interleaved rows back into trajectories."""
    following = pair_at_junctions(batch, rng)
    rows = rng.permutation(len(following))
    # First those that continue nothing. Any that they do not lead to lie on cycles.
    starts = np.concatenate([rows[~np.isin(rows, following)], rows])
    after, waiting, order = following.tolist(), [True] * len(rows), []
    for row in starts.tolist():
        while row >= 0 and waiting[row]:
            order.append(row)
            waiting[row], row = False, after[row]
    return np.array(order)


def first_rows(batch: Batch) -> Flags:
    """The rows that begin an episode or, where that is not recorded, that continue no other."""
    if len(batch.steps):
        return batch.steps == 0
    following = pair_at_junctions(batch, np.random.default_rng(0))
    return ~np.isin(np.arange(len(following)), following)


def successors(batch: Batch) -> Integers:
    """For each row of experience in order of arrival, its episode's next row, or −1."""
    following = np.full(len(batch.rewards), -1)
    rows = np.argsort(batch.episodes, kind="stable")
    before, after = rows[:-1], rows[1:]
    joined = batch.episodes[after] == batch.episodes[before]
    joined &= batch.steps[after] == batch.steps[before] + 1
    following[before[joined]] = after[joined]
    return following


def pair_at_junctions(batch: Batch, rng: np.random.Generator) -> Integers:
    """Pairs the rows that stop at each junction, at random, with those that start there."""
    count = len(batch.rewards)
    both = np.vstack(junctions(batch)) + 0  # −0 becomes 0
    places = np.unique(both.view(f"V{both[0].nbytes}").ravel(), return_inverse=True)[1]

    def queued(rows: Integers, at: Integers) -> tuple[Integers, Integers]:
        rows = rng.permutation(rows)
        rows = rows[np.argsort(at[rows], kind="stable")]
        ranks = np.arange(len(rows)) - np.searchsorted(at[rows], at[rows])
        return rows, at[rows] * count + ranks

    arriving, wanted = queued(np.flatnonzero(is_unfinished(batch)), places[count:])
    leaving, offered = queued(np.arange(count), places[:count])
    _, before, after = np.intersect1d(wanted, offered, assume_unique=True, return_indices=True)
    following = np.full(count, -1)
    following[arriving[before]] = leaving[after]
    return following
