"""The compiled loop that feeds transitions, once each, to any estimator on any model."""

from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.estimators.operators import Step
from slstd_agents.estimators.outcomes import Outcome
from slstd_agents.learners.learner import Batch
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.scaling import record

UPDATES, GUARDED, RESTARTS, SINCE_START, REWARDED = range(5)


class Operator(NamedTuple):
    """A Bellman operator in the model's units: value = reward_scale·(model's value + offset)."""

    gamma: float
    gap: float
    maximize: bool
    reward_scale: float
    offset: float


class Running(NamedTuple):
    """What the loop keeps beside the estimator."""

    counts: Integers
    average: Floats  # of θ
    average_steps: int
    average_share: float
    latest_values: Floats  # by the average, at the latest state; empty unless they are watched
    moments: Floats  # of the observations; empty unless the model's scaling follows them
    inputs: Floats
    next_inputs: Floats
    all_actions: Floats


def plain_running(function: ValueFunction, theta: Floats) -> Running:
    """For a run from θ that averages, watches and scales nothing."""
    return Running(
        counts=np.zeros(5, np.int64),
        average=theta.copy(),
        average_steps=1,
        average_share=1.0,
        latest_values=np.zeros(0),
        moments=np.zeros((0, 0)),
        inputs=np.zeros_like(function.inputs),
        next_inputs=np.zeros_like(function.inputs),
        all_actions=np.ones(function.actions),
    )


@Kernel
def learn_rows(
    estimator: Any, form: Any, running: Running, operator: Operator, batch: Batch
) -> int:
    """Returns the number of rows learned, which falls short if an update is not finite."""
    for row in range(len(batch.rewards)):
        terminated = batch.terminated[row]
        form.encode(batch.observations[row], running.inputs)
        if not terminated:
            form.encode(batch.next_observations[row], running.next_inputs)
        lost_offset = operator.offset * (1.0 if terminated else 1.0 - operator.gamma)
        step = Step(
            running.inputs,
            batch.actions[row],
            batch.rewards[row] / operator.reward_scale - lost_offset,
            running.next_inputs,
            terminated,
            batch.truncated[row],
            batch.next_choices[row] if len(batch.next_choices) else running.all_actions,
            batch.weights[row] if len(batch.weights) else 1.0,
            operator.gamma,
            operator.gap,
            operator.maximize,
        )
        outcome = estimator.update(form, step)
        if outcome == Outcome.NOT_FINITE.value:
            return row
        running.counts[UPDATES] += 1
        running.counts[GUARDED] += outcome == Outcome.GUARDED.value
        running.counts[REWARDED] += batch.rewards[row] != 0.0
        if len(running.moments):
            record(running.moments, batch.observations[row])
        window = 1.0 + running.average_share * running.counts[SINCE_START]
        running.counts[SINCE_START] += 1
        share = 1.0 / min(window, running.average_steps)
        for i in range(len(running.average)):
            running.average[i] = (1.0 - share) * running.average[i] + share * estimator.theta[i]
    if len(running.latest_values):
        form.action_values(running.average, running.inputs, running.latest_values)
    return len(batch.rewards)
