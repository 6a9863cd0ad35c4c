"""Checks of the arrays that users bring, and the limits on their size."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

MAX_STATES = 5_000
MAX_FEATURES = 5_000
# Probabilities may miss a sum of 1 by this much, as float32 or six decimals do.
SUM_TOLERANCE = 1e-5


def check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            f"exact analysis takes at most {limit:,} {what}, got {count:,}; "
            "estimate the values from samples with slstd_agents.prediction.LSTD instead"
        )


def checked_gamma(gamma: float) -> float:
    if not (isinstance(gamma, Real) and 0 <= float(gamma) <= 1):
        raise ValueError(f"gamma must be a number from 0 to 1, got {gamma!r}")
    return float(gamma)


def numbers(name: str, value: ArrayLike) -> np.ndarray:
    if hasattr(value, "toarray"):  # SciPy's sparse matrices
        check_size(max(np.shape(value)), MAX_STATES, "states")
        value = value.toarray()
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error


def finite(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    array = numbers(name, value)
    if array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {expected}, got {array.shape}")
    refuse_entries(name, array, ~np.isfinite(array), "must be finite")
    return array


def refuse_entries(name: str, array: np.ndarray, wrong: np.ndarray, rule: str) -> None:
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        raise ValueError(f"{name} {rule}, but {name}{list(map(int, index))} is {array[index]}")


def stochastic(name: str, value: ArrayLike, shape: tuple[int, int], advice: str = "") -> np.ndarray:
    matrix = finite(name, value, shape)
    refuse_entries(name, matrix, matrix < 0, "is not stochastic: it must not be negative")
    sums = matrix.sum(axis=1)
    row = np.abs(sums - 1).argmax()
    if abs(sums[row] - 1) > SUM_TOLERANCE:
        raise ValueError(
            f"{name} is not stochastic: row {row} sums to {sums[row]:.8g}, not 1{advice}"
        )
    return matrix / sums[:, None]


def transition_matrix(value: ArrayLike) -> np.ndarray:
    if hasattr(value, "shape") and value.shape:
        check_size(value.shape[0], MAX_STATES, "states")
    matrix = numbers("P", value)
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"P must have shape (states, states), got {matrix.shape}")
    states = len(matrix)
    check_size(states, MAX_STATES, "states")
    advice = ". P[s, t] is the chance of moving from s to t; a terminal state leads to itself"
    return stochastic("P", matrix, (states, states), advice)


def shares(name: str, value: ArrayLike, states: int) -> np.ndarray:
    """Probabilities or counts for each state, scaled to a sum of 1."""
    weights = finite(name, value, (states,))
    refuse_entries(name, weights, weights < 0, "must not be negative")
    if not weights.any():
        raise ValueError(f"{name} is zero everywhere; give some state a positive weight")
    return weights / weights.sum()


def feature_matrix(value: ArrayLike, states: int) -> np.ndarray:
    features = numbers("features", value)
    if features.ndim == 1:
        features = features[:, None]
    if features.ndim != 2 or len(features) != states or features.size == 0:
        raise ValueError(
            f"features must have one row for each of the {states} states and at least one "
            f"column, got shape {features.shape}"
        )
    check_size(features.shape[1], MAX_FEATURES, "features")
    return finite("features", features, features.shape).copy()
