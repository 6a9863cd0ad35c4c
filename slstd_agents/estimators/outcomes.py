"""What an estimator's `update` returns."""

from enum import IntEnum


class Outcome(IntEnum):
    UPDATED = 0
    GUARDED = 1  # the gain's denominator was unsafe
    NOT_FINITE = 2  # nothing was changed
