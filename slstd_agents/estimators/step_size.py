"""Step sizes of the first-order methods."""

from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable

UPDATES, _MEAN, _MEAN_SQUARE = range(3)


@jitable
def rate_decay(delay: float, updates: float) -> float:
    """(n₀ + 1) / (n₀ + t) at the t-th update, with n₀ = `delay`; always 1 with no delay."""
    return (delay + 1) / (delay + updates + 1) if delay else 1.0


class StepSizes(NamedTuple):
    """A rate times `rate_decay` to a power.

    An update's *reach* is how much of its own error a rate of 1 removes: ‖∇V‖² for TD(0).
    `normalize` divides the rate by the typical reach. Dividing by each update's own would
    reweight the states, and so move the solution.
    """

    delay: float
    power: float
    normalize: bool
    seen: Floats  # the number of updates, and the mean and mean square of their reach


@jitable
def decay(sizes: StepSizes) -> float:
    return rate_decay(sizes.delay, sizes.seen[UPDATES]) ** sizes.power


@jitable
def step_size(sizes: StepSizes, rate: float, reach: float) -> float:
    rate *= decay(sizes)
    if not (sizes.normalize and reach * reach):
        return rate
    mean, mean_square = _moments_with(sizes, reach)
    # No update overshoots. That binds ever less often as the rate falls.
    return min(rate * mean / mean_square, 1.0 / reach)


@jitable
def count_update(sizes: StepSizes, reach: float) -> None:
    sizes.seen[_MEAN], sizes.seen[_MEAN_SQUARE] = _moments_with(sizes, reach)
    sizes.seen[UPDATES] += 1


@jitable
def _moments_with(sizes: StepSizes, reach: float) -> tuple[float, float]:
    seen = sizes.seen
    # Recent updates count most, since a nonlinear model's gradients change as it learns.
    share = 1.0 / (1.0 + 0.5 * seen[UPDATES])
    reach = min(reach, 1e150)
    return (
        seen[_MEAN] + share * (reach - seen[_MEAN]),
        seen[_MEAN_SQUARE] + share * (reach * reach - seen[_MEAN_SQUARE]),
    )
