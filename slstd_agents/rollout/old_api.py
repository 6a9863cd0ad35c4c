"""Recognising an env on the old Gym API by the errors that it causes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

ADVICE = (
    "An env on the old Gym API, whose reset() returns obs alone and whose step() returns four "
    "values, needs the wrapper shimmy.GymV21CompatibilityV0(env=env) around it."
)
# Any wrapper may be the first to unpack a result, so only the error shows the cause. An
# observation of two numbers unpacks, and fails when its second is used as the info.
_STEP_SIGNS = re.compile(r"values to unpack \(expected 5, got 4")
_RESET_SIGNS = re.compile(
    r"reset\(\) got an unexpected keyword|values to unpack \(expected 2|cannot unpack"
    r"|'(numpy\.\w+|float|int|str)' object has no attribute '(get|items)'"
)


def explain_step(error: ValueError) -> None:
    """Raise a clearer error if this one comes from a `step` that returned four values."""
    if _STEP_SIGNS.search(str(error)):
        raise TypeError(f"the env's step must return five values. {ADVICE}") from error


@contextmanager
def explaining_reset() -> Iterator[None]:
    """Raise a clearer error if a reset fails as the old API makes it fail."""
    try:
        yield
    except (TypeError, ValueError, AttributeError) as error:
        if not _RESET_SIGNS.search(str(error)):
            raise
        raise TypeError(
            f"the env's reset must take seed and options, and return (obs, info): {error}. {ADVICE}"
        ) from error
