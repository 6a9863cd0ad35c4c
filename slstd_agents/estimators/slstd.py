"""Statistically linearized LSTD: Algorithm 1 in square-root form, O(p²) a step."""

import math
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, add_scaled, dot, fill
from slstd_agents.compiled.kernels import compiled_methods, jitable
from slstd_agents.estimators.cholesky import downdate, solve_slope
from slstd_agents.estimators.operators import (
    Images,
    Step,
    add_current_image,
    add_next_image,
    empty_images,
)
from slstd_agents.estimators.outcomes import Outcome
from slstd_agents.estimators.sigma import SigmaRule, curvature, split_image

# M is not symmetric, so the gain's denominator in (20) can be zero or negative. As a share of
# the noise variance: "skip" drops an update under 0.1; "floor" raises the denominator to 1;
# "singular" drops only an update that would divide by zero, and so keeps Theorem 1.
GUARDS = ("skip", "floor", "singular")
_SKIP, _FLOOR, _SINGULAR = range(3)


@compiled_methods
class SlstdState(NamedTuple):
    theta: Floats
    inverse: Floats  # M
    value_root: Floats  # of P
    next_root: Floats  # of Σ
    rule: SigmaRule
    guard: int
    linear: bool
    images: Images
    scratch: Floats

    def update(self, form: Any, step: Step) -> int:
        theta, rule, images = self.theta, self.rule, self.images
        odd, even, slope = self.scratch[0], self.scratch[1], self.scratch[2]
        next_odd, next_even, next_slope = self.scratch[3], self.scratch[4], self.scratch[5]

        fill(images.combined, 0.0)
        value = add_current_image(form, theta, self.value_root, rule.spread, step, 1.0, 0.0, images)
        split_image(rule, images.combined, odd, even)
        shift, curved = curvature(rule, even)

        fill(images.combined, 0.0)
        next_value = add_next_image(form, theta, self.next_root, rule.spread, step, 1.0, images)
        if step.gap:
            next_value += add_current_image(
                form, theta, self.next_root, rule.spread, step, step.gap, -step.gap, images
            )
        split_image(rule, images.combined, next_odd, next_even)
        next_shift, next_curved = curvature(rule, next_even)

        if self.linear:
            form.gradient(theta, step.inputs, step.action, slope)  # (48)
        else:
            solve_slope(self.value_root, odd, slope)  # A (29)
        solve_slope(self.next_root, next_odd, next_slope)  # C (38)

        add_scaled(even, -step.gamma, next_even)
        noise = 1.0 + curvature(rule, even)[1]  # (43)
        innovation = step.reward + step.gamma * (next_value + next_shift) - (value + shift)  # (46)
        if not math.isfinite(innovation + noise + dot(odd, odd) + dot(next_odd, next_odd)):
            return Outcome.NOT_FINITE.value
        if step.weight == 0.0:
            return Outcome.UPDATED.value

        outcome = _correct(self, slope, next_slope, step.gamma, noise / step.weight, innovation)
        if outcome != Outcome.NOT_FINITE.value:
            downdate(self.value_root, odd, 1.0 + curved, even)  # (30)
            downdate(self.next_root, next_odd, 1.0 + next_curved, even)  # (39)
        return outcome


@jitable
def _correct(
    state: SlstdState, slope: Floats, next_slope: Floats, gamma: float, noise: float, error: float
) -> int:
    """The update (20) of θ and M."""
    inverse, gain, reach = state.inverse, state.scratch[6], state.scratch[7]
    fill(reach, 0.0)  # Mᵀ(A − γC)
    for i in range(len(gain)):
        row, difference = inverse[i], slope[i] - gamma * next_slope[i]
        total = 0.0
        for j in range(len(row)):
            total += row[j] * slope[j]
            reach[j] += difference * row[j]
        gain[i] = total  # MA
    denominator = noise + dot(reach, slope)
    if not math.isfinite(denominator + error * dot(gain, gain)):
        return Outcome.NOT_FINITE.value

    outcome = Outcome.UPDATED.value
    if state.guard == _FLOOR and denominator < noise:
        denominator, outcome = noise, Outcome.GUARDED.value
    if abs(denominator) < 1e-9 * noise or (state.guard == _SKIP and denominator < 0.1 * noise):
        return Outcome.GUARDED.value

    add_scaled(state.theta, error / denominator, gain)
    # Backwards, so that the rows read last above are still in the cache.
    for i in range(len(gain) - 1, -1, -1):
        add_scaled(inverse[i], -gain[i] / denominator, reach)
    return outcome


def slstd_state(
    theta: Floats,
    inverse: Floats,
    value_root: Floats,
    next_root: Floats,
    rule: SigmaRule,
    *,
    actions: int,
    guard: str,
    linear: bool,
) -> SlstdState:
    """The state before any data, from θ₀, M₀ and the upper Cholesky factors of P₀ and Σ₀."""
    theta, inverse, value_root, next_root = (
        np.array(array, dtype=np.float64, order="C")
        for array in (theta, inverse, value_root, next_root)
    )
    images, scratch = empty_images(len(theta), actions), np.zeros((8, len(theta)))
    return SlstdState(
        theta, inverse, value_root, next_root, rule, GUARDS.index(guard), linear, images, scratch
    )
