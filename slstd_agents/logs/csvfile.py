"""CSV files as people save them: any usual separator, title rows, blank rows, decimal commas."""

from __future__ import annotations

import csv
import os
import re
import uuid
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from .cells import NumberFormat, escape, unescape
from .columns import ColumnOptions, header_score
from .table import Table

MAX_BYTES = 2 * 1024**3
MAX_CELLS = 200_000_000
MAX_COLUMNS = 10_000
MAX_LINE = 1_000_000
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t|"
CHUNK_CELLS = 20_000
_WORD = re.compile(r"[^\W\deE_]")  # a letter that no number has


def read_csv(path: Path, options: ColumnOptions, decimal: str | None, encoding: str) -> Table:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(
            f"The file has {size / 1024**3:.1f} GiB, and the limit is {MAX_BYTES // 1024**3} GiB. "
            "Keep a sample of its rows."
        )
    try:
        with path.open(encoding=encoding, newline="") as file:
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
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(escape, columns))
            for start in range(0, rows, chunk):
                cells = [_cells(column[start : start + chunk]) for column in columns.values()]
                writer.writerows(zip(*cells, strict=True))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _cells(values: np.ndarray) -> list[object]:
    if values.dtype == object:
        return list(map(escape, values))
    return (values.astype(np.int8) if values.dtype == bool else values).tolist()


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise ValueError(f"line {number}: longer than the limit of {MAX_LINE:,} characters.")
        yield line


def _read(lines: Iterator[str], options: ColumnOptions, decimal: str | None) -> Table:
    top = list(islice(lines, MAX_TITLE_LINES + 1))
    titles, separator = _find_header(top, options)
    line_numbers = array("q")
    rows = _rows(chain(top[titles:], lines), separator, titles, line_numbers)
    names = [unescape(name.strip()) for name in next(rows)]

    chunks: list[list[np.ndarray]] = [[] for _ in names]
    numbers = None
    while chunk := list(islice(rows, max(100, CHUNK_CELLS // len(names)))):
        if len(line_numbers) * len(names) > MAX_CELLS:
            raise ValueError(f"The file has over {MAX_CELLS:,} cells. Keep a sample of its rows.")
        numbers = numbers or NumberFormat.of(chain.from_iterable(chunk), decimal)
        for parts, cells in zip(chunks, zip(*chunk, strict=True), strict=True):
            parts.append(numbers.column(cells))
    columns = [np.concatenate(chunks.pop(0) or [np.empty(0)]) for _ in names]
    return Table(names, columns, lambda row: f"line {line_numbers[row]}")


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


def _rows(
    lines: Iterable[str], separator: str, titles: int, line_numbers: array[int]
) -> Iterator[list[str]]:
    """The header, then each row of data, whose line is added to `line_numbers`."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = titles
    try:
        header = next(reader)
        if header[0].strip() == "#" and separator == " ":  # as numpy.savetxt writes it
            del header[0]
        while header and not header[-1].strip():
            header.pop()
        if not 0 < (width := len(header)) <= MAX_COLUMNS:
            raise ValueError(f"The header has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
        header[0] = header[0].lstrip("\ufeff# ") or header[0]
        yield header
        line = titles + reader.line_num
        for row in reader:
            start, line = line + 1, titles + reader.line_num
            if len(row) != width or not row[0].strip() or row[-1] == header[-1] or row[0][0] == "#":
                if not "".join(row).strip() or row[1:width] == header[1:] or _is_comment(row):
                    continue
                if len(row) < width or "".join(row[width:]).strip():
                    raise ValueError(_wrong_width(start, row, header, separator))
                del row[width:]
            if line > start and any(cell.count(separator) >= width - 1 for cell in row):
                raise ValueError(f"line {start}: a quote opens here and swallows the next rows.")
            line_numbers.append(start)
            yield row
    except csv.Error as error:
        raise ValueError(f"line {line + 1}: {error}. Is a quote left open?") from None


def _is_comment(row: list[str]) -> bool:
    # Not a spreadsheet's error, such as #DIV/0!, nor a row's number, such as #7.
    return bool(re.match(r"#+(\s|[a-z]|[A-Z][a-z])", row[0])) or "".join(row).strip() == "#"


def _wrong_width(line: int, row: list[str], header: list[str], separator: str) -> str:
    problem = f"line {line}: has {len(row)} cells, but the header has {len(header)}"
    if len(row) < len(header):
        return f"{problem}: it stops before column {header[len(row)]!r}. Complete or remove it."
    if separator == ",":
        return f"{problem}. If numbers have decimal commas, separate the cells with semicolons."
    return f"{problem}."
