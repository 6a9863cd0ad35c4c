"""CSV files as people save them: any usual separator, title rows, blank rows, decimal commas."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
lazy import pandas as pd

from slstd_agents.logs.cells import decimal_mark, escape, is_text, parse_cell, unescape
from slstd_agents.logs.columns import ColumnOptions, is_header
from slstd_agents.persistence.files import replacing
lazy from slstd_agents.logs.table import parse_text

MAX_BYTES = 2 * 1024**3
MAX_CELLS = 100_000_000
MAX_COLUMNS = 10_000
MAX_TITLE_LINES = 100
CHUNK_CELLS = 500_000
SAMPLE_CELLS = 20_000

Lines = Iterator[tuple[int, str]]  # each line after its number


def read_csv(
    path: Path, options: ColumnOptions, decimal: str | None, encoding: str
) -> pd.DataFrame:
    """The file's rows of data, indexed by their lines."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError("The file is over the limit of 2 GiB. Keep a sample of its rows.")
    try:
        with path.open(encoding=encoding) as file:
            top = list(islice(file, MAX_TITLE_LINES + 1))
            start, separator = _find_header(top, options)
            lines = enumerate(chain(top[start:], file), start + 1)
            header = _read_header(lines, separator)
            return _parse(_data_lines(lines, header, separator), header, separator, decimal)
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


def _find_header(top: list[str], options: ColumnOptions) -> tuple[int, str]:
    """The place and separator of the last line above the data that names an action and a reward.

    If none does, the line with the most names serves to tell the user what is missing.
    """
    if not "".join(top).strip():
        raise ValueError("Found no header. A log starts with a row of column names.")
    candidates, found = {}, ""
    for place, line in enumerate(top):
        line = line.replace('"', "")
        if found and _count_numbers(line.split(found)) > 1:
            break
        for separator in [mark for mark in ",;\t|" if mark in line] or " ":
            cells = line.split(separator)[:MAX_COLUMNS]
            names = [cell[:200] for cell in cells if is_text(parse_cell(cell))]
            is_found = is_header(names, options)
            # Prose splits at spaces too, so they are the last resort.
            candidates[place, separator] = is_found, separator != " ", place * is_found, len(names)
            found = separator if is_found else found
    return max(candidates, key=candidates.__getitem__)


def _count_numbers(cells: list[str]) -> int:
    return sum(any(map(str.isdigit, cell)) and not is_text(parse_cell(cell)) for cell in cells)


def _read_header(lines: Lines, separator: str) -> list[str]:
    number, line = next(lines)
    header = _split(number, line.lstrip("\ufeff# "), lines, separator)  # numpy.savetxt adds a #
    while header and not header[-1]:
        header.pop()
    if not 0 < len(header) <= MAX_COLUMNS:
        raise ValueError(f"The header has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    return header


def _split(number: int, line: str, later: Lines, separator: str) -> list[str]:
    """The cells of the row that starts with `line`. A quoted cell may take in `later` lines."""
    texts = chain([line], (text for _, text in later))
    try:
        cells = next(csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(f"line {number}: {error}. Is a quote never closed?") from None
    if "\n" in (text := "".join(cells)) and text.count(separator) >= line.count(separator) > 1:
        raise ValueError(f"line {number}: a quote opens here and swallows the next rows.")
    return list(map(str.strip, cells))


def _data_lines(lines: Lines, header: list[str], separator: str) -> Lines:
    """Picks out the rows of data for pandas, which neither checks their width nor counts lines."""
    width, is_first = len(header), True
    odd_starts = f"{separator}#\ufeff \t\n{header[0][:1]}"
    mark = re.escape(separator)
    cell = f'(?:"[^"{mark}\n]*+"|[^"{mark}\n]*+)'
    simply_quoted = re.compile(f"(?:{cell}{mark})*+{cell}\n")  # its quotes protect nothing
    for number, line in lines:
        if "\0" in line:
            raise ValueError(f"line {number}: has a zero byte. The file is damaged, or not text.")
        if separator == " ":  # a run of spaces is one separator
            line = " ".join(line.split()) + "\n"
        bare = line.replace('"', "") if '"' in line and simply_quoted.fullmatch(line) else line
        is_plain = bare.count(separator) == width - 1 and '"' not in bare
        if is_plain and bare[:1] not in odd_starts and not is_first:  # most lines need no splitting
            yield number, bare
            continue
        # A full row may start with a spreadsheet's error, such as #DIV/0!, or an id, such as #7.
        if line.lstrip().startswith("# " if line.count(separator) >= width - 1 else "#"):
            continue
        cells = _split(number, line, lines, separator)
        are_units = is_first and not _count_numbers(cells)
        is_first &= not any(cells)
        if are_units or not any(cells) or cells[1:width] == header[1:]:
            continue
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"line {number}: has {len(cells)} cells, but the header has {width}. Complete or "
                "remove the row, or quote cells that hold the separator, as decimal commas may."
            )
        quoted = f'"{separator}"'.join([cell.replace('"', '""') for cell in cells[:width]])
        yield number, f'"{quoted}"\n'


def _parse(rows: Lines, header: list[str], separator: str, stated: str | None) -> pd.DataFrame:
    sample = list(islice(rows, SAMPLE_CELLS // len(header)))
    cells = csv.reader((line for _, line in sample), delimiter=separator)
    decimal = stated or decimal_mark(chain.from_iterable(cells))
    # Before 3.1, pandas rounds the last digit unless it is told not to.
    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    rows, chunks = chain(sample, rows), []
    while chunk := dict(islice(rows, CHUNK_CELLS // len(header))):
        frame = pd.read_csv(
            io.BytesIO("".join(chunk.values()).encode()),
            sep=separator,
            decimal=decimal,
            header=None,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            **({} if is_exact else {"float_precision": "round_trip"}),
        )
        frame.index = pd.Index(np.fromiter(chunk, np.int64), name="line")
        chunks.append(parse_text(frame, decimal, bool(stated)))
        if sum(each.size for each in chunks) > MAX_CELLS:
            raise ValueError(f"The file has over {MAX_CELLS:,} cells. Keep a sample of its rows.")
    names = [unescape(name) or f"(column {place})" for place, name in enumerate(header, 1)]
    return pd.concat(chunks).set_axis(names, axis=1) if chunks else pd.DataFrame(columns=names)
