"""Q-learning with function approximation: θ += rate·δ·∇Q(s, a)."""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import dot
from slstd_agents.compiled.kernels import jitable
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import CompiledModel, Outcome, Transition
from slstd_agents.estimators.step_size import rate_decay
from slstd_agents.estimators.td_error import moved, td_error

# What `watch` holds. Of the whole run: the steps, those that ended an episode, and the lowest and
# highest reward. Since it was last read: the steps, their rewards' sum, and the highest value.
STEPS, ENDS, LOWEST, HIGHEST, RECENT, TOTAL, TOP_VALUE = range(7)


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
    watch: Floats  # for an offset in the rewards; empty if none is looked for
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
        if len(self.watch) and transition.weight:
            _watch(self.watch, transition, self.values)
        return Outcome.UPDATED.value


@jitable
def _watch(watch: Floats, transition: Transition, values: Floats) -> None:
    reward = transition.reward
    if not watch[STEPS]:
        watch[LOWEST] = watch[HIGHEST] = reward
    if not watch[RECENT]:
        watch[TOTAL], watch[TOP_VALUE] = 0.0, values[0]
    watch[LOWEST], watch[HIGHEST] = min(watch[LOWEST], reward), max(watch[HIGHEST], reward)
    for value in values:
        watch[TOP_VALUE] = max(watch[TOP_VALUE], value)
    watch[STEPS] += 1
    watch[ENDS] += transition.terminated
    watch[RECENT] += 1
    watch[TOTAL] += reward


@jitable
def _mix(vector: Floats, gains: Floats, read: Floats, write: Floats) -> None:
    """vector ← gains·vector − write·(read·vector)."""
    common = dot(read, vector)
    for k in range(len(vector)):
        vector[k] = gains[k] * vector[k] - write[k] * common
