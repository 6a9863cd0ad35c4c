"""Policy iteration in the learned task.

The critic is fitted to the λ-returns of imagined rollouts. The actor climbs those returns' slopes,
which are carried back through the learned dynamics.
"""

import numpy as np
import scipy.special

from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.fitting import fit_regression, restandardized
from slstd_agents.learners.planning.gradients import Adam, Tape, with_head
from slstd_agents.learners.planning.network import Network, Singles
from slstd_agents.learners.planning.world import Rollout, World, imagine


def iterate(
    world: World,
    actor: Network,
    critic: Network,
    states: Singles,
    *,
    iterations: int,
    gamma: float,
    rng: np.random.Generator,
) -> tuple[Network, Network]:
    """The next actor and critic, from rollouts that start near some of the `states`."""
    critic, columns = _bounded(critic, world, gamma), tuned.HORIZON * tuned.STARTS
    steps = iterations * tuned.ACTOR_STEPS
    adam = Adam(restandardized(actor, states), columns, tuned.ACTOR_RATE, steps)
    spread = tuned.JITTER * states.std(axis=1, keepdims=True)
    ends, goes_on = states[:, :1], np.zeros(tuned.STARTS, np.bool_)
    for _ in range(iterations):
        visited, targets = [], []
        for _ in range(tuned.ACTOR_STEPS):
            # Noise spreads the states, so that the critic also has slopes across the actor's paths.
            starts = states[:, rng.integers(states.shape[1], size=tuned.STARTS)]
            starts = starts + spread * rng.standard_normal(starts.shape)
            # Some rollouts go on, so that the critic is fitted where its values are used.
            starts = np.where(goes_on, ends, starts.clip(world.low[:, None], world.high[:, None]))
            shape = tuned.HORIZON, len(actor.readout), tuned.STARTS
            noise = (
                rng.gumbel(size=shape)
                if world.is_discrete
                else rng.normal(0, tuned.IMAGINED_NOISE, shape)
            )
            draws = rng.standard_normal((tuned.HORIZON, *starts.shape), np.float32)
            rollout = imagine(
                world, adam.network, starts, tuned.HORIZON, offsets=noise.astype("f"), draws=draws
            )
            adam.tape.inputs[:] = _side_by_side(rollout.states[:-1])
            adam.tape.record()
            returns, slopes = _returns_and_slopes(world, adam.tape, critic, rollout, gamma)
            # States beyond the end of an episode count as seldom as they are reached.
            reached = np.cumprod(np.vstack([np.ones(tuned.STARTS), rollout.goes_on[:-1]]), axis=0)
            ends, lives = rollout.states[-1], reached[-1] * rollout.goes_on[-1]
            goes_on = rng.random(tuned.STARTS) < tuned.GOES_ON * lives
            slopes *= reached.ravel()
            slopes /= -(np.abs(slopes).mean() + np.float32(1e-30))
            adam.descend(slopes)
            kept = rng.random(columns) < (reached.ravel() + 0.02) * tuned.CRITIC_SHARE
            visited.append(adam.tape.inputs[:, kept])
            targets.append(returns.reshape(1, -1)[:, kept])
        points = np.hstack(visited), np.hstack(targets)
        critic = fit_regression(critic, *points, tuned.CRITIC_STEPS, rng, tuned.CRITIC)[0]
    actor = adam.trained()
    return with_head(actor, actor.training_head), critic


def _side_by_side(steps: Singles) -> Singles:
    return steps.transpose(1, 0, 2).reshape(steps.shape[1], -1)


def _bounded(critic: Network, world: World, gamma: float) -> Network:
    """Within the returns that the learned rewards allow."""
    running = np.r_[world.unknown_reward, world.reward.low, world.reward.high]
    lasting = running.clip(-1e20, 1e20) / max(1 - gamma, 1e-4)
    if world.can_end:
        lasting = np.r_[lasting, world.last_reward.low, world.last_reward.high]
    low, high = np.array([[lasting.min()], [lasting.max()]], np.float32)
    return critic._replace(low=low, high=high)


