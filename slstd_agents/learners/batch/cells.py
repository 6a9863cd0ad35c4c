"""What nearby rows of a log say about each other, where a smooth fit to all of them misleads.

A least-squares fit overshoots beside a sharp change in its targets. The max over actions takes
the overshoot for a reward, and on a log no experience ever corrects that.
"""

from typing import cast

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.learners.batch.targets import Targets, arrivals, greedy, of_taken
from slstd_agents.learners.unlogged import logged_actions
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.solution import Solution

_PROBES, _NEIGHBOURS = 3000, 10_000  # rows whose nearest neighbour is sought, and candidates
_DISTANCES = 200_000  # held at once


class Ceilings:
    """Holds the value of each next state down to the best target of the rows that start near it.

    "Near" is in the Voronoi cell of the same kernel centre. Rewards are counted in `unit`s.
    """

    def __init__(
        self, function: LinearFunction, rows: Batch, gamma: float, unit: float = 1.0
    ) -> None:
        self._starts, self._ends = (
            _cells(function, x) for x in (rows.observations, arrivals(rows))
        )
        self._rewards, self._discounts = rows.rewards / unit, gamma * ~rows.terminated
        counts = np.zeros((function.compiled.size, function.actions))
        np.add.at(counts, (self._starts, rows.actions), 1)
        all_tried = counts[:, logged_actions(rows, function.actions)].all(axis=1)
        # One more draw beats the best of n with a chance of 1 / (n + 1). An untried action may too.
        self._doubts = 1 / (1 + all_tried * counts.sum(axis=1))

    def excess(self, targets: Floats) -> Floats:
        """How far each of the rows' one-step targets must come down."""
        held, ceilings = targets.copy(), np.empty(len(self._doubts))
        rows = self._starts, self._ends, self._rewards, self._discounts
        _hold_down(held, *rows, self._doubts, ceilings, tuned.CEILING_PASSES)
        return targets - held


@Kernel
def _hold_down(
    targets: Floats,
    starts: Integers,
    ends: Integers,
    rewards: Floats,
    discounts: Floats,
    doubts: Floats,
    ceilings: Floats,
    passes: int,
) -> None:
    for _ in range(passes):
        best, changed = -np.inf, False
        for cell in range(len(ceilings)):
            ceilings[cell] = -np.inf
        for row in range(len(targets)):
            ceilings[starts[row]] = max(ceilings[starts[row]], targets[row])
        for top in ceilings:
            best = max(best, top)
        for cell, top in enumerate(ceilings):
            ceilings[cell] = top + doubts[cell] * (best - top) if doubts[cell] < 1 else best
        for row in range(len(targets)):
            most = rewards[row] + discounts[row] * ceilings[ends[row]]
            if most < targets[row]:
                targets[row], changed = most, True
        if not changed:
            return


def reweighted(rows: Batch, rough: Solution, gamma: float) -> tuple[Batch, float]:
    """The rows, weighted so that a basis that cannot fit them all fits the close choices.

    A weight falls with the squared errors of `rough` in the row's cell, and with the action's
    regret. Also returns the weighted mean of the squared errors, over the values' variance.
    """
    function, targets = cast(LinearFunction, rough.function), Targets(rows, rough, gamma)
    values = function.values(rough.theta, rows.observations)
    taken, later = of_taken(values, rows), targets.next_values(rough.theta, rows)[1]
    errors = targets.rewards(rows, values) + gamma * later - taken
    best = greedy(values, logged_actions(rows, function.actions), rows.next_masks[:0])[1]
    weights, squares = with_fields(rows, function.actions, ["weights"]).weights, errors**2
    # Noise is no reason to weigh rows: the weights would follow it, and bias the values.
    # Nor is misfit, unless targets pass it on from state to state.
    passed_on = gamma * (1 - rows.terminated.mean())
    if squares.any() and passed_on * _misfit(function, rows, errors) > tuned.CLEAR_MISFIT:
        cells = _cells(function, rows.observations)
        others = np.bincount(cells, squares)[cells] - squares  # so that rare outcomes still count
        variances = (others + np.median(squares)) / np.bincount(cells)[cells]
        # Errors of one size everywhere are mostly noise, and then so are the regrets.
        unevenness = max(1 - np.median(variances) / variances.mean(), 0.0)
        variances += tuned.REGRET_WEIGHT * (unevenness * (best - taken)) ** 2
        ratios = variances / (np.median(variances) or np.inf) + tuned.LEAST_VARIANCE
        ratios = np.minimum(ratios, tuned.MOST_VARIANCE)
        weights = weights * np.exp(np.log(ratios).mean()) / ratios
    noise = np.average(squares, weights=weights) / (best.var() + 1e-30)
    return rows._replace(weights=weights), float(noise)


def _misfit(function: LinearFunction, rows: Batch, errors: Floats) -> float:
    """The share of the squared errors that nearest rows have in common, as they do not noise."""
    stride = max(len(errors) // _PROBES, 2)
    is_probe = np.arange(len(errors)) % stride == 0
    pairs = [np.zeros((2, 0))]
    for action in range(function.actions):
        probes = np.flatnonzero((rows.actions == action) & is_probe)
        others = np.flatnonzero((rows.actions == action) & ~is_probe)[:_NEIGHBOURS]
        if len(others):
            points = function.scaler.transform(rows.observations[others]).T
            nearest = others[_nearest(function, rows.observations[probes], points)]
            pairs.append(np.array([errors[probes], errors[nearest]]))
    own, near = np.hstack(pairs) / (np.abs(errors).max() or 1.0)  # fourth powers could overflow
    products = own * near
    size = (own @ own + near @ near) / 2
    # Two standard errors less, so that a few large errors that meet by chance prove nothing.
    return float((products.sum() - 2 * np.sqrt(products @ products)) / size) if size else 0.0


def _cells(function: LinearFunction, observations: Floats) -> Integers:
    return _nearest(function, observations, function.compiled.matrix)


def _nearest(function: LinearFunction, observations: Floats, points: Floats) -> Integers:
    """For each observation, the nearest column of `points`, which are scaled inputs."""
    nearest, halves = np.empty(len(observations), np.int64), (points**2).sum(axis=0) / 2
    length = max(_DISTANCES // len(halves), 1)
    for start in range(0, len(nearest), length):
        scaled = function.scaler.transform(observations[start : start + length])
        nearest[start : start + length] = (scaled @ points - halves).argmax(axis=1)
    return nearest
