"""A table of cells, whose errors name the row, the column and the cause."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cells import AMBIGUOUS, TRUTH, NumberFormat, is_vector, label_key, unescape, vector


@dataclass
class Table:
    names: list[str]
    columns: list[np.ndarray]  # numbers with NaN for empty cells, or objects
    place: Callable[[int], str]  # what the user calls a row, such as "line 7"

    @classmethod
    def of_frame(cls, frame: Any) -> Table:
        import pandas as pd

        if not isinstance(frame, pd.DataFrame):
            frame = pd.DataFrame(
                {name: list(frame[name]) for name in getattr(frame, "columns", frame)}
            )
        labels = frame.index
        if any(name is not None and name not in frame.columns for name in labels.names):
            frame = frame.reset_index(allow_duplicates=True)
        columns = []
        for _, series in frame.items():
            if series.dtype.kind in "biuf":
                has_gaps = series.hasnans
                columns.append(
                    series.to_numpy(float, na_value=np.nan) if has_gaps else series.to_numpy()
                )
            elif series.dtype.kind in "mM":
                columns.append((series - series.min()).dt.total_seconds().to_numpy())
            else:
                cells = series.astype(object).where(series.notna(), math.nan).tolist()
                read = NumberFormat().value
                values = (read(cell) if isinstance(cell, str) else cell for cell in cells)
                columns.append(np.fromiter(values, object, len(cells)))
        return cls([str(name) for name in frame.columns], columns, lambda row: f"row {labels[row]}")

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def error(self, row: int | np.integer, column: int, cause: str) -> ValueError:
        return ValueError(f"{self.place(int(row))}, column {self.names[column]!r}: {cause}")

    def is_empty(self, column: int) -> np.ndarray:
        cells = self.columns[column]
        if cells.dtype != object:
            return np.isnan(cells)
        return np.array([isinstance(cell, float) and math.isnan(cell) for cell in cells], bool)

    def looks_numeric(self, column: int, words: Container[str] = TRUTH) -> bool:
        """Whether most filled cells near the top hold numbers or `words`, typos aside."""
        cells = [c for c in self.columns[column][:100] if not (isinstance(c, float) and c != c)]
        text = [c for c in cells if isinstance(c, str) and c.casefold() not in words]
        return 2 * sum(not is_vector(c) and not AMBIGUOUS.fullmatch(c) for c in text) < len(cells)

    def numbers(self, column: int, needed: np.ndarray, expected: str = "a number") -> np.ndarray:
        """A column's numbers. Cells in the `needed` rows must be filled; others may be NaN."""
        values = self.columns[column]
        if values.dtype == object:
            values = self._convert(column, expected)
        bad = ~np.isfinite(values).all(axis=tuple(range(1, values.ndim))) & needed
        if bad.any():
            row = int(bad.argmax())
            found = "infinity" if np.isinf(values[row]).any() else "an empty cell or NaN"
            raise self.error(row, column, f"expected {expected}, found {found}.")
        return values

    def matrix(self, columns: Sequence[int], needed: np.ndarray) -> np.ndarray:
        """The columns side by side. One column keeps the shape of its cells."""
        parts = [self.numbers(column, needed) for column in columns]
        if len(parts) == 1:
            return parts[0]
        return np.hstack([part.reshape(len(self), -1) for part in parts])

    def scalars(self, column: int, needed: np.ndarray, expected: str = "a number") -> np.ndarray:
        values = self.numbers(column, needed, expected)
        if values.size != len(self):
            raise self.error(0, column, f"expected {expected}, found several numbers.")
        return values.reshape(-1)

    def flags(self, column: int, needed: np.ndarray) -> np.ndarray:
        expected = "true or false (1 or 0, yes or no)"
        values = self.scalars(column, needed, expected)
        if (bad := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            row = int(bad.argmax())
            raise self.error(row, column, f"expected {expected}, found {values[row]:g}.")
        return values == 1

    def is_flag(self, column: int) -> bool:
        try:
            flags = self.flags(column, np.zeros(len(self), bool))
        except ValueError:
            return False
        return bool(flags.any() and not flags.all())

    def labels(self, column: int, needed: np.ndarray) -> np.ndarray:
        """A column of names, each spelled as it first appears."""
        spellings: dict[str, str] = {}
        names = np.empty(len(self), object)
        for row, cell in enumerate(self.columns[column].tolist()):
            if isinstance(cell, str):
                names[row] = spellings.setdefault(label_key(cell), unescape(cell))
            elif needed[row]:
                found = "an empty cell" if cell is None or cell != cell else reprlib.repr(cell)
                raise self.error(row, column, f"expected a name as in other rows, found {found}.")
        return names

    def _convert(self, column: int, expected: str) -> np.ndarray:
        cells = self.columns[column].tolist()
        example = next((cell for cell in cells if not isinstance(cell, float)), None)
        if is_vector(example):
            return self._convert_vectors(column, cells)
        values: list[Any] = [TRUTH.get(c.casefold()) if isinstance(c, str) else c for c in cells]
        try:
            if None not in values:
                return np.array(values, dtype=np.float64)
        except (TypeError, ValueError):
            pass
        row = next(i for i, value in enumerate(values) if np.ndim(value) or not _is_real(value))
        cause = f"expected {expected}, found {reprlib.repr(cells[row])}."
        if isinstance(cells[row], str) and AMBIGUOUS.fullmatch(cells[row].replace("−", "-")):
            cause = (
                f"{cells[row]!r} could be a fraction or thousands. "
                "Say which mark is the decimal one with the `decimal` option."
            )
        raise self.error(row, column, cause)

    def _convert_vectors(self, column: int, cells: list[Any]) -> np.ndarray:
        values = None
        for row, cell in enumerate(cells):
            if isinstance(cell, float) and math.isnan(cell):
                continue
            numbers = vector(cell)
            if numbers is None or not numbers.size:
                raise self.error(row, column, f"expected numbers, found {reprlib.repr(cell)}.")
            if values is None:
                values = np.full((len(cells), *numbers.shape), np.nan)
            if numbers.shape != values.shape[1:]:
                cause = f"expected shape {values.shape[1:]} as above, found {numbers.shape}."
                raise self.error(row, column, cause)
            values[row] = numbers
        assert values is not None
        return values


def _is_real(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
