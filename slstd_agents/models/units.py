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

UNBOUNDED = (-np.inf, np.inf)


class ValueUnits(NamedTuple):
    """Q = `reward_scale` · (q + `action_gap` · (max q − q) + `offset`), for a model's output q."""

    reward_scale: float = 1.0
    offset: float = 0.0  # where the model's output is 0, as it is with no data
    action_gap: float = 0.0

    def to_rewards(self, outputs: Any) -> Floats:
        """True values from the model's, which have one for each action along the last axis."""
        values = np.array(outputs, np.float64, order="C")
        self.convert(values.reshape(-1, values.shape[-1]), UNBOUNDED)
        return values

    def convert(self, values: Floats, bounds: tuple[float, float]) -> None:
        """`to_rewards` in place, on rows × actions, and held within `bounds`."""
        _converter()(values, *self, *bounds)

    def snapshot(self) -> Snapshot:
        return {"reward_scale": self.reward_scale, "offset": self.offset, "gap": self.action_gap}

    @classmethod
    def restored(cls, saved: SavedArrays) -> ValueUnits:
        return cls(
            saved.number("reward_scale", 0), saved.number("offset"), saved.number("gap", 0, 1)
        )


@Kernel
def _convert(
    values: Floats, reward_scale: float, offset: float, action_gap: float, low: float, high: float
) -> None:
    """Where the bounds hold the best value, its action stays ahead by the last bit."""
    for row in range(len(values)):
        best = -np.inf
        for value in values[row]:
            best = max(best, value)
        first = second = reward_scale * (best + offset)
        if np.isfinite(first) and not low < first <= high:
            first = high if first > high else np.nextafter(low, high)
            second = np.nextafter(first, -np.inf)
        for action, value in enumerate(values[row]):
            true_value = reward_scale * (value + gap_penalty(action_gap, best, value) + offset)
            # Comparisons let NaN through, so that a divergence still shows.
            true_value = low if true_value < low else true_value
            true_value = second if true_value > second else true_value
            values[row, action] = first if value == best else true_value


@cache
def _converter() -> Callable[..., None]:
    return _convert.entry(np.zeros((1, 1)), *ValueUnits(), *UNBOUNDED)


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
