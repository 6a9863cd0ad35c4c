"""The order of a table's rows, from its episode and its step or time."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from slstd_agents.arrays import Flags, Floats
from slstd_agents.logs.clock import DAY, Times, read_times
from slstd_agents.logs.columns import Roles, key_of
from slstd_agents.logs.faults import Lines, counted
from slstd_agents.logs.table import refuse

BREAK = 1.5  # a gap of so many usual steps is a break in the recording
HURRIED = 0.5  # and in an export, so is one of fewer than these
JITTER = 1.75  # gaps within so many times the lower quartile show the usual step
MOST_REPEATS = 0.1  # with a greater share of repeated stamps, they do not tell the order


def order_rows(
    table: pd.DataFrame, roles: Roles, rows: pd.DataFrame, is_export: bool, lines: Lines
) -> tuple[pd.DataFrame, float | None]:
    """Put `rows` in order, and give the seconds in a step, if the log tells.

    The rows hold `acted`, `is_sound` and the two flags, and are indexed by their places in `table`.
    They gain `episodes`, and `is_followed` where the next row is the next step and both are sound.
    """
    rows, sample_time = rows.assign(episode=0, time=rows.index), None
    if "episode" in roles:
        ids = table[roles["episode"][0]].iloc[rows.index]
        refuse(ids.isna(), ids, "expected an episode")
        rows["episode"] = ids.to_numpy() if ids.dtype.kind != "O" else ids.factorize()[0]
    if "step" in roles:
        rows, times = _sort_by_time(table, roles, rows, is_export, lines)
    else:
        rows = rows.sort_values(["episode", "time"])
    gaps = -rows.groupby("episode").time.diff(-1)
    goes_on = rows.acted & (rows.terminated | rows.truncated) & following(rows.acted)  # past an end
    is_last = gaps.isna() if "episode" in roles else gaps.isna() | goes_on | ~rows.acted
    is_followed = ~is_last
    if "step" in roles:
        # A counter moves by one; a clock jitters about its usual gap.
        is_time = times.is_clock or (is_export and _is_time(roles["step"][-1]))
        is_counter = not is_time and gaps.min() == 1 and (rows.time % 1 == 0).all()
        usual = 1.0 if is_counter else _usual_step(gaps.to_numpy())
        is_late = is_followed & (gaps >= BREAK * usual)
        is_early = is_followed & (gaps < HURRIED * usual) & is_export
        is_followed &= ~is_late & ~is_early
        if times.unit and is_followed.any():
            sample_time = float(f"{gaps[is_followed].mean() * times.unit:.6g}")
            lines.append(("sample time", f"{sample_time:g} s"))
        if is_late.any():
            longest = _duration(gaps[is_late].max(), times.unit)
            lines.append(("gaps in time", f"{is_late.sum():,}, the longest {longest}"))
        if is_early.any():
            lines.append(("early stamps", f"{is_early.sum():,}, under half a step after another"))
    if "episode" in roles:
        cause = "an episode ends here but has later steps, so give each episode its own id"
        refuse((goes_on & is_followed).sort_index(), _cells(table, roles["episode"], rows), cause)
    is_followed &= rows.is_sound & following(rows.is_sound)
    return rows.assign(is_followed=is_followed, episodes=is_last.cumsum() - is_last), sample_time


def pair_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Give ordered rows a `successor` and `steps`, and mark as `is_kept` those that are steps."""
    is_followed = rows.is_followed
    rows = rows.assign(successor=np.where(is_followed, np.roll(rows.index, -1), rows.index))
    strides = 2 - is_followed  # the steps skip a number at a break
    rows["steps"] = strides.groupby(rows.episodes).cumsum() - strides
    for flag in ("terminated", "truncated"):  # a closing row's flags are those of the step before
        rows[flag] |= is_followed & following(rows[flag] & ~rows.acted)
    rows["is_kept"] = rows.acted & (is_followed | rows.terminated)
    rows["truncated"] |= ~rows.terminated & ~following(rows.is_kept)
    return rows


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


def following(flags: pd.Series) -> pd.Series:
    return flags.shift(-1, fill_value=False)


def preceding(flags: pd.Series) -> pd.Series:
    return flags.shift(1, fill_value=False)


