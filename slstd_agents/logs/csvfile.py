"""CSV files as people save them: any usual separator, title rows, blank rows, decimal commas."""

from __future__ import annotations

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

from slstd_agents.persistence.files import replacing

from .cells import NumberFormat, escape, unescape, vector
from .columns import ColumnOptions, header_score
from .table import Table

MAX_BYTES = 2 * 1024**3
MAX_CELLS = 100_000_000
MAX_COLUMNS = 10_000
MAX_LINE = 1_000_000
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t|"
CHUNK_CELLS = 500_000
SAMPLE_CELLS = 20_000
_WORD = re.compile(r"[^\W\deE_]")  # a letter that no number has


def read_csv(path: Path, options: ColumnOptions, decimal: str | None, encoding: str) -> Table:
    path = path.expanduser()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(
            f"The file has {size / 1024**3:.1f} GiB, and the limit is {MAX_BYTES // 1024**3} GiB. "
            "Keep a sample of its rows."
        )
    try:
        with path.open(encoding=encoding) as file:
            return _read(_lines(file), options, decimal)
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


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise ValueError(f"line {number}: longer than the limit of {MAX_LINE:,} characters.")
        if "\0" in line:
            raise ValueError(f"line {number}: has a zero byte. The file is damaged, or not text.")
        yield line


def _read(lines: Iterator[str], options: ColumnOptions, decimal: str | None) -> Table:
    top = list(islice(lines, MAX_TITLE_LINES + 1))
    titles, separator = _find_header(top, options)
    body = _Body(enumerate(chain(top[titles:], lines), titles + 1), separator)
    width = len(body.header)

    chunks: list[list[np.ndarray]] = [[] for _ in range(width)]
    numbers = None
    rows = body.rows()
    while chunk := list(islice(rows, CHUNK_CELLS // width)):
        if len(body.line_numbers) * width > MAX_CELLS:
            raise ValueError(f"The file has over {MAX_CELLS:,} cells. Keep a sample of its rows.")
        if numbers is None:
            sample = csv.reader(
                chunk[: SAMPLE_CELLS // width], delimiter=separator, skipinitialspace=True
            )
            numbers = NumberFormat.of(chain.from_iterable(sample), decimal)
        for parts, column in zip(chunks, _parse(chunk, separator, numbers), strict=True):
            parts.append(column)
    columns = [np.concatenate(chunks.pop(0) or [np.empty(0)]) for _ in range(width)]
    names = [unescape(name.strip()) for name in body.header]
    return Table(names, columns, lambda row: f"line {body.line_numbers[row]}")


def _parse(rows: list[str], separator: str, numbers: NumberFormat) -> Iterator[np.ndarray]:
    import pandas as pd

    with warnings.catch_warnings():
        # Older pandas needs float_precision to be exact; newer pandas calls it deprecated.
        warnings.filterwarnings("ignore", message=".*float_precision")
        frame = pd.read_csv(
            io.BytesIO("".join(rows).encode()),
            sep=separator,
            decimal=numbers.decimal,
            header=None,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            float_precision="round_trip",
        )
    for _, cells in frame.items():
        is_numeric = cells.dtype.kind in "biuf"
        yield (
            np.array(cells, float) if is_numeric else numbers.column(list(map(str, cells.tolist())))
        )


def _find_header(top: list[str], options: ColumnOptions) -> tuple[int, str]:
    """The line and separator that give the most column names of a log."""
    candidates = []
    for number, line in enumerate(top):
        for separator in [mark for mark in SEPARATORS if mark in line] or [" "]:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            if any(cell.strip() for cell in cells):
                words = [cell for cell in cells[:MAX_COLUMNS] if _WORD.search(cell)]
                score = header_score(words, options)
                # The prose of a title splits at spaces too, so they are the last resort.
                rank = (score >= 2, separator != " ", score, len(words))
                candidates.append((rank, number, separator))
    if not candidates:
        raise ValueError("Found no header. A log starts with a row of column names.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


class _Body:
    """The header and the rows of data under it. Checks each row's width, which pandas does not."""

    def __init__(self, lines: Iterator[tuple[int, str]], separator: str) -> None:
        self.lines = lines
        self.separator = separator
        self.line_numbers = array("q")
        number, self.header_line = next(lines)
        self.under_header = number + 1
        self.header = header = self._cells(number, self.header_line)
        if header[0] == "#" and separator == " ":  # as numpy.savetxt writes it
            del header[0]
        while header and not header[-1].strip():
            header.pop()
        if not 0 < len(header) <= MAX_COLUMNS:
            raise ValueError(
                f"The header has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        header[0] = header[0].lstrip("\ufeff# ") or header[0]

    def rows(self) -> Iterator[str]:
        separator, width = self.separator, len(self.header)
        # Most lines can be passed on unsplit. Runs of spaces are one separator, so they cannot.
        separators = -1 if separator == " " else width - 1
        unusual_starts = f"{separator}#\ufeff \t\n{self.header_line[0]}"
        for number, line in self.lines:
            if number == self.under_header and _holds_units(line, separator):
                continue
            if line.count(separator) != separators or '"' in line or line[0] in unusual_starts:
                row = self._cells(number, line)
                if not "".join(row).strip() or _is_comment(row, width) or self._is_header(row):
                    continue
                if len(row) < width or "".join(row[width:]).strip():
                    raise ValueError(_wrong_width(number, row, self.header, separator))
                line = _join(row[:width], separator)
            self.line_numbers.append(number)
            yield line

    def _is_header(self, row: list[str]) -> bool:
        return len(row) > 1 and row[1 : len(self.header)] == self.header[1:]

    def _cells(self, number: int, line: str) -> list[str]:
        """The cells of the row that starts with `line`. A quoted cell may span more lines."""
        lines = chain([line], (following for _, following in self.lines))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            row = next(reader)
        except csv.Error as error:
            raise ValueError(f"line {number}: {error}. Is a quote left open?") from None
        if reader.line_num > 1 and self.separator != " ":
            separators = line.count(self.separator)
            if any("\n" in cell and cell.count(self.separator) >= separators > 1 for cell in row):
                raise ValueError(f"line {number}: a quote opens here and swallows the next rows.")
        return row


def _join(cells: list[str], separator: str) -> str:
    if '"' in "".join(cells):
        cells = [cell.replace('"', '""') for cell in cells]
    return '"' + f'"{separator}"'.join(cells) + '"\n'


def _holds_units(line: str, separator: str) -> bool:
    """Whether a line has no number. A row of data has its state, at the least."""
    cells = line.replace('"', "").replace("−", "-").split(separator)
    has_number = any(re.search(r"\d", cell) and vector(cell) is not None for cell in cells)
    return not has_number and line.count('"') % 2 == 0


def _is_comment(row: list[str], width: int) -> bool:
    # A full row may start with a spreadsheet's error, such as #DIV/0!, or an id, such as #7.
    return row[0].startswith("# ") or (row[0].startswith("#") and len(row) < width)


def _wrong_width(line: int, row: list[str], header: list[str], separator: str) -> str:
    problem = f"line {line}: has {len(row)} cells, but the header has {len(header)}"
    if len(row) < len(header):
        return f"{problem}: it stops before column {header[len(row)]!r}. Complete or remove it."
    if separator == ",":
        return f"{problem}. If numbers have decimal commas, separate the cells with semicolons."
    return f"{problem}."
