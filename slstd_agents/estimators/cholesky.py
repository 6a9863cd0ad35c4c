"""O(p²) operations on the upper Cholesky factor of a covariance."""

import math

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import dot, fill
from slstd_agents.compiled.kernels import jitable

# Numbers in the widest vector register. Loops over a multiple of it have no slow remainder.
_VECTOR_WIDTH = 8


@jitable
def solve_slope(root: Floats, odd: Floats, slope: Floats) -> None:
    """The slope (29), which is root⁻¹·odd: no inverse (31) is ever kept."""
    # In blocks, so that the long sums of a block need not wait for one another.
    for stop in range(len(odd), 0, -_VECTOR_WIDTH):
        start = max(stop - _VECTOR_WIDTH, 0)
        for j in range(start, stop):
            slope[j] = odd[j] - dot(slope[stop:], root[j, stop:])
        for j in range(stop - 1, start - 1, -1):
            slope[j] /= root[j, j]
            for above in range(start, j):
                slope[above] -= root[above, j] * slope[j]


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
        start = max(j - (j - len(odd)) % _VECTOR_WIDTH, 0)  # both are zero before j, and stay so
        row, tail = root[j, start:], cross[start:]
        for i in range(len(row)):
            old = row[i]
            row[i] = shrink * old - pull * tail[i]
            tail[i] += part * old
    return variance
