"""Linear models: one weight vector for each action, over shared features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.compiled.callbacks import Callback, checked_output
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.models.bases import Basis, Fourier, Lookup, Nystroem, linear_form
from slstd_agents.models.linear_form import LinearForm, Shape, radial_features
from slstd_agents.models.model import Model, ValueFunction
from slstd_agents.models.scaling import Scaler
from slstd_agents.persistence.snapshots import Snapshot
from slstd_agents.spaces import ObservationCodec

_OUTPUT = "the model's feature function's output"


@dataclass(frozen=True)
class Linear(Model):
    """Q(s, a) = θ[a]·features(s).

    `features` is a built-in basis, a states × features matrix, or any function from an
    observation to a 1-D array. A function is called once at the start, to count its features.
    """

    features: Any

    def __post_init__(self) -> None:
        if isinstance(self.features, np.ndarray | list):
            object.__setattr__(self, "features", Lookup(self.features))
        if isinstance(self.features, type):
            raise TypeError(f"features must be an instance: write {self.features.__name__}()")
        if not (isinstance(self.features, Basis) or callable(self.features)):
            raise TypeError(f"features must be a basis or a function; got {self.features!r}")

    def bind(
        self, observations: ObservationCodec, actions: int, rng: np.random.Generator
    ) -> "LinearFunction":
        if isinstance(self.features, Basis):
            form, scaler = self.features.build(observations, rng)
            return LinearFunction(self, observations, actions, form, scaler)
        return LinearFunction(self, observations, actions, *_wrap(self.features, observations))


class LinearFunction(ValueFunction):
    linear = True
    form: LinearForm

    def __init__(
        self,
        model: Linear,
        observations: ObservationCodec,
        actions: int,
        form: LinearForm,
        scaler: Scaler,
        callback: Callback | None = None,
    ) -> None:
        self.basis, self.head_rows = model.features, actions
        width = self.head_width = form.size + form.constant + bool(form.linear_gain) * scaler.size
        limits.require_within("features", width, limits.FEATURES, "Use fewer.")
        limits.require_within(
            "parameters (actions × features)", actions * width, limits.PARAMETERS, "Use fewer."
        )
        theta = np.zeros(actions * width)
        super().__init__(model, observations, actions, form, theta, width, scaler, callback)

    def calibrate(self, observations: Floats, rng: np.random.Generator) -> None:
        super().calibrate(observations, rng)
        if isinstance(self.basis, Nystroem):
            scaled = self.scaler.transform(observations)
            self.form.matrix[:] = self.basis.place_centers(self.scaler, scaled, rng)

    def head_precision(self) -> Floats:
        """The inverse of `head_covariance`: the penalty of a ridge regression."""
        precision = np.eye(self.head_width)
        if isinstance(self.basis, Nystroem):
            count = self.form.size
            gram = np.empty((count, count))
            _kernel_matrix(self.form, self.form.matrix.T.copy(), gram)
            # Centres may coincide.
            precision[:count, :count] = gram + 1e-4 * np.eye(count)
        elif isinstance(self.basis, Fourier):
            frequencies = np.linalg.norm(self.form.matrix, axis=0) / np.pi
            np.fill_diagonal(precision, np.maximum(frequencies, 1.0) ** 2)
        return precision

    def head_covariance(self) -> Floats:
        if not isinstance(self.basis, Nystroem):
            return np.diag(1 / np.diag(self.head_precision()))
        with one_blas_thread():
            covariance = np.linalg.inv(self.head_precision())
        return (covariance + covariance.T) / 2

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"matrix": self.form.matrix, "phases": self.form.phases}


@Kernel
def _kernel_matrix(form: LinearForm, centers: Floats, out: Floats) -> None:
    for row in range(len(centers)):
        radial_features(form.matrix, form.shape, form.length_scale, centers[row], out[row])


def _wrap(
    features: Callable[[Any], Any], observations: ObservationCodec
) -> tuple[LinearForm, Scaler, Callback]:
    argument = np.clip(0.0, observations.low, observations.high)
    with np.errstate(all="ignore"):  # only the shape matters here
        shape = np.shape(features(observations.decode(argument)))
    if len(shape) != 1 or not shape[0]:
        raise ValueError(f"{_OUTPUT} has shape {shape}; expected a 1-D array")
    results = np.zeros((1, *shape))

    def evaluate(_: int) -> None:
        results[0] = checked_output(features(observations.decode(argument)), shape, _OUTPUT)

    scaler, callback = Scaler(observations, "none"), Callback(evaluate)
    form = linear_form(
        Shape.PYTHON,
        scaler,
        np.zeros((0, *shape)),
        address=callback.address,
        argument=argument,
        results=results,
    )
    return form, scaler, callback
