"""Next states for a table that has none, from the order of its episodes and steps."""

import datetime
import warnings
from contextlib import suppress

import numpy as np

from .table import Table


def link_steps(
    table: Table,
    roles: dict[str, list[int]],
    acted: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows that are transitions, the row with the next state of each, and how many had none.

    Moves the flags of an episode's closing row, which has no action, to the step before it.
    """
    order, follows = _order(table, roles)
    ended = (terminated | truncated)[order] & acted[order]
    if "episode" not in roles:  # what follows an end is a new episode, or else the closing row
        follows &= acted[order] & ~(ended & np.roll(acted[order], -1))
    elif (goes_on := ended[:-2] & follows[:-2] & follows[1:-1]).any():
        raise table.error(
            order[goes_on.argmax()],
            roles["episode"][0],
            "the episode ends here, but has later steps. Give each episode its own id.",
        )
    successors = np.where(follows, np.roll(order, -1), order)
    closes = follows & ~acted[successors]
    terminated[order] |= closes & terminated[successors]
    truncated[order] |= closes & truncated[successors]

    is_step = acted[order] & ~np.roll(ended & follows, 1)
    kept = is_step & (follows | terminated[order])
    truncated[order] |= ~terminated[order] & ~np.roll(kept, -1)
    if not kept.any():
        raise ValueError("No row is followed by the next step of its episode.")
    return order[kept], successors[kept], int((is_step & ~kept).sum())


def _order(table: Table, roles: dict[str, list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """The rows by episode and step, and whether each is directly followed by its next step."""
    episodes = _episodes(table, *roles["episode"]) if "episode" in roles else np.zeros(len(table))
    steps = _steps(table, *roles["step"]) if "step" in roles else np.arange(len(table))
    order = np.lexsort((steps, episodes))
    same_episode = episodes[order[1:]] == episodes[order[:-1]]
    if "step" not in roles or not same_episode.any():
        return order, np.append(same_episode, False)
    gaps = np.diff(steps[order])
    if (repeated := same_episode & (gaps == 0)).any():
        first, second = order[repeated.argmax() :][:2]
        cause = (
            f"this episode has the same step in {table.place(first)}. Give each episode its own "
            "id, or give `step=False` if the rows are consecutive steps."
        )
        raise table.error(second, roles["step"][0], cause)
    # A counter moves by its smallest gap; a clock jitters about its usual one.
    smallest = gaps[same_episode].min()
    is_counter = smallest == 1 and (steps == np.rint(steps)).all()
    stride = smallest if is_counter else np.quantile(gaps[same_episode], 0.25, method="lower")
    return order, np.append(same_episode & (gaps < 1.5 * stride), False)


def _episodes(table: Table, column: int) -> np.ndarray:
    if (unnamed := table.is_empty(column)).any():
        raise table.error(unnamed.argmax(), column, "expected an episode, found none.")
    episodes = table.columns[column]
    if episodes.dtype != object:
        return episodes
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(str(episode), len(codes)) for episode in episodes])


def _steps(table: Table, column: int) -> np.ndarray:
    is_time = isinstance(table.columns[column][0], datetime.time)  # as read from a spreadsheet
    if (table.looks_numeric(column) and not is_time) or table.is_empty(column).any():
        return table.scalars(column, np.ones(len(table), bool), "a step").astype(np.float64)
    seconds = _seconds(list(map(str, table.columns[column])))
    if (unread := ~np.isfinite(seconds)).any():
        cell = str(table.columns[column][unread.argmax()])[:40]
        cause = f"expected a number, or a time such as 2026-03-01 10:00:00.5, found {cell!r}."
        raise table.error(unread.argmax(), column, cause)
    return seconds


def _seconds(stamps: list[str]) -> np.ndarray:
    """Time stamps as seconds, with NaN for any that is not one."""
    import pandas as pd

    cells = pd.Series(stamps).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if cells[:1].str.fullmatch(r"\d+:[\d:.]+").all():  # a clock, or a stopwatch
        parts = cells.str.split(":", n=2, expand=True).apply(pd.to_numeric, errors="coerce")
        return parts.to_numpy(float) @ 60.0 ** np.arange(parts.shape[1])[::-1]
    is_iso = cells[:1].str.match(r"\d{4}").all()
    styles = [{"format": "ISO8601"}] if is_iso else [{"dayfirst": True}, {"dayfirst": False}]
    readings = [np.full(len(cells), np.nan)]
    for style in styles:
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            times = pd.to_datetime(cells, utc=True, errors="coerce", **style)
            readings.append((times - times.min()).dt.total_seconds().to_numpy())
    # 01/03 and 02/03 are a day apart, not a month: the right reading is the shorter one.
    return min(readings, key=lambda read: (np.isnan(read).sum(), read.max()))
