"""Q-learning with function approximation: θ += rate·δ·∇Q(s, a)."""

import math
from typing import Any, NamedTuple

from slstd_agents.arrays import Floats, Integers, add_scaled, dot
from slstd_agents.compiling import compiled_methods
from slstd_agents.estimators.operators import Step, best_value
from slstd_agents.estimators.outcomes import Outcome


@compiled_methods
class QLearningState(NamedTuple):
    theta: Floats
    updates: Integers  # one number
    rate: float
    rate_delay: float  # n₀ of rate·(n₀ + 1)/(n₀ + t); 0 for a constant rate
    normalize: bool
    slope: Floats
    q: Floats
    all_actions: Floats

    def update(self, form: Any, step: Step) -> int:
        theta, q, slope = self.theta, self.q, self.slope
        form.action_values(theta, step.inputs, q)
        value = q[step.action]
        next_value = -step.gap * (best_value(q, self.all_actions) - value)
        if not step.terminated:
            form.action_values(theta, step.next_inputs, q)
            next_value += best_value(q, step.choices)
        form.gradient(theta, step.inputs, step.action, slope)

        rate, length = self.rate, dot(slope, slope)
        if self.rate_delay:
            rate *= (self.rate_delay + 1) / (self.rate_delay + self.updates[0] + 1)
        if self.normalize and length:
            rate /= length
        change = rate * step.weight * (step.reward + step.gamma * next_value - value)
        if not math.isfinite(change * change * length):
            return Outcome.NOT_FINITE.value
        add_scaled(theta, change, slope)
        self.updates[0] += 1
        return Outcome.UPDATED.value
