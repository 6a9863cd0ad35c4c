"""Anderson's acceleration of a fixed-point iteration θ ← θ + change."""

from collections import deque

import numpy as np

from slstd_agents.arrays import Floats

_MEMORY = 10


class Anderson:
    """Mixes the latest iterates so that their changes cancel as far as they can."""

    def __init__(self) -> None:
        self._history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_MEMORY)
        self._size = np.inf

    def advance(self, theta: Floats, change: Floats, gradient: Floats) -> Floats:
        """The next θ. A change's squared size is change·gradient."""
        size = np.vdot(change, gradient)
        if size > 2 * self._size and len(self._history) > 1:
            # The max is not linear, and the mixture overshot: take the plain step instead.
            plain = self._history[-1][0].reshape(theta.shape)
            self._history.clear()
            return plain
        self._size = size
        self._history.append(((theta + change).ravel(), change.ravel(), gradient.ravel()))
        images, changes, gradients = map(np.array, zip(*self._history, strict=True))
        products = changes @ gradients.T / size
        products += 1e-6 * np.eye(len(products))
        mixture = np.linalg.lstsq(products, np.ones(len(products)))[0]
        return (mixture @ images / mixture.sum()).reshape(theta.shape)
