"""LSTD(λ) as Boyan has it: sums that each step adds to, solved when values are wanted."""

import math
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, add_scaled, dot, one_blas_thread, set_scaled
from slstd_agents.compiled.kernels import compiled_methods
from slstd_agents.estimators.operators import Step
from slstd_agents.estimators.outcomes import Outcome
from slstd_agents.estimators.slopes import next_gradient, next_trace

# Just above rounding, relative to each feature's own size: it settles only what no data does.
_LEAST_RIDGE = 1e-12


@compiled_methods
class LstdState(NamedTuple):
    theta: Floats  # θ₀, which never moves
    matrix: Floats  # Σ z·(φ − γφ′)ᵀ
    target: Floats  # Σ z·r
    squares: Floats  # Σ ρ·φ², for each feature
    trace: Floats
    lam: float
    scratch: Floats

    def update(self, form: Any, step: Step) -> int:
        slope, difference, trace = self.scratch[0], self.scratch[1], self.scratch[2]
        next_gradient(form, self.theta, step, slope, difference)
        form.gradient(self.theta, step.inputs, step.action, slope)
        set_scaled(difference, -step.gamma, difference)
        add_scaled(difference, 1.0, slope)
        next_trace(self.trace, self.lam, step, slope, trace)
        if not math.isfinite(dot(trace, trace) + dot(difference, difference)):
            return Outcome.NOT_FINITE.value
        for i in range(len(trace)):
            if trace[i]:  # so that a table or tiles cost O(p)
                add_scaled(self.matrix[i], trace[i], difference)
        for i in range(len(trace)):
            self.target[i] += trace[i] * step.reward
            self.squares[i] += step.weight * slope[i] * slope[i]
        set_scaled(self.trace, 1.0, trace)
        return Outcome.UPDATED.value


def solve_lstd(state: LstdState, precision: Floats | float) -> Floats:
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
