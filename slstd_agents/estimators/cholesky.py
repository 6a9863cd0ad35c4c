"""O(p²) operations on the upper Cholesky factor of a covariance."""

import math

from slstd_agents.arrays import Floats, dot, fill
from slstd_agents.compiling import jitable


@jitable
def solve_slope(root: Floats, odd: Floats, slope: Floats) -> None:
    """The slope (29), which is root⁻¹·odd: no inverse (31) is ever kept."""
    for j in range(len(odd) - 1, -1, -1):
        slope[j] = (odd[j] - dot(root[j, j + 1 :], slope[j + 1 :])) / root[j, j]


@jitable
def downdate(root: Floats, odd: Floats, noise: float, cross: Floats) -> float:
    """The covariance update (30). Returns noise + ‖odd‖², and leaves (27) in `cross`.

    This is Carlson's form. It scales each diagonal entry by a ratio of positive sums, so the
    factor stays positive whatever the rounding.
    """
    fill(cross, 0.0)
    variance = noise
    for j in range(len(odd) - 1, -1, -1):
        part = odd[j]
        if part == 0.0:
            continue
        before, variance = variance, variance + part * part
        shrink = math.sqrt(before / variance)
        pull = part * shrink / before
        row, tail = root[j, j:], cross[j:]
        for i in range(len(row)):
            old = row[i]
            row[i] = shrink * old - pull * tail[i]
            tail[i] += part * old
    return variance
