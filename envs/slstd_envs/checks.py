"""Input checks that the environments share."""

import operator
from typing import Any


def checked_action(action: Any, count: int) -> int:
    """The action as a Python int from 0 to `count` − 1. Far cheaper than `Discrete.contains`."""
    try:
        index = operator.index(action)
    except TypeError:
        index = -1
    if not 0 <= index < count:
        raise ValueError(f"action must be an integer from 0 to {count - 1}, got {action!r}")
    return index
