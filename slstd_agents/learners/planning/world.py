"""The learned task: its dynamics, reward and termination, and rollouts imagined in it."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.compiled.arithmetic import bounded_exp
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.fitting import fit_logit, fit_regression, shrunk
from slstd_agents.learners.planning.identities import (
    Identities,
    find_identities,
    no_identities,
    restore_identities,
)
from slstd_agents.learners.planning.network import (
    Network,
    Scratch,
    Singles,
    copy_rows,
    evaluate,
    new_law,
    new_network,
    new_scratch,
    unbounded,
)
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested

_NETWORKS = ("change", "reward", "ending", "last_reward")


class Experience(NamedTuple):
    """Transitions in the planner's units, a column for each. A discrete action is one-hot."""

    states: Singles
    controls: Singles
    rewards: Singles
    next_states: Singles
    terminated: Flags
    is_first: Flags  # in its episode

    @property
    def inputs(self) -> Singles:
        return np.vstack([self.states, self.controls])


class World(NamedTuple):
    change: Network  # of the state, from the state and the controls
    reward: Network  # of a step that does not end the episode, from the same
    ending: Network  # the log-odds of termination, from the predicted next state
    last_reward: Network  # of a step that does end it
    identities: Identities
    low: Singles  # imagined states stay from here to `high`
    high: Singles
    noise: Singles  # the deviation of each predicted change
    unknown_reward: float  # of a step that is stopped at those bounds
    can_end: bool
    is_discrete: bool

    def snapshot(self) -> Snapshot:
        arrays = {"low": self.low, "high": self.high, "noise": self.noise, "can_end": self.can_end}
        arrays |= {"unknown_reward": self.unknown_reward, **self.identities._asdict()}
        for name in _NETWORKS:
            arrays |= nested(name, getattr(self, name).snapshot())
        return arrays

    def restored(self, saved: SavedArrays) -> World:
        parts = {name: getattr(self, name).restored(saved.within(name)) for name in _NETWORKS}
        for name in ("low", "high", "noise"):
            parts[name] = saved.take(name, np.float32, self.low.shape).copy()
        forms, looseness = self.identities
        parts["identities"] = Identities(
            saved.take("forms", np.float32, (None, *forms.shape[1:])).copy(),
            saved.take("looseness", np.float32, looseness.shape).copy(),
        )
        return self._replace(
            can_end=saved.flag("can_end"), unknown_reward=saved.number("unknown_reward"), **parts
        )


