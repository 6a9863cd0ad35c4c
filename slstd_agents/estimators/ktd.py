"""Kalman temporal differences (Geist, Pietquin and Fricout, 2009) in square-root form.

The reward is an observation of Q(s, a) − γ·P̂Q with unit noise. This minimises the sampled
Bellman residual, so it is biased where transitions are random; sLSTD is not.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, add_scaled, dot, fill
from slstd_agents.compiled.kernels import compiled_methods
from slstd_agents.estimators.cholesky import downdate
from slstd_agents.estimators.operators import (
    Images,
    Step,
    add_current_image,
    add_next_image,
    empty_images,
)
from slstd_agents.estimators.outcomes import Outcome
from slstd_agents.estimators.sigma import SigmaRule, curvature, split_image


@compiled_methods
class KtdState(NamedTuple):
    theta: Floats
    root: Floats
    rule: SigmaRule
    images: Images
    scratch: Floats

    def update(self, form: Any, step: Step) -> int:
        theta, root, rule, images = self.theta, self.root, self.rule, self.images
        odd, even, cross = self.scratch[0], self.scratch[1], self.scratch[2]

        fill(images.combined, 0.0)
        gap = step.gamma * step.gap
        predicted = add_current_image(form, theta, root, rule.spread, step, 1.0 - gap, gap, images)
        predicted += add_next_image(form, theta, root, rule.spread, step, -step.gamma, images)
        split_image(rule, images.combined, odd, even)
        shift, curved = curvature(rule, even)

        innovation = step.reward - (predicted + shift)
        if not math.isfinite(innovation + curved + dot(odd, odd)):
            return Outcome.NOT_FINITE.value
        if step.weight:
            variance = downdate(root, odd, 1.0 / step.weight + curved, cross)
            add_scaled(theta, innovation / variance, cross)
        return Outcome.UPDATED.value


def ktd_state(theta: Floats, root: Floats, rule: SigmaRule, *, actions: int) -> KtdState:
    """The state before any data, from θ₀ and the upper Cholesky factor of its covariance."""
    theta, root = (np.array(array, dtype=np.float64, order="C") for array in (theta, root))
    return KtdState(theta, root, rule, empty_images(len(theta), actions), np.zeros((3, len(theta))))
