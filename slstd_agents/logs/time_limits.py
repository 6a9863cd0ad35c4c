"""Whether a lone `done` column may mark time limits, which must not be read as terminal states."""

from collections import defaultdict

import numpy as np
lazy from scipy.spatial import KDTree

from slstd_agents.arrays import Flags, Floats, Integers

COINCIDENCE = 0.02  # episodes that end together with less chance than this met a limit
SHORTEST_LIMIT = 3
ORDINARY_SHARE = 0.1  # of ends that plainly are terminal states, at most this may look like others
# A drifting state ends just outside the range of those before, so an end must pass that range by
# this share of it, over the square of the number of ends.
RANGE_MARGIN = 0.15
FEWEST_ENDS = 20  # with fewer, unequal lengths do not show that there is no limit
MOST_ENDS, NEIGHBOURS = 500, 10  # so many ends are judged, each by so many rows
_ORDINARY = "episodes end in states like those from which others go on"


def sign_of_time_limits(
    states: Floats,
    actions: Floats,
    rewards: Floats,
    next_states: Floats | None,
    done: Flags,
    steps: Integers | None,
) -> str | None:
    """What suggests that some ends are time limits, as a clause for a message; or None.

    Args:
        next_states: None if the log has none of its own. It then has `steps`.
        steps: Each row's step in its episode, if the log tells.
    """
    ends = np.flatnonzero(done)
    if not len(ends) or done.all():
        return None
    lengths, is_shuffled = np.diff(ends, prepend=-1), False
    if steps is not None:
        lengths = steps[ends] + 1
    elif next_states is not None and not _are_in_order(states, next_states, done):
        lengths, is_shuffled = _chain_lengths(states, next_states, done), True
    following = [] if next_states is None else [next_states]
    rows = np.column_stack([states, actions, *following, rewards])
    values, counts = np.unique(lengths, return_counts=True)
    is_limit = 2 * counts > len(ends)
    is_limit[-1] |= done.mean() ** (counts[-1] - 1) < COINCIDENCE
    for length in values[is_limit & (counts > 1) & (values >= SHORTEST_LIMIT)]:
        if _look_ordinary(rows, at_limit := ends[lengths == length], done).mean() > ORDINARY_SHARE:
            return f"{len(at_limit):,} of {len(ends):,} episodes end after {length:,} steps"
    # A state that runs away is far out at a time limit too, so a few such ends prove nothing.
    if len(values) == 1 and values[0] >= SHORTEST_LIMIT and len(ends) < FEWEST_ENDS:
        return f"every end comes after {values[0]:,} steps"

    ends = ends[:: len(ends) // MOST_ENDS + 1]
    is_ordinary = _look_ordinary(rows, ends, done)
    if is_ordinary.mean() <= ORDINARY_SHARE:
        return None
    if len(rows) <= NEIGHBOURS:  # too few to show that the ends keep together
        return _ORDINARY
    near, overall = _share_of_ends_nearby(rows, ends, done), done.mean()
    are_scattered = near.mean() * (1 - overall) < 2 * overall * (1 - near.mean())  # as odds
    # The less the lengths can rule a limit out, the more plainly terminal each end must be.
    if is_shuffled and lengths.sum() < (1 - ORDINARY_SHARE) * len(rows):  # a sample of a log's rows
        is_unexplained = near < 0.5
    else:
        is_unexplained = (near == 0) & (is_shuffled or len(ends) < FEWEST_ENDS)
    if are_scattered or (is_ordinary & is_unexplained).mean() > ORDINARY_SHARE:
        return _ORDINARY
    return None


def _are_in_order(states: Floats, next_states: Floats, done: Flags) -> bool:
    continues = (states[1:] == next_states[:-1]).all(axis=1) | done[:-1]
    return bool(continues.mean() > 1 - ORDINARY_SHARE)


def _chain_lengths(states: Floats, next_states: Floats, done: Flags) -> Integers:
    """Each episode's length, found by going back from its end to a row that led there."""
    leading_to = defaultdict(list)
    for row in np.flatnonzero(~done).tolist():
        leading_to[next_states[row].tobytes()].append(row)
    lengths = np.ones(done.sum(), np.int64)
    for episode, row in enumerate(np.flatnonzero(done).tolist()):
        while earlier := leading_to.get(states[row].tobytes()):
            row = earlier.pop()
            lengths[episode] += 1
    return lengths


def _look_ordinary(rows: Floats, ends: Integers, done: Flags) -> Flags:
    """Which of these `ends` are within the range of the rows after which episodes go on."""
    usual, last = rows[~done], rows[ends]
    low, high = usual.min(axis=0), usual.max(axis=0)
    margin = (high - low) * RANGE_MARGIN / done.sum() ** 2
    is_ordinary = ((low - margin <= last) & (last <= high + margin)).all(axis=1)
    if is_ordinary.any():
        moves = {row.tobytes() for row in usual[:, :-1]}  # a reward may be noisy
        if 2 * len(moves) <= len(usual):  # moves recur, so one that only ever ends is terminal
            is_ordinary &= [row.tobytes() in moves for row in last[:, :-1]]
    return is_ordinary


def _share_of_ends_nearby(rows: Floats, ends: Integers, done: Flags) -> Floats:
    """For each of these `ends`, the share of its nearest neighbours that are ends too."""
    spread = rows.std(axis=0)
    scaled = rows / np.where(spread > 0, spread, 1)
    _, nearest = KDTree(scaled).query(scaled[ends], NEIGHBOURS + 1)
    is_other = nearest != ends[:, None]
    return (done[nearest] & is_other).sum(axis=1) / is_other.sum(axis=1)
