"""Fitting a `Network`. Adam trains the hidden units, and least squares then reads them out.

Arrays have a column for each point. A fit starts from the last one, and never changes it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg
import scipy.special

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.network import (
    Network,
    Singles,
    features_kernel,
    features_of,
    new_scratch,
)

_TRAINED = ("first", "first_bias", "second", "second_bias", "training_head")
_QUARTER = np.float32(0.25)


def held_out(count: int) -> Flags:
    """Which rows judge a fit. The same ones do as the data grows."""
    return np.arange(count) % tuned.HELD_OUT == tuned.HELD_OUT // 2


def fit_regression(
    network: Network,
    inputs: Singles,
    targets: Singles,
    steps: int,
    rng: np.random.Generator,
    style: tuned.FitStyle,
) -> tuple[Network, Floats]:
    """Also returns the errors on the held-out points, from before they joined the read-out."""
    network, judges = _restandardized(network, inputs), held_out(inputs.shape[1])
    if steps and len(network.first):
        # The units need only learn what a line leaves over.
        line = np.vstack([(inputs.T - network.center).T * network.gain[:, None], judges * 0 + 1])
        gram = line @ line.T + 1e-6 * len(judges) * np.eye(len(line))
        rest = targets - np.linalg.solve(gram, line @ targets.T).T @ line
        rest = (rest / np.maximum(rest.std(axis=1, keepdims=True), 1e-30)).astype(np.float32)
        reach = style.huber
        batches = rng.choice(np.flatnonzero(~judges), (steps, tuned.BATCH))
        network = _train(
            network,
            inputs,
            batches,
            style.rate,
            lambda out, at: (out - rest[:, at]).clip(-reach, reach),
        )
    if len(judges) > tuned.READOUT_ROWS:
        some = np.sort(rng.choice(len(judges), tuned.READOUT_ROWS, replace=False))
        inputs, targets, judges = inputs[:, some], targets[:, some], judges[some]
    return _read_out(
        network, features_of(network, inputs), targets.astype(np.float64), judges, style.ridges
    )


def fit_logit(
    network: Network, inputs: Singles, flags: Flags, steps: int, rng: np.random.Generator
) -> Network:
    """The log-odds of a flag that may be rare. Some points must have it, and some not."""
    count = max(int(tuned.BATCH * tuned.ENDINGS_SHARE), 1)
    draws = (np.flatnonzero(flags), count), (np.flatnonzero(~flags), tuned.BATCH - count)
    batches = np.hstack([rng.choice(points, (steps, size)) for points, size in draws])
    # Flagged points are drawn more often than they occur, which shifts the log-odds by this.
    shift = np.float32(scipy.special.logit(tuned.ENDINGS_SHARE) - scipy.special.logit(flags.mean()))
    network = _train(
        _restandardized(network, inputs),
        inputs,
        batches,
        tuned.DYNAMICS.rate,
        lambda out, at: scipy.special.expit(out + shift) - flags[at],
    )
    head, readout = network.training_head, np.zeros_like(network.readout)
    readout[:, -len(network.first) :] = head[:, :-1]
    return network._replace(readout=readout, readout_bias=head[:, -1].copy())


def _restandardized(network: Network, inputs: Singles) -> Network:
    """With units that give what they gave, on inputs that are standardised afresh."""
    center, spread = inputs.mean(axis=1, dtype=np.float64), inputs.std(axis=1, dtype=np.float64)
    # A sensor that seldom moves has a tiny deviation, so its range sets a floor.
    spread = np.maximum(spread, np.ptp(inputs, axis=1) / 20)
    gain = 1 / np.where(spread > 1e-6 * np.abs(center) + 1e-25, spread, np.inf)
    first, bias = network.first, network.first_bias
    if network.training_head.any():
        moves = (gain > 0) & (network.gain > 0)
        bias = bias + first @ ((center - network.center) * network.gain * moves)
        first = first * np.where(moves, network.gain / np.where(moves, gain, 1), 1).clip(0.2, 3)
    arrays = {"center": center, "gain": gain, "first": first, "first_bias": bias}
    return network._replace(**{name: array.astype(np.float32) for name, array in arrays.items()})


def _train(
    network: Network,
    inputs: Singles,
    batches: Integers,
    rate: float,
    loss_slope: Callable[[Singles, Integers], Singles],
) -> Network:
    shapes = [getattr(network, name).shape for name in _TRAINED]
    theta = np.concatenate([getattr(network, name).ravel() for name in _TRAINED])
    gradient, mean, square = np.zeros((3, len(theta)), np.float32)
    cuts = np.cumsum([math.prod(shape) for shape in shapes])[:-1]
    weights, slopes = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, cuts), shapes, strict=True)]
        for flat in (theta, gradient)
    )
    network = network._replace(**dict(zip(_TRAINED, weights, strict=True)))
    plain = network._replace(pairs=network.pairs[:0])
    scratch, size = new_scratch([plain], batches.shape[1]), len(network.center)
    standard, hidden = scratch.features[:size], scratch.hidden
    units, head = scratch.features[size : size + len(hidden)], network.training_head
    forward = features_kernel.entry(plain, scratch.inputs, scratch)
    through = _through_units.entry(units, units, theta)
    adam = _adam.entry(theta, gradient, mean, square, 1.0, 1)
    for step, points in enumerate(batches, 1):
        inputs.take(points, axis=1, out=scratch.inputs, mode="clip")
        forward(plain, scratch.inputs, scratch)
        errors = loss_slope(head[:, :-1] @ units + head[:, -1:], points)
        slopes[4][:, :-1], slopes[4][:, -1] = errors @ units.T, errors.sum(axis=1)
        errors = np.dot(head[:, :-1].T, errors)
        through(errors, units, slopes[3])
        np.dot(errors, hidden.T, out=slopes[2])
        errors = network.second.T @ errors
        through(errors, hidden, slopes[1])
        np.dot(errors, standard.T, out=slopes[0])
        # The rate rises while Adam learns its moments, and then falls to nothing.
        share = min(step / 8, 1.0) * (1.05 - step / len(batches))
        adam(theta, gradient, mean, square, rate * share, step)
    return network


@Kernel
def _through_units(errors: Singles, units: Singles, sums: Singles) -> None:
    """Multiply by the slope of squareplus, which follows from its output, and sum each row."""
    for j in range(len(errors)):
        row, unit, total = errors[j], units[j], np.float32(0.0)
        for k in range(len(row)):
            squared = unit[k] * unit[k]
            row[k] *= squared / (squared + _QUARTER)
            total += row[k]
        sums[j] = total


@Kernel
def _adam(
    theta: Singles, gradient: Singles, mean: Singles, square: Singles, rate: float, step: int
) -> None:
    """Kingma and Ba (2015)."""
    size = np.float32(rate * math.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    for i in range(len(theta)):
        slope = gradient[i] + np.float32(1e-12)  # which keeps slow subnormal numbers out
        mean[i] += np.float32(0.1) * (slope - mean[i])
        square[i] += np.float32(0.01) * (slope * slope - square[i])
        theta[i] -= size * mean[i] / (np.sqrt(square[i]) + np.float32(1e-4))


def _read_out(
    network: Network,
    features: Floats,
    targets: Floats,
    judges: Flags,
    choices: Sequence[tuple[float, float]],
) -> tuple[Network, Floats]:
    """Ridge regression. For each output, the held-out points choose among the ridges."""
    gram, right = features @ features.T, features @ targets.T
    tests, answers = features[:, judges], targets[:, judges]
    apart = gram - tests @ tests.T, right - tests @ answers.T
    counts = len(network.center), len(network.pairs), len(network.first), 1
    ridges = [len(judges) * np.repeat([1e-9, *pair, 1e-12], counts) for pair in choices]
    errors = np.array([_solve(*apart, ridge).T @ tests - answers for ridge in ridges])
    # Of equally good fits, the first and simplest wins.
    floor = 1e-12 * np.square(answers).sum(axis=1)
    losses = (np.square(errors).sum(axis=2) + floor) * 1.01 ** np.arange(len(ridges))[:, None]
    chosen, weights = losses.argmin(axis=0), np.empty_like(right)
    for index in set(chosen.tolist()):
        weights[:, chosen == index] = _solve(gram, right[:, chosen == index], ridges[index])
    readout = np.ascontiguousarray(weights[:-1].T, np.float32)
    network = network._replace(readout=readout, readout_bias=weights[-1].astype(np.float32))
    return network, errors[chosen, np.arange(len(chosen))]


def _solve(gram: Floats, right: Floats, ridge: Floats) -> Floats:
    matrix = gram + np.diag(ridge + 1e-11 * gram.diagonal())
    return scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(matrix, check_finite=False), right, False, False
    )
