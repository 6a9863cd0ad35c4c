"""What the learned task says about given observations and controls, in the user's units."""

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.targets import return_bounds
from slstd_agents.learners.planning.learner import PlanningLearner
from slstd_agents.learners.planning.network import Singles
from slstd_agents.learners.planning.trials import imagined_values
from slstd_agents.learners.planning.world import relative_errors


def _columns(controls: Floats) -> Singles:
    return np.ascontiguousarray(controls.T, np.float32)


def values(learner: PlanningLearner, observations: Floats, controls: Floats) -> Floats:
    world, states = learner.solved.world, learner.units.states(observations)
    found = imagined_values(world, learner.plan.actor, states, _columns(controls), learner.gamma)
    low, high = return_bounds(learner.store.rows, learner.gamma) if len(learner.store) else (0, 0)
    # A cost may vanish at a set point that no row has reached.
    return (learner.units.reward_unit * found).clip(low, max(high, 0.0))


def forecast(
    learner: PlanningLearner, observations: Floats, controls: Floats
) -> tuple[Floats, Floats, Floats]:
    """The next observations, the rewards, and the chances of termination."""
    world, units = learner.solved.world, learner.units
    states = units.states(observations)
    inputs = np.vstack([states, _columns(controls)])
    changes, rewards = world.change(inputs), world.reward(inputs)[0].astype(np.float64)
    ends = np.zeros(len(rewards))
    if world.can_end:
        ends = (1 + np.tanh(world.ending(states + changes)[0].astype(np.float64) / 2)) / 2
        rewards += ends * (world.last_reward(inputs)[0] - rewards)
    return observations + units.changes(changes), units.reward_unit * rewards, ends


def errors(learner: PlanningLearner, rows: Batch) -> Floats:
    """As `Solved.errors`, on these rows."""
    world, data = learner.solved.world, learner.experience(rows, learner.units)
    goes_on = ~data.terminated
    inputs, rewards = (
        np.vstack([data.states, data.controls])[:, goes_on],
        data.rewards[None, goes_on],
    )
    changes = (data.next_states - data.states)[:, goes_on]
    pairs = (world.change(inputs), changes), (world.reward(inputs), rewards)
    return np.concatenate([relative_errors(found - true, true) for found, true in pairs])
