"""Transitions with a wild reading, which a model in the user's own units cannot take.

Standardised inputs are cut off and a grid's features are bounded, so there such a reading is one
more bad row. Other features may grow with it, and in a least-squares fit that one row then
outweighs all the rest. `models/moments.py` says which readings are wild.
"""

from collections.abc import Callable

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.compiled.kernels import Kernel, inlined, jitable
from slstd_agents.experience.batch import Batch
from slstd_agents.models import moments
from slstd_agents.models.model import ValueFunction


def is_exposed(function: ValueFunction) -> bool:
    """Whether a wild reading would reach the model as it is."""
    return function.scaler.mode in ("none", "raw") and not function.observations.discrete.all()


@inlined
def is_glitch(seen: Floats, batch: Batch, row: int) -> bool:
    """Tally and judge a row that is about to be recorded. `expect_readings` tallies a log's."""
    if not _at_either_end(moments.is_far, seen, batch, row):
        return False
    if not (len(batch.logged) and batch.logged[row]):
        _tally(seen, batch, row, 0)
    return _at_either_end(moments.is_wild, seen, batch, row)


def expect_readings(seen: Floats, log: Batch) -> None:
    """Tally a log before it is shuffled, so that a real reading is believed the first time."""
    if len(log.rewards) and moments.is_new_log(seen, log.observations):
        judged = seen.copy()
        if not moments.has_data(seen):
            moments.measure(judged, log.observations)
        _tally_all(judged, log)
        moments.adopt_verdicts(seen, judged)


class GlitchFilter:
    """Judges rows by the readings in `usual`, and by what the `known` moments hold to be real."""

    def __init__(self, known: Floats, usual: Batch) -> None:
        self._seen = known.copy()
        if len(usual.rewards):
            moments.measure(self._seen, usual.observations)
            moments.forget_tallies(self._seen)  # they may be of these same rows
            _tally_all(self._seen, usual)

    def __call__(self, rows: Batch) -> Batch:
        found = np.zeros(len(rows.rewards), np.bool_)
        _find_wild(self._seen, rows, found)
        return rows.rows(~found) if found.any() else rows


def without_glitches(known: Floats, rows: Batch) -> Batch:
    """If every row would go, their next readings are of another kind, and none is a glitch."""
    kept = GlitchFilter(known, rows)(rows)
    return kept if len(kept.rewards) else rows


@inlined
def _at_either_end(
    test: Callable[[Floats, Floats], bool], seen: Floats, batch: Batch, row: int
) -> bool:
    """A terminal state is never read, so it may be anything."""
    return test(seen, batch.observations[row]) or (
        not batch.terminated[row] and test(seen, batch.next_observations[row])
    )


@jitable
def _tally(seen: Floats, batch: Batch, row: int, ahead: int) -> None:
    after = batch.next_observations[row]
    moments.tally(
        seen, batch.observations[row], after[:0] if batch.terminated[row] else after, ahead
    )


@Kernel
def _tally_all(seen: Floats, rows: Batch) -> None:
    for row in range(len(rows.rewards)):
        if _at_either_end(moments.is_far, seen, rows, row):
            _tally(seen, rows, row, row)


@Kernel
def _find_wild(seen: Floats, rows: Batch, found: Flags) -> None:
    for row in range(len(found)):
        found[row] = _at_either_end(moments.is_wild, seen, rows, row)
