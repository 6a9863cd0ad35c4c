"""The prior covariance of a model's parameters, and how it follows the features' units."""

from typing import NamedTuple

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.models.model import ValueFunction
from slstd_agents.settings import Settings, setting

PRIOR_RANGE = {"low": 1e-12, "high": 1e12}


class PriorSettings(Settings):
    prior: float = setting(100.0, "prior variance of a parameter", **PRIOR_RANGE)
    hidden_prior: float = setting(1.0, "a hidden weight's variance, over `prior`", **PRIOR_RANGE)
    shared_prior: float = setting(0.0, "variance that actions share, over `prior`", 0, 1e6)
    scale_prior: bool = setting(False, "make `prior` that of a value, whatever the features' units")


class FeatureUnits(NamedTuple):
    """Weights for raw features are gains·w − constant·(shifts·w), if w are for standard ones."""

    gains: Floats
    shifts: Floats
    constant: Floats  # weights that give the value 1 everywhere, or zeros

    @classmethod
    def plain(cls, function: ValueFunction) -> FeatureUnits:
        width = function.head_width or function.size
        return cls(np.ones(width), np.zeros(width), np.zeros(width))

    def named(self) -> dict[str, Floats]:
        """By their names in a saved file."""
        return {f"units.{name}": array for name, array in self._asdict().items()}

    def convert(self, covariance: Floats) -> Floats:
        for _ in range(2):
            shifted = np.outer(self.constant, self.shifts @ covariance)
            covariance = (self.gains[:, None] * covariance - shifted).T
        return covariance


def measure_units(function: ValueFunction, rows: Batch) -> FeatureUnits:
    """Units in which a parameter variance of 1 gives these rows' values a variance of 1."""
    units, theta = FeatureUnits.plain(function), function.initial_theta
    if function.head_rows:
        features = head_features(function, rows)
        if has_raw_features(function):
            standardize(features, units)
        with one_blas_thread():
            covariance = units.convert(function.head_covariance())
            variance = np.vdot(features @ covariance, features) / len(features)
    else:
        slopes = function.gradients(theta, rows.observations, rows.actions)
        # A small slope at θ₀ may be large elsewhere, so no variance is raised.
        units.gains[:] = 1 / np.maximum(np.abs(slopes).max(axis=0), 1.0)
        variance = max(np.square(slopes * units.gains).sum(axis=1).mean(), 1.0)
        nearby = function.gradients(theta + 0.01 * units.gains, rows.observations, rows.actions)
        if np.abs((nearby - slopes) * units.gains).max() > 1e-5:
            variance *= tuned.NONLINEAR_CAUTION
    factor = variance**-0.5 if variance > 1 / limits.MAGNITUDE else 1.0
    return FeatureUnits(factor * units.gains, factor * units.shifts, units.constant)


def has_raw_features(function: ValueFunction) -> bool:
    """Whether the features come in the user's own units."""
    return function.linear and function.head_rows > 0 and function.scaler.mode in ("raw", "none")


def head_features(function: ValueFunction, rows: Batch) -> Floats:
    """What the output weights multiply, at each row's observation."""
    first = np.zeros_like(rows.actions)
    slopes = function.gradients(function.initial_theta, rows.observations, first)
    return slopes[:, function.head][:, : function.head_width]


def standardize(features: Floats, units: FeatureUnits) -> None:
    """Set plain `units`, in place, to those in which the features are centred and of like size."""
    lowest, highest, mean = features.min(axis=0), features.max(axis=0), features.mean(axis=0)
    constants = np.flatnonzero((lowest == highest) & (np.abs(highest) > 1 / limits.MAGNITUDE))
    center = np.zeros_like(mean)
    if len(constants):
        nearest_one = constants[np.abs(mean[constants] - 1).argmin()]
        units.constant[nearest_one] = 1 / mean[nearest_one]
        center = np.where(lowest == highest, 0.0, mean)
    # The floor keeps the prior well enough conditioned to be factorised.
    spread = np.maximum(np.sqrt(np.square(features - center).mean(axis=0)), 1e-3 * np.abs(mean))
    # Features from 0 to 1 stay: they may be kernels or indicators that have not yet been lit.
    # But those are mostly far below their peak, and a reading in small units is not.
    is_small = (highest - lowest < tuned.SMALL_RANGE) & (np.median(features, axis=0) > highest / 4)
    is_small &= (lowest < highest) | (units.constant != 0)
    raw = ((lowest < 0) | (highest > 1) | is_small) & (spread > 1 / limits.MAGNITUDE)
    raw &= (lowest != 1) | (highest != 1)
    units.gains[raw] = 1 / (spread[raw] * np.sqrt(np.count_nonzero(raw)))
    units.shifts[raw] = (center * units.gains)[raw]


def prior_covariance(
    function: ValueFunction, settings: PriorSettings, units: FeatureUnits
) -> Floats:
    if not function.head_rows:
        return settings.prior * np.diag(np.square(units.gains))
    covariance = np.diag(np.full(function.size, settings.hidden_prior))
    # What actions share lets one action's data move the others' values.
    between_actions = np.eye(function.head_rows) + settings.shared_prior
    with one_blas_thread():
        within_action = units.convert(function.head_covariance())
    # Their Kronecker product, in place: copies of so large a matrix would hold up a step.
    shape = 2 * (function.head_rows, function.head_width)
    blocks = covariance[function.head, function.head].reshape(shape)
    np.multiply(between_actions[:, None, :, None], within_action[:, None], out=blocks)
    covariance *= settings.prior
    return covariance
