"""Transitions with a wild reading, which a model in the user's own units cannot take.

Standardised inputs are cut off, so there such a reading is one more bad row. Other features may
grow with it, and in a least-squares fit that one row then outweighs all the rest.
"""

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.compiled.kernels import Kernel, inlined
from slstd_agents.experience.batch import Batch
from slstd_agents.models import moments
from slstd_agents.models.model import ValueFunction


def is_exposed(function: ValueFunction) -> bool:
    """Whether a wild reading would reach the model as it is."""
    return function.scaler.mode != "standard" and not function.observations.discrete.all()


@inlined
def is_glitch(seen: Floats, batch: Batch, row: int) -> bool:
    """By the moments that were `seen`. A terminal state is never read, so it may be anything."""
    return moments.is_wild(seen, batch.observations[row]) or (
        not batch.terminated[row] and moments.is_wild(seen, batch.next_observations[row])
    )


class GlitchFilter:
    """Judges rows by the readings in `usual`. For a function that is not exposed, all stay."""

    def __init__(self, function: ValueFunction | None, usual: Batch) -> None:
        self._seen = None
        if len(usual.rewards) and (function is None or is_exposed(function)):
            self._seen = np.zeros((moments.ROWS, usual.observations.shape[1]))
            moments.measure(self._seen, usual.observations)

    def __call__(self, rows: Batch) -> Batch:
        if self._seen is None:
            return rows
        found = np.zeros(len(rows.rewards), np.bool_)
        _find(self._seen, rows, found)
        return rows.rows(~found) if found.any() else rows


def without_glitches(function: ValueFunction | None, rows: Batch) -> Batch:
    """If every row would go, their next readings are of another kind, and none is a glitch."""
    kept = GlitchFilter(function, rows)(rows)
    return kept if len(kept.rewards) else rows


@Kernel
def _find(seen: Floats, rows: Batch, found: Flags) -> None:
    for row in range(len(found)):
        found[row] = is_glitch(seen, rows, row)
