"""What the learned task says about given observations and controls, in the user's units."""

import warnings

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.planning.learner import PlanningLearner
from slstd_agents.learners.planning.network import Singles
from slstd_agents.learners.planning.trials import imagined_values
from slstd_agents.learners.planning.world import Stepper, World, extended, relative_errors


def _columns(controls: Floats) -> Singles:
    return np.ascontiguousarray(controls.T, np.float32)


def _believed_world(learner: PlanningLearner, states: Singles) -> tuple[World, bool]:
    """The model, and whether it is exact. Then it holds beyond the data, and otherwise it warns."""
    world = learner.solved.world
    is_exact = bool(learner.solved.errors.max() < tuned.EXACT) and not world.can_end
    if is_exact:
        world = extended(world, tuned.EXACT_REACH)
    if learner.refits and ((world.low > states.T) | (world.high < states.T)).any():
        warnings.warn(
            "an observation lies outside the range that the model was fitted on, so its value and "
            "forecast may be far off",
            stacklevel=4,
        )
    return world, is_exact


def values(learner: PlanningLearner, observations: Floats, controls: Floats) -> Floats:
    states = learner.units.states(observations)
    world, is_exact = _believed_world(learner, states)
    found = imagined_values(world, learner.plan.actor, states, _columns(controls), learner.gamma)
    low, high = learner.return_bounds
    # A cost may vanish at a set point that no row has reached.
    return (learner.units.reward_unit * found).clip(-np.inf if is_exact else low, max(high, 0.0))


def forecast(
    learner: PlanningLearner, observations: Floats, controls: Floats
) -> tuple[Floats, Floats, Floats]:
    """The next observations, the rewards, and the chances of termination."""
    units, states = learner.units, learner.units.states(observations)
    world, free = _believed_world(learner, states)[0], np.full(len(states), 1e30, "f")
    step = Stepper(world._replace(low=-free, high=free), len(controls))(states, _columns(controls))
    after = observations + units.changes(step.states[1] - states)
    return after, units.reward_unit * step.rewards[0].astype(float), 1.0 - step.goes_on[0]


def errors(learner: PlanningLearner, rows: Batch) -> Floats:
    """As `Solved.errors`, on these rows."""
    world, data = learner.solved.world, learner.experience(rows, learner.units)
    goes_on = ~data.terminated
    inputs, rewards = (
        data.inputs[:, goes_on],
        data.rewards[None, goes_on],
    )
    changes = (data.next_states - data.states)[:, goes_on]
    pairs = (world.change(inputs), changes), (world.reward(inputs), rewards)
    return np.concatenate([relative_errors(found - true, true) for found, true in pairs])
