"""First-order estimators of state values, O(p) a step. φ is ∇V(s) and δ the TD error."""

import math
from typing import Any, NamedTuple

from slstd_agents.arrays import Floats, add_scaled, dot, fill, set_scaled
from slstd_agents.compiled.kernels import compiled_methods, jitable
from slstd_agents.estimators.conditioning import (
    Conditioning,
    amplify,
    feature_gains,
    note_features,
    square,
    step_level,
)
from slstd_agents.estimators.operators import Step
from slstd_agents.estimators.outcomes import Outcome
from slstd_agents.estimators.q_learning import moved, td_error
from slstd_agents.estimators.slopes import next_trace
from slstd_agents.estimators.step_size import UPDATES, Schedule, count_update, decay, step_size

# The residual gradient reads a second next state from `Step.choices`, which a state-value
# function has no other use for: whether there is one, whether it is terminal, and its observation.
HAS_SECOND, SECOND_TERMINATED, SECOND_OBSERVATION = range(1, 4)
# Balances rounding against curvature, for a gradient that may itself be a difference.
_RELATIVE_STEP = 1e-4


@compiled_methods
class TdState(NamedTuple):
    """TD(λ) with accumulating traces: θ += α·δ·z."""

    theta: Floats
    trace: Floats
    lam: float
    rate: float
    schedule: Schedule
    conditioning: Conditioning
    value: Floats  # room for one
    scratch: Floats

    def update(self, form: Any, step: Step) -> int:
        slope, trace = self.scratch[0], self.scratch[1]
        direction, gains = self.scratch[2], self.scratch[4]
        error = td_error(form, self.theta, step, self.value, step.choices)
        form.gradient(self.theta, step.inputs, step.action, slope)
        next_trace(self.trace, self.lam, step, slope, trace)
        feature_gains(self.conditioning, slope, gains)
        reach = math.sqrt(square(trace, gains) * square(slope, gains))
        amplify(trace, gains, direction)
        if not moved(self.theta, step_size(self.schedule, self.rate, reach) * error, direction):
            return Outcome.NOT_FINITE.value
        note_features(self.conditioning, slope, gains, self.schedule.seen[UPDATES])
        set_scaled(self.trace, 1.0, trace)
        count_update(self.schedule, reach)
        return Outcome.UPDATED.value


@compiled_methods
class ResidualState(NamedTuple):
    """Baird's residual gradient: θ += α·δ·(φ − γφ′), with φ′ at the second next state if any."""

    theta: Floats
    rate: float
    schedule: Schedule
    conditioning: Conditioning
    value: Floats
    second_inputs: Floats
    scratch: Floats

    def update(self, form: Any, step: Step) -> int:
        theta, slope, gains = self.theta, self.scratch[0], self.scratch[4]
        direction, of_error = self.scratch[1], self.scratch[2]
        error = td_error(form, theta, step, self.value, step.choices)
        form.gradient(theta, step.inputs, step.action, slope)
        _difference(form, theta, slope, step.next_inputs, step.terminated, step, of_error)
        if len(step.choices) > HAS_SECOND and step.choices[HAS_SECOND]:
            ended = step.choices[SECOND_TERMINATED] != 0.0
            if not ended:
                form.encode(step.choices[SECOND_OBSERVATION:], self.second_inputs)
            _difference(form, theta, slope, self.second_inputs, ended, step, direction)
        else:
            set_scaled(direction, 1.0, of_error)
        feature_gains(self.conditioning, slope, gains)
        reach = step.weight * math.sqrt(square(direction, gains) * square(of_error, gains))
        rate = step_size(self.schedule, self.rate, reach)
        amplify(direction, gains, self.scratch[3])
        if not moved(theta, rate * step.weight * error, self.scratch[3]):
            return Outcome.NOT_FINITE.value
        share = decay(self.schedule)
        step_level(self.conditioning, theta, direction, error, step.weight, share)
        note_features(self.conditioning, slope, gains, self.schedule.seen[UPDATES])
        count_update(self.schedule, reach)
        return Outcome.UPDATED.value


@jitable
def _difference(
    form: Any, theta: Floats, slope: Floats, inputs: Floats, ended: bool, step: Step, out: Floats
) -> None:
    """φ − γφ′, with φ′ taken at `inputs`."""
    if ended:
        fill(out, 0.0)
    else:
        form.gradient(theta, inputs, step.action, out)
    for i in range(len(out)):
        out[i] = slope[i] - step.gamma * out[i]


@compiled_methods
class GradientTdState(NamedTuple):
    """TDC and GTD2 for any smooth model (Maei et al., 2009), with h = (δ − φᵀw)·∇²V(s)·w.

    TDC: θ += α·(δφ − γφ′·φᵀw − h). GTD2: θ += α·((φ − γφ′)·φᵀw − h). Both: w += β·(δ − φᵀw)·φ.
    """

    theta: Floats
    helper: Floats  # w, which tracks the δ to be expected
    rate: float
    helper_rate: float
    corrected: bool  # TDC, or else GTD2
    linear: bool
    schedule: Schedule
    conditioning: Conditioning
    value: Floats
    scratch: Floats

    def update(self, form: Any, step: Step) -> int:
        theta, helper = self.theta, self.helper
        slope, direction = self.scratch[0], self.scratch[1]
        gains, difference = self.scratch[4], self.scratch[5]
        error = td_error(form, theta, step, self.value, step.choices)
        form.gradient(theta, step.inputs, step.action, slope)
        expected = dot(slope, helper)
        _difference(form, theta, slope, step.next_inputs, step.terminated, step, difference)
        set_scaled(direction, expected, difference)
        if self.corrected:
            add_scaled(direction, error - expected, slope)
        if not self.linear:
            _add_curvature(form, self, step, expected - error, direction)

        feature_gains(self.conditioning, slope, gains)
        amplify(direction, gains, direction)
        length = square(slope, gains)
        reach = step.weight * length
        rate = step.weight * step_size(self.schedule, self.rate, reach)
        change = step.weight * step_size(self.schedule, self.helper_rate, reach)
        change *= error - expected
        if not (math.isfinite(change * change * length) and moved(theta, rate, direction)):
            return Outcome.NOT_FINITE.value
        amplify(slope, gains, direction)
        add_scaled(helper, change, direction)
        # w follows such a step late. Without TDC's δφ to damp it, large weights make it ring.
        share = decay(self.schedule) / (1.0 if self.corrected else max(step.weight, 1.0) ** 2)
        step_level(self.conditioning, theta, difference, expected, step.weight, share)
        note_features(self.conditioning, slope, gains, self.schedule.seen[UPDATES])
        count_update(self.schedule, reach)
        return Outcome.UPDATED.value


@jitable
def _add_curvature(
    form: Any, state: GradientTdState, step: Step, weight: float, out: Floats
) -> None:
    """out += weight·∇²V(s)·w, by a central difference of the gradient along w."""
    theta, helper, point, slope = state.theta, state.helper, state.scratch[2], state.scratch[3]
    length = math.sqrt(dot(helper, helper))
    if length < 1e-150:
        return
    distance = _RELATIVE_STEP * max(math.sqrt(dot(theta, theta) / len(theta)), 1.0) / length
    for offset in (distance, -distance):
        set_scaled(point, 1.0, theta)
        add_scaled(point, offset, helper)
        form.gradient(point, step.inputs, step.action, slope)
        add_scaled(out, weight / (2.0 * offset), slope)
