"""Whether a lone `done` column may mark time limits, which must not be read as terminal states."""

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers

COINCIDENCE = 0.02  # episodes that end together with less chance than this met a limit
SHORTEST_LIMIT = 3
ORDINARY_SHARE = 0.1  # of ends that plainly are terminal states, at most this may look like others
# Judging ends by their neighbours needs this many ends, and looks at no more than that many.
FEWEST_ENDS, MOST_ENDS, NEIGHBOURS = 20, 500, 10


def sign_of_time_limits(
    moves: Floats, rewards: Floats, done: Flags, steps: Integers | None
) -> str | None:
    """What suggests that some ends are time limits, as a clause for a message; or None.

    Args:
        moves: For each row, its observation, its action and any next observation.
        steps: Each row's step in its episode. Without them, the rows' order stands in.
    """
    ends = np.flatnonzero(done)
    if len(ends) < 2 or done.all():
        return None
    lengths = np.diff(ends, prepend=-1) if steps is None else steps[ends] + 1
    rows = np.column_stack([moves, rewards])
    values, counts = np.unique(lengths, return_counts=True)
    is_limit = 2 * counts > len(ends)
    is_limit[-1] |= done.mean() ** (counts[-1] - 1) < COINCIDENCE
    for length in values[is_limit & (values >= SHORTEST_LIMIT)]:
        if _look_ordinary(rows, at_limit := ends[lengths == length], done):
            return f"{len(at_limit):,} of {len(ends):,} episodes end after {length:,} steps"
    if len(ends) >= FEWEST_ENDS and _look_ordinary(rows, ends, done) and _are_scattered(rows, done):
        return "its episodes end in states like those from which others go on"
    return None


def _look_ordinary(rows: Floats, ends: Integers, done: Flags) -> bool:
    """Whether some of these `ends` are within the range of the rows after which episodes go on."""
    usual, last = rows[~done], rows[ends]
    is_ordinary = ((usual.min(axis=0) <= last) & (last <= usual.max(axis=0))).all(axis=1)
    if is_ordinary.mean() <= ORDINARY_SHARE:
        return False
    moves = {row.tobytes() for row in usual[:, :-1]}  # a reward may be noisy
    if 2 * len(moves) <= len(usual):  # moves recur, so one that only ever ends an episode is plain
        is_ordinary &= [row.tobytes() in moves for row in last[:, :-1]]
    return bool(is_ordinary.mean() > ORDINARY_SHARE)


def _are_scattered(rows: Floats, done: Flags) -> bool:
    """Whether an end's nearest neighbours have less than twice the usual odds of being ends."""
    from scipy.spatial import KDTree

    spread = rows.std(axis=0)
    scaled, ends = rows / np.where(spread > 0, spread, 1), np.flatnonzero(done)
    ends = ends[:: len(ends) // MOST_ENDS + 1]
    _, nearest = KDTree(scaled).query(scaled[ends], NEIGHBOURS + 1)
    near, overall = done[nearest[nearest != ends[:, None]]].mean(), done.mean()
    return bool(near * (1 - overall) < 2 * overall * (1 - near))