def _sort_by_time(
    table: pd.DataFrame, roles: Roles, rows: pd.DataFrame, is_export: bool, lines: Lines
) -> tuple[pd.DataFrame, Times]:
    """The rows in order, one for each stamp."""
    times = read_times(table[roles["step"]].iloc[rows.index])
    column = _cells(table, roles["step"], rows)
    time = _settle_dates(times.readings, rows.episode.to_numpy(), column, is_export)
    values = table[[*roles["observations"], *roles["action"]]]
    if is_export:
        time = _undo_setbacks(time, times.setbacks, values.iloc[rows.index], lines)
    rows = rows.assign(time=time).sort_values(["episode", "time"])

    is_repeat = (rows.episode == rows.episode.shift()) & (rows.time == rows.time.shift())
    if not is_repeat.any():
        return rows, times
    at = np.flatnonzero(is_repeat)
    differs = pd.Series(False, rows.index)
    differs.iloc[at] = _differ(values.iloc[rows.index[at]], values.iloc[rows.index[at - 1]])
    is_time = times.is_clock or (is_export and _is_time(roles["step"][-1]))
    if not is_time or differs.sum() > max(MOST_REPEATS * len(rows), times.is_clock):
        cause = "a step comes twice, so give each episode its own id, or give `step=False`"
        refuse(following(differs if is_time else is_repeat).sort_index(), column, cause)
    # Which of two rows is right cannot be known, but a mere copy is harmless.
    is_disputed = differs.groupby((~is_repeat).cumsum()).transform("any")
    outcome = f"{differs.sum():,} with other values, which break the recording"
    lines.append(("repeated stamps", f"{len(at):,}, {outcome if differs.any() else 'all copies'}"))
    return rows.assign(is_sound=rows.is_sound & ~is_disputed)[~is_repeat], times


def _settle_dates(readings: list[Floats], episodes: Any, column: pd.Series, is_export: bool) -> Any:
    """The one reading of the times, if it is clear whether the day or the month comes first."""
    if len(readings) == 1:
        return readings[0]
    shorter, longer = sorted(readings, key=np.ptp)
    if is_export:  # a recording that runs through midnight goes on the next day, not a month later
        gaps = [np.diff(np.sort(each)) for each in (shorter, longer)]
        usual = _usual_step(gaps[0])
        breaks = [(each >= BREAK * usual).sum() for each in gaps]
        if usual < DAY and breaks[0] != breaks[1]:
            return shorter if breaks[0] < breaks[1] else longer
        if usual < DAY and (shorter.argsort(stable=True) == longer.argsort(stable=True)).all():
            return shorter  # only the length of a gap is in doubt
    shifts = pd.Series(longer - shorter)
    cause = "the day or the month may be first, so write the year first, or give `step=False`"
    refuse(abs(shifts - shifts.groupby(episodes).transform("first")) > 1e-6, column, cause)
    return shorter


def _undo_setbacks(
    time: Floats, setbacks: tuple[int, ...], values: pd.DataFrame, lines: Lines
) -> Floats:
    """Times that run on where, in the file's order, the clock was put back."""
    moves = np.diff(time)
    if 2 * (moves < 0).sum() > len(moves) and 10 * (moves > 0).sum() < len(moves):  # newest first
        return _undo_setbacks(time[::-1], setbacks, values[::-1], lines)[::-1]
    if 10 * (moves < 0).sum() > len(moves):  # the file's order means nothing
        return time
    usual, shifts = _usual_step(moves), np.zeros(len(time))
    for setback in setbacks:
        is_jump = (moves < 0) & (abs(moves + setback - usual) < usual / 2)
        for at in (np.flatnonzero(is_jump) + 1).tolist():
            # Two exports that were joined may overlap by just as much, or be in the wrong order.
            count = min(round(setback / usual), at)
            again = values.iloc[at : at + count]
            are_copies = not _differ(again, values.iloc[at - count :][: len(again)]).any()
            if not are_copies and (setback == DAY or time[:at].min() < time[at] + usual / 2):
                shifts[at] = setback
    if changes := np.count_nonzero(shifts % DAY):
        lines.append(("clock put back", f"{counted(changes, 'time')}, by an hour"))
    return time + shifts.cumsum()


def _usual_step(gaps: Floats) -> float:
    """Missing rows make only longer gaps, so it is sought among the shorter ones."""
    if not len(gaps := gaps[gaps > 0]):
        return np.nan
    near = gaps[gaps < JITTER * np.quantile(gaps, 0.25, method="lower")]
    return float(np.quantile(near, 0.5, method="lower"))


def _is_time(name: str) -> bool:
    return not re.fullmatch(r"(time ?)?step|k", key_of(name))


def _differ(some: pd.DataFrame, others: pd.DataFrame) -> Flags:
    return (some.map(str).to_numpy() != others.map(str).to_numpy()).any(axis=1)


def _cells(table: pd.DataFrame, names: list[str], rows: pd.DataFrame) -> pd.Series:
    """A role's cells in these rows, in the table's order."""
    return table[names[-1]].iloc[np.sort(rows.index)]


def _duration(gap: float, unit: float | None) -> str:
    if unit is None or gap * unit > 1e9:
        return f"{gap:g}"
    seconds = gap * unit
    return f"{seconds:g} s" if seconds < 60 else str(datetime.timedelta(seconds=round(seconds)))
