"""Ridge regression with one weight vector for each action, and a prior that they share."""

import numpy as np
lazy from scipy.linalg import block_diag, lapack

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import add_scaled, dot, set_scaled
from slstd_agents.compiled.kernels import Kernel


def add_grams(grams: Floats, features: Floats, actions: Integers, weights: Floats) -> None:
    """Add Σ weight·φφᵀ over each action's rows to that action's matrix."""
    for action in np.flatnonzero(np.bincount(actions)):
        rows = np.flatnonzero(actions == action)
        scaled = np.empty((len(rows), features.shape[1]))
        _gather(features, rows, np.sqrt(weights[rows]), scaled)
        grams[action] += scaled.T @ scaled


@Kernel
def _gather(features: Floats, rows: Integers, factors: Floats, out: Floats) -> None:
    for k in range(len(rows)):
        set_scaled(out[k], factors[k], features[rows[k]])


@Kernel
def add_rows(sums: Floats, features: Floats, actions: Integers, factors: Floats) -> None:
    """Add Σ factor·φ over each action's rows to that action's sum."""
    for row in range(len(actions)):
        add_scaled(sums[actions[row]], factors[row], features[row])


def unit_free_penalty(features: Floats) -> Floats:
    """For features in any units: it bounds the value at the middle of these rows, and its rises."""
    low, high = features.min(axis=0), features.max(axis=0)
    middle, rise = (low + high) / 2, np.maximum(high - low, 1e-5 * np.abs(high))
    return np.outer(middle, middle) + np.diag(np.where(rise > 1e-100, rise, 1.0) ** 2)


@Kernel
def recursive_least_squares(
    covariances: Floats,
    weights: Floats,
    features: Floats,
    blocks: Integers,
    targets: Floats,
    gain: Floats,
) -> None:
    """Add each row to the regression of its block, in place. `gain` is scratch space."""
    for row in range(len(blocks)):
        covariance, block = covariances[blocks[row]], weights[blocks[row]]
        for i in range(len(gain)):
            gain[i] = dot(covariance[i], features[row])
        variance = 1.0 + abs(dot(gain, features[row]))
        add_scaled(block, (targets[row] - dot(block, features[row])) / variance, gain)
        for i in range(len(gain)):
            add_scaled(covariance[i], -gain[i] / variance, gain)


def shared_precision(actions: int, shared: float) -> Floats:
    """The prior precision between actions, (I + shared·11ᵀ)⁻¹."""
    return np.eye(actions) - shared / (1 + actions * shared)


class SharedRidge:
    """The normal equations when θ[a] = μ + δ[a], δ[a] ~ N(0, R⁻¹) and μ ~ N(0, shared·R⁻¹).

    R is `penalty`. Eliminating μ leaves one features × features system for each action and one
    more, so the cost is linear in the number of actions. `grams` is overwritten.
    """

    def __init__(self, grams: Floats, penalty: Floats, shared: float) -> None:
        self._penalty = penalty
        self._pull = shared / (1 + len(grams) * shared)  # μ = pull·Σθ[a]
        self._own = grams
        for matrix in grams:
            matrix[:] = _inverse(matrix + penalty)
        coupling = _inverse(penalty.copy()) - self._pull * self._own.sum(axis=0)
        self._common = self._pull * _inverse(coupling)

    def solve(self, right: Floats) -> Floats:
        """Actions × features: (ΦᵀWΦ + the prior's precision)⁻¹·right."""
        alone = np.matmul(self._own, right[:, :, None])[:, :, 0]
        return alone + self._own @ (self._common @ alone.sum(axis=0))

    def absorb(self, theta: Floats, features: Floats, actions: Integers, targets: Floats) -> None:
        """Add rows and move θ in place. μ is held still, so a row costs features² alone."""
        gain = np.empty(len(self._penalty))
        recursive_least_squares(self._own, theta, features, actions, targets, gain)

    def shrinkage(self, theta: Floats) -> Floats:
        """The prior's precision times θ."""
        return (theta - self._pull * theta.sum(axis=0)) @ self._penalty

    def freedom(self) -> float:
        """About how many parameters the data determine, rather than the prior."""
        unmoved = float(np.vdot(self._own.sum(axis=0), self._penalty))
        return max(len(self._own) * len(self._penalty) - unmoved, 0.0)

    def covariance(self) -> Floats:
        """The posterior covariance of θ, action by action, for targets of unit variance."""
        stacked = np.vstack(list(self._own))
        return block_diag(*self._own) + stacked @ self._common @ stacked.T

    def variances(self, features: Floats) -> Floats:
        """Rows × actions: the posterior variance of θ[a]·φ, for targets of unit variance."""
        out = np.empty((len(features), len(self._own)))
        for action, own in enumerate(self._own):
            moved = features @ own
            out[:, action] = np.einsum("ij,ij->i", moved, features + moved @ self._common)
        return np.maximum(out, 0.0)


def _inverse(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix, which is overwritten."""
    # Rounding in the sums must not outweigh a small penalty on duplicate features.
    matrix.flat[:: len(matrix) + 1] *= 1 + 1e-12
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise FloatingPointError("the least-squares system is singular. Try a larger ridge.")
    lower = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
    full = lower + lower.T
    full.flat[:: len(full) + 1] /= 2
    return full
