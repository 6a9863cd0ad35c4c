"""What every model provides: a `Model` is a frozen description, and binding it gives values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.callbacks import Callback
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import Family, ModelTraits
from slstd_agents.estimators.interfaces import CompiledModel, SigmaPoints, empty_images
from slstd_agents.estimators.sigma import SigmaRule
from slstd_agents.models import row_kernels
from slstd_agents.models.scaling import Scaler
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.settings import Component
from slstd_agents.spaces import ObservationCodec
from slstd_agents.spaces.numbers import as_floats

# About 100 ms of arithmetic: compiled loops return to Python this often, so that Ctrl-C works.
_OPERATIONS_BETWEEN_RETURNS = 100_000_000


class Model(Component, ABC):
    """Parameters and an observation in, one value for each action out."""

    @abstractmethod
    def bind(
        self, observations: ObservationCodec, actions: int, rng: np.random.Generator
    ) -> ValueFunction:
        """This model for the given spaces. A state-value function has one action."""


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise TypeError(
            "model must be one of slstd_agents.models, such as Linear(features), MLP() or "
            f"Custom(function, theta); got {model!r}"
        )
    return model


def checked_output(output: Any, shape: tuple[int, ...], name: str) -> Floats:
    """What a user's function returned, as finite numbers of the given shape."""
    is_plain = type(output) is np.ndarray and output.dtype == np.float64 and output.shape == shape
    if is_plain and np.abs(output).max() < limits.MAGNITUDE:
        return output
    array = as_floats(output, name)
    if array.shape != shape and (*array.shape, 1) != shape:
        raise ValueError(f"{name} has shape {array.shape[len(shape) - 1 :]}; expected {shape[-1:]}")
    return array.reshape(shape)


# An action's index, from an observation's row, a mask, a uniform draw in [0, 1) and ε.
ChooseAction = Callable[[Floats, Floats, float, float], int]


class ValueFunction:
    """A model bound to spaces. Its parameters belong to whoever learns them."""

    family = Family.CUSTOM
    # The parameters in which the values are linear, as a block at the end of θ with a row for
    # each output. Scaling them scales the values. A model without them has no rows.
    head_rows = head_width = 0
    prior: float | None = None  # the variance of a parameter, if the model knows its own

    def __init__(
        self,
        model: Model,
        observations: ObservationCodec,
        actions: int,
        compiled: CompiledModel,
        initial_theta: Floats,
        input_size: int,
        scaler: Scaler,
        callback: Callback | None = None,
    ) -> None:
        self.model, self.observations, self.actions = model, observations, actions
        self.compiled, self.initial_theta = compiled, initial_theta
        self.size = len(initial_theta)
        self.encoded = np.zeros(input_size)  # room for one observation as the model takes it
        self.scaler, self.callback = scaler, callback

    @property
    def linear(self) -> bool:
        return self.family.is_linear

    @property
    def traits(self) -> ModelTraits:
        return ModelTraits(self.family, self.size, self.head_width, self.needs_data, self.prior)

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

    def calibrated(self, observations: Floats, rng: np.random.Generator) -> Self:
        """A calibrated copy, or this function if it needs no data."""
        if not self.needs_data:
            return self
        twin = self.copy()
        twin.calibrate(observations, rng)
        return twin

    def feature_sizes(self) -> Floats:
        """A first guess of each feature's largest size, or nothing if we have made them alike."""
        return np.zeros(0)

    def head_covariance(self) -> Floats:
        """The prior covariance of one action's row of the head, up to a factor."""
        return np.eye(self.head_width)

    def values(self, theta: Floats, observations: Floats) -> Floats:
        """Rows × actions."""
        out, cost = np.empty((len(observations), self.actions)), self.actions * len(self.encoded)
        return self._fill(out, cost, row_kernels.value_rows, (theta,), observations)

    def features(self, observations: Floats, dtype: Any = np.float64) -> Floats:
        """Each observation as the model takes it: for a linear model, its features."""
        out = np.empty((len(observations), len(self.encoded)), dtype)
        cost = len(self.encoded) * self.observations.size
        return self._fill(out, cost, row_kernels.encode_rows, (), observations)

    def gradients(self, theta: Floats, observations: Floats, actions: Integers) -> Floats:
        """Rows × parameters: ∇Q(s, a) for each row."""
        out, kernel = np.empty((len(observations), self.size)), row_kernels.gradient_rows
        return self._fill(out, 10 * self.size, kernel, (theta,), observations, actions)

    def deviations(
        self, theta: Floats, root: Floats, sigma: SigmaRule, observations: Floats
    ) -> Floats:
        """Rows × actions: the values' standard deviation when θ has covariance rootᵀ·root."""
        out = np.empty((len(observations), self.actions))
        fixed = SigmaPoints(theta, root, sigma.spread), sigma, empty_images(self.size, self.actions)
        return self._fill(out, self.size**2, row_kernels.deviation_rows, fixed, observations)

    def variances(self, theta: Floats, covariance: Floats, observations: Floats) -> Floats:
        """Rows × actions: the values' variance, with the model taken as linear in θ."""
        out = np.empty((len(observations), self.actions))
        for part in self.chunks(len(out), 100 * self.size):
            for action in range(self.actions):
                slopes = self.gradients(theta, observations[part], np.full(len(out[part]), action))
                out[part, action] = np.einsum("ij,ij->i", slopes @ covariance, slopes)
        return np.maximum(out, 0.0)

    def _fill(
        self, out: Floats, cost: int, kernel: Kernel, fixed: tuple[Any, ...], *columns: np.ndarray
    ) -> Floats:
        """Run a row kernel over `columns` in chunks. A row takes about `cost` operations."""
        for rows in self.chunks(len(out), cost):
            chunk = [column[rows] for column in columns]
            kernel(self.compiled, *fixed, self.encoded, *chunk, out[rows])
            self.raise_callback_error()
        return out

    def chooser(
        self, theta: Floats, kernel: Kernel = row_kernels.choose_action_kernel, *extras: Any
    ) -> ChooseAction:
        """It follows changes that are made to θ in place."""
        fixed = self.compiled, theta, self.encoded, np.zeros(self.actions), *extras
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

    def evaluator(self, theta: Floats, obs: Floats) -> Callable[[], Floats]:
        """A quick way to the values at `obs`, in a reused array. It follows both in place."""
        out = np.zeros((1, self.actions))
        arguments, values = (self.compiled, theta, self.encoded, obs[None], out), out[0]
        entry = None

        def evaluate() -> Floats:
            nonlocal entry
            if entry is None:
                entry = row_kernels.value_rows.entry(*arguments)
            entry(*arguments)
            self.raise_callback_error()
            return values

        return evaluate

    @staticmethod
    def rows_between_returns(operations_per_row: int) -> int:
        return 1 + _OPERATIONS_BETWEEN_RETURNS // (operations_per_row + 1000)

    def chunks(self, rows: int, operations_per_row: int) -> Iterator[slice]:
        length = self.rows_between_returns(operations_per_row)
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
