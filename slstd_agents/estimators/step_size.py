"""Step sizes of the first-order methods."""

import math
from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable
from slstd_agents.defaults import prediction as tuned

CLOCK, _MEAN, _MEAN_SQUARE = range(3)
_BEND, SLOPE_SQUARE = range(2)
_UPDATES, _SHARP, _SUM, _LEAST_SUM, _LARGEST_SUM, _RISES = range(6)


@jitable
def rate_decay(delay: float, updates: float) -> float:
    """(n₀ + 1) / (n₀ + t) at the t-th update, with n₀ = `delay`; always 1 with no delay."""
    return (delay + 1) / (delay + updates + 1) if delay else 1.0


class StepSizes(NamedTuple):
    """A rate times `rate_decay` to a power.

    An update's *reach* is how much of its own error a rate of 1 removes: ‖∇V‖² for TD(0).
    `normalize` divides the rate by the typical reach. Dividing by each update's own would
    reweight the states, and so move the solution.

    Its *bend* is the squared change in ∇V for a step of 1. Steps that change ∇V by much of its size
    chase each sample in turn, and can go round in circles or uphill.
    """

    delay: float
    power: float
    normalize: bool
    seen: Floats  # the decay's clock, in updates, and the mean and mean square of their reach
    max_bend: float  # the share of its size by which a typical step may change ∇V; 0 for any
    bends: Floats  # the means of the bend and of ‖∇V‖²
    # This round's updates, those on a sharp curve, and its Σδ²; the least and the largest earlier
    # sum; and the number of rises to a new largest.
    rounds: Floats


@jitable
def decay(sizes: StepSizes) -> float:
    return rate_decay(sizes.delay, sizes.seen[CLOCK]) ** sizes.power


@jitable
def step_size(sizes: StepSizes, rate: float, reach: float) -> float:
    rate *= decay(sizes)
    if not (sizes.normalize and reach * reach):
        return rate
    mean, mean_square = _moments_with(sizes, reach)
    # No update overshoots. That binds ever less often as the rate falls.
    return min(rate * mean / mean_square, 1.0 / reach)


@jitable
def helper_share(sizes: StepSizes) -> float:
    """Successive samples are alike, so a quick helper echoes them, and that can drive θ uphill."""
    return 1.0 / (1.0 + tuned.HELPER_CUT * sizes.rounds[_RISES])


@jitable
def within_bend(sizes: StepSizes, step: float, bend: float, length: float) -> float:
    """`step`, or less if the typical bend requires it. `length` is ‖∇V‖²."""
    bend, length = _bends_with(sizes, bend, length)
    return min(step, sizes.max_bend * math.sqrt(length / bend)) if bend and length else step


@jitable
def count_bend(sizes: StepSizes, step: float, bend: float, length: float) -> None:
    undecayed = step / decay(sizes)
    sizes.rounds[_SHARP] += within_bend(sizes, undecayed, bend, length) < undecayed
    sizes.bends[_BEND], sizes.bends[SLOPE_SQUARE] = _bends_with(sizes, bend, length)


@jitable
def count_update(sizes: StepSizes, reach: float, error: float) -> None:
    sizes.seen[_MEAN], sizes.seen[_MEAN_SQUARE] = _moments_with(sizes, reach)
    sizes.seen[CLOCK] += 1
    if sizes.max_bend:
        rounds = sizes.rounds
        rounds[_UPDATES] += 1
        rounds[_SUM] += min(error * error, 1e250)
        if rounds[_UPDATES] >= tuned.ROUND:
            _end_round(sizes)


@jitable
def _end_round(sizes: StepSizes) -> None:
    """On a sharp curve, wind the clock back if the errors are the least yet, and count a rise.

    The way down may be of any length, and a decaying rate would stop short.
    """
    rounds, total = sizes.rounds, sizes.rounds[_SUM]
    if not rounds[_LARGEST_SUM]:
        rounds[_LEAST_SUM] = total
    elif 2 * rounds[_SHARP] > tuned.ROUND:
        if total < rounds[_LEAST_SUM]:
            sizes.seen[CLOCK] /= 2
        elif total > rounds[_LARGEST_SUM]:
            rounds[_RISES] += 1
            rounds[_LEAST_SUM] = total
    rounds[_LEAST_SUM] = min(rounds[_LEAST_SUM], total)
    rounds[_LARGEST_SUM] = max(rounds[_LARGEST_SUM], total)
    rounds[_UPDATES] = rounds[_SHARP] = rounds[_SUM] = 0.0


@jitable
def _latest_share(sizes: StepSizes) -> float:
    """Recent updates count most, since a nonlinear model's gradients change as it learns."""
    return 1.0 / (1.0 + 0.5 * sizes.seen[CLOCK])


@jitable
def _moments_with(sizes: StepSizes, reach: float) -> tuple[float, float]:
    seen, share = sizes.seen, _latest_share(sizes)
    reach = min(reach, 1e150)
    return (
        seen[_MEAN] + share * (reach - seen[_MEAN]),
        seen[_MEAN_SQUARE] + share * (reach * reach - seen[_MEAN_SQUARE]),
    )


@jitable
def _bends_with(sizes: StepSizes, bend: float, length: float) -> tuple[float, float]:
    # The bend grows with δ², so a long memory of one wild error would stop all learning.
    means, share = sizes.bends, max(_latest_share(sizes), 1.0 / tuned.BEND_MEMORY)
    return (
        means[_BEND] + share * (bend - means[_BEND]),
        means[SLOPE_SQUARE] + share * (length - means[SLOPE_SQUARE]),
    )
