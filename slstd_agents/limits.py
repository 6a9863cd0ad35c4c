"""Limits of size. Each is checked before anything of that size is allocated."""

import math
from contextvars import ContextVar

OBSERVATION_SIZE = 1_000  # numbers in one observation
MODEL_INPUTS = 10_000  # the same, with one input for each value of a discrete part
DISCRETE_VALUE = 10**12  # in size; every whole number up to here is exact as a float
ACTIONS = 256
ACTUATORS = 12
ACTION_SIZE = 32  # numbers in one action
FEATURES = 20_000
BASIS_ENTRIES = 10_000_000  # model inputs × features
PARAMETERS = 200_000  # of any model but a table
SECOND_ORDER_PARAMETERS = 5_000  # where p × p matrices are kept: 200 MB each
GRAM_ENTRIES = 50_000_000  # actions × features², in FittedQ: 400 MB
TABLE_ENTRIES = 2_000_000  # states × actions
TABLE_TRANSITIONS = 2_000_000  # distinct transitions that a table counts; later ones are used once
UNFINISHED_EPISODES = 1_024  # that are followed at once; the oldest is then taken as ended
MAGNITUDE = 1e100  # of an observation or a reward, so that squares and their sums stay finite

# The size of the file that is being loaded, if any.
file_bytes: ContextVar[float] = ContextVar("file_bytes", default=math.inf)


def require_in_file(numbers: int) -> None:
    """Refuse to build an array that the file being loaded should hold, and is too small to."""
    if numbers > max(file_bytes.get(), 1_000_000):
        raise ValueError("its header describes a far larger model than its arrays hold")


def require_matrices(parameters: int, instead: str) -> None:
    """Refuse a model that is too large for a method that keeps or solves p × p matrices."""
    what, advice = "parameters of a model with p × p matrices", f"Use fewer, or {instead}."
    require_within(what, parameters, SECOND_ORDER_PARAMETERS, advice)


def require_within(what: str, size: int, limit: int, advice: str) -> None:
    """Refuse `size` things called `what` if that is past `limit`."""
    if size > limit:
        shown = f"{size:,}" if size < 10**15 else "over 10^15"
        raise ValueError(f"{what}: {shown} is past the limit of {limit:,}. {advice}")
