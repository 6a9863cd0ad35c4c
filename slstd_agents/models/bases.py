"""Built-in bases for `Linear`."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.models.centers import far_apart
from slstd_agents.models.linear_form import LinearForm, Shape
from slstd_agents.models.scaling import Scaler
from slstd_agents.settings import Settings, setting
from slstd_agents.spaces import ObservationCodec
from slstd_agents.spaces.numbers import as_floats


@dataclass(frozen=True)
class Basis(Settings, ABC):
    @abstractmethod
    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]: ...


def linear_form(shape: Shape, scaler: Scaler, matrix: Floats, **fields: Any) -> LinearForm:
    """A form with one feature for each column of `matrix`, and defaults for the rest."""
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
    return LinearForm(
        shape=int(shape),
        inputs=scaler.map,
        matrix=np.array(matrix, dtype=np.float64, order="C"),
        scaled=np.zeros(scaler.size),
        **(defaults | fields),
    )


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class RBFGrid(_Grid):
    """A constant, and Gaussians on an even grid. `width` is σ in the observation's own units."""

    points: int = setting(3, "Gaussians along each dimension", 2, limits.FEATURES)
    width: Any = None  # by default, the distance between neighbours

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]:
        span = np.full(observations.size, self.points - 1.0)
        if self.width is not None:
            low, high = self._bounds(observations)
            width = _per_dimension(self.width, "width", observations.size)
            if (width <= 0).any() or not np.isfinite(high - low).all():
                raise ValueError("width must be positive, and needs a finite low and high")
            span = (high - low) / width
        scaler = self._scaler(observations, self.points**observations.size, span)
        centers = _product([np.linspace(0, end, self.points) for end in span])
        return linear_form(Shape.GAUSSIAN, scaler, centers, constant=True), scaler


@dataclass(frozen=True)
class Fourier(_Grid):
    """cos(π c·x) for each vector c of whole numbers up to `order` (Konidaris et al., 2011).

    Frequency c is damped by 1/‖c‖ in the prior, not in the feature.
    """

    order: int = setting(3, "highest frequency along each dimension", 1, limits.FEATURES)

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]:
        scaler = self._scaler(observations, (self.order + 1) ** observations.size, 1.0)
        frequencies = _product([np.arange(self.order + 1.0)] * observations.size)
        return linear_form(Shape.COSINE, scaler, np.pi * frequencies), scaler


@dataclass(frozen=True)
class TileCoding(_Grid):
    """`tilings` shifted grids of `tiles` cells a side. Each lights one cell, at 1/√tilings."""

    tiles: int = setting(6, "cells along each dimension", 2, limits.FEATURES)
    tilings: int = setting(4, "shifted grids", 1, limits.FEATURES)

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]:
        count = self.tilings * self.tiles**observations.size
        # The cells overhang the box by the largest shift.
        scaler = self._scaler(observations, count, self.tiles - 1 + 1 / self.tilings)
        # Shifts by odd multiples keep the grids off the diagonal.
        shifts = np.outer(2 * np.arange(observations.size) + 1, np.arange(self.tilings))
        form = linear_form(
            Shape.TILES,
            scaler,
            shifts % self.tilings / self.tilings,
            size=count,
            tiles=self.tiles,
            amplitude=self.tilings**-0.5,
        )
        return form, scaler


@dataclass(frozen=True)
class RandomFeatures(Basis):
    """Random cosines of the standardised observation, a constant, and the observation itself."""

    count: int = setting(96, "cosines", 1, limits.FEATURES)
    length_scale: float = setting(0.6, "as a share of the data's spread", positive=True)
    linear_gain: float = setting(0.3, "weight of the observation itself")

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]:
        scaler = _standard_scaler(observations, self.count)
        form = linear_form(
            Shape.COSINE,
            scaler,
            rng.standard_normal((scaler.size, self.count)) / self.length_scale,
            phases=rng.uniform(0, math.tau, self.count),
            amplitude=math.sqrt(2 / self.count),
            constant=True,
            linear_gain=self.linear_gain,
        )
        return form, scaler


