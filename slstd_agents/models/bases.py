"""Built-in bases for `Linear`."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import Family, fitted_q
from slstd_agents.defaults import scaling as tuned
from slstd_agents.models.centers import correlated, even_normal, far_apart
from slstd_agents.models.compiled_linear import CompiledLinear, Shape, radial_features
from slstd_agents.models.scaling import Scaler
from slstd_agents.settings import Component, setting
from slstd_agents.spaces import ObservationCodec
from slstd_agents.spaces.numbers import as_floats


class Basis(Component, ABC):
    """The features of a `Linear` model. Each basis answers for its own prior."""

    family: ClassVar = Family.FIXED_BASIS
    in_user_units: ClassVar = False  # so that a prior must take their sizes from the data
    storage: ClassVar[type] = np.float64  # of features that a solve keeps

    @abstractmethod
    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]: ...

    def place(
        self,
        compiled: CompiledLinear,
        scaler: Scaler,
        observations: Floats,
        rng: np.random.Generator,
    ) -> None:
        """Lay the features out over these observations, to which `scaler` has been fitted."""

    def align(self, compiled: CompiledLinear, scaler: Scaler, observations: Floats) -> None:
        """After `place`, follow the sensors' correlations, which are known to last."""

    def precision(self, compiled: CompiledLinear) -> Floats:
        """The inverse of the prior covariance of one action's weights, up to a factor."""
        return np.eye(compiled_width(compiled))

    def anchored_precision(self, compiled: CompiledLinear) -> Floats:
        """A precision under which values far from the data return to 0, if they can."""
        return self.precision(compiled)

    def feature_sizes(self, width: int) -> Floats:
        return np.zeros(0)


def compiled_width(compiled: CompiledLinear) -> int:
    return compiled.size + compiled.constant + bool(compiled.linear_gain) * len(compiled.scaled)


def compiled_linear(shape: Shape, scaler: Scaler, matrix: Floats, **fields: Any) -> CompiledLinear:
    """A model with one feature for each column of `matrix`, and defaults for the rest."""
    defaults: dict[str, Any] = {
        "size": matrix.shape[1],
        "phases": np.zeros(matrix.shape[1]),
        "amplitude": 1.0,
        "length_scale": 1.0,
        "tiles": 0,
        "constant": False,
        "linear_gain": 0.0,
        "address": 0,
        "argument": np.zeros(0),
        "results": np.zeros((1, 0)),
    }
    return CompiledLinear(
        shape=int(shape),
        scaling=scaler.map,
        matrix=np.array(matrix, dtype=np.float64, order="C"),
        scaled=np.zeros(scaler.size),
        **(defaults | fields),
    )


class _Grid(Basis):
    """A basis laid over a box. `low` and `high` default to the space's bounds, or the data's."""

    low: Any = field(default=None, kw_only=True)
    high: Any = field(default=None, kw_only=True)

    def _scaler(self, observations: ObservationCodec, count: int, span: Any) -> Scaler:
        limits.require_within(
            f"features of {type(self).__name__} on {observations.size} dimensions",
            count,
            limits.FEATURES,
            "Use a coarser grid, or RandomFeatures or Nystroem, which do not grow so.",
        )
        low, high = self._bounds(observations)
        return Scaler(observations, "range", low=low, high=high, span=span)

    def _bounds(self, observations: ObservationCodec) -> tuple[Floats, Floats]:
        low, high = (
            default if given is None else _per_dimension(given, name, observations.size)
            for name, given, default in (
                ("low", self.low, observations.low),
                ("high", self.high, observations.high),
            )
        )
        if (low > high).any():
            raise ValueError(f"low must not be above high; got {low} and {high}")
        return low, high


