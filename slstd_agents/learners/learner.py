"""What agents and value estimators ask of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested


class Batch(NamedTuple):
    """Checked transitions, as C-ordered rows. A learner copies what it keeps."""

    observations: Floats
    actions: Integers  # indices from 0
    rewards: Floats
    next_observations: Floats
    terminated: Flags
    truncated: Flags
    # Rows × actions: masks, or a given policy's probabilities. No rows: all actions count.
    next_choices: Floats
    weights: Floats  # importance weights; empty if all are 1

    def rows(self, which: Any) -> "Batch":
        """The rows picked by a slice or an index array."""
        fields: list[Any] = [field[which] if len(field) else field for field in self]
        return Batch(*fields)


def empty_batch(rows: int, observation_size: int, actions: int) -> Batch:
    return Batch(
        observations=np.zeros((rows, observation_size)),
        actions=np.zeros(rows, np.int64),
        rewards=np.zeros(rows),
        next_observations=np.zeros((rows, observation_size)),
        terminated=np.zeros(rows, np.bool_),
        truncated=np.zeros(rows, np.bool_),
        next_choices=np.ones((rows, actions)),
        weights=np.ones(rows),
    )


def try_user_function(function: ValueFunction, theta: Floats, batch: Batch) -> None:
    """Fail now, before anything changes, if the user's function fails on these rows."""
    if function.callback is not None:
        for observations in (batch.observations, batch.next_observations[~batch.terminated]):
            function.values(theta, observations)


@dataclass(frozen=True)
class Solution:
    """Learned parameters, and how to read the model's values in the user's reward units."""

    function: ValueFunction
    theta: Floats
    reward_scale: float = 1.0
    offset: float = 0.0  # in the model's units
    # The share of max Q − Q(s, a) that targets took off, which widens gaps by 1 / (1 − gap).
    gap: float = 0.0

    def values(self, observations: Floats) -> Floats:
        """Rows × actions of true action values."""
        values = self.function.values(self.theta, observations)
        _to_reward_units(values, float(self.gap), float(self.offset), float(self.reward_scale))
        return values

    def copy(self) -> "Solution":
        return replace(self, function=self.function.copy(), theta=self.theta.copy())

    def snapshot(self) -> Snapshot:
        units = {"reward_scale": self.reward_scale, "offset": self.offset, "gap": self.gap}
        return {"theta": self.theta, **units, **nested("model", self.function.snapshot())}

    @classmethod
    def restored(cls, function: ValueFunction, saved: SavedArrays) -> "Solution":
        function.restore(saved.within("model"))
        theta = saved.take("theta", np.float64, (function.size,)).copy()
        units = saved.number("reward_scale", 0), saved.number("offset"), saved.number("gap", 0, 1)
        return cls(function, theta, *units)


@Kernel
def _to_reward_units(values: Floats, gap: float, offset: float, scale: float) -> None:
    for row in range(len(values)):
        best = -np.inf
        for value in values[row]:
            best = max(best, value)
        for action, value in enumerate(values[row]):
            values[row, action] = scale * (value + gap * (best - value) + offset)


class Learner(ABC):
    # `choose(obs_row, allowed, draw, epsilon)` gives an exploring action's index, usually from
    # `ValueFunction.chooser`. `draw` is uniform in [0, 1).
    choose: Callable[[Floats, Floats, float, float], int]

    @abstractmethod
    def learn(self, batch: Batch) -> None:
        """Learn from the rows as if they came one at a time. A row that fails changes nothing."""

    def fit(self, batch: Batch) -> None:
        """Learn from a whole data set, in whatever order its rows lie."""
        self.learn(batch)

    @abstractmethod
    def solution(self) -> Solution:
        """The present estimate. It may share arrays with the learner; asking changes nothing."""

    def deviations(self, observations: Floats) -> Floats:
        """Rows × actions: the uncertainty of the values, in reward units."""
        raise NotImplementedError("this method keeps no covariance, so it has no uncertainty")

    def expect_masks(self) -> None:  # noqa: B027
        """Called when a mask has been seen. An action gap needs every action, so it must go."""

    @abstractmethod
    def diagnostics(self) -> dict[str, Any]: ...

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def restore(self, saved: SavedArrays) -> None: ...
