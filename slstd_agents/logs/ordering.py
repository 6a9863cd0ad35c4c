"""The order of a table's rows, from its episode and its step or time."""

import datetime
import re
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from slstd_agents.logs.column_names import ALIASES, stem_of
from slstd_agents.logs.column_roles import Roles
from slstd_agents.logs.table import LogTable

# The columns in which `to_csv` keeps episodes and steps. Unlike others, they are not renumbered.
RECORDED = {"episodes": "recorded_episode", "steps": "recorded_step"}
BREAK = 1.5  # a gap of so many usual steps is a break in the recording


class Timeline(NamedTuple):
    """A table's rows in time order. Each array has an entry for each of those `rows`."""

    rows: np.ndarray
    is_last: np.ndarray  # no later row is of this episode
    is_followed: np.ndarray  # the next row is the very next step

    def numbering(self, kept: np.ndarray) -> dict[str, np.ndarray]:
        """The `episodes` and `steps` of the `kept` entries. The steps skip a number at a break."""
        is_first = np.roll(self.is_last, 1)
        episodes = np.cumsum(is_first) - 1
        steps = np.cumsum(np.where(np.roll(self.is_followed, 1), 1, 2))
        steps -= steps[is_first][episodes]
        episodes = episodes[kept]
        dense = np.cumsum(np.diff(episodes, prepend=episodes[0]) > 0)
        return {"episodes": dense, "steps": steps[kept]}


class Links(NamedTuple):
    """The rows of a table that are transitions, and the row with the next state of each."""

    rows: np.ndarray
    successors: np.ndarray
    numbering: dict[str, np.ndarray]
    left_out: int  # steps with no next state


def link_steps(
    table: LogTable, roles: Roles, acted: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
) -> Links:
    """Pair each row of a table that has no next states with its episode's next step.

    Changes the flags in place: those of an episode's closing row, which has no action, move to
    the step before it, and the last step before a break is truncated.
    """
    ended = (terminated | truncated) & acted
    timeline = _timeline(table, roles, acted, ended)
    order, _, is_followed = timeline
    ends_before_a_row = ended[order] & is_followed
    if (goes_on := ends_before_a_row & np.roll(is_followed, -1)).any():
        cause = "the episode ends here, but has later steps. Give each episode its own id."
        raise table.error(order[goes_on.argmax()], roles["episode"][0], cause)
    successors = np.where(is_followed, np.roll(order, -1), order)
    closes = is_followed & ~acted[successors]
    terminated[order] |= closes & terminated[successors]
    truncated[order] |= closes & truncated[successors]

    is_step = acted[order] & ~np.roll(ends_before_a_row, 1)
    kept = is_step & (is_followed | terminated[order])
    truncated[order] |= ~terminated[order] & ~np.roll(kept, -1)
    if not kept.any():
        raise ValueError("No row is followed by the next step of its episode.")
    left_out = int((is_step & ~kept).sum())
    return Links(order[kept], successors[kept], timeline.numbering(kept), left_out)


def number_steps(table: LogTable, roles: Roles, ended: np.ndarray) -> dict[str, np.ndarray]:
    """The `episodes` and `steps` of a table that has next states; neither, if they are in doubt."""
    columns = [*roles.get("episode", ()), *roles.get("step", ())]
    every_row = np.ones(len(table), bool)
    try:
        if [table.names[column] for column in columns] == list(RECORDED.values()):
            return _recorded(table, columns)
        timeline = _timeline(table, roles, every_row, ended, may_be_a_sample=True)
    except ValueError:
        return {}
    if (ended[timeline.rows] & ~timeline.is_last).any():  # an id serves several episodes
        return {}
    places = np.argsort(timeline.rows)
    return {field: values[places] for field, values in timeline.numbering(every_row).items()}


def _recorded(table: LogTable, columns: list[int]) -> dict[str, np.ndarray]:
    episodes, steps = both = [table.scalars(column, True) for column in columns]
    if not all(((each >= 0) & (each < 2**53) & (each == np.rint(each))).all() for each in both):
        return {}
    order = np.lexsort((steps, episodes))
    if ((np.diff(episodes[order]) == 0) & (np.diff(steps[order]) == 0)).any():  # joined files
        return {}
    return {"episodes": episodes, "steps": steps}


