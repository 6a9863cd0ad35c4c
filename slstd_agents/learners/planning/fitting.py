"""Fitting a `Network`. Adam trains the hidden units, and least squares then reads them out.

Arrays have a column for each point. A fit starts from the last one, and never changes it.
"""

from collections.abc import Callable, Iterable

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.gradients import UNIT_WEIGHTS, Adam, with_head
from slstd_agents.learners.planning.network import (
    Network,
    Singles,
    features_of,
    new_network,
    standardizing_gain,
)
from slstd_agents.models.scaling import floored_spread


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
    network, judges = restandardized(network, inputs), held_out(inputs.shape[1])
    if style.rate:
        network = _train_units(network, inputs, targets, steps, rng, style)
    if len(judges) > tuned.READOUT_ROWS:
        some = np.sort(rng.choice(len(judges), tuned.READOUT_ROWS, replace=False))
        inputs, targets, judges = inputs[:, some], targets[:, some], judges[some]
    return _read_out(network, inputs, targets, judges, style)[:2]


def _train_units(
    network: Network,
    inputs: Singles,
    targets: Singles,
    steps: int,
    rng: np.random.Generator,
    style: tuned.FitStyle,
) -> Network:
    """They need only learn what a line leaves over."""
    judges = held_out(inputs.shape[1])
    line = np.vstack([(inputs.T - network.center).T * network.gain[:, None], judges * 0 + 1])
    gram = line @ line.T + 1e-6 * len(judges) * np.eye(len(line))
    rest = targets - np.linalg.solve(gram, line @ targets.T).T @ line
    sizes = np.sqrt(np.square(rest).mean(axis=1)) + 1e-4 * np.abs(targets).max(axis=1) + 1e-30
    rest, reach = (rest / sizes[:, None]).astype(np.float32), style.huber
    batches = rng.choice(np.flatnonzero(~judges), (steps, tuned.BATCH))
    return _train(
        network,
        inputs,
        batches,
        style.rate,
        lambda out, at: (out - rest[:, at]).clip(-reach, reach),
    )


def resampled(
    network: Network, inputs: Singles, targets: Singles, style: tuned.FitStyle, signs: Floats
) -> list[Network]:
    """A wild bootstrap of the read-out: each row of `signs` multiplies the points' errors."""
    shifts = _read_out(network, inputs, targets, held_out(inputs.shape[1]), style, signs)[2]
    return [
        network._replace(
            readout=(network.readout + shift[:-1].T).astype(np.float32, order="C"),
            readout_bias=(network.readout_bias + shift[-1]).astype(np.float32),
        )
        for shift in shifts
    ]


def fit_logit(
    network: Network, inputs: Singles, flags: Flags, steps: int, rng: np.random.Generator
) -> Network:
    """The log-odds of a flag that may be rare. Some points must have it, and some not."""
    count = max(int(tuned.BATCH * tuned.ENDINGS_SHARE), 1)
    judges = held_out(len(flags))
    if min(flags[judges].sum(), flags[~judges].sum()) < tuned.ENDINGS_TO_JUDGE:
        judges[:] = False
    flagged, others = np.flatnonzero(flags & ~judges), np.flatnonzero(~flags)
    draws = (flagged, count), (others, tuned.BATCH - count)
    batches = np.hstack([rng.choice(points, (steps, size)) for points, size in draws])
    # Flagged points are drawn more often than they occur, which shifts the log-odds by this.
    shift = np.float32(scipy.special.logit(tuned.ENDINGS_SHARE) - scipy.special.logit(flags.mean()))
    network = _train(
        restandardized(network, inputs),
        inputs,
        batches,
        tuned.DYNAMICS.rate,
        lambda out, at: scipy.special.expit(out + shift) - flags[at],
    )
    network = with_head(network, network.training_head)
    if judges.any():
        odds = network(inputs)[0]
        test = scipy.stats.mannwhitneyu(odds[flags & judges], odds[~flags], alternative="greater")
        if test.pvalue > tuned.CHANCE_ENDINGS:  # it has only memorised flags that come at random
            head = np.zeros_like(network.training_head)
            head[:, -1] = scipy.special.logit(flags.mean())
            return with_head(network, head)
    return network


