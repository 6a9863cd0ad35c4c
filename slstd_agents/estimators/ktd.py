"""Kalman temporal differences (Geist, Pietquin and Fricout, 2009) in square-root form.

The reward is an observation of Q(s, a) − γ·P̂Q with white noise. This minimises the sampled
Bellman residual, so it is biased where transitions are random. The fixed-point form is in `slstd`.
"""

import math
from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, dot, fill
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.bellman import add_next_image, add_value_image
from slstd_agents.estimators.cholesky import downdate
from slstd_agents.estimators.interfaces import (
    CompiledModel,
    Images,
    Outcome,
    SigmaPoints,
    Transition,
)
from slstd_agents.estimators.sigma import SigmaRule, curvature, split_image


@compiled_methods
class KtdEstimator(NamedTuple):
    theta: Floats
    root: Floats  # the upper Cholesky factor of θ's covariance
    reward_noise: Floats  # one variance
    sigma: SigmaRule
    images: Images
    odd: Floats
    even: Floats
    cross_covariance: Floats

    def update(self, model: CompiledModel, transition: Transition) -> int:
        points, images = SigmaPoints(self.theta, self.root, self.sigma.spread), self.images
        fill(images.combined, 0.0)
        center = add_value_image(model, points, transition, images)
        center += add_next_image(model, points, transition, -transition.gamma, images)
        split_image(self.sigma, images.combined, self.odd, self.even)
        shift, unexplained = curvature(self.sigma, self.even)

        innovation = transition.reward - (center + shift)
        if not math.isfinite(innovation + unexplained + dot(self.odd, self.odd)):
            return Outcome.NOT_FINITE.value
        if transition.weight:
            noise = self.reward_noise[0] / transition.weight + unexplained
            variance = downdate(self.root, self.odd, noise, self.cross_covariance)
            add_scaled(self.theta, innovation / variance, self.cross_covariance)
        return Outcome.UPDATED.value