@dataclass(frozen=True)
class Nystroem(Basis):
    """A kernel at centres picked from the data, a constant, and the standardised observation.

    The whitening of the Nyström method is in the prior, so acting costs one kernel row.
    """

    count: int = setting(96, "centres", 1, limits.SECOND_ORDER_PARAMETERS)
    length_scale: float = setting(0.6, "as a share of the data's spread", positive=True)
    linear_gain: float = setting(0.3, "weight of the observation itself")
    kernel: str = setting("gaussian", "the kernel", choices=("gaussian", "matern"))
    centers: str = setting(
        "data", "picked from the data, or spread evenly", choices=("data", "even")
    )

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]:
        scaler = _standard_scaler(observations, self.count)
        form = linear_form(
            Shape[self.kernel.upper()],
            scaler,
            np.zeros((scaler.size, self.count)),
            length_scale=self.length_scale,
            constant=True,
            linear_gain=self.linear_gain,
        )
        return form, scaler

    def pick_centers(self, scaled: Floats, rng: np.random.Generator) -> Floats:
        """Inputs × centres, by k-means++ seeding, which favours points far from those taken."""
        points = scaled[rng.permutation(len(scaled))[: 10 * self.count]]
        return points[far_apart(points, rng.random(self.count))].T

    def place_centers(self, scaler: Scaler, scaled: Floats, rng: np.random.Generator) -> Floats:
        """Inputs × centres. Even ones stay in the data's midst as its moments move on."""
        centers = self.pick_centers(scaled, rng)
        if self.centers == "even":
            continuous = np.isnan(scaler.map.level)
            cloud = _even_normal(int(continuous.sum()), self.count, rng)
            # A sensor that has not moved yet gets a smaller part of the cloud's spread.
            spread = np.where(scaler.map.gain, scaler.share, scaler.size**-0.5)
            centers[continuous] = 1.1 * spread[continuous, None] * cloud
        return centers


@dataclass(frozen=True)
class Raw(Basis):
    """The observation's own numbers, with one indicator for each value of a discrete part."""

    constant: bool = setting(False, "add a feature that is always 1")

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]:
        scaler = Scaler(observations, "raw")
        nothing = np.zeros((scaler.size, 0))
        form = linear_form(
            Shape.PROJECTION, scaler, nothing, constant=self.constant, linear_gain=1.0
        )
        return form, scaler


@dataclass(frozen=True)
class Lookup(Basis):
    """Row s of a states × features matrix, for a Discrete observation s."""

    matrix: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", as_floats(self.matrix, "the feature matrix").copy())

    def build(
        self, observations: ObservationCodec, rng: np.random.Generator
    ) -> tuple[LinearForm, Scaler]:
        shape = self.matrix.shape
        if observations.size != 1 or shape[:-1] != (observations.states,) or not shape[-1]:
            raise ValueError(
                "a feature matrix needs a Discrete space and one row for each state; "
                f"got shape {shape} for {observations.space}"
            )
        scaler = Scaler(observations, "raw")
        return linear_form(Shape.PROJECTION, scaler, self.matrix), scaler


def _standard_scaler(observations: ObservationCodec, count: int) -> Scaler:
    scaler = Scaler(observations, "standard")
    entries = scaler.size * count
    limits.require_within("model inputs × features", entries, limits.BASIS_ENTRIES, "Use fewer.")
    return scaler


def _even_normal(size: int, count: int, rng: np.random.Generator) -> Floats:
    """Size × count: a standard normal cloud without clumps, from a Kronecker sequence."""
    primes = (n for n in itertools.count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    steps = np.sqrt(list(itertools.islice(primes, size)))
    ranks = ((np.outer(steps, np.arange(count)) + rng.random((size, 1))) % 1).argsort().argsort()
    return np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)])[ranks]


def _product(axes: list[Floats]) -> Floats:
    return np.array(list(itertools.product(*axes))).T


def _per_dimension(value: Any, name: str, size: int) -> Floats:
    array = as_floats(value, name).ravel()
    if len(array) not in (1, size):
        raise ValueError(f"{name} has {len(array)} numbers; expected 1 or {size}")
    return np.resize(array, size)
