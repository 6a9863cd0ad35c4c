"""Users' values as finite floats."""

import reprlib
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Flags, Floats

# Probabilities may miss a sum of 1 by this much, as float32 or six decimals do.
SUM_TOLERANCE = 1e-5


def as_floats(value: Any, name: str) -> Floats:
    """`value` as an array of finite float64, or an error that names it."""
    try:
        array = np.asarray(value)
    except ValueError, TypeError:  # ragged
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        # A whole result of env.reset() is the usual cause.
        is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)
        hint = ". env.reset() returns (obs, info): pass obs alone" if is_pair else ""
        raise ValueError(f"{name} must be made of numbers; got {reprlib.repr(value)}{hint}")
    array = array.astype(np.float64, copy=False)
    usable = np.abs(array) < limits.MAGNITUDE
    if not usable.all():
        raise ValueError(
            f"{name} must be finite and under {limits.MAGNITUDE:g} in size; "
            f"got {first_outside(array, usable)}"
        )
    return array


def as_number(value: Any, name: str) -> float:
    """`value` as one finite float."""
    array = as_floats(value, name)
    if array.size != 1:
        raise ValueError(f"{name} must be one number; got shape {array.shape}")
    return array.item()


def as_flag(value: Any, name: str) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    number = as_number(value, name)
    if number not in (0, 1):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(number)


def as_probabilities(rows: Floats, name: str, advice: str = "") -> Floats:
    """A matrix whose rows must be probability distributions, scaled to add up to exactly 1."""
    if (rows < 0).any():
        raise ValueError(f"{name} must not be negative; got {first_outside(rows, rows >= 0)}")
    totals = rows.sum(axis=1)
    worst = np.abs(totals - 1).argmax()
    if abs(totals[worst] - 1) > SUM_TOLERANCE:
        raise ValueError(
            f"each row of {name} must add up to 1; row {worst} is "
            f"{reprlib.repr(rows[worst].tolist())}, which adds up to {totals[worst]:.8g}{advice}"
        )
    return rows / totals[:, None]


def first_outside(array: Floats, inside: Flags) -> str:
    """The first value that is not `inside`, with its place if there are several."""
    place = tuple(int(i) for i in np.argwhere(~inside)[0])
    return f"{array[place]:g}" + (f" at index {list(place)}" if array.size > 1 else "")
