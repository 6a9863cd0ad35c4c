"""Polyak averaging. A policy follows the mean of recent parameters, which is steadier than they."""

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable


@jitable
def add_to_average(average: Floats, latest: Floats, window: float) -> None:
    """An exponential average over about `window` terms. A window of 1 gives `latest` exactly."""
    share = 1.0 / window
    for i in range(len(average)):
        average[i] = (1.0 - share) * average[i] + share * latest[i]
