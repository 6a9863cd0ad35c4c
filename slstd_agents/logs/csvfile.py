"""CSV files as people save them: any usual separator, title rows, blank rows, decimal commas."""

import csv
import io
import re
import warnings
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from slstd_agents.logs.cells import decimal_mark, escape, has_number, parse_cell, unescape
from slstd_agents.logs.column_roles import ColumnOptions, is_header
from slstd_agents.logs.table import LogTable
from slstd_agents.persistence.files import replacing

MAX_BYTES = 2 * 1024**3
MAX_CELLS = 100_000_000
MAX_COLUMNS = 10_000
MAX_LINE = 1_000_000
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t|"
CHUNK_CELLS = 500_000
SAMPLE_CELLS = 20_000
_WORD = re.compile(r"[^\W\deE_]")  # a letter that no number has

Lines = Iterator[tuple[int, str]]  # each line after its number


def read_csv(path: Path, options: ColumnOptions, decimal: str | None, encoding: str) -> LogTable:
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    path = path.expanduser()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(
            f"The file has {size / 1024**3:.1f} GiB, and the limit is {MAX_BYTES // 1024**3} GiB. "
            "Keep a sample of its rows."
        )
    try:
        with path.open(encoding=encoding) as file:
            return _Reader(_lines(file), options).read(decimal)
    except UnicodeError:
        raise ValueError(
            f'The file is not {encoding.removesuffix("-sig")} text. Save it as "CSV UTF-8", or '
            "give the `encoding` option, such as cp1252 or utf-16."
        ) from None


def write_csv(path: Path, columns: dict[str, np.ndarray]) -> None:
    """Write the whole file, or leave any earlier one as it was."""
    rows = len(next(iter(columns.values())))
    chunk = max(1, CHUNK_CELLS // len(columns))
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape, columns))
        for start in range(0, rows, chunk):
            cells = [_cells(column[start : start + chunk]) for column in columns.values()]
            writer.writerows(zip(*cells, strict=True))


def _cells(values: np.ndarray) -> list[object]:
    if values.dtype == object:
        return list(map(escape, values))
    return (values.astype(np.int8) if values.dtype == bool else values).tolist()


def _lines(file: TextIO) -> Lines:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise ValueError(f"line {number}: longer than the limit of {MAX_LINE:,} characters.")
        if "\0" in line:
            raise ValueError(f"line {number}: has a zero byte. The file is damaged, or not text.")
        yield number, line


def _find_header(top: list[tuple[int, str]], options: ColumnOptions) -> tuple[int, str]:
    """The number and separator of the line that names an action and a reward.

    If none does, the line with the most names serves to tell the user what is missing.
    """
    candidates = {}
    found: set[str] = set()  # the separators of the headers so far
    for number, line in top:
        if any(sum(map(has_number, line.split(mark)[:100])) > 2 for mark in found - {" "}):
            break  # the data has begun
        for separator in [mark for mark in SEPARATORS if mark in line] or [" "]:
            cells = line.replace('"', "").split(separator)[:MAX_COLUMNS]
            names = list(filter(_WORD.search, cells))
            if is_found := is_header(names, options):
                found.add(separator)
            if "".join(cells).strip():
                # The prose of a title splits at spaces too, so they are the last resort.
                candidates[number, separator] = is_found, separator != " ", len(names)
    if not candidates:
        raise ValueError("Found no header. A log starts with a row of column names.")
    return max(candidates, key=candidates.__getitem__)


