"""The compiled loop that feeds transitions, once each, to any estimator on any model."""

from typing import NamedTuple

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import fill
from slstd_agents.compiled.kernels import Kernel, inlined
from slstd_agents.estimators.averaging import add_to_average
from slstd_agents.estimators.bellman import best_value, widen_returns
from slstd_agents.estimators.interfaces import CompiledModel, Estimator, Outcome, Transition
from slstd_agents.experience.batch import UNKNOWN, Batch
from slstd_agents.learners.glitches import is_glitch
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.moments import record
from slstd_agents.models.units import ValueUnits, model_reward

# Updates; those that a guard changed; restarts; updates since the last; updates with a reward.
COUNTS = ("updates", "guarded", "restarts", "age", "rewarded")  # as a saved file names them
UPDATES, GUARDED, RESTARTS, AGE, REWARDED = range(len(COUNTS))


class LoopState(NamedTuple):
    """What the loop keeps beside the estimator. An empty array switches its part off."""

    gamma: float
    units: ValueUnits
    counts: Integers
    visits: Integers  # of each action
    average: Floats  # of θ
    average_steps: int
    average_share: float
    trace: Floats  # the estimator's, to be cleared when an episode begins
    latest_values: Floats  # by the average, at the latest state
    returns: Floats  # the lowest and the highest that the rewards so far allow
    bounds_targets: bool  # whether next values are held within `returns`
    moments: Floats  # of the observations, for the model's scaling
    skips_glitches: bool  # by those moments
    features: Floats
    next_features: Floats
    next_values: Floats
    all_actions: Floats


def plain_loop(function: ValueFunction, theta: Floats, gamma: float) -> LoopState:
    """For a run from θ that averages, watches and scales nothing."""
    return LoopState(
        gamma=gamma,
        units=ValueUnits(),
        counts=np.zeros(len(COUNTS), np.int64),
        visits=np.zeros(function.actions, np.int64),
        average=theta.copy(),
        average_steps=1,
        average_share=1.0,
        trace=np.zeros(0),
        latest_values=np.zeros(0),
        returns=np.array([limits.MAGNITUDE, -limits.MAGNITUDE]),  # none yet
        bounds_targets=False,
        moments=np.zeros((0, 0)),
        skips_glitches=False,
        features=np.zeros_like(function.encoded),
        next_features=np.zeros_like(function.encoded),
        next_values=np.zeros(function.actions),
        all_actions=np.ones(function.actions),
    )


@Kernel
def learn_rows(estimator: Estimator, model: CompiledModel, loop: LoopState, batch: Batch) -> int:
    """Returns the number of rows learned, which falls short if an update is not finite."""
    counts = loop.counts
    for row in range(len(batch.rewards)):
        transition = _encode(model, estimator.theta, loop, batch, row)
        if transition.step == 0:
            fill(loop.trace, 0.0)
        outcome = Outcome.GUARDED.value
        if not (loop.skips_glitches and is_glitch(loop.moments, batch, row)):
            outcome = estimator.update(model, transition)
        if outcome == Outcome.NOT_FINITE.value:
            return row
        if len(loop.moments):
            record(loop.moments, batch.observations[row])
        widen_returns(loop.returns, batch.rewards[row], batch.terminated[row], loop.gamma)
        window = min(1.0 + loop.average_share * counts[AGE], loop.average_steps)
        add_to_average(loop.average, estimator.theta, window)
        loop.visits[transition.action] += transition.weight > 0
        counts[UPDATES] += 1
        counts[AGE] += 1
        counts[GUARDED] += outcome == Outcome.GUARDED.value
        counts[REWARDED] += batch.rewards[row] != 0.0
    if len(loop.latest_values):
        model.action_values(loop.average, loop.features, loop.latest_values)
    return len(batch.rewards)


@inlined
def _encode(
    model: CompiledModel, theta: Floats, loop: LoopState, batch: Batch, row: int
) -> Transition:
    terminated, has_second = batch.terminated[row], len(batch.second_terminated) > 0
    model.encode(batch.observations[row], loop.features)
    reward = model_reward(loop.units, batch.rewards[row], 0.0 if terminated else loop.gamma)
    next_mask = batch.next_masks[row] if len(batch.next_masks) else loop.all_actions
    if not terminated:
        model.encode(batch.next_observations[row], loop.next_features)
        if loop.bounds_targets:
            model.action_values(theta, loop.next_features, loop.next_values)
            best = best_value(loop.next_values, next_mask)
            bounded = _within_returns(loop, best)
            if bounded < best or bounded > best:
                # A value at its bound no longer depends on θ, like that of a terminal state.
                reward, terminated = reward + loop.gamma * bounded, True
    nothing = loop.all_actions[:0]
    return Transition(
        features=loop.features,
        action=batch.actions[row],
        reward=reward,
        next_features=loop.next_features,
        terminated=terminated,
        next_mask=next_mask,
        step=batch.steps[row] if len(batch.steps) else UNKNOWN,
        weight=batch.weights[row] if len(batch.weights) else 1.0,
        gamma=loop.gamma,
        action_gap=loop.units.action_gap,
        next_policy=batch.next_policy[row] if len(batch.next_policy) else nothing,
        second_next_obs=batch.second_next_observations[row] if has_second else nothing,
        second_terminated=has_second and batch.second_terminated[row],
    )


@inlined
def _within_returns(loop: LoopState, output: float) -> float:
    """The nearest output whose value the rewards allow. An optimistic start, at 0, is allowed."""
    scale, offset = loop.units.reward_scale, loop.units.offset
    low = min(loop.returns[0], 0.0) / scale - offset
    high = max(max(loop.returns[1], 0.0) / scale - offset, 0.0)
    return min(max(output, low), high)
