"""Fitting FittedQ's basis to the data: how many centres, where, and which sensors count."""

from dataclasses import replace

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.models import Linear, Nystroem
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.scaling import floored_spread
from slstd_agents.models.solution import Solution

_PROBES = 4096  # evaluations spent on the values' slopes


class GrowingKernel:
    """Makes functions like `full`, with more of its centres as the data grows."""

    def __init__(self, full: LinearFunction, basis: Nystroem) -> None:
        self._full, self._basis = full, basis

    def with_centers(self, count: int) -> LinearFunction:
        model = Linear(replace(self._basis, count=min(count, self._basis.count)))
        return model.bind(self._full.observations, self._full.actions, np.random.default_rng(0))

    def fitted(
        self, last: Solution, observations: Floats, rng: np.random.Generator
    ) -> LinearFunction:
        """A new function for these observations, sharpest along the sensors that moved `last`."""
        function = self.with_centers(int(tuned.CENTERS_PER_ROOT_ROW * len(observations) ** 0.5))
        codec, scaler, inputs = function.observations, function.scaler, function.scaler.map
        scaler.fit(observations)
        sample_size = max(10 * function.compiled.size, _PROBES)
        observations = observations[rng.permutation(len(observations))[:sample_size]]
        scaled = scaler.transform(observations)
        extent = np.ptp(scaled, axis=0)
        sensors = np.flatnonzero(np.isnan(inputs.level) & (extent > 0))
        # The scaler's own floor would blur a sensor with heavy tails, such as a speed at impact.
        spread = floored_spread(scaled.std(axis=0), extent, tuned.WIDEST_RANGE)[sensors]
        weights = _relevance(
            last, observations, inputs.column[sensors], spread / inputs.gain[sensors]
        )
        inputs.gain[sensors] *= weights * scaler.share / spread
        # Give the sensors that count the resolution that they would have without the others.
        counting = max(float(weights @ weights + codec.discrete.sum()), 1.0)
        zoom = np.sqrt(codec.size) / (counting * scaler.share)
        inputs.gain[:] *= zoom
        inputs.bound[:] *= zoom
        function.basis.place(function.compiled, scaler, observations, rng)
        return function


def _relevance(
    last: Solution, observations: Floats, columns: np.ndarray, spreads: Floats
) -> Floats:
    """For each column, 1 or less: less where the last values hardly changed along it."""
    function = last.function
    known = np.isin(columns, function.scaler.map.column[function.scaler.map.gain != 0])
    probes = observations[: min(256, _PROBES // (len(columns) + 1))]
    before = function.values(last.theta, probes)
    slopes = np.zeros(len(columns))
    for k in np.flatnonzero(known):
        moved = probes.copy()
        moved[:, columns[k]] += 0.1 * spreads[k]
        slopes[k] = np.linalg.norm((function.values(last.theta, moved) - before).mean(axis=1))
    if not slopes.any():
        return np.ones(len(columns))
    enough = tuned.FULLY_RELEVANT * np.sqrt(np.mean(slopes[known] ** 2))
    return np.where(known, np.clip(slopes / enough, tuned.LEAST_RELEVANCE, 1.0), 1.0)