def new_world(states: int, controls: int, is_discrete: bool, rng: np.random.Generator) -> World:
    inputs, width = states + controls, tuned.WIDTH
    return World(
        new_network(inputs, states, width, rng, products=tuned.DYNAMICS_PRODUCTS),
        new_network(inputs, 1, width, rng, products=tuned.REWARD_PRODUCTS),
        new_network(states, 1, width // 2, rng),
        new_network(inputs, 1, width // 4, rng),
        identities=no_identities(states),
        low=np.zeros(states, np.float32),
        high=np.zeros(states, np.float32),
        noise=np.zeros(states, np.float32),
        unknown_reward=0.0,
        can_end=False,
        is_discrete=is_discrete,
    )


def fit_world(
    world: World,
    data: Experience,
    steps: int,
    gamma: float,
    rng: np.random.Generator,
    styles: tuned.WorldStyle = tuned.NETWORKS,
    idle: Flags | None = None,
) -> tuple[World, Floats]:
    """Also returns the held-out `relative_errors` of each change, and then of the reward.

    The changes are fitted without the `idle` sensors.
    """
    inputs, changes = data.inputs, data.next_states - data.states
    ends = data.terminated
    moves = ~ends | ends.all()  # a terminal observation may be anything
    changes = changes[:, moves]
    moving = inputs[:, moves]
    causes = moving if idle is None else (moving.T * np.r_[~idle, [True] * len(data.controls)]).T
    change, errors = fit_regression(
        shrunk(world.change, rng), causes, changes, steps, rng, styles.dynamics
    )
    change = _within(change, changes, 0.5)
    seen = np.hstack([data.states, data.next_states])
    low, high = _range(seen, tuned.MARGIN_WITH_ENDINGS if ends.any() else tuned.MARGIN)
    # The median, since a contact is no reason to shake the states that are in free flight.
    noise = 1.48 * np.median(np.abs(errors), axis=1) if errors.size else 0 * low
    world = world._replace(identities=find_identities(data.states, errors))
    world = world._replace(change=change, low=low, high=high, noise=noise.astype(np.float32))

    reward_errors = np.zeros((1, 0))
    if not ends.all():
        rewards = data.rewards[None, ~ends]
        reward, reward_errors = fit_regression(
            shrunk(world.reward, rng), moving, rewards, steps, rng, styles.reward
        )
        # A fit that is exact, as of a quadratic cost, is believed beyond the rewards seen.
        is_exact = relative_errors(reward_errors, rewards)[0] < tuned.EXACT
        world = world._replace(reward=_within(reward, rewards, 1.0 if is_exact else 0.01))
    if ends.any():
        rewards = data.rewards[None, ends]
        last = fit_regression(
            world.last_reward, inputs[:, ends], rewards, steps // 4, rng, tuned.REWARD
        )[0]
        ending = world.ending._replace(readout_bias=np.full(1, 30, np.float32))
        if not ends.all():
            ending = fit_logit(world.ending, data.states + change(inputs), ends, steps, rng)
        world = world._replace(ending=ending, last_reward=_within(last, rewards, 0.0), can_end=True)
    worst = np.where(ends, 1 - gamma, 1.0) * data.rewards
    world = world._replace(unknown_reward=float(worst.min()))
    pairs = (errors, changes), (reward_errors, data.rewards[None, ~ends])
    return world, np.concatenate([relative_errors(*pair) for pair in pairs])


def extended(world: World, ranges: float) -> World:
    """One that is believed so many ranges beyond its data."""
    reach = np.float32(ranges) * (world.high - world.low)
    return world._replace(
        change=unbounded(world.change),
        reward=unbounded(world.reward),
        low=world.low - reach,
        high=world.high + reach,
    )


def relative_errors(errors: np.ndarray, targets: Singles) -> Floats:
    """Each row's root mean square, over the deviation of its targets. With no errors it is 1."""
    if not errors.shape[1]:
        return np.ones(len(errors))
    spread = targets.std(axis=1, dtype=np.float64) + 1e-3 * np.abs(targets).max(axis=1) + 1e-30
    return np.sqrt(np.square(errors, dtype=np.float64).mean(axis=1)) / spread


def _range(points: Singles, margin: float) -> tuple[Singles, Singles]:
    low, high = points.min(axis=1), points.max(axis=1)
    return low - margin * (high - low), high + margin * (high - low)


def _within(network: Network, targets: Singles, margin: float) -> Network:
    low, high = _range(targets, margin)
    return network._replace(low=low, high=high)


class Rollout(NamedTuple):
    """Imagined steps, with a column for each start."""

    states: Singles  # (steps + 1) × sensors × starts
    controls: Singles
    rewards: Singles  # steps × starts, expected over termination
    goes_on: Singles  # the chance that the episode does
    scratch: Scratch


def new_rollout(world: World, steps: int, starts: int, *policies: Network) -> Rollout:
    states, controls = len(world.low), len(world.change.center) - len(world.low)
    shapes = (steps + 1, states), (steps, controls), (steps,), (steps,)
    scratch = new_scratch([*(getattr(world, name) for name in _NETWORKS), *policies], starts)
    return Rollout._make([*(np.zeros((*shape, starts), np.float32) for shape in shapes), scratch])


def imagine(
    world: World,
    actor: Network,
    starts: Singles,
    steps: int,
    *,
    offsets: Singles | None = None,
    draws: Singles | None = None,
) -> Rollout:
    """Follow the actor, with `offsets` on its first outputs and `draws` of the model's noise."""
    rollout = new_rollout(world, steps, starts.shape[1], actor)
    rollout.states[0] = starts
    if draws is not None:
        rollout.states[1:] = world.noise[:, None] * draws
    _roll_out(world, actor, rollout.controls[:0] if offsets is None else offsets, rollout, True)
    return rollout


class Stepper:
    """Imagines single steps under given controls, for so many states at a time."""

    def __init__(self, world: World, count: int) -> None:
        sensors, controls = len(world.low), len(world.change.center) - len(world.low)
        idle = new_law(np.zeros((controls, sensors)), np.zeros(controls))
        step = new_rollout(world, 1, count, idle)
        self._arguments = world, idle, np.zeros_like(step.controls), step, True
        self._run = _roll_out.entry(*self._arguments)

    def __call__(
        self, states: Singles, controls: Singles, shifts: Singles | float = 0.0
    ) -> Rollout:
        """`shifts` of the next states stand in for noise. The result's arrays are reused."""
        _, _, offsets, step, _ = self._arguments
        step.states[0], step.states[1], offsets[0] = states, shifts, controls
        self._run(*self._arguments)
        return step


@jitable
def roll_out(
    world: World, actor: Network, offsets: Singles, rollout: Rollout, has_noise: bool
) -> None:
    """From `states[0]`. If it `has_noise`, the later states hold that on the way in."""
    scratch, sensors = rollout.scratch, len(world.low)
    inputs, outputs = scratch.inputs, scratch.outputs
    for step in range(len(rollout.rewards)):
        state, after, controls = (
            rollout.states[step],
            rollout.states[step + 1],
            rollout.controls[step],
        )
        evaluate(actor, state, scratch)
        if step < len(offsets):
            for j in range(len(controls)):
                for k in range(controls.shape[1]):
                    outputs[j, k] += offsets[step, j, k]
        choose_controls(outputs, world.is_discrete, controls)
        copy_rows(state, inputs, 0)
        copy_rows(controls, inputs, sensors)
        evaluate(world.change, inputs, scratch)
        for i in range(sensors):
            row, start, change = after[i], state[i], outputs[i]
            for k in range(len(row)):
                row[k] = start[k] + change[k] + (row[k] if has_noise else np.float32(0.0))
        restore_identities(world.identities, after, scratch.features)
        for i in range(sensors):
            row, low, high = after[i], world.low[i], world.high[i]
            for k in range(len(row)):
                row[k] = min(max(row[k], low), high)
        _score_step(world, after, rollout.rewards[step], rollout.goes_on[step], scratch)


@jitable
def choose_controls(outputs: Singles, is_discrete: bool, controls: Singles) -> None:
    """An actor's outputs are controls before clipping, or a score for each discrete action."""
    for k in range(controls.shape[1]):
        best = 0
        for j in range(len(controls)):
            best = j if outputs[j, k] > outputs[best, k] else best
            controls[j, k] = 0.0 if is_discrete else min(max(outputs[j, k], -1.0), 1.0)
        if is_discrete:
            controls[best, k] = 1.0


@jitable
def _score_step(
    world: World, after: Singles, rewards: Singles, goes_on: Singles, scratch: Scratch
) -> None:
    output, may_end = scratch.outputs[0], False
    evaluate(world.reward, scratch.inputs, scratch)
    for k in range(len(rewards)):
        rewards[k], goes_on[k] = output[k], 1.0
    if world.can_end:
        # Bounds that stop a state could also keep it from an ending, which is no real escape.
        for i in range(len(after)):
            row, low, high = after[i], world.low[i], world.high[i]
            for k in range(len(rewards) if low < high else 0):
                rewards[k] = rewards[k] if low < row[k] < high else world.unknown_reward
        evaluate(world.ending, after, scratch)
        for k in range(len(rewards)):
            goes_on[k] = 1 / (1 + bounded_exp(min(output[k], 30.0)))
            may_end |= goes_on[k] < 1.0
    if may_end:
        evaluate(world.last_reward, scratch.inputs, scratch)
        for k in range(len(rewards)):
            rewards[k] += (1 - goes_on[k]) * (output[k] - rewards[k])


_roll_out = Kernel(roll_out)
