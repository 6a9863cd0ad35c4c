"""Input checks that the environments share."""

import operator
from typing import Any

import numpy as np


def checked_action(action: Any, count: int) -> int:
    """The action as a Python int from 0 to `count` − 1. Far cheaper than `Discrete.contains`."""
    try:
        index = operator.index(action)
    except TypeError:
        index = -1
    if not 0 <= index < count:
        raise ValueError(f"action must be an integer from 0 to {count - 1}, got {action!r}")
    return index


def checked_control(action: Any) -> float:
    """The one number of a continuous action, which saturates at ±1."""
    array = np.asarray(action)
    if array.size != 1 or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(f"action must be one finite number, from -1 to 1, got {action!r}")
    return min(max(float(array.item()), -1.0), 1.0)
