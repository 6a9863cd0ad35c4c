"""The compiled loop that feeds transitions, once each, to an sLSTD critic and its actor."""

import math
from typing import NamedTuple

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.compiled.arithmetic import dot, fill
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import actor_critic as tuned
from slstd_agents.estimators.averaging import add_to_average
from slstd_agents.estimators.bellman import widen_returns
from slstd_agents.estimators.guards import guarded
from slstd_agents.estimators.quadratic_critic import (
    critic_features,
    improve_actor,
    mean_square_slope,
)
from slstd_agents.estimators.slstd import SlstdEstimator, compute_gain, correct
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.glitches import is_glitch
from slstd_agents.learners.wild_rewards import RewardCap, add_reward
from slstd_agents.models.compiled_linear import CompiledLinear
from slstd_agents.models.moments import record

COUNTS = ("updates", "guarded_updates", "wild_transitions")
UPDATES, GUARDED, WILD = range(len(COUNTS))
# The horizon is 1 / (1 − γ) for the discount in use, and the slope is that of Q in the controls.
LEVELS = ("horizon", "mean_square_slope", "input_variance")
HORIZON, MEAN_SQUARE_SLOPE, INPUT_VARIANCE = range(len(LEVELS))


class ActorLoop(NamedTuple):
    gamma: float
    horizon_growth: float
    actor_rate: float
    damping: float
    weight_decay: float
    least_trim: float
    leverage: float
    average_share: float
    returns: Floats  # the lowest and the highest that the rewards so far allow
    cap: RewardCap
    counts: Integers
    levels: Floats
    actor: Floats  # actuators × features
    mean_controls: Floats  # the actor's, over recent steps
    mean_inputs: Floats  # over the same steps
    trim: Floats  # each mean control that is far from mid-range, and otherwise 0
    constant: int  # the place of the feature that is 1
    average_actor: Floats
    average_critic: Floats
    pairs: Integers
    moments: Floats  # of the observations
    features: Floats
    controls: Floats
    step: Floats


@Kernel
def learn_rows(
    critic: SlstdEstimator, model: CompiledLinear, loop: ActorLoop, batch: Batch
) -> None:
    for row in range(len(batch.rewards)):
        if _admit(loop, batch, row):
            _update_critic(critic, model, loop, batch, row)
            _update_actor(critic.theta, loop)
            _track_operating_point(loop, model.scaled)


@Kernel
def admit_rows(loop: ActorLoop, batch: Batch, admitted: Flags) -> None:
    for row in range(len(admitted)):
        admitted[row] = _admit(loop, batch, row)


@jitable
def _admit(loop: ActorLoop, batch: Batch, row: int) -> bool:
    """Take note of a row's readings and reward, and say whether to learn from it."""
    reward, step, no_visits = batch.rewards[row], loop.counts[UPDATES], loop.counts[:0]
    is_wild = is_glitch(loop.moments, batch, row) or (
        add_reward(loop.cap, batch, row, step, no_visits) != reward
    )
    record(loop.moments, batch.observations[row])
    loop.counts[WILD] += is_wild
    if is_wild or (len(batch.weights) and not batch.weights[row]):
        return False
    if not step:
        loop.returns[0] = loop.returns[1] = reward
    widen_returns(loop.returns, reward, batch.terminated[row], loop.gamma)
    loop.counts[UPDATES] += 1
    return True


@jitable
def discount(gamma: float, horizon: float) -> float:
    return min(gamma, 1.0 - 1.0 / horizon)


@jitable
def _follow_actor(actor: Floats, features: Floats, controls: Floats) -> None:
    for j in range(len(controls)):
        controls[j] = min(max(dot(actor[j], features), -1.0), 1.0)


@jitable
def _update_critic(
    critic: SlstdEstimator, model: CompiledLinear, loop: ActorLoop, batch: Batch, row: int
) -> None:
    """Algorithm 1. Q is linear in θ, so the slopes A and C are its features (48), exactly."""
    slope, next_slope, features = critic.value.slope, critic.next_value.slope, loop.features
    distance = 0.0
    if batch.terminated[row]:
        fill(next_slope, 0.0)
    else:
        model.encode(batch.next_observations[row], features)
        distance = dot(model.scaled, model.scaled)
        _follow_actor(loop.actor, features, loop.controls)
        critic_features(features, model.scaled, loop.pairs, loop.controls, next_slope)
    model.encode(batch.observations[row], features)
    critic_features(features, model.scaled, loop.pairs, batch.controls[row], slope)

    gamma = discount(loop.gamma, loop.levels[HORIZON])
    target = batch.rewards[row] + gamma * dot(critic.theta, next_slope)
    # Values and their errors grow with the square of the distance from the usual readings.
    # A bad reading spoils the row that leads to it too, so the farther state counts.
    noise = (1.0 + loop.leverage * max(distance, dot(model.scaled, model.scaled))) ** 2
    if len(batch.weights):
        noise /= batch.weights[row]
    denominator = noise + compute_gain(critic, gamma)
    safe = guarded(critic.guard, denominator, noise)
    correct(critic, target - dot(critic.theta, slope), safe)
    loop.counts[GUARDED] += safe != denominator
    loop.levels[HORIZON] += loop.horizon_growth


@jitable
def _update_actor(critic: Floats, loop: ActorLoop) -> None:
    """`loop.features` are those of the state that the critic has just learned from."""
    levels, updates = loop.levels, loop.counts[UPDATES]
    _follow_actor(loop.actor, loop.features, loop.controls)
    square = mean_square_slope(critic, loop.actor, loop.features, loop.controls)
    window = min(updates, tuned.SLOPE_MEMORY)
    levels[MEAN_SQUARE_SLOPE] += (square - levels[MEAN_SQUARE_SLOPE]) / window
    slope = math.sqrt(levels[MEAN_SQUARE_SLOPE])  # so the rewards' units cancel
    damping, decay = loop.damping * slope, loop.weight_decay * slope
    improve_actor(
        critic, loop.actor, loop.trim, loop.constant, loop.actor_rate, damping, decay, loop.step
    )

    window = min(1.0 + loop.average_share * updates, tuned.LONGEST_AVERAGE)
    add_to_average(loop.average_critic, critic, window)
    for j in range(len(loop.actor)):
        add_to_average(loop.average_actor[j], loop.actor[j], window)


@jitable
def _track_operating_point(loop: ActorLoop, inputs: Floats) -> None:
    """`loop.controls` are the actor's for these inputs."""
    add_to_average(loop.mean_controls, loop.controls, tuned.TRIM_MEMORY)
    for j, mean in enumerate(loop.mean_controls):
        loop.trim[j] = mean if abs(mean) > loop.least_trim else 0.0
    add_to_average(loop.mean_inputs, inputs, tuned.TRIM_MEMORY)
    square = 0.0
    for k in range(len(inputs)):
        square += (inputs[k] - loop.mean_inputs[k]) ** 2
    loop.levels[INPUT_VARIANCE] += (square - loop.levels[INPUT_VARIANCE]) / tuned.TRIM_MEMORY


@Kernel
def term_rows(
    model: CompiledLinear, loop: ActorLoop, observations: Floats, controls: Floats, out: Floats
) -> None:
    """What the critic's parameters multiply, for each row."""
    for row in range(len(observations)):
        model.encode(observations[row], loop.features)
        critic_features(loop.features, model.scaled, loop.pairs, controls[row], out[row])
