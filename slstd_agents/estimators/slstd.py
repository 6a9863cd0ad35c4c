"""Statistically linearized LSTD: the paper's Algorithm 1 in square-root form, O(p²) a step."""

import math
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, dot, fill
from slstd_agents.compiled.kernels import jitable
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.bellman import add_next_image, add_value_image
from slstd_agents.estimators.cholesky import downdate, solve_slope
from slstd_agents.estimators.guards import GUARDS, guarded
from slstd_agents.estimators.interfaces import (
    CompiledModel,
    Images,
    Outcome,
    SigmaPoints,
    Transition,
    empty_images,
)
from slstd_agents.estimators.sigma import SigmaRule, curvature, split_image


class Linearization(NamedTuple):
    """One side of the Bellman equation, fitted by a line over its sigma points."""

    root: Floats  # the upper Cholesky factor of their covariance
    odd: Floats  # the two parts of their image: see `sigma`
    even: Floats
    slope: Floats


@compiled_methods
class SlstdEstimator(NamedTuple):
    theta: Floats
    M: Floats
    reward_noise: Floats  # one variance, which is 1 in the paper
    value: Linearization  # of Q(s, a): the paper's P and A
    next_value: Linearization  # of P̂Q: the paper's Σ and C
    gain: Floats  # M·A, the numerator of K
    gain_row: Floats  # Mᵀ(A − γC)
    scratch: Floats
    images: Images
    sigma: SigmaRule
    guard: int
    linear: bool
    has_one_covariance: bool  # Σ is P, as in the fixed-point form of KTD

    def update(self, model: CompiledModel, transition: Transition) -> int:
        mean = linearize_value(self, model, transition)
        next_mean = linearize_next_value(self, model, transition)
        noise = noise_variance(self, transition.gamma)
        innovation = transition.reward + transition.gamma * next_mean - mean  # (46)
        if not math.isfinite(innovation + noise):
            return Outcome.NOT_FINITE.value
        if transition.weight == 0.0:
            return Outcome.UPDATED.value

        noise /= transition.weight
        denominator = noise + compute_gain(self, transition.gamma)
        if not math.isfinite(denominator + innovation * dot(self.gain, self.gain)):
            return Outcome.NOT_FINITE.value
        safe = guarded(self.guard, denominator, noise)
        correct(self, innovation, safe)
        downdate_covariances(self)
        return Outcome.UPDATED.value if safe == denominator else Outcome.GUARDED.value


@jitable
def linearize_value(state: SlstdEstimator, model: CompiledModel, transition: Transition) -> float:
    """Sigma points from P, their images (25) and the slope A (29). Returns the mean q̄ (26)."""
    side, images, sigma = state.value, state.images, state.sigma
    fill(images.combined, 0.0)
    center = add_value_image(
        model, SigmaPoints(state.theta, side.root, sigma.spread), transition, images
    )
    split_image(sigma, images.combined, side.odd, side.even)
    if state.linear:
        model.gradient(state.theta, transition.features, transition.action, side.slope)  # (48)
    else:
        solve_slope(side.root, side.odd, side.slope)
    return _mean(sigma, side, center)


@jitable
def linearize_next_value(
    state: SlstdEstimator, model: CompiledModel, transition: Transition
) -> float:
    """Sigma points from Σ, their images (34) and the slope C (38). Returns the mean p̄ (35)."""
    side, images, sigma = state.next_value, state.images, state.sigma
    fill(images.combined, 0.0)
    center = add_next_image(
        model, SigmaPoints(state.theta, side.root, sigma.spread), transition, 1.0, images
    )
    split_image(sigma, images.combined, side.odd, side.even)
    solve_slope(side.root, side.odd, side.slope)
    return _mean(sigma, side, center)


@jitable
def _mean(sigma: SigmaRule, side: Linearization, center: float) -> float:
    is_finite = math.isfinite(dot(side.odd, side.odd))
    return center + curvature(sigma, side.even)[0] if is_finite else math.nan


@jitable
def noise_variance(state: SlstdEstimator, gamma: float) -> float:
    """P_u (43): the reward's noise, plus the variance of what the two lines leave unexplained."""
    unexplained = state.scratch
    for j in range(len(unexplained)):
        unexplained[j] = state.value.even[j] - gamma * state.next_value.even[j]
    return state.reward_noise[0] + curvature(state.sigma, unexplained)[1]


@jitable
def compute_gain(state: SlstdEstimator, gamma: float) -> float:
    """The two products of (20), in one pass over M. Returns (A − γC)ᵀ·M·A."""
    slope, next_slope, gain_row = state.value.slope, state.next_value.slope, state.gain_row
    fill(gain_row, 0.0)
    for i in range(len(slope)):
        row, difference = state.M[i], slope[i] - gamma * next_slope[i]
        total = 0.0
        for j in range(len(row)):
            total += row[j] * slope[j]
            gain_row[j] += difference * row[j]
        state.gain[i] = total
    return dot(gain_row, slope)


@jitable
def correct(state: SlstdEstimator, innovation: float, denominator: float) -> None:
    """The update (20) of θ and M, with the gain K = M·A / denominator."""
    add_scaled(state.theta, innovation / denominator, state.gain)
    # Backwards, so that the rows that were read last are still in the cache.
    for i in range(len(state.gain) - 1, -1, -1):
        add_scaled(state.M[i], -state.gain[i] / denominator, state.gain_row)


@jitable
def downdate_covariances(state: SlstdEstimator) -> None:
    """P by (30) and Σ by (39)."""
    for side in (state.value, state.next_value):
        noise = state.reward_noise[0] + curvature(state.sigma, side.even)[1]
        downdate(side.root, side.odd, noise, state.scratch)
        if state.has_one_covariance:
            break


def slstd_estimator(
    theta: Floats,
    M: Floats,
    value_root: Floats,
    next_root: Floats,
    sigma: SigmaRule,
    *,
    actions: int,
    guard: str,
    linear: bool,
) -> SlstdEstimator:
    """From θ₀, M₀ and the upper Cholesky factors of P₀ and Σ₀, which it changes in place."""
    size = len(theta)
    return SlstdEstimator(
        theta=theta,
        M=M,
        reward_noise=np.ones(1),
        value=Linearization(value_root, *np.zeros((3, size))),
        next_value=Linearization(next_root, *np.zeros((3, size))),
        gain=np.zeros(size),
        gain_row=np.zeros(size),
        scratch=np.zeros(size),
        images=empty_images(size, actions),
        sigma=sigma,
        guard=GUARDS.index(guard),
        linear=linear,
        has_one_covariance=next_root is value_root,
    )
