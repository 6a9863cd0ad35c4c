"""Two O(p) remedies for the slowness of gradient steps.

Each multiplies the steps by a positive definite matrix, so neither moves the solution.
"""

from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, dot, fill
from slstd_agents.compiled.kernels import jitable
from slstd_agents.defaults import prediction as tuned

_LEAST_SQUARE = 2e-5  # within a long episode at γ = 1, only u's own error is left to divide by
_SLOPE_ERROR = 1e-5  # of a central difference


class Conditioning(NamedTuple):
    """An empty array switches its remedy off."""

    sizes: Floats  # the largest magnitude of each feature
    level: Floats  # u, learned so that φᵀu ≈ 1: the weights that raise all values alike
    level_square: Floats  # one number, at first 1: the recent mean of ρ·((φ − γφ′)ᵀu)²
    linear: bool  # if not, u holds only the weights that are simply added to the value


@jitable
def feature_gains(state: Conditioning, slope: Floats, out: Floats) -> None:
    """A factor for each weight's step that cancels its feature's units."""
    if not len(state.sizes):
        fill(out, 1.0)
        return
    largest = 0.0
    for i in range(len(out)):
        out[i] = max(state.sizes[i], abs(slope[i]))
        largest = max(largest, out[i])
    for i in range(len(out)):
        out[i] = 1.0 / min(largest, tuned.LIKE_SIZE * out[i]) ** 2


@jitable
def square(vector: Floats, gains: Floats) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += gains[i] * vector[i] * vector[i]
    return total


@jitable
def amplify(vector: Floats, gains: Floats, out: Floats) -> None:
    for i in range(len(vector)):
        out[i] = gains[i] * vector[i]


@jitable
def step_level(
    state: Conditioning,
    theta: Floats,
    difference: Floats,
    error: float,
    weight: float,
    decay: float,
) -> None:
    """A second step on the squared `error`, along u alone. `difference` is φ − γφ′.

    An error that all states share shows in δ only as 1 − γ of itself, so plain steps on a squared
    δ would need 1 / (1 − γ)² times as long to remove it as any other.
    """
    if not len(state.level):
        return
    effect = dot(difference, state.level)
    reach = weight * effect * effect
    state.level_square[0] += (reach - state.level_square[0]) / tuned.LEVEL_MEMORY
    if reach:
        size = min(tuned.LEVEL_RATE * decay / (state.level_square[0] + _LEAST_SQUARE), 0.5 / reach)
        add_scaled(theta, size * weight * error * effect, state.level)


@jitable
def note_features(state: Conditioning, slope: Floats, gains: Floats, steps: float) -> None:
    """Learn `sizes` and `level` from one φ."""
    if not state.linear:  # a large step along any other weight would outrun its slope
        for i in range(len(state.level)):
            is_added = abs(slope[i] - 1.0) < _SLOPE_ERROR
            state.level[i] = is_added and (steps == 0 or state.level[i] > 0)
        return
    for i in range(len(state.sizes)):
        state.sizes[i] = max(state.sizes[i], abs(slope[i]))
    length = square(slope, gains) if len(state.level) else 0.0
    if length > 1e-200:
        # u must settle: one that followed the latest states would reweight them.
        share = 0.5 / (1.0 + steps / (tuned.LEVEL_DELAY * len(slope)))
        change = share * (1.0 - dot(slope, state.level)) / length
        for i in range(len(slope)):
            state.level[i] += change * gains[i] * slope[i]