class _Reader:
    """Picks out the rows of data for pandas, which neither checks their width nor counts lines."""

    def __init__(self, lines: Lines, options: ColumnOptions) -> None:
        top = list(islice(lines, MAX_TITLE_LINES + 1))
        self.header_number, self.separator = _find_header(top, options)
        self.lines = chain(top[self.header_number - 1 :], lines)
        self.line_numbers = array("q")
        header, self.header_text = self._row(*next(self.lines))
        if header[0] == "#" and self.separator == " ":  # as numpy.savetxt writes it
            del header[0]
        while header and not header[-1].strip():
            header.pop()
        if not 0 < len(header) <= MAX_COLUMNS:
            raise ValueError(
                f"The header has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        header[0] = header[0].lstrip("\ufeff# ") or header[0]
        self.header, self.width = header, len(header)

    def read(self, stated: str | None) -> LogTable:
        rows = self._data_rows()
        sample = list(islice(rows, SAMPLE_CELLS // self.width))
        decimal = stated or decimal_mark(list(chain.from_iterable(self._split(iter(sample)))))
        rows = chain(sample, rows)
        parts: list[list[np.ndarray]] = [[np.empty(0)] for _ in self.header]
        while text := "".join(islice(rows, CHUNK_CELLS // self.width)):
            if len(self.line_numbers) * self.width > MAX_CELLS:
                raise ValueError(
                    f"The file has over {MAX_CELLS:,} cells. Keep a sample of its rows."
                )
            for part, cells in zip(parts, self._parse(text, decimal, bool(stated)), strict=True):
                part.append(cells)
        columns = [np.concatenate(parts.pop(0)) for _ in self.header]
        names = [unescape(name.strip()) for name in self.header]
        return LogTable(names, columns, lambda row: f"line {self.line_numbers[row]}")

    def _parse(self, text: str, decimal: str, is_stated: bool) -> Iterator[np.ndarray]:
        import pandas as pd

        with warnings.catch_warnings():
            # Older pandas needs float_precision to be exact; newer pandas calls it deprecated.
            warnings.filterwarnings("ignore", message=".*float_precision")
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self.separator,
                decimal=decimal,
                header=None,
                usecols=range(self.width),
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                float_precision="round_trip",
            )
        for _, cells in frame.items():
            if cells.dtype.kind in "biuf":
                yield np.array(cells, float)
                continue
            codes, distinct = pd.factorize(cells)
            values = [parse_cell(str(c), decimal, is_stated=is_stated) for c in distinct.tolist()]
            has_text = any(isinstance(value, str) for value in values)
            yield np.array(values, object if has_text else float)[codes]

    def _data_rows(self) -> Iterator[str]:
        # Most lines need no splitting. Runs of spaces are one separator, so those lines do.
        separator, separators = self.separator, -1 if self.separator == " " else self.width - 1
        unusual_starts = f"{separator}#\ufeff \t\n{self.header_text[0]}"
        first = self.header_number + 1
        for number, line in self.lines:
            is_plain = line.count(separator) == separators and '"' not in line
            if not is_plain or line[0] in unusual_starts or number == first:
                cells, line = self._row(number, line)
                are_units = number == first and not any(map(has_number, cells))
                if are_units or not self._is_data(cells):
                    continue
                self._require_width(number, cells)
            self.line_numbers.append(number)
            yield line

    def _is_data(self, cells: list[str]) -> bool:
        if not "".join(cells).strip():
            return False
        # A full row may start with a spreadsheet's error, such as #DIV/0!, or an id, such as #7.
        is_comment = cells[0].startswith("# " if len(cells) >= self.width else "#")
        return not is_comment and not (len(cells) > 1 and cells[1 : self.width] == self.header[1:])

    def _require_width(self, number: int, cells: list[str]) -> None:
        if len(cells) < self.width:
            advice = f"it stops before column {self.header[len(cells)]!r}. Complete or remove it"
        elif "".join(cells[self.width :]).strip():
            advice = "quote a cell that holds the separator, as numbers with decimal commas may"
        else:
            return
        raise ValueError(
            f"line {number}: has {len(cells)} cells, but the header in line "
            f"{self.header_number} has {self.width}: {advice}."
        )

    def _split(self, lines: Iterator[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def _row(self, number: int, line: str) -> tuple[list[str], str]:
        """The cells and text of the row that starts with `line`. A quote may span more lines."""
        taken = [line]

        def lines() -> Iterator[str]:
            yield line
            for _, following in self.lines:
                taken.append(following)
                yield following
            raise ValueError(f"line {number}: a quote opens here and is never closed.")

        try:
            cells = next(self._split(lines()))
        except csv.Error as error:
            raise ValueError(f"line {number}: {error}. Is a quote left open?") from None
        if len(taken) > 1 and self.separator != " ":
            separators = line.count(self.separator)
            if any("\n" in cell and cell.count(self.separator) >= separators > 1 for cell in cells):
                raise ValueError(f"line {number}: a quote opens here and swallows the next rows.")
        return cells, "".join(taken)
