"""The regression that each of FittedQ's iterations solves, within a fixed amount of memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.estimators.least_squares import (
    SharedRidge,
    add_grams,
    add_rows,
    unit_free_penalty,
)
from slstd_agents.estimators.returns import Backup, Graph, sweep
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.trajectories import successors
from slstd_agents.learners.batch.cells import Ceilings
from slstd_agents.models.linear import LinearFunction

CACHE_BYTES = 280_000_000  # features beyond this are computed again in every sweep
_BLOCK_NUMBERS = 2_000_000


def prior_penalty(function: LinearFunction, features: Iterable[Floats], usual: Floats) -> Floats:
    """`usual`, or for features in the user's units, one that follows their range in the data."""
    parts = features if function.basis.in_user_units else ()
    extremes = [end for part in parts for end in (part.min(axis=0), part.max(axis=0))]
    return unit_free_penalty(np.array(extremes)) if extremes else usual


class Block:
    """Neighbouring rows, the states that they visit, and perhaps those states' features."""

    def __init__(self, rows: Batch, weights: Floats, unit: float) -> None:
        arrivals = successors(rows)
        loose = np.flatnonzero((arrivals < 0) & ~rows.terminated)
        arrivals[loose] = len(arrivals) + np.arange(len(loose))
        masks = rows.next_masks[:0] if rows.next_masks.all() else rows.next_masks
        self.graph = Graph(rows.actions, rows.rewards / unit, weights, arrivals, masks)
        self.rows, self.loose = rows, loose
        self.features: np.ndarray | None = None

    def states(self) -> Floats:
        return np.vstack([self.rows.observations, self.rows.next_observations[self.loose]])


class Regression:
    """Weighted ridge regression on the rows' features, with rewards counted in `unit`s."""

    def __init__(
        self,
        function: LinearFunction,
        rows: Batch,
        weights: Floats,
        *,
        ridge: float,
        shared: float,
        unit: float = 1.0,
        ceilings: Ceilings | None = None,
    ) -> None:
        self._ceilings = ceilings
        self.function, self.rows, width = function, len(weights), function.head_width
        self._blocks: list[Block] = []
        grams, room = np.zeros((function.actions, width, width)), CACHE_BYTES
        length = _BLOCK_NUMBERS // max(width, function.actions, function.observations.size)
        for start in range(0, len(weights), length):
            part = slice(start, start + length)
            block = Block(rows.rows(part), weights[part], unit)
            features = self._features(block)
            add_grams(grams, features, block.graph.actions, block.graph.weights)
            room -= features.nbytes
            block.features = features if room >= 0 else None
            self._blocks.append(block)
        usual = function.basis.anchored_precision(function.compiled)
        penalty = prior_penalty(function, map(self._features, self._blocks), usual)
        self.ridge = SharedRidge(grams, ridge * penalty, shared)

    def _features(self, block: Block, rows: Integers | slice = slice(None)) -> np.ndarray:
        if block.features is not None:
            return block.features[rows]
        return self.function.features(block.states()[rows], self.function.basis.storage)

    def _parts(self) -> Iterator[tuple[Graph, np.ndarray]]:
        return ((block.graph, self._features(block)) for block in self._blocks)

    def fit(self, targets: Floats) -> Floats:
        """The θ whose values of the rows' actions come nearest to `targets`."""
        right, start = np.zeros((self.function.actions, self.function.head_width)), 0
        for graph, features in self._parts():
            stop = start + len(graph.actions)
            add_rows(right, features, graph.actions, graph.weights * targets[start:stop])
            start = stop
        return self.ridge.solve(right)

    def gradient(self, theta: Floats, backup: Backup) -> tuple[Floats, float, float]:
        """The descent direction toward θ's own targets, and the two sums of `sweep`."""
        gradient, sums = -self.ridge.shrinkage(theta), np.zeros(2)
        targets = []
        for graph, features in self._parts():
            values, returns = np.empty((len(features), len(theta))), np.empty(len(features))
            sums += sweep(backup, graph, features, theta, values, returns, gradient)
            targets.append(returns[: len(graph.actions)])
        if self._ceilings is not None:
            self._lower_targets(gradient, self._ceilings.excess(np.concatenate(targets)))
        return gradient, sums[0], sums[1]

    def _lower_targets(self, gradient: Floats, excess: Floats) -> None:
        for block in self._blocks:
            actions, weights = block.graph.actions, block.graph.weights
            part, excess = excess[: len(actions)], excess[len(actions) :]
            rows = np.flatnonzero(part)
            add_rows(gradient, self._features(block, rows), actions[rows], -(weights * part)[rows])
