"""What every model provides.

A `Model` is a user's frozen description. Bound to spaces it gives a `ValueFunction`, which owns
the model's *form*: a NamedTuple of arrays with these compiled methods.

    encode(obs, inputs)                        an observation as the model's inputs
    action_values(theta, inputs, out)          one value per action
    gradient(theta, inputs, action, out)       ∇ of one action's value
    sigma_images(theta, root, spread, inputs, first, stop, images)
                                               the images of actions `first` to `stop` − 1
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.callbacks import Callback
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.estimators.operators import empty_images
from slstd_agents.estimators.sigma import SigmaRule
from slstd_agents.models import row_kernels
from slstd_agents.models.scaling import Scaler
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.settings import Settings
from slstd_agents.spaces import ObservationCodec

# About 100 ms of arithmetic: compiled loops return to Python this often, so that Ctrl-C works.
_OPERATIONS_BETWEEN_RETURNS = 100_000_000


@dataclass(frozen=True)
class Model(Settings, ABC):
    @abstractmethod
    def bind(
        self, observations: ObservationCodec, actions: int, rng: np.random.Generator
    ) -> "ValueFunction":
        """This model for the given spaces. A state-value function has one action."""


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise TypeError(
            "model must be one of slstd_agents.models, such as Linear(features), MLP() or "
            f"Custom(function, theta); got {model!r}"
        )
    return model


class ValueFunction:
    """A model bound to spaces. Its parameters belong to whoever learns them."""

    linear = False
    # The parameters in which the values are linear, as a block at the end of θ with a row for
    # each output. Scaling them scales the values. A model without them has no rows.
    head_rows = head_width = 0

    def __init__(
        self,
        model: Model,
        observations: ObservationCodec,
        actions: int,
        form: Any,
        initial_theta: Floats,
        input_size: int,
        scaler: Scaler,
        callback: Callback | None = None,
    ) -> None:
        self.model, self.observations, self.actions = model, observations, actions
        self.form, self.initial_theta = form, initial_theta
        self.size = len(initial_theta)
        self.inputs = np.zeros(input_size)
        self.scaler, self.callback = scaler, callback

    @property
    def head(self) -> slice:
        return slice(self.size - self.head_rows * self.head_width, self.size)

    @property
    def needs_data(self) -> bool:
        """Whether `calibrate` must see observations before the values mean anything."""
        return self.scaler.adaptive

    def calibrate(self, observations: Floats, rng: np.random.Generator) -> None:
        """Fit all that depends on the data, forgetting earlier data. This changes the values."""
        self.scaler.fit(observations)

    def head_covariance(self) -> Floats:
        """The prior covariance of one action's row of the head, up to a factor."""
        return np.eye(self.head_width)

    def values(self, theta: Floats, observations: Floats) -> Floats:
        """Rows × actions."""
        out = np.empty((len(observations), self.actions))
        for rows in self.chunks(len(out), self.actions * len(self.inputs)):
            row_kernels.value_rows(self.form, theta, self.inputs, observations[rows], out[rows])
            self.raise_callback_error()
        return out

    def features(self, observations: Floats, dtype: Any = np.float64) -> Floats:
        """Rows × inputs: for a linear model, its features."""
        out = np.empty((len(observations), len(self.inputs)), dtype)
        for rows in self.chunks(len(out), len(self.inputs) * self.observations.size):
            row_kernels.encode_rows(self.form, self.inputs, observations[rows], out[rows])
            self.raise_callback_error()
        return out

    def gradients(self, theta: Floats, observations: Floats, actions: Integers) -> Floats:
        """Rows × parameters: ∇Q(s, a) for each row."""
        out = np.empty((len(observations), self.size))
        for rows in self.chunks(len(out), 10 * self.size):
            row_kernels.gradient_rows(
                self.form, theta, self.inputs, observations[rows], actions[rows], out[rows]
            )
            self.raise_callback_error()
        return out

    def deviations(
        self, theta: Floats, root: Floats, rule: SigmaRule, observations: Floats
    ) -> Floats:
        """Rows × actions: the values' standard deviation when θ has covariance rootᵀ·root."""
        out = np.empty((len(observations), self.actions))
        images = empty_images(self.size, self.actions)
        for rows in self.chunks(len(out), self.size**2):
            row_kernels.deviation_rows(
                self.form, theta, root, rule, images, self.inputs, observations[rows], out[rows]
            )
            self.raise_callback_error()
        return out

    def chooser(
        self, theta: Floats, kernel: Kernel = row_kernels.choose_action_kernel, *extras: Any
    ) -> Callable[[Floats, Floats, float, float], int]:
        """`choose(obs_row, allowed, draw, epsilon)`, which follows changes made in place."""
        fixed = self.form, theta, self.inputs, np.zeros(self.actions), *extras
        entry = None

        def choose(obs: Floats, allowed: Floats, draw: float, epsilon: float) -> int:
            nonlocal entry
            if entry is None:
                entry = kernel.entry(*fixed, obs, allowed, 0.0, 0.0)
            index = entry(*fixed, obs, allowed, draw, epsilon)
            if index < 0:
                self.raise_callback_error()
                raise FloatingPointError("the action values are not finite at this observation")
            return index

        return choose

    @staticmethod
    def chunks(rows: int, operations_per_row: int) -> Iterator[slice]:
        length = 1 + _OPERATIONS_BETWEEN_RETURNS // (operations_per_row + 1000)
        return (slice(start, start + length) for start in range(0, rows, length))

    def raise_callback_error(self) -> None:
        """Raise what a user's function raised inside compiled code, if anything."""
        if self.callback is not None:
            self.callback.raise_pending()

    def snapshot(self) -> Snapshot:
        """The arrays that `bind` and `calibrate` chose. `restore` fills them in place."""
        return self.scaler.snapshot()

    def restore(self, saved: SavedArrays) -> None:
        saved.fill(self.snapshot())

    def copy(self) -> Self:
        twin: Any = self.model.bind(self.observations, self.actions, np.random.default_rng(0))
        twin.restore(SavedArrays(self.snapshot()))
        return twin
