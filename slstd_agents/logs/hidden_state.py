"""Whether a column outside the observations holds state that they lack."""

import numpy as np

from slstd_agents.arrays import Floats

GAIN = 4  # by which the column's last value must divide the squared error of a fit without it
ROWS_PER_TERM, MOST_ROWS = 3, 2_000


def holds_state(before: Floats, after: Floats, others: Floats) -> bool:
    """Whether a column's value `before` a step tells more of that `after` it than `others` do."""
    terms = np.column_stack([np.ones(len(after)), others, abs(others), others**2, before])
    if len(after) < ROWS_PER_TERM * terms.shape[1]:
        return False
    without, within = (
        np.var(after - known @ np.linalg.lstsq(known, after)[0]) for known in (terms[:, :-1], terms)
    )
    return bool(without > max(GAIN * within, 1e-9 * np.mean(after**2)))  # and is no mere rounding
