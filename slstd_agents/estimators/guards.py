"""What to do when the denominator of sLSTD's gain (20) is small. The paper does not say.

M is not symmetric, so the denominator can be zero or negative. As a share of the noise variance,
"skip" drops an update under 0.1, and "floor" raises the denominator to 1. "singular" drops only an
update that would divide by zero, and so keeps Theorem 1.
"""

import math

from slstd_agents.compiled.kernels import jitable

GUARDS = ("skip", "floor", "singular")
_SKIP, _FLOOR = range(2)


@jitable
def guarded(guard: int, denominator: float, noise: float) -> float:
    """The denominator to use, which is infinite for an update that is dropped."""
    if guard == _FLOOR:
        return max(denominator, noise)
    is_small = guard == _SKIP and denominator < 0.1 * noise
    return math.inf if is_small or abs(denominator) < 1e-9 * noise else denominator
