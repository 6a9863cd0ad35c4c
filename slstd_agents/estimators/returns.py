"""One sweep of fitted value iteration on a linear model."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import add_scaled, dot
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.estimators.action_gap import gap_penalty
from slstd_agents.estimators.bellman import best_value


class Backup(NamedTuple):
    """How targets are made, in the model's units."""

    gamma: float
    trace: float  # λ
    regret_scale: float  # the regret at which an action halves the trace
    action_gap: float
    offset: float  # true values are the model's plus this
    lowest: float  # of any true value
    highest: float
    candidates: Floats  # 1 for each action that may be the best


class Graph(NamedTuple):
    """Transitions between rows of a feature matrix. Transition i starts at row i."""

    actions: Integers
    rewards: Floats
    weights: Floats
    arrivals: Integers  # the next state's row, always a later one; −1 if it is terminal
    next_masks: Floats  # as in a Batch


@Kernel
def sweep(
    backup: Backup,
    graph: Graph,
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
    count, errors, size = len(graph.actions), 0.0, 0.0
    for row in range(len(features) - 1, -1, -1):
        for action in range(len(theta)):
            values[row, action] = dot(theta[action], features[row]) + backup.offset
        if row >= count:
            continue
        arrival, future = graph.arrivals[row], 0.0
        if arrival >= 0:
            allowed = graph.next_masks[row] if len(graph.next_masks) else backup.candidates
            best = best_value(values[arrival], allowed)
            future = min(max(best, backup.lowest), backup.highest)
            if arrival < count:
                # Peng's return follows any action and is biased; Watkins's stops at every action
                # that noise has made look worse. This one stops where the regret is clear.
                regret = (1 - backup.action_gap) * (best - values[arrival, graph.actions[arrival]])
                trace = backup.trace / (1 + (regret / backup.regret_scale) ** 2)
                future += trace * (returns[arrival] - future)
        returns[row] = graph.rewards[row] + backup.gamma * future
        taken = values[row, graph.actions[row]]
        penalty = gap_penalty(backup.action_gap, best_value(values[row], backup.candidates), taken)
        error = returns[row] - penalty - taken
        add_scaled(gradient[graph.actions[row]], graph.weights[row] * error, features[row])
        errors += graph.weights[row] * error**2
        size += graph.weights[row] * returns[row] ** 2
    return errors, size