def restandardized(network: Network, inputs: Singles) -> Network:
    """With units and a head that give what they gave, on inputs that are standardised afresh."""
    center, spread = inputs.mean(axis=1, dtype=np.float64), inputs.std(axis=1, dtype=np.float64)
    spread = floored_spread(spread, np.ptp(inputs, axis=1), 20)
    gain = standardizing_gain(center, spread)
    first, bias, head = network.first, network.first_bias, network.training_head.copy()
    if head.any():
        moves = (gain > 0) & (network.gain > 0)
        shift = (center - network.center) * network.gain * moves
        ratios = np.where(moves, network.gain / np.where(moves, gain, 1), 1).clip(0.1, 5)
        first, bias = first * ratios, bias + first @ shift
        head[:, -1] += head[:, : len(gain)] @ shift
        head[:, : len(gain)] *= ratios
    return network._replace(
        center=center.astype(np.float32),
        gain=gain.astype(np.float32),
        first=first.astype(np.float32),
        first_bias=bias.astype(np.float32),
        training_head=head,
    )


def shrunk(network: Network, rng: np.random.Generator) -> Network:
    """Part of the way back to new units, to unlearn what a few early rows seemed to show."""
    new = new_network(len(network.center), len(network.readout), len(network.first), rng)
    kept, fresh = np.float32(tuned.KEPT), np.float32(tuned.FRESH)
    names = *UNIT_WEIGHTS, "training_head"
    return network._replace(
        **{name: kept * getattr(network, name) + fresh * getattr(new, name) for name in names}
    )


def _train(
    network: Network,
    inputs: Singles,
    batches: Integers,
    rate: float,
    loss_slope: Callable[[Singles, Integers], Singles],
) -> Network:
    inputs = np.ascontiguousarray(inputs)  # or else each `take` would copy them all
    adam = Adam(network, batches.shape[1], rate, len(batches))
    for points in batches:
        inputs.take(points, axis=1, out=adam.tape.inputs, mode="clip")
        adam.tape.record()
        adam.descend(loss_slope(adam.tape.outputs, points))
    return adam.trained()


def _read_out(
    network: Network,
    inputs: Singles,
    outputs: Singles,
    judges: Flags,
    style: tuned.FitStyle,
    signs: Iterable[Floats] = (),
) -> tuple[Network, Floats, Floats]:
    """Ridge regression. For each output, the held-out points choose among the ridges."""
    features, targets = features_of(network, inputs), outputs.astype(np.float64)
    counts = len(network.center), len(network.pairs), len(network.first), 1
    roots = np.ones(len(judges))
    if style.outlying < np.inf:
        ridge = len(judges) * np.repeat([1e-9, 1e-4, 1e-4, 1e-12], counts)
        roots = cauchy_weights(features, targets, ridge, style.outlying, roots) ** 0.5
        features, targets = features * roots, targets * roots
    gram, right = features @ features.T, features @ targets.T
    tests, answers = features[:, judges], targets[:, judges]
    apart = gram - tests @ tests.T, right - tests @ answers.T
    ridges = [len(judges) * np.repeat([1e-9, *pair, 1e-12], counts) for pair in style.ridges]
    errors = np.array([ridge_solution(*apart, ridge).T @ tests - answers for ridge in ridges])
    # Of equally good fits, the first and simplest wins.
    floor = 1e-12 * np.square(answers).sum(axis=1)
    losses = (np.square(errors).sum(axis=2) + floor) * 1.01 ** np.arange(len(ridges))[:, None]
    chosen = losses.argmin(axis=0)

    def solution(right: Floats) -> Floats:
        weights = np.empty_like(right)
        for index in set(chosen.tolist()):
            outputs = chosen == index
            weights[:, outputs] = ridge_solution(gram, right[:, outputs], ridges[index])
        return weights

    weights = solution(right)
    shifts = [solution(features @ ((targets - weights.T @ features) * row).T) for row in signs]
    readout = np.ascontiguousarray(weights[:-1].T, np.float32)
    network = network._replace(readout=readout, readout_bias=weights[-1].astype(np.float32))
    return network, errors[chosen, np.arange(len(chosen))] / roots[judges], np.array(shifts)


def cauchy_weights(
    features: Floats, targets: Floats, ridge: Floats, outlying: float, roots: Floats
) -> Floats:
    """Less for the points that a first fit misses by far, so that the others are fitted finely."""
    weighted = features * roots
    weights = ridge_solution(weighted @ weighted.T, weighted @ (targets * roots).T, ridge)
    squares = np.square(weights.T @ features - targets)
    usual = squares.mean(axis=1) + 1e-10 * np.square(targets).mean(axis=1) + 1e-60
    sizes = (squares / usual[:, None]).mean(axis=0)
    return 1 / (1 + sizes / (outlying * np.median(sizes) + 1e-3))


def ridge_solution(gram: Floats, right: Floats, ridge: Floats) -> Floats:
    matrix = gram + np.diag(ridge + 1e-11 * gram.diagonal())
    return scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(matrix, check_finite=False), right, False, False
    )
