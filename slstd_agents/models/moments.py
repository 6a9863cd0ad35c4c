"""Running moments of each column of the observations, which a wild reading does not spoil.

A reading far outside the range seen so far is a *stray*, and has moments of its own. Strays count
only once they are common, and they replace the others after a lasting shift.

A stray that lies very far out is *far*. It is *wild*, and so taken for a glitch, unless it is
within the declared bounds or readings of its size have proven real by recurring.
"""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel, inlined, jitable
from slstd_agents.defaults import scaling as tuned

# A group's rows. The usual readings' come first, then the strays', then their present run's length.
_COUNT, _MEAN, _SQUARES, _LOWEST, _HIGHEST = range(5)
_STRAYS, _RUN = 5, 10
# A far reading's size is its distance from the usual mean. These rows hold the size that has proven
# real, a checksum of the last log that was tallied, and the tallies of sizes that have not.
_REAL, _LAST_LOG, _TALLIES = 11, 12, 13
_SIZE, _EVENTS, _SEEN_AT = range(3)  # a tally's rows
_TALLY_ROWS = 4 * 3  # four sizes are followed at a time
_NEXT_TALLIES = _TALLIES + _TALLY_ROWS
SAVED_ROWS = _NEXT_TALLIES + _TALLY_ROWS  # not the bounds, which the space gives again
_DECLARED_LOW, _DECLARED_HIGH, _ROWS = range(SAVED_ROWS, SAVED_ROWS + 3)
_SAMPLE = 500  # readings whose quantiles find the bulk of a data set


class Summary(NamedTuple):
    mean: Floats
    deviation: Floats
    lowest: Floats
    highest: Floats


def new(low: Floats, high: Floats) -> Floats:
    """Of no readings yet, from sensors with these bounds. One bound alone vouches for nothing."""
    moments, is_bounded = np.zeros((_ROWS, len(low))), np.isfinite(low) & np.isfinite(high)
    moments[_DECLARED_LOW] = np.where(is_bounded, low, np.inf)
    moments[_DECLARED_HIGH] = np.where(is_bounded, high, -np.inf)
    return moments


def has_data(moments: Floats) -> bool:
    return bool(moments[_COUNT].any())


@inlined
def _is_beyond(ranges: float, value: float, lowest: float, highest: float) -> bool:
    """A sensor that has not yet moved has no range to judge by."""
    reach = ranges * (highest - lowest)
    return reach > 1e-12 * abs(highest) and not lowest - reach <= value <= highest + reach


@inlined
def _is_stray(value: float, lowest: float, highest: float) -> bool:
    return _is_beyond(tuned.STRAY_RANGES, value, lowest, highest)


@inlined
def _is_far(moments: Floats, k: int, value: float) -> bool:
    is_beyond = _is_beyond(tuned.WILD_RANGES, value, moments[_LOWEST, k], moments[_HIGHEST, k])
    # If the first readings lay close together by chance, many of the next are strays.
    doubts = min(moments[_STRAYS + _COUNT, k], tuned.EARLY_STRAYS)
    return is_beyond and moments[_COUNT, k] > tuned.FEW_STRAYS * (1 + doubts)


@jitable
def is_far(moments: Floats, obs: Floats) -> bool:
    for k in range(len(obs)):  # noqa: SIM110, since Numba compiles no generators
        if _is_far(moments, k, obs[k]):
            return True
    return False


@jitable
def is_wild(moments: Floats, obs: Floats) -> bool:
    for k in range(len(obs)):
        if _is_far(moments, k, obs[k]):
            is_declared = moments[_DECLARED_LOW, k] <= obs[k] <= moments[_DECLARED_HIGH, k]
            size = abs(obs[k] - moments[_MEAN, k])
            if not is_declared and size > tuned.REAL_REACH * moments[_REAL, k]:
                return True
    return False


@jitable
def tally(moments: Floats, obs: Floats, next_obs: Floats, ahead: int) -> None:
    """Count the far readings of a transition that comes `ahead` steps after the next record.

    Its two ends have tallies of their own, since a reading is usually seen once at each.
    `next_obs` is empty if nothing follows.
    """
    for k in range(len(obs)):
        leaves = _is_far(moments, k, obs[k])
        arrives = len(next_obs) > 0 and _is_far(moments, k, next_obs[k])
        now = moments[_COUNT, k] + moments[_STRAYS + _COUNT, k] + ahead
        if leaves:
            _count(moments[:, k], _TALLIES, obs[k], now, arrives)
        if arrives:
            _count(moments[:, k], _NEXT_TALLIES, next_obs[k], now, leaves)


@jitable
def _count(column: Floats, tallies: int, value: float, now: float, stays_far: bool) -> None:
    size = abs(value - column[_MEAN])
    if size <= column[_REAL]:
        return
    own = column[tallies + _place(column[tallies:], size, now) :]
    # A reading within a burst is a small part of an event. `stays_far` shows that in any order.
    steps = 1.0 if stays_far else min(abs(now - own[_SEEN_AT]), tuned.GLITCH_STEPS)
    common = 1 + max(tuned.COMMON_STRAYS * now, tuned.FEW_STRAYS)  # so many always suffice
    worth = max(steps / tuned.GLITCH_STEPS, tuned.REAL_EVENTS / common)
    own[_EVENTS], own[_SEEN_AT] = _unforgiven(own, now) + worth, now
    if own[_EVENTS] > tuned.REAL_EVENTS - 1:
        column[_REAL] = max(column[_REAL], min(size, own[_SIZE]))
        own[_SIZE] = own[_EVENTS] = 0.0