def _timeline(
    table: LogTable,
    roles: Roles,
    acted: np.ndarray,
    ended: np.ndarray,
    *,
    may_be_a_sample: bool = False,
) -> Timeline:
    episodes = _episodes(table, *roles["episode"]) if "episode" in roles else np.zeros(len(table))
    times = _times(table, roles["step"][0], episodes) if "step" in roles else np.arange(len(table))
    order = np.lexsort((times, episodes))
    is_last = np.append(episodes[order[1:]] != episodes[order[:-1]], True)
    is_followed = ~is_last
    if "step" in roles and is_followed.any():
        (column,) = roles["step"]
        gaps = np.diff(times[order], append=np.inf)
        if (repeated := is_followed & (gaps == 0)).any():
            first, second = order[repeated.argmax() :][:2]
            cause = (
                f"this episode has the same step in {table.place(first)}. Give each episode its "
                "own id, or give `step=False` if the rows are consecutive steps."
            )
            raise table.error(second, column, cause)
        # A counter moves by one; a clock jitters about its usual gap.
        smallest = gaps[is_followed].min()
        is_counter = smallest == 1 and (times == np.rint(times)).all()
        usual = 1 if is_counter else np.quantile(gaps[is_followed], 0.25, method="lower")
        counts_steps = stem_of(table.names[column]) in ["k", *ALIASES["step"][0].split()]
        if may_be_a_sample and not is_counter and (counts_steps or usual >= BREAK * smallest):
            raise ValueError("The usual gap between rows may span several steps.")
        is_followed &= gaps < BREAK * usual
    if "episode" not in roles:  # an episode stops at its end, or at a closing row after that
        is_last |= ~acted[order] | (ended[order] & np.roll(acted[order], -1))
    return Timeline(order, is_last, is_followed & ~is_last)


def _episodes(table: LogTable, column: int) -> np.ndarray:
    import pandas as pd

    table.require(~table.is_empty(column), column, "an episode")
    ids = table.columns[column]
    return pd.factorize(pd.Series(ids).map(str))[0] if ids.dtype == object else ids


def _times(table: LogTable, column: int, episodes: np.ndarray) -> np.ndarray:
    """Step numbers as they are, and clocks and dates as seconds."""
    import pandas as pd

    table.require(~table.is_empty(column), column, "a step")
    is_clock = isinstance(table.columns[column][0], datetime.time)  # as read from a spreadsheet
    if table.is_numeric(column) and not is_clock:
        return table.scalars(column, True, "a step").astype(np.float64, copy=False)
    cells = pd.Series([str(cell) for cell in table.columns[column]], dtype=object)
    cells = cells.str.replace(r",(?<=:\d\d,)(?=\d)", ".", regex=True)  # 10:00:00,5
    if re.fullmatch(r"\d+:[\d:.]+", cells[0]):  # a clock, or a stopwatch
        parts = cells.str.split(":", n=2, expand=True).apply(pd.to_numeric, errors="coerce")
        seconds = parts.to_numpy(float) @ 60.0 ** np.arange(parts.shape[1])[::-1]
    else:
        style: dict[str, object] = {"format": "ISO8601"}
        if not re.match(r"\d{4}", cells[0]):
            style = {"dayfirst": _is_day_first(table, column, episodes)}
        seconds = np.full(len(cells), np.nan)
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            stamps = pd.to_datetime(cells, utc=True, errors="coerce", **style)
            seconds = (stamps - stamps.min()).dt.total_seconds().to_numpy()
    table.require(np.isfinite(seconds), column, "a number, or a time such as 2026-03-01 10:00:00.5")
    return seconds


def _is_day_first(table: LogTable, column: int, episodes: np.ndarray) -> bool:
    """Whether dates start with the day. It must show, unless each episode stays within one day."""
    import pandas as pd

    cells = pd.Series(table.columns[column]).map(str)
    # Only dates with slashes or dashes are written both ways.
    dates = cells.str.extract(r"(?<![\d:])(\d\d?)[/-](\d\d?)\b").astype(float)
    changes = (dates.groupby(episodes).diff().abs() > 0).any(axis=1).to_numpy()
    if changes.any() and not (dates > 12).any(axis=None):
        cause = (
            f"{cells[changes.argmax()]!r} could start with the day or with the month. "
            "Write the year first, as in 2026-03-01, or give `step=False` if the rows are "
            "consecutive steps."
        )
        raise table.error(changes.argmax(), column, cause)
    return not (dates[1] > 12).any()
