"""The units in which a model learns its values, so that the rewards' own units do not matter."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.estimators.action_gap import gap_penalty
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot


class ValueUnits(NamedTuple):
    """Q = `reward_scale` · (q + `action_gap` · (max q − q) + `offset`), for a model's output q."""

    reward_scale: float = 1.0
    offset: float = 0.0  # where the model's output is 0, as it is with no data
    action_gap: float = 0.0

    def to_rewards(self, outputs: Any) -> Floats:
        """True values from the model's, which have one for each action along the last axis."""
        values = np.array(outputs, np.float64, order="C")
        _converter()(values.reshape(-1, values.shape[-1]), *self)
        return values

    def snapshot(self) -> Snapshot:
        return {"reward_scale": self.reward_scale, "offset": self.offset, "gap": self.action_gap}

    @classmethod
    def restored(cls, saved: SavedArrays) -> "ValueUnits":
        return cls(
            saved.number("reward_scale", 0), saved.number("offset"), saved.number("gap", 0, 1)
        )


@Kernel
def _convert(values: Floats, reward_scale: float, offset: float, action_gap: float) -> None:
    for row in range(len(values)):
        best = -np.inf
        for value in values[row]:
            best = max(best, value)
        for action, value in enumerate(values[row]):
            true_value = value + gap_penalty(action_gap, best, value) + offset
            values[row, action] = reward_scale * true_value


@cache
def _converter() -> Callable[..., None]:
    return _convert.entry(np.zeros((1, 1)), *ValueUnits())


@jitable
def model_reward(units: ValueUnits, reward: float, discount: float) -> float:
    """The reward under which the model's own outputs obey the Bellman equation."""
    return reward / units.reward_scale - units.offset * (1.0 - discount)


def largest_reward(rewards: Floats) -> float:
    """The usual unit of reward. It is 0 until there is one."""
    return float(np.abs(rewards).max(initial=0))


def rescale(function: ValueFunction, theta: Floats, old_scale: float, new_scale: float) -> None:
    """Change θ in place to another unit of reward, keeping its true values."""
    theta[function.head] *= old_scale / new_scale
