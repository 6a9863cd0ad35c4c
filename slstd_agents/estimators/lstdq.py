"""The matrices of LSTD-Q (Lagoudakis and Parr, 2003), kept current as the policy changes."""

from collections.abc import Callable

import numpy as np

from slstd_agents.arrays import Floats, Integers

Features = Callable[[Integers | slice], Floats]  # of the rows with these numbers
_CHUNK = 4096


class PolicyProducts:
    """Σ weight·φ(s, a)·φ(x, π(x))ᵀ over rows, where x is the row's next state or its own.

    φ(s, a) is zero outside a's block, so each row adds to one block. A new policy costs only the
    rows whose action changes, which are few after the first iterations.
    """

    def __init__(
        self,
        left: Features,
        right: Features,
        taken: Integers,
        weights: Floats,
        shape: tuple[int, int],
    ) -> None:
        self._left, self._right, self._taken, self._weights = left, right, taken, weights
        self._policy = np.full(len(taken), -1)
        self._blocks = np.zeros((*shape, *shape))
        self.matrix = self._blocks.reshape(shape[0] * shape[1], -1)
        self.right_sums = np.zeros(shape)  # Σ weight·φ(x, π(x))

    def follow(self, policy: Integers) -> int:
        """Take an action for each row, or −1 at a terminal state. Returns how many changed."""
        changed = np.flatnonzero(policy != self._policy)
        changed = changed[np.argsort(self._taken[changed].astype(np.int16), kind="stable")]
        for start in range(0, len(changed), _CHUNK):
            rows = changed[start : start + _CHUNK]
            right = self._right(rows) * self._weights[rows, None]
            left, taken = self._left(rows), self._taken[rows]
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
            self.right_sums[choice] += sign * part.sum(axis=0)
