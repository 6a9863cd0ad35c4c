"""Running moments of each column of the observations, which a wild reading does not spoil.

A reading far outside the range seen so far is a *stray*, and has moments of its own. Strays count
only once they are common, and they replace the others after a lasting shift.
"""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel, inlined, jitable
from slstd_agents.defaults import scaling as tuned

# A group's rows. The usual readings' come first, then the strays', then their present run's length.
_COUNT, _MEAN, _SQUARES, _LOWEST, _HIGHEST = range(5)
_STRAYS, _RUN, ROWS = 5, 10, 11
_SAMPLE = 500  # readings whose quantiles find the bulk of a data set


class Summary(NamedTuple):
    mean: Floats
    deviation: Floats
    lowest: Floats
    highest: Floats


@inlined
def _is_beyond(ranges: float, value: float, lowest: float, highest: float) -> bool:
    """A sensor that has not yet moved has no range to judge by."""
    reach = ranges * (highest - lowest)
    return reach > 1e-12 * abs(highest) and not lowest - reach <= value <= highest + reach


@inlined
def _is_stray(value: float, lowest: float, highest: float) -> bool:
    return _is_beyond(tuned.STRAY_RANGES, value, lowest, highest)


@jitable
def is_wild(moments: Floats, obs: Floats) -> bool:
    """Whether a reading lies very far out, on a sensor that seldom gives strays."""
    for k in range(len(obs)):
        if _is_beyond(tuned.WILD_RANGES, obs[k], moments[_LOWEST, k], moments[_HIGHEST, k]):
            usual, strays = moments[_COUNT, k], moments[_STRAYS + _COUNT, k]
            are_rare = strays <= max(tuned.COMMON_STRAYS * (usual + strays), tuned.FEW_STRAYS)
            if are_rare and usual > tuned.FEW_STRAYS and moments[_RUN, k] < tuned.LASTING_SHIFT:
                return True
    return False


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
    """Start afresh from a data set, in which a stray may come first."""
    moments[:] = 0.0
    sample = np.sort(observations[:: max(len(observations) // _SAMPLE, 1)], axis=0)
    tail = int(tuned.COMMON_STRAYS * len(sample))
    moments[_LOWEST], moments[_HIGHEST] = sample[tail], sample[-1 - tail]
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
        moments[_STRAYS:, shifted] = 0.0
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
