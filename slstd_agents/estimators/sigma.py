"""Sigma points and the moments of their images, (21) to (28).

A covariance is kept as its upper Cholesky factor `root`, so row j of `root` is the paper's
j-th column. The sigma points are θ and θ ± spread·root[j]. An *image* holds a function's 2p
values at those points, the + points first, each less its value at θ.

With the odd part g = (q⁺ − q⁻) / 2·spread and the even part d = (q⁺ + q⁻) / 2, the
cross-covariance (27) is rootᵀg, and the variance (28) is ‖g‖² plus the variance from `curvature`.
"""

import math
from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable

TRANSFORMS = ("scaled", "plain", "stirling")


class SigmaRule(NamedTuple):
    """A sampling scheme: how far the points lie, and how their even parts add to a variance."""

    spread: float
    even_weight: float
    shift_weight: float


def sigma_rule(transform: str, size: int, alpha: float, beta: float, kappa: float) -> SigmaRule:
    """The scaled or plain unscented transform, or second-order Stirling interpolation."""
    if transform == "stirling":
        return SigmaRule(math.sqrt(3), 2 / 9, 0.0)
    if transform == "plain":
        alpha, beta = 1.0, 0.0
    spread = alpha * math.sqrt(size + kappa)
    return SigmaRule(spread, 1 / spread**2, beta - alpha**2)


@jitable
def split_image(sigma: SigmaRule, image: Floats, odd: Floats, even: Floats) -> None:
    minus = image[len(odd) :]
    for j in range(len(odd)):
        odd[j] = (image[j] - minus[j]) * (0.5 / sigma.spread)
        even[j] = (image[j] + minus[j]) * 0.5


@jitable
def curvature(sigma: SigmaRule, even: Floats) -> tuple[float, float]:
    """How far the mean (26) lies from the value at θ, and the variance that no slope explains."""
    total = squares = 0.0
    for j in range(len(even)):
        total += even[j]
        squares += even[j] * even[j]
    shift = total / (sigma.spread * sigma.spread)
    variance = sigma.even_weight * squares + sigma.shift_weight * shift * shift
    return shift, 0.0 if variance < 0.0 else variance
