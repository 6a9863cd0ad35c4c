"""The vector arithmetic that compiled code is built from."""

import math

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable

_COSH_SERIES = tuple(1 / math.factorial(n) for n in range(10, -1, -2))
_SINH_SERIES = tuple(1 / math.factorial(n) for n in range(11, 0, -2))
_SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(10, -1, -1))
_LOG_2 = math.log(2)


@jitable
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jitable
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@jitable
def set_scaled(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = factor * source[i]


@jitable
def fill(target: Floats, value: float) -> None:
    for i in range(len(target)):
        target[i] = value


# The C library's exp, tanh and cos take one number at a time. These have no branch or call, so
# loops over them vectorise. Their absolute error is about 1e-14.


@jitable
def bounded_exp(x: float) -> float:
    """exp(x) with x held within ±80, which keeps slow subnormal numbers out of later sums."""
    x = -80.0 if x < -80.0 else x
    x = 80.0 if x > 80.0 else x
    power = np.floor(x * (1 / _LOG_2) + 0.5)
    rest = x - power * _LOG_2
    even = odd = 0.0  # two short chains of dependent steps finish sooner than one long one
    for n in range(len(_COSH_SERIES)):
        even = even * (rest * rest) + _COSH_SERIES[n]
        odd = odd * (rest * rest) + _SINH_SERIES[n]
    scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return (even + rest * odd) * scale


@jitable
def tanh(x: float) -> float:
    return 1.0 - 2.0 / (bounded_exp(2.0 * x) + 1.0)


@jitable
def cos(x: float) -> float:
    turns = x * (1 / math.tau)
    angle = math.tau * (0.25 - abs(turns - np.floor(turns + 0.5)))
    series = 0.0
    for coefficient in _SINE_SERIES:
        series = series * (angle * angle) + coefficient
    return series * angle