def _returns_and_slopes(
    world: World, actor: Tape, critic: Network, rollout: Rollout, gamma: float
) -> tuple[Singles, Singles]:
    """Each step's λ-return, and its slope in the actor's outputs at that step."""
    (steps, starts), sensors = rollout.rewards.shape, len(world.low)
    inputs = np.vstack([actor.inputs, _side_by_side(rollout.controls)])
    after, goes_on = _side_by_side(rollout.states[1:]), rollout.goes_on.reshape(1, -1)
    value, change = Tape.at(critic, after), Tape.at(world.change, inputs)

    values = value.outputs.reshape(steps, starts)
    returns, later = np.empty_like(values), values[-1]
    for step in reversed(range(steps)):
        later = values[step] + tuned.TRACE * (later - values[step])
        returns[step] = later = rollout.rewards[step] + gamma * rollout.goes_on[step] * later

    # The slopes that do not pass through later steps are found for all steps at once.
    on_inputs = Tape.at(world.reward, inputs).pull_back(goes_on)
    value_share = np.where(np.arange(steps * starts) < (steps - 1) * starts, 1 - tuned.TRACE, 1)
    on_after = value.pull_back((gamma * value_share * goes_on).astype(np.float32))
    if world.can_end:
        gains = (1 - goes_on) * (world.last_reward(inputs) - returns.reshape(1, -1))
        on_after += Tape.at(world.ending, after).pull_back(gains)
    is_inside = (after > world.low[:, None]) & (after < world.high[:, None])

    outcomes = _outcomes(world, actor.inputs) if world.is_discrete else None

    slopes = np.empty_like(actor.outputs)
    on_state: np.ndarray = np.zeros((sensors, starts), np.float32)
    sizes = (world.high - world.low)[:, None]
    for step in reversed(range(steps)):
        part = slice(step * starts, (step + 1) * starts)
        on_next: np.ndarray = (
            on_after[:, part]
            + gamma * tuned.TRACE * goes_on[:, part] * is_inside[:, part] * on_state
        )
        on_both = on_inputs[:, part] + change.pull_back(on_next, part)
        if outcomes is not None:
            worth = np.vstack([on_next, goes_on[:, part]])
            on_both[sensors:] = (outcomes[..., part] * worth).sum(axis=1)
        slopes[:, part], passed = _through_choice(world, actor.outputs[:, part], on_both[sensors:])
        on_state = on_next + on_both[:sensors] + actor.pull_back(passed, part)
        # Near an unstable point a few slopes grow without bound, and would be all that counts.
        norms = np.abs(on_state * sizes).sum(axis=0) + np.float32(1e-30)
        on_state *= np.minimum(tuned.STEEPEST * norms.mean() / norms, 1)
    return returns, slopes


def _outcomes(world: World, states: Singles) -> Singles:
    """Each discrete action's change and reward. A slope between actions would mean nothing."""
    actions = np.eye(len(world.change.center) - len(states), dtype=np.float32)[:, :, None]
    inputs = (np.vstack([states, action.repeat(states.shape[1], axis=1)]) for action in actions)
    return np.array([np.vstack([world.change(each), world.reward(each)]) for each in inputs])


def _through_choice(
    world: World, outputs: Singles, on_controls: Singles
) -> tuple[Singles, Singles]:
    """The slopes in an actor's outputs: those to climb, and those that reach its inputs."""
    if world.is_discrete:
        chances = scipy.special.softmax(outputs, axis=0)
        advantages = on_controls - (chances * on_controls).sum(axis=0)
        # Scores that only climbed would grow without bound, so they are fitted to the regrets.
        regrets = on_controls.max(axis=0) - on_controls
        regrets /= np.median(regrets.mean(axis=0)) + np.float32(1e-30)
        scores = -tuned.USUAL_GAP * np.minimum(regrets, 2)
        return scores - scores.mean(axis=0) - outputs, advantages * chances
    is_open = (np.abs(outputs) < tuned.SATURATION) | (outputs * on_controls < 0)
    return on_controls * is_open, on_controls * (np.abs(outputs) < 1)
