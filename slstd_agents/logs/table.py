"""A table of cells, whose errors name the row, the column and the cause."""

import math
import reprlib
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from slstd_agents.logs.cells import (
    AMBIGUOUS,
    TRUTH,
    as_numbers,
    is_array,
    label_key,
    parse_cell,
    unescape,
)

Needed = np.ndarray | bool  # the rows in which a cell must be filled


@dataclass
class LogTable:
    """The cells of a CSV file or a data frame, by column."""

    names: list[str]
    columns: list[np.ndarray]  # numbers or objects, with NaN for an empty cell
    place: Callable[[int], str]  # what the user calls a row, such as "line 7"

    @classmethod
    def of_frame(cls, frame: Any) -> Self:
        import pandas as pd

        if not isinstance(frame, pd.DataFrame):
            names = getattr(frame, "columns", frame)
            frame = pd.DataFrame({name: list(frame[name]) for name in names})
        labels = frame.index
        if any(name is not None and name not in frame.columns for name in labels.names):
            frame = frame.reset_index(allow_duplicates=True)
        columns = []
        for _, series in frame.items():
            if series.dtype.kind in "mM":
                series = (series - series.min()).dt.total_seconds()
            if series.dtype.kind not in "biuf":
                cells = series.astype(object).where(series.notna(), math.nan).tolist()
                values = (parse_cell(cell) if isinstance(cell, str) else cell for cell in cells)
                columns.append(np.fromiter(values, object, len(cells)))
            elif series.hasnans:
                columns.append(series.to_numpy(float, na_value=np.nan))
            else:
                columns.append(series.to_numpy())
        return cls([str(name) for name in frame.columns], columns, lambda row: f"row {labels[row]}")

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def error(self, row: int | np.integer, column: int, cause: str) -> ValueError:
        return ValueError(f"{self.place(int(row))}, column {self.names[column]!r}: {cause}")

    def require(self, good: np.ndarray, column: int, expected: str) -> None:
        """Refuse the first row in which `good` is false."""
        if not good.all():
            raise self._unexpected(int(good.argmin()), column, expected)

    def is_empty(self, column: int) -> np.ndarray:
        import pandas as pd

        return pd.isna(self.columns[column])

    def is_numeric(self, column: int, words: Container[str] = TRUTH) -> bool:
        """Whether most filled cells near the top hold numbers or `words`, typos aside."""
        cells = [c for c in self.columns[column][:100] if not (isinstance(c, float) and c != c)]
        text = [cell for cell in cells if isinstance(cell, str) and cell.casefold() not in words]
        return 2 * sum(not is_array(c) and not AMBIGUOUS.fullmatch(c) for c in text) < len(cells)

    def numbers(self, column: int, needed: Needed, expected: str = "a number") -> np.ndarray:
        """A column's numbers, in the shape of its cells. Rows that are not needed may be NaN."""
        values = self.columns[column]
        if values.dtype == object:
            values = self._convert(column, expected)
        is_finite = np.isfinite(values).reshape(len(self), -1).all(axis=1)
        self.require(is_finite | np.logical_not(needed), column, expected)
        return values

    def matrix(self, columns: Sequence[int], needed: Needed) -> np.ndarray:
        """The columns side by side. One column keeps the shape of its cells."""
        parts = [self.numbers(column, needed) for column in columns]
        if len(parts) == 1:
            return parts[0]
        return np.hstack([part.reshape(len(self), -1) for part in parts])

    def scalars(self, column: int, needed: Needed, expected: str = "a number") -> np.ndarray:
        values = self.numbers(column, needed, expected)
        if values.size != len(self):
            raise self.error(0, column, f"expected {expected}, found several numbers.")
        return values.reshape(-1)

    def flags(self, column: int, needed: Needed) -> np.ndarray:
        expected = "true or false (1 or 0, yes or no)"
        values = self.scalars(column, needed, expected)
        self.require((values == 0) | (values == 1) | np.isnan(values), column, expected)
        return values == 1

    def labels(self, column: int, needed: Needed) -> np.ndarray:
        """A column of names, each spelled as it first appears; None where there is no name."""
        spellings: dict[str, str] = {}
        names = np.full(len(self), None)
        for row, cell in enumerate(self.columns[column].tolist()):
            if isinstance(cell, str):
                names[row] = spellings.setdefault(label_key(cell), unescape(cell))
        self.require(names.astype(bool) | np.logical_not(needed), column, "a name as in other rows")
        return names

    def _convert(self, column: int, expected: str) -> np.ndarray:
        cells = self.columns[column]
        values = np.full(len(self), np.nan)
        filled = np.flatnonzero(~self.is_empty(column))
        if len(filled) and not is_array(cells[filled[0]]):
            # All at once is far quicker. If a cell is no number, the loop below names it.
            with suppress(KeyError, TypeError, ValueError):
                plain = (TRUTH[c.casefold()] if isinstance(c, str) else c for c in cells.tolist())
                return np.fromiter(plain, float, len(self))
        for row in filled.tolist():
            try:
                numbers = as_numbers(cells[row])
            except (KeyError, TypeError, ValueError):
                raise self._unexpected(row, column, expected) from None
            if row == filled[0] and numbers.size:
                values = np.full((len(self), *numbers.shape), np.nan)
            if numbers.shape != values.shape[1:]:
                raise self._unexpected(row, column, f"numbers of shape {values.shape[1:]}")
            values[row] = numbers
        return values

    def _unexpected(self, row: int, column: int, expected: str) -> ValueError:
        cell = self.columns[column].item(row)
        if isinstance(cell, str) and AMBIGUOUS.fullmatch(cell):
            advice = "Say which mark is the decimal one with the `decimal` option."
            return self.error(row, column, f"{cell!r} could be a fraction or thousands. {advice}")
        found = reprlib.repr(cell)
        if isinstance(cell, float) and not math.isfinite(cell):
            found = "infinity" if math.isinf(cell) else "an empty cell or NaN"
        return self.error(row, column, f"expected {expected}, found {found}.")
