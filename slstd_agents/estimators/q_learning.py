"""Q-learning with function approximation: θ += rate·δ·∇Q(s, a). TD shares its two steps."""

import math
from typing import Any, NamedTuple

from slstd_agents.arrays import Floats, Integers, add_scaled, dot
from slstd_agents.compiled.kernels import compiled_methods, jitable
from slstd_agents.estimators.operators import Step, best_value
from slstd_agents.estimators.outcomes import Outcome


@jitable
def td_error(form: Any, theta: Floats, step: Step, q: Floats, all_actions: Floats) -> float:
    """δ = r + γ·max Q(s′, ·) − Q(s, a). With one action that is r + γV(s′) − V(s)."""
    form.action_values(theta, step.inputs, q)
    value = q[step.action]
    next_value = -step.gap * (best_value(q, all_actions) - value)
    if not step.terminated:
        form.action_values(theta, step.next_inputs, q)
        next_value += best_value(q, step.choices)
    return step.reward + step.gamma * next_value - value


@jitable
def moved(theta: Floats, change: float, direction: Floats) -> bool:
    """θ += change·direction, unless that is not finite."""
    if not math.isfinite(change * change * dot(direction, direction)):
        return False
    add_scaled(theta, change, direction)
    return True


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
        error = td_error(form, self.theta, step, self.q, self.all_actions)
        form.gradient(self.theta, step.inputs, step.action, self.slope)

        rate, length = self.rate, dot(self.slope, self.slope)
        if self.rate_delay:
            rate *= (self.rate_delay + 1) / (self.rate_delay + self.updates[0] + 1)
        if self.normalize and length:
            rate /= length
        if not moved(self.theta, rate * step.weight * error, self.slope):
            return Outcome.NOT_FINITE.value
        self.updates[0] += 1
        return Outcome.UPDATED.value
