"""Continuous actions as *controls*: numbers from −1 to 1, whatever the actuators' units."""

from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.spaces.numbers import as_floats, first_outside


def is_continuous(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f"


class ControlCodec:
    """An action is `middle + reach * controls`.

    Attributes:
        size: The number of actuators.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        if not (isinstance(space, spaces.Box) and is_continuous(space) and space.low.size):
            raise TypeError(
                f"expected continuous actions, in a Box of floats; got {space!r}. "
                "FittedQ and Planner take discrete ones."
            )
        self.space, self.size = space, space.low.size
        advice = "Use a deep-RL method such as SAC."
        limits.require_within("continuous actuators", self.size, limits.ACTUATORS, advice)
        self.low, self.high = (np.ravel(end).astype(np.float64) for end in (space.low, space.high))
        if not np.isfinite(self.high - self.low).all():
            raise ValueError(f"continuous actions need finite bounds; got {space}")
        self.middle, self.reach = (self.high + self.low) / 2, (self.high - self.low) / 2
        self._gain = 1 / np.where(self.reach > 0, self.reach, np.inf)
        # A bound that was rounded to float32 still admits the number that it was made from.
        self._slack = self.reach + 1e-6 * np.maximum(np.abs(self.low), np.abs(self.high))

    def actions(self, controls: Floats) -> np.ndarray:
        """The action to give to `env.step`, or one for each row."""
        flat = np.minimum(np.maximum(self.middle + self.reach * controls, self.low), self.high)
        return flat.astype(self.space.dtype).reshape(controls.shape[:-1] + self.space.shape)

    def controls(self, action: Any) -> Floats:
        """Of one checked action."""
        array = as_floats(action, "action")
        if array.shape != self.space.shape and not array.size == self.size == 1:
            raise ValueError(f"action has shape {array.shape}; expected {self.space.shape}")
        return self.rows(array.reshape(1, -1), "action")[0]

    def rows(self, actions: Any, name: str) -> Floats:
        """The controls of each action in a batch."""
        array = as_floats(actions, name)
        if array.size != len(array) * self.size:
            shape = self.space.shape
            raise ValueError(f"{name} has shape {array.shape}; expected {shape} in each row")
        array = array.reshape(len(array), self.size)
        offsets = array - self.middle
        if not (inside := np.abs(offsets) <= self._slack).all():
            raise ValueError(f"{name} must be in {self.space}; got {first_outside(array, inside)}")
        return offsets * self._gain


def refuse_mask(mask: Any, name: str) -> None:
    if mask is not None:
        raise ValueError(f"{name} cannot apply to continuous actions. Use FittedQ and a grid.")