class RBFGrid(_Grid):
    """A constant, and Gaussians on an even grid. `width` is σ in the observation's own units."""

    points: int = setting(3, "Gaussians along each dimension", 2, limits.FEATURES)
    width: Any = None  # by default, the distance between neighbours

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        span = np.full(observations.size, self.points - 1.0)
        if self.width is not None:
            low, high = self._bounds(observations)
            width = _per_dimension(self.width, "width", observations.size)
            if (width <= 0).any() or not np.isfinite(high - low).all():
                raise ValueError("width must be positive, and needs a finite low and high")
            span = (high - low) / width
        scaler = self._scaler(observations, self.points**observations.size, span)
        centers = _product([np.linspace(0, end, self.points) for end in span])
        return compiled_linear(Shape.GAUSSIAN, scaler, centers, constant=True), scaler


class Fourier(_Grid):
    """cos(π c·x) for each vector c of whole numbers up to `order` (Konidaris et al., 2011).

    Frequency c is damped by 1/‖c‖ in the prior, not in the feature.
    """

    order: int = setting(3, "highest frequency along each dimension", 1, limits.FEATURES)

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        scaler = self._scaler(observations, (self.order + 1) ** observations.size, 1.0)
        frequencies = _product([np.arange(self.order + 1.0)] * observations.size)
        return compiled_linear(Shape.COSINE, scaler, np.pi * frequencies), scaler

    def precision(self, compiled: CompiledLinear) -> Floats:
        return np.diag(np.maximum(np.linalg.norm(compiled.matrix, axis=0) / np.pi, 1.0) ** 2)


class TileCoding(_Grid):
    """`tilings` shifted grids of `tiles` cells a side. Each lights one cell, at 1/√tilings."""

    tiles: int = setting(6, "cells along each dimension", 2, limits.FEATURES)
    tilings: int = setting(4, "shifted grids", 1, limits.FEATURES)

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        count = self.tilings * self.tiles**observations.size
        # The cells overhang the box by the largest shift.
        scaler = self._scaler(observations, count, self.tiles - 1 + 1 / self.tilings)
        # Shifts by odd multiples keep the grids off the diagonal.
        shifts = np.outer(2 * np.arange(observations.size) + 1, np.arange(self.tilings))
        compiled = compiled_linear(
            Shape.TILES,
            scaler,
            shifts % self.tilings / self.tilings,
            size=count,
            tiles=self.tiles,
            amplitude=self.tilings**-0.5,
        )
        return compiled, scaler


class RandomFeatures(Basis):
    """Random cosines of the standardised observation, a constant, and the observation itself."""

    family: ClassVar = Family.RANDOM_FEATURES

    count: int = setting(96, "cosines", 1, limits.FEATURES)
    length_scale: float = setting(0.6, "as a share of the data's spread", positive=True)
    linear_gain: float = setting(0.3, "weight of the observation itself")

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        scaler = _standard_scaler(observations, self.count)
        compiled = compiled_linear(
            Shape.COSINE,
            scaler,
            rng.standard_normal((scaler.size, self.count)) / self.length_scale,
            phases=rng.uniform(0, math.tau, self.count),
            amplitude=math.sqrt(2 / self.count),
            constant=True,
            linear_gain=self.linear_gain,
        )
        return compiled, scaler


