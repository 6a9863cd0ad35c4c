"""The controller behind a log, and what least squares can tell of the log with lines alone."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.defaults import logs as tuned
from slstd_agents.defaults import planner
from slstd_agents.learners.planning.fitting import (
    cauchy_weights,
    fit_regression,
    held_out,
    ridge_solution,
)
from slstd_agents.learners.planning.gradients import with_head
from slstd_agents.learners.planning.network import (
    Network,
    Singles,
    new_law,
    new_network,
    standardizing_gain,
)
from slstd_agents.learners.planning.world import Experience


class LoggedLaw(NamedTuple):
    law: Network  # for discrete actions, of each one's probability
    noise: Floats  # the robust deviation of each logged control from the law
    is_noisy: bool  # whether any of those is more than the least
    explained: float  # the share of the controls' variance


def robust_deviation(errors: np.ndarray) -> Floats:
    """Of each row. Unlike a median, it sees noise that is there in a third of the steps."""
    return np.asarray(np.quantile(np.abs(errors), 0.8, axis=1) / 1.28, np.float64)


def fit_line(
    inputs: Singles, targets: Singles, *, is_robust: bool = True, is_sparse: bool = False
) -> Network:
    center = inputs.mean(axis=1, dtype=np.float64)
    gain = standardizing_gain(center, inputs.std(axis=1, dtype=np.float64))
    features = np.vstack([(inputs.T - center).T * gain[:, None], np.ones(inputs.shape[1])])
    ridge, wanted = np.full(len(features), 1e-9 * inputs.shape[1]), targets.astype(np.float64)
    roots = np.ones(inputs.shape[1])
    for _ in range(3 * is_robust):
        roots = np.sqrt(cauchy_weights(features, wanted, ridge, planner.DYNAMICS.outlying, roots))
    weighted = features * roots
    if is_sparse:
        gain *= (is_kept := _needed(weighted, wanted * roots, ridge))[:-1]
        weighted *= is_kept[:, None]
    weights = ridge_solution(weighted @ weighted.T, weighted @ (wanted * roots).T, ridge).T
    gains = weights[:, :-1] * gain
    return new_law(gains, weights[:, -1] - gains @ center)


def _needed(features: Floats, targets: Floats, ridge: Floats) -> Flags:
    """Backward elimination, from the last input to the first.

    With no noise, old moves can stand in for the error in a controller's law. Such a copy fits the
    log, but does nothing when it starts from rest.
    """
    gram, right, count = features @ features.T, features @ targets.T, targets.shape[1]

    def variances(is_kept: Flags) -> Floats:
        weights = ridge_solution(gram[np.ix_(is_kept, is_kept)], right[is_kept], ridge[is_kept])
        return (np.square(targets).sum(axis=1) - (weights * right[is_kept]).sum(axis=0)) / count

    is_kept = np.ones(len(gram), np.bool_)
    most = np.abs(variances(is_kept)) * (1 + 2 * len(gram) / count)
    most += np.square(tuned.LEAST_NOISE * targets.std(axis=1))
    for index in reversed(range(len(gram) - 1)):
        is_kept[index] = False
        is_kept[index] = (variances(is_kept) > most).any()
    return is_kept


def idle_levels(data: Experience) -> Flags:
    """The slow sensors, if the changes of state do not depend on them.

    Under an unmeasured load, a set point, a reading and a valve's position say nothing of the
    next change. A model that ignores them gives a law with integral action, and no offset.
    """
    moves = ~data.terminated
    inputs, changes = data.inputs[:, moves], (data.next_states - data.states)[:, moves]
    if moves.sum() < 10 * len(inputs):
        return np.zeros(len(changes), np.bool_)
    is_level: Flags = changes.var(axis=1) < tuned.SLOW_LEVEL * data.states.var(axis=1)
    seen = np.r_[~is_level, np.ones(len(data.controls), np.bool_)]
    with_them, without = (
        (fit_line(each, changes, is_robust=False)(each) - changes).std(axis=1)
        for each in (inputs, inputs[seen])
    )
    rounding = planner.EXACT * changes.std(axis=1)
    return is_level & (without <= tuned.NEEDED * with_them + rounding).all()


def jumpy_sensors(data: Experience) -> Flags:
    """Those that mostly stand still, as a set point does."""
    changes = data.next_states - data.states
    return np.asarray((robust_deviation(changes) == 0) & changes.any(axis=1))


def without_jumps(data: Experience) -> Experience:
    """With only the usual changes of the `jumpy_sensors`.

    The other sensors keep every row, since large signals show the plant best.
    """
    changes = data.next_states - data.states
    is_jumpy = jumpy_sensors(data)
    if not is_jumpy.any() or data.terminated.any():
        return data
    after, inputs = data.next_states.copy(), data.inputs
    line = fit_line(inputs, changes[is_jumpy])
    after[is_jumpy] = data.states[is_jumpy] + line(inputs)
    return data._replace(next_states=after)


def fit_logged_law(data: Experience, is_discrete: bool, rng: np.random.Generator) -> LoggedLaw:
    """A line, unless a network that is shaped as an actor fits far better."""
    states, controls = data.states, data.controls
    is_free = (np.abs(controls) < 1 - 1e-6).all(axis=0)  # a limit hides the law
    if is_discrete or is_free.mean() < 0.2:
        is_free[:] = True

    def errors(law: Network) -> Singles:
        return law(states).clip(-1, 1) - controls

    line = fit_line(
        states[:, is_free], controls[:, is_free], is_robust=not is_discrete, is_sparse=True
    )
    blank = new_network(len(states), len(controls), planner.WIDTH, rng)
    network, unseen = fit_regression(
        blank, states, controls, planner.MODEL_STEPS, rng, planner.REWARD
    )
    law, rounding = line, tuned.LEAST_NOISE * controls.std(axis=1)
    misses = np.sqrt(np.square(errors(line)).mean())
    if is_discrete or (unseen.size and unseen.std() < tuned.NONLINEAR * misses):
        law = with_head(network, np.c_[network.readout, network.readout_bias])
    # What either fit can predict is no noise.
    noise = np.minimum(*(robust_deviation(errors(each)[:, is_free]) for each in (line, network)))
    # Each share is less what chance alone could give.
    variance, count = controls.var(axis=1).mean() + 1e-30, len(is_free)
    explained = 1 - misses**2 / variance - (2 * len(states) + 10) / count
    if unseen.size:
        usual = controls[:, held_out(count)][:, : unseen.shape[1]] - controls.mean(
            axis=1, keepdims=True
        )
        share = 1 - np.square(unseen).mean() / (np.square(usual).mean() + 1e-30)
        explained = max(explained, share - 1 / np.sqrt(unseen.shape[1]))
    return LoggedLaw(
        law, np.maximum(noise, rounding) + 1e-30, bool((noise > rounding).any()), float(explained)
    )


def instrumented(
    change: Network, data: Experience, errors: Singles, logged: LoggedLaw, following: Integers
) -> Network:
    """The dynamics, corrected by instrumental variables: older states, and the actions' noise.

    A controller feeds its sensors' noise back, so least squares can take the controller's own law
    for the plant's response. The instruments do not know of recent noise in the sensors.
    """
    rows = [np.arange(len(following))]
    for _ in range(tuned.INSTRUMENT_AGE):
        goes_on = following[rows[-1]] >= 0
        rows = [each[goes_on] for each in (*rows, following[rows[-1]])]
    rows = [each[~data.terminated[rows[-1]]] for each in rows]
    noise, now = data.controls - logged.law(data.states).clip(-1, 1), rows[-1]
    older = np.vstack([data.states[:, rows[0]], *(noise[:, each] for each in rows)])
    if len(now) < 10 * len(older):
        return change
    inputs = (data.inputs[:, now].T - change.center).astype(np.float64) * change.gain
    inputs = np.c_[inputs, np.ones(len(now))]
    foreseen = fit_line(older, inputs.T.astype("f"), is_robust=False)(older).astype(np.float64)
    # A k-class estimate: where the instruments are weak, least squares stands.
    gram = foreseen @ foreseen.T + tuned.WEAK_INSTRUMENT * inputs.T @ inputs
    shift = ridge_solution(gram, foreseen @ errors[:, now].T, np.full(len(gram), 1e-9 * len(now))).T
    shift[robust_deviation(errors) <= 0.1 * errors.std(axis=1)] = 0  # it would only follow jumps
    readout = change.readout.copy()
    readout[:, : len(gram) - 1] += shift[:, :-1]
    return change._replace(
        readout=readout, readout_bias=change.readout_bias + shift[:, -1].astype("f")
    )
