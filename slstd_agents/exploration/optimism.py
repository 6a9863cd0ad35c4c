"""Optimism in the face of uncertainty: what a value is taken to be where there is no data.

A parametric model starts at 0 and its prior draws it back there, so it is made optimistic by the
`offset` of its `ValueUnits`. A table gives each pair a pseudo-count of optimistic visits.
"""

import math

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable
from slstd_agents.defaults import tables as tuned


def above_all_known(values: Floats, largest_reward: float) -> float:
    return 2 * max(float(values.max()), 0.0) + (largest_reward or 1.0)


@jitable
def optimistic_value(value: float, visits: float, pseudo_count: float, unknown: float) -> float:
    """A mean over `visits`, drawn up by some more that are imagined to have given `unknown`."""
    if not pseudo_count:
        return value
    if not visits:
        return unknown
    # They grow, so that optimism fades no faster than the error of a mean.
    imagined = pseudo_count * (1.0 + tuned.PSEUDO_COUNT_GROWTH * math.sqrt(visits))
    return value + max(unknown - value, 0.0) * imagined / (visits + imagined)
