"""Linear models: one weight vector for each action, over shared features."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.compiled.callbacks import Callback
from slstd_agents.models.bases import Basis, Lookup, compiled_linear, compiled_width
from slstd_agents.models.compiled_linear import CompiledLinear, Shape
from slstd_agents.models.model import Model, ValueFunction, checked_output
from slstd_agents.models.scaling import Scaler
from slstd_agents.persistence.snapshots import Snapshot
from slstd_agents.spaces import ObservationCodec

_OUTPUT = "the model's feature function's output"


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
    ) -> LinearFunction:
        basis = self.features if isinstance(self.features, Basis) else _UserFeatures(self.features)
        return LinearFunction(self, basis, observations, actions, rng)


class LinearFunction(ValueFunction):
    compiled: CompiledLinear

    def __init__(
        self,
        model: Linear,
        basis: Basis,
        observations: ObservationCodec,
        actions: int,
        rng: np.random.Generator,
    ) -> None:
        compiled, scaler = basis.build(observations, rng)
        self.basis, self.family = basis, basis.family
        self.head_rows, self.head_width = actions, compiled_width(compiled)
        width, size = self.head_width, actions * self.head_width
        limits.require_within("features", width, limits.FEATURES, "Use fewer.")
        limits.require_within("actions × features", size, limits.PARAMETERS, "Use fewer.")
        theta, callback = np.zeros(size), None
        if callable(model.features):
            callback = _calling(model.features, observations, compiled)
            compiled = compiled._replace(address=callback.address)
        super().__init__(model, observations, actions, compiled, theta, width, scaler, callback)

    def calibrate(self, observations: Floats, rng: np.random.Generator) -> None:
        super().calibrate(observations, rng)
        self.basis.place(self.compiled, self.scaler, observations, rng)

    def feature_sizes(self) -> Floats:
        return self.basis.feature_sizes(self.head_width)

    def head_precision(self) -> Floats:
        """The inverse of `head_covariance`: the penalty of a ridge regression."""
        return self.basis.precision(self.compiled)

    def head_covariance(self) -> Floats:
        precision = self.head_precision()
        if np.count_nonzero(precision) == len(precision):  # diagonal
            return np.diag(1 / precision.diagonal())
        with one_blas_thread():
            covariance = np.linalg.inv(precision)
        return (covariance + covariance.T) / 2

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"matrix": self.compiled.matrix, "phases": self.compiled.phases}


class _UserFeatures(Basis):
    in_user_units: ClassVar = True

    function: Callable[[Any], Any]

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        argument = np.clip(0.0, observations.low, observations.high)
        with np.errstate(all="ignore"):  # only the shape matters here
            shape = np.shape(self.function(observations.decode(argument)))
        if len(shape) != 1 or not shape[0]:
            raise ValueError(f"{_OUTPUT} has shape {shape}; expected a 1-D array")
        scaler = Scaler(observations, "none")
        buffers = {"argument": argument, "results": np.zeros((1, *shape))}
        return compiled_linear(Shape.PYTHON, scaler, np.zeros((0, *shape)), **buffers), scaler

    def feature_sizes(self, width: int) -> Floats:
        return np.ones(width)  # not 0: a feature that is tiny so far may be a kernel's tail


def _calling(
    function: Callable[..., Any], codec: ObservationCodec, model: CompiledLinear
) -> Callback:
    argument, out = model.argument, model.results[0]

    def evaluate(_: int) -> None:
        out[:] = checked_output(function(codec.decode(argument)), out.shape, _OUTPUT)

    return Callback(evaluate)


def feature_map(
    basis: Any, observation_space: Space[Any], observations: Any = None, *, seed: int = 0
) -> Callable[[Any], Floats]:
    """A basis as a function from an observation, or a batch, to its features.

    Args:
        basis: A built-in basis, such as `Fourier(3)`.
        observations: A batch of typical observations. `Nystroem` and `RandomFeatures` need it to
            scale themselves, and so does a grid over a space with no bounds.
        seed: For the random choices of `Nystroem` and `RandomFeatures`.
    """
    codec, rng = ObservationCodec(observation_space), np.random.default_rng(seed)
    function = (basis if isinstance(basis, Linear) else Linear(basis)).bind(codec, 1, rng)
    if function.needs_data:
        if observations is None:
            raise ValueError(f"{basis} takes its scale from data: pass a batch of observations")
        function.calibrate(codec.read(observations, "observations")[0], rng)

    def features(obs: Any) -> Floats:
        rows, single = codec.read(obs, "obs")
        return function.features(rows)[0] if single else function.features(rows)

    return features
