"""Weighted least squares that separates rank from units and from how rare a state is."""

import numpy as np

# A singular value under this share of the terms that made it is rounding noise.
NOISE = 1e-13


def column_sizes(matrix: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(matrix, axis=0)
    return np.where(sizes > 0, sizes, 1.0)


def graded_qr(matrix: np.ndarray, mode: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pivoted QR with the largest rows first, which keeps the small rows accurate."""
    from scipy.linalg import qr

    order = np.argsort(-np.abs(matrix).max(axis=1, initial=0), kind="stable")
    orthogonal, triangle, pivots = qr(matrix[order], mode=mode, pivoting=True)
    return orthogonal[np.argsort(order)], triangle, pivots


class Span:
    """The functions `matrix @ weights`, on the states to which `distribution` gives weight.

    `seen` and `unseen` are orthonormal bases of the weights that do and do not change such a
    function. `coordinates` spans `seen` and maps to functions that are orthonormal themselves.
    `magnitude` bounds the terms of a `matrix` whose entries are differences.
    """

    def __init__(
        self, matrix: np.ndarray, distribution: np.ndarray, magnitude: np.ndarray | None = None
    ) -> None:
        self.visited = distribution > 0
        rows = matrix[self.visited]
        sizes = column_sizes(rows if magnitude is None else magnitude[self.visited])
        functions, strengths, _ = np.linalg.svd(rows / sizes, full_matrices=False)
        self.rank = int((strengths > NOISE * strengths.max(initial=1)).sum())
        functions = functions[:, : self.rank]
        directions = graded_qr(rows.T, "full")[0]
        self.seen, self.unseen = directions[:, : self.rank], directions[:, self.rank :]
        self.coordinates = self.seen @ np.linalg.inv(functions.T @ (rows @ self.seen))
        # With as many functions as states the fit is exact, whatever the weighting.
        self._fit = functions.T
        if 0 < self.rank < len(rows):
            root = np.sqrt(distribution[self.visited])
            orthogonal, triangle, pivots = graded_qr(root[:, None] * functions, "economic")
            self._fit = np.linalg.solve(triangle, orthogonal.T * root)[np.argsort(pivots)]

    def project(self, targets: np.ndarray) -> np.ndarray:
        """The coordinates of the weighted projection of `targets`, a vector or columns."""
        return self._fit @ targets[self.visited]

    def least_squares(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shortest weights that fit `target` best, and the directions that fit as well."""
        return self.coordinates @ self.project(target), self.unseen

    def fixed_point(
        self, images: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Weights for which `images @ weights − target` projects to 0, and their free directions.

        None if there are no such weights in `seen`, where a learner that starts from zero stays.
        """
        system, wanted = self.project(images @ self.coordinates), self.project(target)
        left, strengths, right = np.linalg.svd(system)
        kept = strengths > NOISE * strengths.max(initial=1)
        if np.linalg.norm(left[:, ~kept].T @ wanted) > 1e-9 * np.abs(target).max():
            return None
        inverse = self.coordinates @ (right[kept].T / strengths[kept]) @ left[:, kept].T
        weights = inverse @ wanted
        flat = np.linalg.qr(self.coordinates @ right[~kept].T)[0]
        carried = self.unseen - inverse @ self.project(images @ self.unseen)
        return weights - flat @ (flat.T @ weights), np.hstack([flat, carried])
