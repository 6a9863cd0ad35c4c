"""The targets of fitted value iteration, from any model's values."""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiling import Kernel, jitable
from slstd_agents.estimators.operators import best_value


class Backup(NamedTuple):
    """How targets are made, in the model's units."""

    gamma: float
    trace: float  # λ
    gap: float
    offset: float  # true values are the model's plus this
    lowest: float  # of any true value
    highest: float


class Steps(NamedTuple):
    """Transitions between rows of a table of values. Step i starts at row i."""

    actions: Integers
    rewards: Floats
    arrivals: Integers  # the next state's row: −1 if terminal, a later step's if it continues
    next_choices: Floats  # as in a Batch


@Kernel
def target_errors(
    backup: Backup, steps: Steps, values: Floats, returns: Floats, errors: Floats
) -> None:
    """Each step's target minus its present value: a λ-return, less a share of the action gap."""
    for step in range(len(errors) - 1, -1, -1):
        arrival, future = steps.arrivals[step], 0.0
        if arrival >= 0:
            if len(steps.next_choices):
                future = best_value(values[arrival], steps.next_choices[step])
            else:
                future = _largest(values[arrival])
            future = min(max(future + backup.offset, backup.lowest), backup.highest)
            if arrival < len(errors):
                future += backup.trace * (returns[arrival] - future)
        returns[step] = steps.rewards[step] + backup.gamma * future
        taken = values[step, steps.actions[step]]
        regret = _largest(values[step]) - taken
        errors[step] = returns[step] - backup.gap * regret - backup.offset - taken


@jitable
def _largest(values: Floats) -> float:
    best = values[0]
    for action in range(1, len(values)):
        best = max(best, values[action])
    return best
