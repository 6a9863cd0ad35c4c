"""Fitting FittedQ's basis to the data: how many centres, where, and which sensors count."""

from dataclasses import replace

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.learners.learner import Solution
from slstd_agents.models import Linear, Nystroem
from slstd_agents.models.linear import LinearFunction

_CENTERS_PER_ROOT_ROW = 3
_PROBES = 4096  # evaluations spent on the values' slopes
_FULLY_RELEVANT = 0.4  # a slope, as a share of the typical one
_LEAST_RELEVANCE = 0.1
_WIDEST_RANGE = 50  # in spreads, so that a sensor that seldom moves is not blown up


def with_centers(full: LinearFunction, count: int) -> LinearFunction:
    """A fresh function like `full`, whose basis is Nystroem, with `count` centres."""
    model = Linear(replace(full.basis, count=count))
    return model.bind(full.observations, full.actions, np.random.default_rng(0))


def recalibrated(
    full: LinearFunction, last: Solution, observations: Floats, rng: np.random.Generator
) -> LinearFunction:
    """A new function of `full`'s model for these observations."""
    if not isinstance(full.basis, Nystroem):
        function = full.copy()
        function.calibrate(observations, rng)
        return function
    count = min(int(_CENTERS_PER_ROOT_ROW * len(observations) ** 0.5), full.basis.count)
    function = with_centers(full, count)
    scaler, inputs = function.scaler, function.scaler.map
    scaler.fit(observations)
    observations = observations[rng.permutation(len(observations))[: max(10 * count, _PROBES)]]
    scaled = scaler.transform(observations)
    # The scaler's wary spread would blur a sensor with heavy tails, such as a speed at impact.
    sensors = np.flatnonzero(np.isnan(inputs.level) & (np.ptp(scaled, axis=0) > 0))
    spread = np.maximum(scaled.std(axis=0), np.ptp(scaled, axis=0) / _WIDEST_RANGE)[sensors]
    weights = relevance(last, observations, inputs.column[sensors], spread / inputs.gain[sensors])
    inputs.gain[sensors] *= weights * scaler.share / spread
    # Give the sensors that count the resolution that they would have without the others.
    counting = max(float(weights @ weights + full.observations.discrete.sum()), 1.0)
    zoom = np.sqrt(full.observations.size) / (counting * scaler.share)
    inputs.gain[:] *= zoom
    inputs.bound[:] *= zoom
    function.form.matrix[:] = function.basis.place_centers(
        scaler, scaler.transform(observations), rng
    )
    return function


def relevance(last: Solution, observations: Floats, columns: np.ndarray, spreads: Floats) -> Floats:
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
    enough = _FULLY_RELEVANT * np.sqrt(np.mean(slopes[known] ** 2))
    return np.where(known, np.clip(slopes / enough, _LEAST_RELEVANCE, 1.0), 1.0)
