"""The bridge over which an update that is written in Python runs in the compiled loop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import dot, fill, set_scaled
from slstd_agents.compiled.callbacks import Callback, call_back
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import CompiledModel, Outcome, Transition
from slstd_agents.models.model import ValueFunction
from slstd_agents.settings import checked

_NOTHING = np.zeros(0)


@compiled_methods
class PythonEstimator(NamedTuple):
    theta: Floats
    address: int
    features: Floats
    next_features: Floats
    next_mask: Floats
    numbers: Floats
    result: Floats  # 1 × 1, and NaN after a failure

    def update(self, model: CompiledModel, transition: Transition) -> int:
        goes_on = 0.0 if transition.terminated else 1.0
        set_scaled(self.features, 1.0, transition.features)
        if goes_on:
            set_scaled(self.next_features, 1.0, transition.next_features)
        else:
            fill(self.next_features, 0.0)
        set_scaled(self.next_mask, 1.0, transition.next_mask)
        if not math.isfinite(dot(self.features, self.next_features)):
            return Outcome.NOT_FINITE.value
        numbers = self.numbers
        numbers[0], numbers[1], numbers[2] = transition.action, transition.reward, goes_on
        numbers[3], numbers[4] = transition.step, transition.weight
        numbers[5] = transition.action_gap
        call_back(self.address, 1, self.result)
        return Outcome.UPDATED.value if self.result[0, 0] == 0.0 else Outcome.NOT_FINITE.value


def python_estimator(
    update: Callable[[Transition], None], theta: Floats, function: ValueFunction, gamma: float
) -> tuple[PythonEstimator, Callback]:
    features, next_features = np.zeros((2, len(function.encoded)))
    next_mask, numbers, result = np.ones(function.actions), np.zeros(6), np.zeros((1, 1))

    def run(_: int) -> None:
        action, reward, goes_on, step, weight, action_gap = numbers.tolist()
        transition = Transition(
            features=features.copy(),
            action=int(action),
            reward=reward,
            next_features=next_features.copy(),
            terminated=not goes_on,
            next_mask=next_mask.copy(),
            step=int(step),
            weight=weight,
            gamma=gamma,
            action_gap=action_gap,
            next_policy=_NOTHING,
            second_next_obs=_NOTHING,
            second_terminated=False,
        )
        update(transition)
        result[0, 0] = 0.0

    callback = Callback(run)
    buffers = features, next_features, next_mask, numbers, result
    return PythonEstimator(theta, callback.address, *buffers), callback


def checked_transition(transition: Transition, function: ValueFunction) -> Transition:
    """A transition that a user may have changed, as compiled code can trust it."""
    width, actions = len(function.encoded), function.actions
    return Transition(
        features=checked_vector(transition.features, "features", width),
        action=checked("action", transition.action, int, 0, actions - 1),
        reward=float(transition.reward),
        next_features=checked_vector(transition.next_features, "next_features", width),
        terminated=bool(transition.terminated),
        next_mask=checked_vector(transition.next_mask, "next_mask", actions),
        step=int(transition.step),
        weight=float(transition.weight),
        gamma=float(transition.gamma),
        action_gap=float(transition.action_gap),
        next_policy=checked_vector(transition.next_policy, "next_policy", actions, 0),
        second_next_obs=_NOTHING,
        second_terminated=False,
    )


def checked_vector(value: Any, name: str, *lengths: int) -> Floats:
    vector = np.array(value, np.float64)
    if vector.ndim != 1 or len(vector) not in lengths:
        raise ValueError(f"{name} has shape {vector.shape}; expected ({lengths[0]},)")
    return vector
