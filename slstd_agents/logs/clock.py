"""A column of steps or time stamps, as numbers that can be ordered."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from slstd_agents.arrays import Floats
from slstd_agents.logs.columns import key_of
from slstd_agents.logs.table import is_numeric, numbers, refuse

HOUR, DAY = 3_600, 86_400
_UNITS = {"ms": 1e-3, "s": 1.0, "sec": 1.0, "seconds": 1.0, "min": 60.0, "minutes": 60.0}
_UNITS |= dict.fromkeys(("h", "hr", "hours"), float(HOUR))
_TIME_NAME = re.compile(rf"(local|utc)?(datetime|timestamp|time|ts)(local|utc|{'|'.join(_UNITS)})?")
_DATE = re.compile(r"\d{1,4}([-/. ])\w{1,9}\1\d{1,4}")
_CLOCK = re.compile(r"\d+(:[\d.,]+){1,2}")  # perhaps without hours
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])([01]?\d|2[0-4]):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?(?![\d:])"
    r"(?: ?([AaPp])\.?[Mm]\.?)?(?: [A-Z]{2,4}T$)?"  # a zone's letters do not tell its offset
)


class Times(NamedTuple):
    """Each row's step or time.

    Attributes:
        readings: One, or two if the day or the month may come first.
        unit: The seconds in one unit, if that is known.
        is_clock: Whether the cells are stamps, and not plain numbers.
        setbacks: The seconds by which such a clock is put back: for winter, and at midnight.
    """

    readings: list[Floats]
    unit: float | None = 1.0
    is_clock: bool = True
    setbacks: tuple[int, ...] = ()


def find_time(table: pd.DataFrame) -> list[str]:
    """The one column that holds times, by its name or else by its cells; or none."""
    named = [name for name in table if _TIME_NAME.fullmatch(key_of(name).replace(" ", ""))]
    found = named or [name for name in table if _has_dates(table[name])]
    return found if len(found) == 1 else []


def find_date(table: pd.DataFrame, time: pd.Series) -> list[str]:
    """The column of dates that goes with times of day, or none."""
    if time.dtype.kind != "O" or not _TIME_OF_DAY.fullmatch(_first(time)):
        return []
    return [name for name in table if key_of(name) == "date" and _has_dates(table[name])][:1]


def read_times(columns: pd.DataFrame) -> Times:
    """From a column of steps or times, which may come after one of dates."""
    column = columns.iloc[:, -1]
    setbacks: tuple[int, ...] = (HOUR,)
    if column.dtype.kind in "mM":
        readings = [column]
    elif ":" not in _first(column) and is_numeric(column):
        words = re.findall(r"[^\W\d_]+", str(column.name).casefold())
        unit = _UNITS.get(words[-1]) if len(words) > 1 else None
        return Times([numbers(column, "a step").reshape(len(column))], unit, is_clock=False)
    elif columns.shape[1] > 1:
        dates = columns.iloc[:, 0].astype(str).str.removesuffix(" 00:00:00")
        readings = _read_dates(dates + " " + column.astype(str))
    elif _CLOCK.fullmatch(first := _first(column)):
        text = "0:" * (2 - first.count(":")) + column.astype(str).str.replace(",", ".")
        readings, setbacks = [pd.to_timedelta(text, errors="coerce")], (HOUR, DAY)
    else:
        readings = _read_dates(column.astype(str))
    fewest = min(readings, key=lambda stamps: stamps.isna().sum())
    refuse(fewest.isna(), column, "expected a time such as 2026-03-01 10:00:00.5")
    whole = [stamps - stamps.iloc[0] for stamps in readings if stamps.notna().all()]
    return Times([each.dt.total_seconds().to_numpy() for each in whole], setbacks=setbacks)


def _first(column: pd.Series) -> str:
    return str(column.iloc[column.notna().argmax()])


def _has_dates(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or bool(_DATE.match(_first(column)))


def _read_dates(text: pd.Series) -> list[pd.Series]:
    """Each way in which the stamps can be read: 01/02/2026 has two."""
    first = text.iloc[0]
    if is_year_first := re.match(r"\d{4}", first):
        stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        if stamps.notna().all():
            return [stamps]
    # Other forms take pandas up to a minute for a million, so it is given each day only once.
    days: dict[str, int] = {}

    def split(stamp: str) -> tuple[int, float]:
        if not (time := _TIME_OF_DAY.search(stamp)):  # a spreadsheet leaves out midnight
            return days.setdefault(f"{stamp} 00:00:00", len(days)), 0.0
        hours, minutes, seconds, half = time.groups("")
        hour = int(hours) % 12 + 12 * (half in "Pp") if half else int(hours)
        day = f"{stamp[: time.start()]}00:00:00{stamp[time.end() :]}"
        second = hour * HOUR + int(minutes) * 60 + float(seconds.replace(",", ".") or 0)
        return days.setdefault(day, len(days)), second

    parts = np.fromiter(map(split, map(str, text.tolist())), "i8,f8", len(text))
    since_midnight = np.rint(parts["f1"] * 1e6).astype(np.int64).astype("m8[us]")
    orders = (True, False) if re.search(r"\d[/-]\d+[/-]", first) else (True,)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the order not taken
        midnights = [
            pd.to_datetime(list(days), dayfirst=each, utc=True, errors="coerce")
            for each in ((False,) if is_year_first else orders)
        ]
    return [pd.Series(each[parts["f0"]] + since_midnight) for each in midnights]
