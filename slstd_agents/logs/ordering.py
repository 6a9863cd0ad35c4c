"""The order of a table's rows, from its episode and its step or time."""

import numpy as np
import pandas as pd

from slstd_agents.logs.columns import Roles
from slstd_agents.logs.table import refuse, times

BREAK = 1.5  # a gap of so many usual steps is a break in the recording


def pair_rows(table: pd.DataFrame, roles: Roles, rows: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Order the `rows`, which hold `acted` and the two flags, and give each its `successor`.

    Returns those that are transitions, and how many steps were left out for want of a next one.
    """
    rows = rows.assign(episode=0, time=rows.index)
    if "episode" in roles:
        ids = table[roles["episode"][0]]
        refuse(ids.isna(), ids, "expected an episode")
        rows["episode"] = ids.to_numpy() if ids.dtype.kind != "O" else ids.factorize()[0]
    if "step" in roles:
        rows["time"] = times(table[roles["step"][0]], rows.episode.to_numpy())
    rows = rows.sort_values(["episode", "time"])
    gaps = -rows.groupby("episode").time.diff(-1)
    goes_on = rows.acted & (rows.terminated | rows.truncated) & _next(rows.acted)  # after its end
    is_last = gaps.isna() if "episode" in roles else gaps.isna() | goes_on | ~rows.acted
    is_followed = ~is_last
    if "step" in roles:
        cause = "a step comes twice, so give each episode its own id, or give `step=False`"
        refuse((gaps == 0).sort_index(), table[roles["step"][0]], cause)
        # A counter moves by one; a clock jitters about its usual gap.
        is_counter = gaps.min() == 1 and (rows.time % 1 == 0).all()
        is_followed &= gaps < BREAK * (1 if is_counter else gaps.quantile(0.25, "lower"))
    if "episode" in roles:
        cause = "an episode ends here but has later steps, so give each episode its own id"
        refuse((goes_on & is_followed).sort_index(), ids, cause)

    rows["successor"] = np.where(is_followed, np.roll(rows.index, -1), rows.index)
    rows["episodes"] = is_last.cumsum() - is_last
    strides = 2 - is_followed  # the steps skip a number at a break
    rows["steps"] = strides.groupby(rows.episodes).cumsum() - strides
    for flag in ("terminated", "truncated"):  # a closing row's flags are those of the step before
        rows[flag] |= is_followed & _next(rows[flag] & ~rows.acted)
    is_kept = rows.acted & (is_followed | rows.terminated)
    rows["truncated"] |= ~rows.terminated & ~_next(is_kept)
    if not is_kept.any():
        raise ValueError("No row is followed by the next step of its episode.")
    return rows[is_kept], int((rows.acted & ~is_kept).sum())


def recorded_steps(table: pd.DataFrame, roles: Roles, ended: np.ndarray) -> dict[str, np.ndarray]:
    """The `episodes` and `steps` of a table with next states, if each episode counts 0, 1, 2, …"""
    if "episode" not in roles or "step" not in roles:
        return {}
    ids, steps = table[roles["episode"][0]], table[roles["step"][0]]
    if ids.hasnans or steps.hasnans or steps.dtype.kind not in "iuf":
        return {}
    are_counts = ids.dtype.kind == "i" and ids.min() >= 0
    episodes = ids.to_numpy() if are_counts else ids.factorize()[0]
    episode = steps.groupby(episodes)
    counts_up = (steps == episode.rank(method="first") - 1).all()
    if not counts_up or (steps != episode.transform("max"))[ended].any():
        return {}
    return {"episodes": episodes, "steps": steps.to_numpy()}


def _next(flags: pd.Series) -> pd.Series:
    return flags.shift(-1, fill_value=False)
