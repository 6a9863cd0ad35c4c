"""A run's tests of its greedy policy, and which of its two saved policies they favour."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slstd_agents.harness import folders
from slstd_agents.harness.tables import read_rows, rounded

# The agent's notes hold these two tests, since curve.csv can be out of date.
NOTED_TESTS = "best_and_last_test"
STANDARD_ERRORS = 2  # by which one test is clearly better than another


class CurvePoint(NamedTuple):
    """One test, as a row of curve.csv."""

    steps: int
    mean_return: float
    std_return: float
    mean_length: float


def read_curve(folder: Path) -> list[CurvePoint]:
    rows = read_rows(folder / folders.CURVE, CurvePoint.__annotations__)
    return [CurvePoint(*row) for row in rows]


def noted_tests(notes: Mapping[str, Any]) -> list[CurvePoint]:
    return [CurvePoint(**test) for test in notes.get(NOTED_TESTS, [])]


def best_and_last(curve: Sequence[CurvePoint]) -> list[CurvePoint]:
    return [max(reversed(curve), key=lambda test: test.mean_return), curve[-1]] if curve else []


def describe_decline(
    curve: Sequence[CurvePoint], episodes: int, kept: Mapping[str, Any] | None
) -> str | None:
    """How the last test fell clearly short of the best policy's, noted as `kept`; or None."""
    if not (curve and episodes and kept):
        return None
    best, last = best_and_last(curve)
    # Only the best test's spread counts: a few disastrous episodes must not excuse themselves.
    margin = STANDARD_ERRORS * best.std_return * math.sqrt(2 / episodes)
    if kept["steps"] != best.steps or best.mean_return - last.mean_return <= margin:
        return None
    return (
        f"it scored {rounded(best.mean_return)} at step {best.steps:,}, and the agent only "
        f"{rounded(last.mean_return)} at step {last.steps:,}"
    )
