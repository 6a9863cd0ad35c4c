"""Policy iteration in the learned task: a critic from λ-returns, an actor from sigma points."""

import numpy as np

from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.fitting import fit_regression
from slstd_agents.learners.planning.network import COLUMNS, Network, Singles, new_law
from slstd_agents.learners.planning.world import Rollout, World, imagine


def iterate(
    world: World,
    actor: Network,
    critic: Network,
    states: Singles,
    gamma: float,
    rng: np.random.Generator,
) -> tuple[Network, Network]:
    """The next actor and critic, from rollouts that start at some of the `states`."""
    starts = states[:, rng.integers(states.shape[1], size=tuned.STARTS)]
    # Noise spreads the states, so that the critic also has slopes across the actor's paths.
    jitter = tuned.JITTER * states.std(axis=1, keepdims=True) * rng.standard_normal(starts.shape)
    starts = (starts + jitter).clip(world.low[:, None], world.high[:, None])
    shape = tuned.HORIZON, len(actor.readout), tuned.STARTS
    offsets = tuned.IMAGINED_NOISE * rng.standard_normal(shape, np.float32)
    rollout = imagine(world, actor, starts, tuned.HORIZON, offsets=offsets, rng=rng)
    returns = _lambda_returns(rollout, critic, gamma)
    # States beyond the end of an episode are drawn as seldom as they are reached.
    reached = np.cumprod(np.vstack([np.ones(tuned.STARTS), rollout.goes_on[:-1]]), axis=0)
    kept = np.flatnonzero(rng.random(reached.size) < reached.ravel() + 0.02)
    visited = np.hstack(tuple(rollout.states[:-1]))[:, kept]
    critic = _bounded(critic, world, gamma)
    critic = fit_regression(
        critic, visited, returns.reshape(1, -1)[:, kept], tuned.CRITIC_STEPS, rng, tuned.CRITIC
    )[0]

    some = visited[:, rng.permutation(len(kept))[: tuned.IMPROVED_STATES]]
    improve = _advantages if world.is_discrete else _newton_step
    targets = improve(world, actor, critic, some, gamma)
    return fit_regression(actor, some, targets, tuned.ACTOR_STEPS, rng, tuned.ACTOR)[0], critic


def _bounded(critic: Network, world: World, gamma: float) -> Network:
    """Within the returns that the learned rewards allow."""
    lasting = np.r_[world.unknown_reward, world.reward.low, world.reward.high].clip(
        -1e20, 1e20
    ) / max(1 - gamma, 1e-4)
    if world.can_end:
        lasting = np.r_[lasting, world.last_reward.low, world.last_reward.high]
    low, high = np.array([[lasting.min()], [lasting.max()]], np.float32)
    return critic._replace(low=low, high=high)


def _lambda_returns(rollout: Rollout, critic: Network, gamma: float) -> Singles:
    values = critic(np.hstack(tuple(rollout.states[1:]))).reshape(rollout.rewards.shape)
    returns, later = np.empty_like(values), values[-1]
    for step in reversed(range(len(values))):
        later = values[step] + tuned.TRACE * (later - values[step])
        returns[step] = later = rollout.rewards[step] + gamma * rollout.goes_on[step] * later
    return returns


def action_values(
    world: World, critic: Network, states: Singles, outputs: Singles, gamma: float
) -> Singles:
    """Of one step with these outputs of an actor, and the critic's value after it."""
    values, count = np.empty(states.shape[1], np.float32), len(outputs)
    idle = new_law(np.zeros((count, len(states))), np.zeros(count))
    for start in range(0, len(values), COLUMNS):
        part = slice(start, start + COLUMNS)
        offsets = np.ascontiguousarray(outputs[None, :, part], np.float32)
        step = imagine(world, idle, states[:, part], 1, offsets=offsets)
        values[part] = step.rewards[0] + gamma * step.goes_on[0] * critic(step.states[1])[0]
    return values


def _advantages(
    world: World, actor: Network, critic: Network, states: Singles, gamma: float
) -> Singles:
    """Each discrete action's, squashed so that close choices count as well as clear ones."""
    choices = np.eye(len(actor.readout))[:, :, None] + np.zeros(states.shape[1])
    values = np.array([action_values(world, critic, states, one, gamma) for one in choices])
    values -= values.mean(axis=0)
    return (actor(states) + np.tanh(values / (values.std() + 1e-30))) / 2


def _newton_step(
    world: World, actor: Network, critic: Network, states: Singles, gamma: float
) -> Singles:
    """Better controls, from the slope and curvature of their value at 2m + 1 sigma points."""
    outputs = actor(states)
    middle = outputs.clip(tuned.SIGMA - 1, 1 - tuned.SIGMA)
    shifts = tuned.SIGMA * np.eye(len(outputs), dtype=np.float32)[:, :, None]
    center = action_values(world, critic, states, middle, gamma)
    above, below = (
        np.array([action_values(world, critic, states, middle + s, gamma) for s in side])
        for side in (shifts, -shifts)
    )
    curvature = np.maximum(2 * center - above - below, 0) / tuned.SIGMA**2
    slope = (above - below) / (2 * tuned.SIGMA) - curvature * (outputs.clip(-1, 1) - middle)
    is_free = (np.abs(outputs) < 1) | (slope * outputs < 0)
    damping = np.abs(slope * is_free).mean() / tuned.TRUST + 1e-30
    step = (slope / (curvature + damping)).clip(-2 * tuned.TRUST, 2 * tuned.TRUST)
    return (outputs + step).clip(-tuned.SATURATION, tuned.SATURATION)
