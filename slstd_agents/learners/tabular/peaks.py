"""Wild rewards in a table, which knows exactly where each reward was paid.

The usual size is the largest that any one pair has been paid twice. So only a pair's largest
reward, its *peak*, can dwarf that, and only until its like recurs. Meanwhile it is cut down.
"""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import tables as tuned
from slstd_agents.defaults.scaling import WILD_REWARD
from slstd_agents.learners.tabular.counts import NEXT_OUT, REWARD, WEIGHT, Counts

# The usual size; the peaks that are cut down; whether `revise` is due; the next reward as counted.
USUAL, CUT, DUE, NEXT = range(4)

type Pair = tuple[int, int]


class Peaks(NamedTuple):
    paid: Floats  # states × actions, like the next three
    counted: Floats  # what has been learned in its place
    weights: Floats  # of that visit, while the counts hold it
    judged: Flags  # whether it may be cut down
    status: Floats


def empty_peaks(counts: Counts) -> Peaks:
    shape = counts.visits.shape
    return Peaks(
        np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(shape, np.bool_), np.zeros(4)
    )


@jitable
def judge(peaks: Peaks, pair: Pair, reward: float, may_cut: bool) -> float:
    """The reward as it should be learned, once any `revise` is done. A repeat changes nothing."""
    status, twice = peaks.status, min(abs(reward), abs(peaks.paid[pair]))
    peaks.judged[pair] |= may_cut
    if twice > status[USUAL]:
        status[DUE] = status[CUT] > 0 or status[USUAL] == 0
        status[USUAL] = twice
    if _believed(peaks, pair, peaks.counted[pair]) != peaks.counted[pair]:
        status[DUE] = True
    status[NEXT] = _believed(peaks, pair, reward)
    return status[NEXT]


@jitable
def note(peaks: Peaks, counts: Counts, pair: Pair, paid: float, weight: float) -> None:
    """Keep a reward that has just been learned, if it is the pair's peak."""
    if abs(paid) > abs(peaks.paid[pair]):
        peaks.paid[pair], peaks.weights[pair] = paid, weight
        _cut(peaks, counts, pair)


@Kernel
def revise(peaks: Peaks, counts: Counts, keeps_means: bool, changes: Floats) -> None:
    """Count each peak as it is now believed, and write the changes of the mean rewards."""
    peaks.status[CUT] = peaks.status[DUE] = 0.0
    for state in range(len(changes)):
        for action in range(changes.shape[1]):
            pair = state, action
            old, mean = peaks.counted[pair], counts.rewards[pair]
            if old == _believed(peaks, pair, peaks.paid[pair]):
                peaks.status[CUT] += old != peaks.paid[pair]
                continue
            _cut(peaks, counts, pair)
            if keeps_means and peaks.weights[pair]:
                _recount(counts, pair, peaks.weights[pair], old, peaks.counted[pair])
                changes[pair] = counts.rewards[pair] - mean


@jitable
def _believed(peaks: Peaks, pair: Pair, reward: float) -> float:
    limit = WILD_REWARD * peaks.status[USUAL]
    return min(max(reward, -limit), limit) if limit and peaks.judged[pair] else reward


@jitable
def _cut(peaks: Peaks, counts: Counts, pair: Pair) -> None:
    """A prize that is cut down could never recur if it were not sought, so its pair is retried."""
    paid = peaks.paid[pair]
    peaks.counted[pair] = counted = _believed(peaks, pair, paid)
    peaks.status[CUT] += counted != paid
    counts.retries[pair] = 0.0
    if paid > counted > 0:
        enough = tuned.RETRIES + tuned.RETRIES_PER_VISIT * counts.visits[pair]
        counts.retries[pair] = min(enough, paid / peaks.status[USUAL])  # more would not pay


@jitable
def _recount(counts: Counts, pair: Pair, weight: float, old: float, new: float) -> None:
    """Replace one visit's reward. Its edge is not known, so all edges share the change."""
    visits, mean = counts.visits[pair], counts.rewards[pair]
    share, is_cut = weight / visits, abs(new) < abs(old)
    if is_cut:  # the pair has been paid nothing else, and subtracting would round badly
        counts.rewards[pair], counts.squares[pair] = share * new, weight * (1 - share) * new**2
    else:
        counts.rewards[pair] += share * (new - old)
        counts.squares[pair] += weight * (new - old) * (new - counts.rewards[pair] + old - mean)
    edge = counts.first_out[pair]
    while edge:
        kept = 0.0 if is_cut else counts.sums[edge, REWARD] - mean * counts.sums[edge, WEIGHT]
        counts.sums[edge, REWARD] = kept + counts.rewards[pair] * counts.sums[edge, WEIGHT]
        edge = counts.edges[edge, NEXT_OUT]
