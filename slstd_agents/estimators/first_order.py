"""First-order estimators of state values, O(p) a step. φ is ∇V(s) and δ the TD error."""

import math
from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, dot, fill, set_scaled
from slstd_agents.compiled.kernels import jitable
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.conditioning import (
    Conditioning,
    amplify,
    feature_gains,
    note_features,
    square,
    step_level,
)
from slstd_agents.estimators.interfaces import FIRST_ACTION, CompiledModel, Outcome, Transition
from slstd_agents.estimators.step_size import (
    CLOCK,
    SLOPE_SQUARE,
    StepSizes,
    count_bend,
    count_update,
    decay,
    helper_share,
    step_size,
    within_bend,
)
from slstd_agents.estimators.td_error import moved, next_trace, td_error

# Balances rounding against curvature, for a gradient that may itself be a difference.
_RELATIVE_STEP = 1e-4
_MOST_TRIALS = 20


class Descent(NamedTuple):
    """What these estimators share: how far they step, and room for a step's vectors."""

    rate: float
    step_sizes: StepSizes
    conditioning: Conditioning
    value: Floats  # one number
    slope: Floats  # φ
    gains: Floats  # of each weight's step
    direction: Floats  # before the gains
    amplified: Floats  # after them
    nearby_theta: Floats
    nearby_slope: Floats


@jitable
def _begin(descent: Descent, model: CompiledModel, theta: Floats, transition: Transition) -> float:
    """Find φ and the gains. Returns δ."""
    error = td_error(model, theta, transition, descent.value)
    model.gradient(theta, transition.features, transition.action, descent.slope)
    feature_gains(descent.conditioning, descent.slope, descent.gains)
    return error


@jitable
def _move(
    descent: Descent,
    model: CompiledModel,
    theta: Floats,
    transition: Transition,
    factor: float,
    reach: float,
) -> bool:
    sizes, direction = descent.step_sizes, descent.amplified
    amplify(descent.direction, descent.gains, direction)
    step = step_size(sizes, descent.rate, reach)
    if not sizes.max_bend:
        return moved(theta, step * factor, direction)
    length = dot(descent.slope, descent.slope)
    trial = factor * within_bend(sizes, step, 0.0, length)
    bend = (factor * _slope_change(descent, model, theta, transition, trial)) ** 2
    allowed = within_bend(sizes, step, bend, length)
    if not (math.isfinite(bend + length) and moved(theta, allowed * factor, direction)):
        return False
    count_bend(sizes, step, bend, length)
    return True


@jitable
def _slope_change(
    descent: Descent, model: CompiledModel, theta: Floats, transition: Transition, trial: float
) -> float:
    """How far φ changes for each unit of a trial step. A derivative would miss a kink."""
    change = descent.nearby_slope
    for _ in range(_MOST_TRIALS):
        _find_slope_nearby(descent, model, theta, transition, trial, descent.amplified)
        add_scaled(change, -1.0, descent.slope)
        size = math.sqrt(dot(change, change))
        if size <= _slope_size(descent):  # a longer trial says little of a short step
            break
        trial *= 0.25
    return size / trial if size else 0.0


@jitable
def _slope_size(descent: Descent) -> float:
    """‖φ‖, or its typical size if that is more."""
    return math.sqrt(max(dot(descent.slope, descent.slope), descent.step_sizes.bends[SLOPE_SQUARE]))


@jitable
def _find_slope_nearby(
    descent: Descent,
    model: CompiledModel,
    theta: Floats,
    transition: Transition,
    offset: float,
    direction: Floats,
) -> None:
    """Write φ at θ + offset·direction to `nearby_slope`."""
    set_scaled(descent.nearby_theta, 1.0, theta)
    add_scaled(descent.nearby_theta, offset, direction)
    model.gradient(descent.nearby_theta, transition.features, FIRST_ACTION, descent.nearby_slope)


@jitable
def _finish(descent: Descent, reach: float, error: float) -> int:
    updates = descent.step_sizes.seen[CLOCK]
    note_features(descent.conditioning, descent.slope, descent.gains, updates)
    count_update(descent.step_sizes, reach, error)
    return Outcome.UPDATED.value


@jitable
def _difference(
    model: CompiledModel,
    theta: Floats,
    slope: Floats,
    next_features: Floats,
    terminated: bool,
    gamma: float,
    out: Floats,
) -> None:
    """φ − γφ′ of a state value."""
    if terminated:
        fill(out, 0.0)
    else:
        model.gradient(theta, next_features, FIRST_ACTION, out)
    for i in range(len(out)):
        out[i] = slope[i] - gamma * out[i]


