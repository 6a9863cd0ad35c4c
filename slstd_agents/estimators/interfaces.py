"""What passes between a model, an estimator and the loop that drives them, in compiled code."""

from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from slstd_agents.arrays import Floats

# For a literal 0, Numba would compile a model's methods a second time.
FIRST_ACTION: Any = np.int64(0)


class Transition(NamedTuple):
    """One step as an update rule sees it, in the model's units.

    Attributes:
        features, next_features: The two states as the model takes them: a linear model's
            features, or a network's scaled inputs. The second means nothing if `terminated`.
        action: The index of the action taken.
        reward: The reward, scaled as the values are.
        terminated: Whether nothing follows the next state. A time limit does not set it.
        next_mask: 1 for each action that is allowed in the next state, and else 0.
        step: Its place in the episode, from 0; or −1 if that is not known.
        weight: The importance weight.
        gamma: The discount.
        action_gap: The share of max Q(s, ·) − Q(s, a) that the target gives up.
        next_policy: Each action's probability in the next state, to evaluate a policy; or empty.
        second_next_obs, second_terminated: Another draw of what follows; empty if there is none.
    """

    features: Floats
    action: int
    reward: float
    next_features: Floats
    terminated: bool
    next_mask: Floats
    step: int
    weight: float
    gamma: float
    action_gap: float
    next_policy: Floats
    second_next_obs: Floats
    second_terminated: bool


class SigmaPoints(NamedTuple):
    """θ, and θ ± spread·root[j] for each row j of an upper Cholesky factor: (21) and (22)."""

    theta: Floats
    root: Floats
    spread: float


class Images(NamedTuple):
    """Room for each action's values at the sigma points (see `sigma`), and to combine them."""

    centers: Floats
    by_action: Floats
    best: Floats
    combined: Floats
    all_actions: Floats


def empty_images(parameters: int, actions: int) -> Images:
    points = 2 * parameters
    by_action = np.zeros((actions, points))
    return Images(
        np.zeros(actions), by_action, np.zeros(points), np.zeros(points), np.ones(actions)
    )


class CompiledModel(Protocol):
    """A model's arrays, with the methods that estimators call."""

    def encode(self, obs: Floats, features: Floats) -> None:
        """Write an observation as the model takes it."""

    def action_values(self, theta: Floats, features: Floats, out: Floats) -> None:
        """Write one value for each action."""

    def gradient(self, theta: Floats, features: Floats, action: int, out: Floats) -> None:
        """Write the gradient of one action's value."""

    def sigma_images(
        self, points: SigmaPoints, features: Floats, first: int, stop: int, images: Images
    ) -> None:
        """Write the images of actions `first` to `stop` − 1."""


class Outcome(IntEnum):
    UPDATED = 0
    GUARDED = 1  # the gain's denominator was unsafe
    NOT_FINITE = 2  # nothing was changed


class Estimator(Protocol):
    """An update rule's arrays, with the method that the loop calls."""

    @property
    def theta(self) -> Floats: ...

    def update(self, model: CompiledModel, transition: Transition) -> int:
        """Learn from one transition. Returns the value of an `Outcome`."""
