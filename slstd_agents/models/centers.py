"""Where to put a kernel's centres."""

import itertools
import math
from statistics import NormalDist

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, Integers, one_blas_thread
from slstd_agents.compiled.arithmetic import fill
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import scaling as tuned


def even_normal(size: int, count: int, rng: np.random.Generator) -> Floats:
    """Size × count: a standard normal cloud without clumps, from a Kronecker sequence."""
    primes = (n for n in itertools.count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    steps = np.sqrt(list(itertools.islice(primes, size)))
    ranks = ((np.outer(steps, np.arange(count)) + rng.random((size, 1))) % 1).argsort().argsort()
    return np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)])[ranks]


def correlated(cloud: Floats, points: Floats) -> Floats:
    """A size × count cloud, given the correlations of these rows."""
    with one_blas_thread():
        variances, axes = np.linalg.eigh(np.corrcoef(points.T))
        return axes * np.sqrt(np.maximum(variances, tuned.THINNEST_CLOUD)) @ axes.T @ cloud


def far_apart(points: Floats, draws: Floats) -> Integers:
    """A row for each uniform draw, by k-means++ seeding (Arthur and Vassilvitskii, 2007)."""
    picked, nearest = np.empty(len(draws), np.int64), np.full(len(points), limits.MAGNITUDE)
    _pick(points.T.copy(), draws, nearest, np.empty(len(points)), picked)
    return picked


@Kernel
def _pick(
    columns: Floats, draws: Floats, nearest: Floats, distances: Floats, picked: Integers
) -> None:
    total = len(nearest) * nearest[0]
    for turn in range(len(draws)):
        choice, rest = 0, draws[turn] * total - nearest[0]
        while rest > 0 and choice < len(nearest) - 1:
            choice += 1
            rest -= nearest[choice]
        picked[turn] = choice
        fill(distances, 0.0)
        for k in range(len(columns)):
            along, center = columns[k], columns[k, choice]
            for i in range(len(distances)):
                distances[i] += (along[i] - center) ** 2
        total = 0.0
        for i in range(len(nearest)):
            nearest[i] = distances[i] if distances[i] < nearest[i] else nearest[i]
            total += nearest[i]
