"""The step size of the first-order estimators of state values."""

from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable

UPDATES, _MEAN, _MEAN_SQUARE = range(3)


class Schedule(NamedTuple):
    """A rate times ((delay + 1) / (delay + t))^power at the t-th update; constant with no delay.

    An update's *reach* is how much of its own error a rate of 1 removes: ‖∇V‖² for TD(0).
    `normalize` divides the rate by the typical reach. Dividing by each update's own would
    reweight the states, and so move the solution.
    """

    delay: float
    power: float
    normalize: bool
    seen: Floats  # the number of updates, and the mean and mean square of their reach


@jitable
def decay(schedule: Schedule) -> float:
    if not schedule.delay:
        return 1.0
    return ((schedule.delay + 1) / (schedule.delay + schedule.seen[UPDATES] + 1)) ** schedule.power


@jitable
def step_size(schedule: Schedule, rate: float, reach: float) -> float:
    rate *= decay(schedule)
    if not (schedule.normalize and reach * reach):
        return rate
    mean, mean_square = _moments_with(schedule, reach)
    # No update overshoots. That binds ever less often as the rate falls.
    return min(rate * mean / mean_square, 1.0 / reach)


@jitable
def count_update(schedule: Schedule, reach: float) -> None:
    schedule.seen[_MEAN], schedule.seen[_MEAN_SQUARE] = _moments_with(schedule, reach)
    schedule.seen[UPDATES] += 1


@jitable
def _moments_with(schedule: Schedule, reach: float) -> tuple[float, float]:
    seen = schedule.seen
    # Recent updates count most, since a nonlinear model's gradients change as it learns.
    share = 1.0 / (1.0 + 0.5 * seen[UPDATES])
    reach = min(reach, 1e150)
    return (
        seen[_MEAN] + share * (reach - seen[_MEAN]),
        seen[_MEAN_SQUARE] + share * (reach * reach - seen[_MEAN_SQUARE]),
    )
