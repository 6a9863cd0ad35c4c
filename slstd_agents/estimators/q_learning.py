"""Q-learning with function approximation: θ += rate·δ·∇Q(s, a)."""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import dot
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import CompiledModel, Outcome, Transition
from slstd_agents.estimators.step_size import rate_decay
from slstd_agents.estimators.td_error import moved, td_error


@compiled_methods
class QLearningEstimator(NamedTuple):
    theta: Floats
    updates: Integers  # one number
    rate: float
    rate_delay: float
    normalize: bool
    slope: Floats
    values: Floats

    def update(self, model: CompiledModel, transition: Transition) -> int:
        error = td_error(model, self.theta, transition, self.values)
        model.gradient(self.theta, transition.features, transition.action, self.slope)
        rate = self.rate * rate_decay(self.rate_delay, self.updates[0])
        length = dot(self.slope, self.slope)
        if self.normalize and length:
            rate /= length
        if not moved(self.theta, rate * transition.weight * error, self.slope):
            return Outcome.NOT_FINITE.value
        self.updates[0] += 1
        return Outcome.UPDATED.value
