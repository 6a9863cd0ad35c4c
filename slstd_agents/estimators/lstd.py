"""LSTD(λ) as Boyan has it: sums that each step adds to, solved when values are wanted."""

import math
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.compiled.arithmetic import add_scaled, dot, set_scaled
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import CompiledModel, Outcome, Transition
from slstd_agents.estimators.td_error import next_trace

# Just above rounding, relative to each feature's own size: it settles only what no data does.
_LEAST_RIDGE = 1e-12


@compiled_methods
class LstdEstimator(NamedTuple):
    theta: Floats  # θ₀, which never moves
    matrix: Floats  # Σ z·(φ − γφ′)ᵀ
    target: Floats  # Σ z·r
    squares: Floats  # Σ ρ·φ², for each feature
    trace: Floats
    lam: float
    slope: Floats
    next_slope: Floats
    difference: Floats  # φ − γφ′
    new_trace: Floats

    def update(self, model: CompiledModel, transition: Transition) -> int:
        slope, difference, trace = self.slope, self.difference, self.new_trace
        model.gradient(self.theta, transition.features, transition.action, slope)
        set_scaled(difference, 1.0, slope)
        for action, probability in enumerate(transition.next_policy):
            if probability and not transition.terminated:
                model.gradient(self.theta, transition.next_features, action, self.next_slope)
                add_scaled(difference, -transition.gamma * probability, self.next_slope)
        next_trace(self.trace, self.lam, transition, slope, trace)
        if not math.isfinite(dot(trace, trace) + dot(difference, difference)):
            return Outcome.NOT_FINITE.value
        for i in range(len(trace)):
            if trace[i]:  # so that a table or tiles cost O(p)
                add_scaled(self.matrix[i], trace[i], difference)
        for i in range(len(trace)):
            self.target[i] += trace[i] * transition.reward
            self.squares[i] += transition.weight * slope[i] * slope[i]
        set_scaled(self.trace, 1.0, trace)
        return Outcome.UPDATED.value


def solve_lstd(state: LstdEstimator, precision: Floats | float) -> Floats:
    """The fixed point, drawn toward θ₀ by a prior: M₀⁻¹ of (50) is `precision`, or that times I."""
    theta = state.theta.copy()
    if isinstance(precision, np.ndarray):
        used = np.arange(len(theta))
    else:  # a weight that no state has used stays at θ₀
        used = np.flatnonzero(state.squares)
        precision = np.diag(np.full(len(used), precision))
    scale = 1 / np.sqrt(state.squares[used] + precision.diagonal())
    system = state.matrix[np.ix_(used, used)]
    system += precision
    system *= scale
    system *= scale[:, None]
    system[np.diag_indices_from(system)] += _LEAST_RIDGE
    with one_blas_thread():
        errors = (state.target - state.matrix @ theta)[used]
        try:
            theta[used] += scale * np.linalg.solve(system, scale * errors)
        except np.linalg.LinAlgError:
            theta[used] += scale * np.linalg.lstsq(system, scale * errors)[0]
    return theta
