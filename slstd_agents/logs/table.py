"""A data frame's columns as numbers, flags, names and times. Errors name the row and the column."""

import functools
import re
import reprlib
import warnings
from typing import Any

import numpy as np
import pandas as pd

from slstd_agents.logs import cells
from slstd_agents.logs.validation import as_array


def as_table(frame: Any) -> pd.DataFrame:
    """A user's data frame or dict of columns, in the form that `read_csv` gives."""
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame({name: list(frame[name]) for name in getattr(frame, "columns", frame)})
    rows = frame.index.to_flat_index().rename("row")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    table = parse_text(frame.set_axis(range(frame.shape[1]), axis=1), ".", False)
    return table.set_axis(rows).set_axis(list(map(str, frame.columns)), axis=1)


def parse_text(frame: pd.DataFrame, decimal: str, is_stated: bool) -> pd.DataFrame:
    """Replace each cell that spells a number by that number, and an empty one by NaN."""
    parse = functools.cache(lambda cell: cells.parse_cell(cell, decimal, is_stated))
    for name, column in frame.items():
        if column.dtype.kind == "O":
            frame[name] = column.astype(object).map(lambda c: parse(c) if isinstance(c, str) else c)
    return frame


def refuse(is_bad: Any, column: pd.Series, cause: str) -> None:
    """Refuse the first bad row, if there is one."""
    if np.any(is_bad):
        ((row, cell),) = column.iloc[[np.argmax(is_bad)]].items()
        if isinstance(cell, str) and cells.AMBIGUOUS.fullmatch(cell):
            cause = "give the `decimal` option to tell a fraction from thousands"
        found = "an empty cell or NaN" if pd.isna(cell) is True else reprlib.repr(cell)
        place = f"{column.index.name} {row}, column {column.name!r}"
        raise ValueError(f"{place}: {cause}; found {found}.")


def is_numeric(column: pd.Series, words: Any = cells.TRUTH) -> bool:
    """Whether most filled cells near the top hold numbers or `words`, typos aside."""
    top = column.dropna().iloc[:100]
    text = [cell for cell in top if cells.is_text(cell) and cell.casefold() not in words]
    return column.dtype.kind not in "mM" and 2 * len(text) < len(top)


def numbers(column: pd.Series, expected: str = "a finite number") -> np.ndarray:
    """A column as finite float64, in the shape of its cells."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
    else:
        rows = list(map(cells.as_numbers, column.tolist()))
        if as_array(rows) is None:
            shapes = [getattr(as_array(row), "shape", None) for row in rows]
            usual = max(filter(None, shapes), key=len, default=())
            expected = f"numbers of shape {usual}" if usual else expected
            refuse([shape != usual for shape in shapes], column, f"expected {expected}")
        values = np.array(rows, float)
    is_finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    refuse(~is_finite, column, f"expected {expected}")
    return values


def matrix(table: pd.DataFrame) -> np.ndarray:
    """The columns side by side. One column keeps the shape of its cells."""
    parts = [numbers(column) for _, column in table.items()]
    return np.hstack([p.reshape(len(p), -1) for p in parts]) if len(parts) > 1 else parts[0]


def flags(column: pd.Series, is_needed: Any = True) -> np.ndarray:
    """A column as bools. Rows in which it is not needed may be empty."""
    expected = "true or false (1 or 0, yes or no)"
    if column.hasnans:
        column = column.astype(object).where(column.notna() | is_needed, 0)
    values = numbers(column, expected)
    refuse(values.ndim > 1 or (values != 0) & (values != 1), column, f"expected {expected}")
    return values == 1


def actions(table: pd.DataFrame) -> np.ndarray:
    """The columns as numbers, or one column of words as names."""
    column = table.iloc[:, 0]
    if table.shape[1] > 1 or column.dtype.kind != "O" or is_numeric(column, words=()):
        return matrix(table)
    names = column.to_numpy(object)
    refuse([not isinstance(name, str) for name in names], column, "expected a name")
    return cells.respell(names)


def times(column: pd.Series, episodes: np.ndarray) -> np.ndarray:
    """Step numbers as they are, and clocks and dates as seconds."""
    if column.dtype.kind in "mM":
        readings = [column]
    elif ":" not in str(column.iloc[0]) and is_numeric(column):
        return numbers(column, "a step").reshape(len(column))
    else:
        readings = _read_times(column.map(str).str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True))
    fewest = min(readings, key=lambda stamps: stamps.isna().sum())
    refuse(fewest.isna(), column, "expected a time such as 2026-03-01 10:00:00.5")
    seconds = [
        (stamps - stamps.groupby(episodes).transform("first")).dt.total_seconds().to_numpy()
        for stamps in readings
        if stamps.notna().all()
    ]
    cause = "the day or the month may be first, so write the year first, or give `step=False`"
    refuse(seconds[0] != seconds[-1], column, cause)
    return seconds[0]


def _read_times(text: pd.Series) -> list[pd.Series]:
    """Each way in which the times can be read: 01/02/2026 has two."""
    first = text.iloc[0]
    if re.fullmatch(r"\d+(:[\d.]+){1,2}", first):  # a clock, perhaps without hours
        return [pd.to_timedelta("0:" * (2 - first.count(":")) + text, errors="coerce")]
    if re.match(r"\d{4}", first):
        return [pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")]
    orders = (True, False) if re.search(r"\d[/-]\d+[/-]", first) else (True,)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the order not taken
        return [pd.to_datetime(text, dayfirst=each, utc=True, errors="coerce") for each in orders]