class Nystroem(Basis):
    """A kernel at centres picked from the data, a constant, and the standardised observation.

    The whitening of the Nyström method is in the prior, so acting costs one kernel row.
    """

    family: ClassVar = Family.KERNEL
    storage: ClassVar[type] = np.float32  # solves are bound by memory, and kernels lie in 0 to 1

    count: int = setting(96, "centres", 1, limits.SECOND_ORDER_PARAMETERS)
    length_scale: float = setting(0.6, "as a share of the data's spread", positive=True)
    linear_gain: float = setting(0.3, "weight of the observation itself")
    kernel: str = setting("gaussian", "the kernel's shape", choices=("gaussian", "matern"))
    centers: str = setting(
        "data", "picked from the data, or spread evenly", choices=("data", "even")
    )

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        scaler = _standard_scaler(observations, self.count)
        compiled = compiled_linear(
            Shape[self.kernel.upper()],
            scaler,
            np.zeros((scaler.size, self.count)),
            length_scale=self.length_scale,
            constant=True,
            linear_gain=self.linear_gain,
        )
        return compiled, scaler

    def place(
        self,
        compiled: CompiledLinear,
        scaler: Scaler,
        observations: Floats,
        rng: np.random.Generator,
    ) -> None:
        points = scaler.transform(
            observations[rng.permutation(len(observations))[: 10 * self.count]]
        )
        compiled.matrix[:] = points[far_apart(points, rng.random(self.count))].T
        if self.centers == "even":  # these stay in the data's midst as its moments move on
            continuous = np.isnan(scaler.map.level)
            cloud = even_normal(int(continuous.sum()), self.count, rng)
            # A sensor that has not moved yet gets a smaller part of the cloud's spread.
            spread = np.where(
                scaler.map.gain,
                scaler.map.bound / tuned.FARTHEST_INPUT,
                scaler.weights * scaler.size**-0.5,
            )
            compiled.matrix[continuous] = (
                tuned.EVEN_CENTER_SPREAD * spread[continuous, None] * cloud
            )

    def align(self, compiled: CompiledLinear, scaler: Scaler, observations: Floats) -> None:
        points = scaler.transform(observations)
        sensors = np.isnan(scaler.map.level) & (np.ptp(points, axis=0) > 0)
        if self.centers == "even" and 1 < sensors.sum() < self.count:
            spread = scaler.map.bound[sensors, None]
            cloud = correlated(compiled.matrix[sensors] / spread, points[:, sensors])
            compiled.matrix[sensors] = spread * cloud

    def precision(self, compiled: CompiledLinear) -> Floats:
        precision, gram = super().precision(compiled), np.empty((self.count, self.count))
        _kernel_matrix(compiled, compiled.matrix.T.copy(), gram)
        precision[: self.count, : self.count] = gram + 1e-4 * np.eye(self.count)  # centres may meet
        return precision

    def anchored_precision(self, compiled: CompiledLinear) -> Floats:
        precision = self.precision(compiled)
        precision[self.count, self.count] = fitted_q.CONSTANT_PENALTY
        return precision


@Kernel
def _kernel_matrix(model: CompiledLinear, centers: Floats, out: Floats) -> None:
    for row in range(len(centers)):
        radial_features(model.matrix, model.shape, model.length_scale, centers[row], out[row])


class Raw(Basis):
    """The observation's own numbers, with one indicator for each value of a discrete part."""

    in_user_units: ClassVar = True

    constant: bool = setting(False, "add a feature that is always 1")

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        scaler = Scaler(observations, "raw")
        nothing = np.zeros((scaler.size, 0))
        compiled = compiled_linear(
            Shape.PROJECTION, scaler, nothing, constant=self.constant, linear_gain=1.0
        )
        return compiled, scaler


class Lookup(Basis):
    """Row s of a states × features matrix, for a Discrete observation s."""

    matrix: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", as_floats(self.matrix, "the feature matrix").copy())

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[CompiledLinear, Scaler]:
        shape = self.matrix.shape
        if observations.size != 1 or shape[:-1] != (observations.states,) or not shape[-1]:
            raise ValueError(
                "a feature matrix needs a Discrete space and one row for each state; "
                f"got shape {shape} for {observations.space}"
            )
        scaler = Scaler(observations, "raw")
        return compiled_linear(Shape.PROJECTION, scaler, self.matrix), scaler

    def feature_sizes(self, width: int) -> Floats:
        sizes = np.abs(self.matrix).max(axis=0)
        return np.where(sizes, sizes, 1.0)


def _standard_scaler(observations: ObservationCodec, count: int) -> Scaler:
    scaler = Scaler(observations, "standard")
    entries = scaler.size * count
    limits.require_within("model inputs × features", entries, limits.BASIS_ENTRIES, "Use fewer.")
    return scaler


def _product(axes: list[Floats]) -> Floats:
    return np.array(list(itertools.product(*axes))).T


def _per_dimension(value: Any, name: str, size: int) -> Floats:
    array = as_floats(value, name).ravel()
    if len(array) not in (1, size):
        raise ValueError(f"{name} has {len(array)} numbers; expected 1 or {size}")
    return np.resize(array, size)
