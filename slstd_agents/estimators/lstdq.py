"""The sums of LSTD-Q (Lagoudakis and Parr, 2003), kept current as the policy changes.

φ(s, a) is zero outside a's block, so each row adds to one block of each matrix. Rows are taken in
chunks, and memory grows with them only as the log itself does.
"""

from collections.abc import Callable, Iterator

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.estimators.least_squares import add_grams

Features = Callable[[Integers | slice], Floats]  # of the rows with these numbers
_CHUNK = 4096


def chunks(rows: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, rows, _CHUNK))


class Design:
    """The φ(s, a) and the weight of every row. `shape` is actions × features."""

    def __init__(
        self, features: Features, taken: Integers, weights: Floats, shape: tuple[int, int]
    ) -> None:
        self.features, self.taken, self.shape = features, taken, shape
        self.weights = weights if len(weights) else np.ones(len(taken))
        self.grams = np.zeros((*shape, shape[1]))
        for part in chunks(len(taken)):
            add_grams(self.grams, features(part), taken[part], self.weights[part])

    def sum(self, targets: np.ndarray) -> Floats:
        """Σ weight·target·φ(s, a)."""
        total, counted = np.zeros(self.shape), np.flatnonzero(targets)
        for part in chunks(len(counted)):
            rows = counted[part]
            by_action = np.equal.outer(np.arange(len(total)), self.taken[rows])
            total += (by_action * (self.weights[rows] * targets[rows])) @ self.features(rows)
        return total


class PolicyProducts:
    """Σ weight·φ(s, a)·φ(x, π(x))ᵀ, where x is each row's next state or its own.

    A new policy costs only the rows whose action changes, which are few after the first ones.
    """

    def __init__(self, design: Design, features: Features) -> None:
        self._design, self._features = design, features
        self._policy = np.full(len(design.taken), -1)
        self._blocks = np.zeros(design.shape * 2)
        self.matrix = self._blocks.reshape(design.shape[0] * design.shape[1], -1)
        self.sums = np.zeros(design.shape)  # Σ weight·φ(x, π(x))

    def follow(self, policy: Integers) -> int:
        """Take an action for each row, or −1 to leave it out. Returns how many changed."""
        design, changed = self._design, np.flatnonzero(policy != self._policy)
        changed = changed[np.argsort(design.taken[changed].astype(np.int16), kind="stable")]
        for part in chunks(len(changed)):
            rows = changed[part]
            left, taken = design.features(rows), design.taken[rows]
            right = self._features(rows) * design.weights[rows, None]
            self._add(left, taken, right, policy[rows], 1.0)
            self._add(left, taken, right, self._policy[rows], -1.0)
        self._policy = policy
        return len(changed)

    def _add(
        self, left: Floats, taken: Integers, right: Floats, chosen: Integers, sign: float
    ) -> None:
        actions = len(self._blocks)
        blocks = np.where(chosen < 0, -1, taken * actions + chosen)
        for block in np.flatnonzero(np.bincount(blocks + 1)[1:]).tolist():
            rows, (action, choice) = np.flatnonzero(blocks == block), divmod(block, actions)
            part = right[rows]
            self._blocks[action, :, choice] += sign * (left[rows].T @ part)
            self.sums[choice] += sign * part.sum(axis=0)
