"""A data frame's columns as numbers, flags and names. Errors name the row and the column."""

import functools
import reprlib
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
    elif frame.index.dtype.kind in "mM" and frame.index.name is None:
        frame = frame.reset_index(names="(index)", allow_duplicates=True)
    table = parse_text(frame.set_axis(range(frame.shape[1]), axis=1), ".", False)
    return table.set_axis(rows).set_axis(list(map(str, frame.columns)), axis=1)


def parse_text(frame: pd.DataFrame, decimal: str, is_stated: bool) -> pd.DataFrame:
    """Replace each cell that spells a number by that number, and an empty one by NaN."""
    parse = functools.cache(lambda cell: cells.parse_cell(cell, decimal, is_stated))
    for name, column in frame.items():
        if isinstance(column.dtype, pd.StringDtype):  # all text, so each spelling is read once
            codes, spellings = column.factorize()
            texts = spellings.tolist()
            if (parsed := [cells.parse_cell(text, decimal, is_stated) for text in texts]) != texts:
                values = np.array([*parsed, np.nan], object)[codes]
                frame[name] = pd.Series(values, frame.index).infer_objects()
            elif column.hasnans:
                frame[name] = column.astype("str")  # whose missing cells are NaN
        elif column.dtype.kind == "O":
            frame[name] = column.astype(object).map(lambda c: parse(c) if isinstance(c, str) else c)
    return frame


def refuse(is_bad: Any, column: pd.Series, cause: str) -> None:
    """Refuse the first bad row, if there is one."""
    if np.any(is_bad):
        cell = column.iloc[[np.argmax(is_bad)]].tolist()[0]
        if isinstance(cell, str) and cells.AMBIGUOUS.fullmatch(cell):
            cause = "give the `decimal` option to tell a fraction from thousands"
        found = "an empty cell or NaN" if pd.isna(cell) is True else reprlib.repr(cell)
        raise ValueError(f"{place_of(column, is_bad)}: {cause}; found {found}.")


def place_of(column: pd.Series, marked: Any) -> str:
    """Where the first marked cell is."""
    return f"{column.index.name} {column.index[np.argmax(marked)]}, column {column.name!r}"


def is_numeric(column: pd.Series, words: Any = cells.TRUTH) -> bool:
    """Whether most of a sample of the cells hold numbers or `words`, typos and faults aside."""
    filled = column.dropna()
    sample = filled.iloc[:: len(filled) // 1_000 + 1].tolist()
    sample = [cell for cell in sample if not (isinstance(cell, str) and cells.is_status(cell))]
    text = [cell for cell in sample if cells.is_text(cell) and cell.casefold() not in words]
    return column.dtype.kind not in "mM" and 2 * len(text) < len(sample)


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