@jitable
def _place(tallies: Floats, size: float, now: float) -> int:
    """The first row of the tally of sizes like this one. A new one replaces the weakest."""
    weakest = 0
    for first in range(0, _TALLY_ROWS, 3):
        if size / tuned.LIKE_SIZES <= tallies[first + _SIZE] <= size * tuned.LIKE_SIZES:
            return first
        if _unforgiven(tallies[first:], now) < _unforgiven(tallies[weakest:], now):
            weakest = first
    fresh = tallies[weakest:]
    fresh[_SIZE], fresh[_EVENTS], fresh[_SEEN_AT] = size, 0.0, now - tuned.GLITCH_STEPS
    return weakest


@inlined
def _unforgiven(own: Floats, now: float) -> float:
    steps = abs(now - own[_SEEN_AT])  # the count of readings may have started afresh
    return max(own[_EVENTS] - steps / tuned.FORGIVING_STEPS, 0.0)


def is_new_log(moments: Floats, observations: Floats) -> bool:
    """Take note of a log. Another pass over the last one, in any order, is no new evidence."""
    checksum = observations.view(np.uint64).sum(axis=0) % 2**52 + len(observations)
    is_new = bool((checksum != moments[_LAST_LOG]).any())
    moments[_LAST_LOG] = checksum
    return is_new


def forget_tallies(moments: Floats) -> None:
    moments[_TALLIES:SAVED_ROWS] = 0.0


def adopt_verdicts(moments: Floats, judged: Floats) -> None:
    """Take over the tallies of `judged`, and trust what is usual or real there."""
    moments[_TALLIES:SAVED_ROWS] = judged[_TALLIES:SAVED_ROWS]
    moments[_REAL] = np.maximum(judged[_REAL], judged[_HIGHEST] - judged[_LOWEST])


@jitable
def record(moments: Floats, obs: Floats) -> None:
    """Welford's update, of the group that each reading belongs to."""
    for k in range(len(obs)):
        value, group = obs[k], 0
        if _is_stray(value, moments[_LOWEST, k], moments[_HIGHEST, k]):
            group = _STRAYS
            if not moments[group + _COUNT, k]:
                moments[group + _LOWEST, k] = moments[group + _HIGHEST, k] = value
        moments[group + _COUNT, k] += 1.0
        change = value - moments[group + _MEAN, k]
        moments[group + _MEAN, k] += change / moments[group + _COUNT, k]
        moments[group + _SQUARES, k] += change * (value - moments[group + _MEAN, k])
        moments[group + _LOWEST, k] = min(value, moments[group + _LOWEST, k])
        moments[group + _HIGHEST, k] = max(value, moments[group + _HIGHEST, k])
        moments[_RUN, k] = moments[_RUN, k] + 1.0 if group else 0.0


def measure(moments: Floats, observations: Floats) -> None:
    """Start afresh from a data set, in which a stray may come first. What proved real stays so."""
    moments[:_REAL] = 0.0
    sample = np.sort(observations[:: max(len(observations) // _SAMPLE, 1)], axis=0)
    tail = int(tuned.COMMON_STRAYS * len(sample))
    moments[_LOWEST], moments[_HIGHEST] = sample[tail], sample[-1 - tail]
    for k in np.flatnonzero(moments[_LOWEST] == moments[_HIGHEST]):
        # A sensor that seldom moves takes its range from a typical move, which a glitch is not.
        rest, column = moments[_LOWEST, k], observations[:, k]
        if len(moves := column[column != rest]):
            typical = moves[np.argsort(np.abs(moves - rest))[len(moves) // 2]]
            moments[_LOWEST, k], moments[_HIGHEST, k] = sorted([rest, typical])
    _record_rows(moments, observations)
    moments[_RUN] = 0.0


@Kernel
def _record_rows(moments: Floats, observations: Floats) -> None:
    lowest, highest = moments[_LOWEST], moments[_HIGHEST]
    for k in range(len(lowest)):
        is_still = not _is_stray(np.inf, lowest[k], highest[k])
        extent = -1.0
        while extent < highest[k] - lowest[k]:  # until the bulk's range reaches no further
            extent = highest[k] - lowest[k]
            for value in observations[:, k]:
                is_outside = value < lowest[k] or value > highest[k]
                if is_outside and (is_still or not _is_stray(value, lowest[k], highest[k])):
                    lowest[k], highest[k] = min(value, lowest[k]), max(value, highest[k])
    for row in range(len(observations)):
        record(moments, observations[row])


def summarize(moments: Floats) -> Summary:
    """Of the readings that count. A lasting shift is taken up here, in place."""
    usual, strays = moments[:_STRAYS], moments[_STRAYS:_RUN]
    if strays[_COUNT].any():
        shifted = moments[_RUN] >= tuned.LASTING_SHIFT
        usual[:, shifted] = strays[:, shifted]
        moments[_STRAYS:SAVED_ROWS, shifted] = 0.0
        pooled = _pooled(usual, strays)
        common = strays[_COUNT] > np.maximum(tuned.COMMON_STRAYS * pooled[_COUNT], tuned.FEW_STRAYS)
        usual = np.where(common, pooled, usual)
    count, mean, squares, lowest, highest = usual
    return Summary(mean, np.sqrt(np.abs(squares) / np.maximum(count, 1)), lowest, highest)


def _pooled(one: Floats, other: Floats) -> Floats:
    """Chan, Golub and LeVeque's formulas for the moments of two groups together."""
    count, apart = one[_COUNT] + other[_COUNT], other[_MEAN] - one[_MEAN]
    share = other[_COUNT] / np.maximum(count, 1)
    squares = one[_SQUARES] + other[_SQUARES] + apart**2 * share * one[_COUNT]
    lowest = np.minimum(one[_LOWEST], other[_LOWEST])
    highest = np.maximum(one[_HIGHEST], other[_HIGHEST])
    return np.array([count, one[_MEAN] + share * apart, squares, lowest, highest])
