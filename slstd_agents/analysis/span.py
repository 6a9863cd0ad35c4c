"""Weighted least squares that separates rank from units and from how rare a state is."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from slstd_agents.arrays import Floats, Integers

# A singular value under this share of the terms that made it is rounding noise.
NOISE = 1e-13


class Fit(NamedTuple):
    weights: Floats  # the shortest of the best
    free: Floats  # columns: the directions in which the weights can move and stay as good


def column_sizes(matrix: Floats) -> Floats:
    sizes = np.linalg.norm(matrix, axis=0)
    return np.where(sizes > 0, sizes, 1.0)


def graded_qr(matrix: Floats, mode: str) -> tuple[Floats, Floats, Integers]:
    """Pivoted QR with the largest rows first, which keeps the small rows accurate."""
    order = np.argsort(-np.abs(matrix).max(axis=1, initial=0), kind="stable")
    orthogonal, triangle, pivots = qr(matrix[order], mode=mode, pivoting=True)
    return orthogonal[np.argsort(order)], triangle, pivots


class Span:
    """The functions `matrix @ weights`, on the states to which `distribution` gives weight.

    `row_space` and `null_space` are orthonormal bases of the weights that do and do not change
    such a function. `coordinates` is the basis of `row_space` whose functions are orthonormal.
    `magnitude` bounds the terms of a `matrix` whose entries are differences.
    """

    def __init__(
        self, matrix: Floats, distribution: Floats, magnitude: Floats | None = None
    ) -> None:
        self.visited = distribution > 0
        rows = matrix[self.visited]
        sizes = column_sizes(rows if magnitude is None else magnitude[self.visited])
        functions, singular_values, _ = np.linalg.svd(rows / sizes, full_matrices=False)
        self.rank = int((singular_values > NOISE * singular_values.max(initial=1)).sum())
        functions = functions[:, : self.rank]
        directions = graded_qr(rows.T, "full")[0]
        self.row_space, self.null_space = np.hsplit(directions, [self.rank])
        self.coordinates = self.row_space @ np.linalg.inv(functions.T @ (rows @ self.row_space))
        # With as many functions as states the fit is exact, whatever the weighting.
        self._projector = functions.T
        if 0 < self.rank < len(rows):
            root = np.sqrt(distribution[self.visited])
            orthogonal, triangle, pivots = graded_qr(root[:, None] * functions, "economic")
            self._projector = np.linalg.solve(triangle, orthogonal.T * root)[np.argsort(pivots)]

    def project(self, targets: Floats) -> Floats:
        """The coordinates of the weighted projection of `targets`, a vector or columns."""
        return self._projector @ targets[self.visited]

    def least_squares(self, target: Floats) -> Fit:
        """The weights whose function is nearest to `target`."""
        return Fit(self.coordinates @ self.project(target), self.null_space)

    def fixed_point(self, matrix: Floats, target: Floats) -> Fit | None:
        """The weights for which `matrix @ weights − target` projects to 0.

        None if there are none in `row_space`, where a learner that starts from zero stays.
        """
        system, wanted = self.project(matrix @ self.coordinates), self.project(target)
        left, singular_values, right = np.linalg.svd(system)
        kept = singular_values > NOISE * singular_values.max(initial=1)
        if np.linalg.norm(left[:, ~kept].T @ wanted) > 1e-9 * np.abs(target).max():
            return None
        inverse = self.coordinates @ (right[kept].T / singular_values[kept]) @ left[:, kept].T
        weights = inverse @ wanted
        # Weights are free along the system's null space, and along the span's if others make up
        # for the change in `matrix @ weights`.
        flat = np.linalg.qr(self.coordinates @ right[~kept].T)[0]
        compensated = self.null_space - inverse @ self.project(matrix @ self.null_space)
        return Fit(weights - flat @ (flat.T @ weights), np.hstack([flat, compensated]))
