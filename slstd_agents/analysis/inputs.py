"""Checks of the arrays that users bring, and the limits on their size."""

import numpy as np
from numpy.typing import ArrayLike

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.spaces.numbers import as_floats, as_probabilities, first_outside

MAX_SIZE = 5_000  # of states and of features: time grows as the cube of each


def require_small(what: str, count: int) -> None:
    advice = "Estimate the values from samples with slstd_agents.prediction.LSTD instead."
    limits.require_within(f"{what} in an exact analysis", count, MAX_SIZE, advice)


def dense(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> Floats:
    """`value`, perhaps sparse or of fractions, as finite floats in one of `shapes`, if given."""
    if hasattr(value, "toarray"):  # SciPy's sparse matrices
        require_small("states", max(np.shape(value)))
        value = value.toarray()
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if shapes and array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {expected}, got {array.shape}")
    return as_floats(array, name)


def transition_matrix(value: ArrayLike) -> Floats:
    if getattr(value, "shape", ()):  # before any copy is made
        require_small("states", np.shape(value)[0])
    matrix = dense("P", value)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(f"P must have shape (states, states), got {matrix.shape}")
    require_small("states", len(matrix))
    advice = ". P[s, t] is the chance of moving from s to t; a terminal state leads to itself"
    return as_probabilities(matrix, "P", advice)


def state_distribution(name: str, value: ArrayLike, states: int) -> Floats:
    """Probabilities or counts for each state, scaled to a sum of 1."""
    weights = dense(name, value, (states,))
    if (weights < 0).any():
        raise ValueError(f"{name} must not be negative; got {first_outside(weights, weights >= 0)}")
    if not weights.any():
        raise ValueError(f"{name} is zero everywhere; give some state a positive weight")
    return weights / weights.sum()


def feature_matrix(value: ArrayLike, states: int) -> Floats:
    features = dense("features", value)
    if features.ndim == 1:
        features = features[:, None]
    if features.ndim != 2 or len(features) != states or features.size == 0:
        raise ValueError(
            f"features must have one row for each of the {states} states and at least one "
            f"column, got shape {features.shape}"
        )
    require_small("features", features.shape[1])
    return features.copy()
