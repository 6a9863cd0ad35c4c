"""Linear-quadratic regulators, from a statistical linearisation of the transitions."""

from collections.abc import Iterator

import numpy as np
import scipy.stats

from slstd_agents.arrays import Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.network import Network, new_law, standardizing_gain
from slstd_agents.learners.planning.world import Experience

_ROWS, _DOUBLINGS = 4_000, 14


def regulators(
    data: Experience, gamma: float, *, is_discrete: bool, sharpnesses: tuple[int, ...] = (0, 6)
) -> Iterator[Network]:
    """Candidates, fitted to all recent rows or mostly to the best of them.

    Where episodes can end, further ones also pay for leaving the usual states.
    """
    rows = np.flatnonzero(~data.terminated)[-_ROWS:]
    points = data.inputs[:, rows].astype(np.float64).T
    sensors, size = len(data.states), points.shape[1]
    if len(rows) < 2 * size:
        return
    rewards = data.rewards[rows].astype(np.float64)
    ranks = scipy.stats.rankdata(rewards) / len(rows)
    for sharpness in sharpnesses if np.ptp(rewards) else (0,):
        weights = ranks**sharpness / np.sum(ranks**sharpness)
        center = weights @ points
        spread = np.sqrt(weights @ np.square(points - center))
        gain = standardizing_gain(center, spread)
        line = np.c_[(points - center) * gain, np.ones(len(rows))]
        after = (data.next_states[:, rows].T - center[:sensors]) * gain[:sensors]
        dynamics = _least_squares(line, after, weights).T
        cost = _convex_cost(line, -rewards / (rewards.std() or 1.0), weights)
        for caution in (0.0, 0.1, 10.0) if data.terminated.any() else (0.0,):
            effort = 0.1 * caution + (0.1 if is_discrete else 1e-6)
            extra = np.diag(np.r_[np.full(sensors, caution), np.full(size - sensors, effort), 0])
            law = _solve_riccati(dynamics, cost + extra, gamma) * spread[sensors:, None]
            gains = law[:, :-1] * gain[:sensors]
            bias = center[sensors:] + law[:, -1] - gains @ center[:sensors]
            if np.abs(np.c_[gains, bias]).max() < 1e20:
                yield new_law(gains, bias)


def _least_squares(features: Floats, targets: Floats, weights: Floats) -> Floats:
    weighted = features.T * weights
    gram = weighted @ features + 1e-9 * np.eye(len(weighted))
    return np.asarray(np.linalg.solve(gram, weighted @ targets), np.float64)


def _convex_cost(line: Floats, costs: Floats, weights: Floats) -> Floats:
    """The matrix C for which x·C·x fits the costs, where x ends in a 1."""
    size = line.shape[1]
    left, right = np.triu_indices(size)
    if size > tuned.REWARD_PRODUCTS or len(costs) < 1.2 * len(left):
        kept = (left == right) | (right == size - 1)
        kept |= (right < tuned.LEADING_PRODUCTS) & (size > tuned.REWARD_PRODUCTS)
        left, right = left[kept], right[kept]
    matrix = np.zeros((size, size))
    matrix[left, right] = _least_squares(line[:, left] * line[:, right], costs, weights)
    matrix = (matrix + matrix.T) / 2
    values, vectors = np.linalg.eigh(matrix[:-1, :-1])
    matrix[:-1, :-1] = vectors * np.maximum(values, 0) @ vectors.T
    return matrix


def _solve_riccati(dynamics: Floats, cost: Floats, gamma: float) -> Floats:
    """The best controls as an affine function of the state, by the doubling algorithm.

    Unlike a Schur method it needs no stabilising solution to exist, which a rough fit may lack.
    """
    sensors, size = dynamics.shape
    x, u = np.r_[:sensors, size - 1], np.arange(sensors, size - 1)
    step = np.sqrt(min(gamma, 0.999)) * np.vstack([dynamics, np.eye(size)[-1]])
    A, B, Q, R, S = (
        step[:, x],
        step[:, u],
        cost[np.ix_(x, x)],
        cost[np.ix_(u, u)],
        cost[np.ix_(u, x)],
    )
    direct = np.linalg.solve(R, S)
    F, G, P = A - B @ direct, B @ np.linalg.solve(R, B.T), Q - S.T @ direct
    with np.errstate(all="ignore"):
        try:
            for _ in range(_DOUBLINGS):
                inverse = np.linalg.inv(np.eye(len(x)) + G @ P)
                F, G, P = F @ inverse @ F, G + F @ inverse @ G @ F.T, P + F.T @ P @ inverse @ F
            return -np.linalg.solve(R + B.T @ P @ B, S + B.T @ P @ A)
        except np.linalg.LinAlgError:
            return np.full_like(S, np.nan)