@compiled_methods
class TdEstimator(NamedTuple):
    """TD(λ) with accumulating traces: θ += α·δ·z."""

    theta: Floats
    trace: Floats
    lam: float
    descent: Descent

    def update(self, model: CompiledModel, transition: Transition) -> int:
        descent, trace, gains = self.descent, self.descent.direction, self.descent.gains
        error = _begin(descent, model, self.theta, transition)
        next_trace(self.trace, self.lam, transition, descent.slope, trace)
        reach = math.sqrt(square(trace, gains) * square(descent.slope, gains))
        if not _move(descent, model, self.theta, transition, error, reach):
            return Outcome.NOT_FINITE.value
        set_scaled(self.trace, 1.0, trace)
        return _finish(descent, reach, error)


@compiled_methods
class ResidualEstimator(NamedTuple):
    """Baird's residual gradient: θ += α·δ·(φ − γφ′), with φ′ at the second next state if any."""

    theta: Floats
    descent: Descent
    difference: Floats  # φ − γφ′ at the first next state
    second_features: Floats

    def update(self, model: CompiledModel, transition: Transition) -> int:
        theta, descent, gamma, weight = (
            self.theta,
            self.descent,
            transition.gamma,
            transition.weight,
        )
        slope, direction, gains = descent.slope, descent.direction, descent.gains
        error = _begin(descent, model, theta, transition)
        features, ended = transition.next_features, transition.terminated
        _difference(model, theta, slope, features, ended, gamma, self.difference)
        if len(transition.second_next_obs):
            features, ended = self.second_features, transition.second_terminated
            if not ended:
                model.encode(transition.second_next_obs, features)
            _difference(model, theta, slope, features, ended, gamma, direction)
        else:
            set_scaled(direction, 1.0, self.difference)
        reach = weight * math.sqrt(square(direction, gains) * square(self.difference, gains))
        if not _move(descent, model, theta, transition, weight * error, reach):
            return Outcome.NOT_FINITE.value
        step_level(descent.conditioning, theta, direction, error, weight, decay(descent.step_sizes))
        return _finish(descent, reach, error)


@compiled_methods
class GradientTdEstimator(NamedTuple):
    """TDC and GTD2 for any smooth model (Maei et al., 2009), with h = (δ − φᵀw)·∇²V(s)·w.

    TDC: θ += α·(δφ − γφ′·φᵀw − h). GTD2: θ += α·((φ − γφ′)·φᵀw − h). Both: w += β·(δ − φᵀw)·φ.
    """

    theta: Floats
    helper: Floats  # w, which tracks the δ to be expected
    helper_rate: float
    corrected: bool  # TDC, or else GTD2
    linear: bool
    descent: Descent
    difference: Floats  # φ − γφ′

    def update(self, model: CompiledModel, transition: Transition) -> int:
        theta, descent, weight = self.theta, self.descent, transition.weight
        slope, features, ended = descent.slope, transition.next_features, transition.terminated
        error = _begin(descent, model, theta, transition)
        expected = dot(slope, self.helper)
        _difference(model, theta, slope, features, ended, transition.gamma, self.difference)
        set_scaled(descent.direction, expected, self.difference)
        if self.corrected:
            add_scaled(descent.direction, error - expected, slope)
        if not self.linear:
            _add_curvature(self, model, transition, expected - error)

        length = square(slope, descent.gains)
        reach = weight * length
        change = weight * step_size(
            descent.step_sizes, self.helper_rate * helper_share(descent.step_sizes), reach
        )
        change *= error - expected
        if not (
            math.isfinite(change * change * length)
            and _move(descent, model, theta, transition, weight, reach)
        ):
            return Outcome.NOT_FINITE.value
        amplify(slope, descent.gains, descent.amplified)
        add_scaled(self.helper, change, descent.amplified)
        # w follows such a step late. Without TDC's δφ to damp it, large weights make it ring.
        share = decay(descent.step_sizes) / (1.0 if self.corrected else max(weight, 1.0) ** 2)
        step_level(descent.conditioning, theta, self.difference, expected, weight, share)
        return _finish(descent, reach, error)


@jitable
def _add_curvature(
    state: GradientTdEstimator, model: CompiledModel, transition: Transition, weight: float
) -> None:
    """Add weight·∇²V(s)·w to the direction, by a central difference of the gradient along w."""
    theta, helper, descent = state.theta, state.helper, state.descent
    length = math.sqrt(dot(helper, helper))
    if length < 1e-150:
        return
    distance = _RELATIVE_STEP * max(math.sqrt(dot(theta, theta) / len(theta)), 1.0) / length
    product = descent.amplified  # not yet in use
    fill(product, 0.0)
    for offset in (distance, -distance):
        _find_slope_nearby(descent, model, theta, transition, offset, helper)
        add_scaled(product, 0.5 / offset, descent.nearby_slope)
    size = math.sqrt(dot(product, product))
    # Far from the solution w is long and lags, and this term would drive θ to where V is flat.
    if descent.step_sizes.max_bend and size > _slope_size(descent):
        weight *= _slope_size(descent) / size
    add_scaled(descent.direction, weight, product)
