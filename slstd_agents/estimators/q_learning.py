"""Q-learning with function approximation: θ += rate·δ·∇Q(s, a)."""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import dot
from slstd_agents.compiled.kernels import jitable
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
    # The step is taken in weights w of standardised features: θ = gains·w − constant·(shifts·w).
    # They are empty if the features are taken as they are.
    gains: Floats
    shifts: Floats
    constant: Floats
    slope: Floats
    values: Floats

    def update(self, model: CompiledModel, transition: Transition) -> int:
        error = td_error(model, self.theta, transition, self.values)
        model.gradient(self.theta, transition.features, transition.action, self.slope)
        rate = self.rate * rate_decay(self.rate_delay, self.updates[0])
        if len(self.gains):
            slope = self.slope[transition.action * len(self.gains) :][: len(self.gains)]
            _mix(slope, self.gains, self.constant, self.shifts)
            length = dot(slope, slope)
            _mix(slope, self.gains, self.shifts, self.constant)
        else:
            length = dot(self.slope, self.slope)
        if self.normalize and length:
            rate /= length
        if not moved(self.theta, rate * transition.weight * error, self.slope):
            return Outcome.NOT_FINITE.value
        self.updates[0] += 1
        return Outcome.UPDATED.value


@jitable
def _mix(vector: Floats, gains: Floats, read: Floats, write: Floats) -> None:
    """vector ← gains·vector − write·(read·vector)."""
    common = dot(read, vector)
    for k in range(len(vector)):
        vector[k] = gains[k] * vector[k] - write[k] * common
