"""One sweep of fitted value iteration on a linear model."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, Integers, add_scaled, dot
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.estimators.operators import best_value


class Backup(NamedTuple):
    """How targets are made, in the model's units."""

    gamma: float
    trace: float  # λ
    doubt: float  # the regret at which an action halves the trace
    gap: float
    offset: float  # true values are the model's plus this
    lowest: float  # of any true value
    highest: float
    used: Floats  # 1 for each action that may be the best


class Steps(NamedTuple):
    """Transitions between rows of a feature matrix. Step i starts at row i."""

    actions: Integers
    rewards: Floats
    weights: Floats
    arrivals: Integers  # the next state's row, always a later one; −1 if it is terminal
    next_choices: Floats  # as in a Batch


@Kernel
def sweep(
    backup: Backup,
    steps: Steps,
    features: np.ndarray,
    theta: Floats,
    values: Floats,
    returns: Floats,
    gradient: Floats,
) -> tuple[float, float]:
    """Add Σ weight·error·φ to `gradient`. Returns Σ weight·error² and Σ weight·return².

    The target is a λ-return, less a share of the action's regret. Going backwards reads the
    features only once. `values` and `returns` are scratch space.
    """
    count, errors, size = len(steps.actions), 0.0, 0.0
    for row in range(len(features) - 1, -1, -1):
        for action in range(len(theta)):
            values[row, action] = dot(theta[action], features[row]) + backup.offset
        if row >= count:
            continue
        arrival, future = steps.arrivals[row], 0.0
        if arrival >= 0:
            choices = steps.next_choices[row] if len(steps.next_choices) else backup.used
            best = best_value(values[arrival], choices)
            future = min(max(best, backup.lowest), backup.highest)
            if arrival < count:
                # Peng's return follows any action and is biased; Watkins's stops at every action
                # that noise has made look worse. This one stops where the regret is beyond doubt.
                regret = (1 - backup.gap) * (best - values[arrival, steps.actions[arrival]])
                trace = backup.trace / (1 + (regret / backup.doubt) ** 2)
                future += trace * (returns[arrival] - future)
        returns[row] = steps.rewards[row] + backup.gamma * future
        taken = values[row, steps.actions[row]]
        error = returns[row] - taken - backup.gap * (best_value(values[row], backup.used) - taken)
        add_scaled(gradient[steps.actions[row]], steps.weights[row] * error, features[row])
        errors += steps.weights[row] * error**2
        size += steps.weights[row] * returns[row] ** 2
    return errors, size
