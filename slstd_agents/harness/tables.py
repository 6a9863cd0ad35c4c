"""Rows as aligned text and as CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from slstd_agents.logs.csvfile import write_csv


def aligned(rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def rounded(value: float) -> str:
    """A return, to about four figures whatever its units."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"


def write_rows(path: Path, header: Iterable[str], rows: Sequence[Sequence[Any]]) -> None:
    """Write atomically. No text can be taken for a formula by a spreadsheet."""
    columns = {}
    for place, name in enumerate(header):
        cells = [row[place] for row in rows]
        columns[name] = np.array(cells, object if cells and isinstance(cells[0], str) else None)
    write_csv(path, columns)


def read_rows(path: Path, columns: Mapping[str, type]) -> list[tuple[Any, ...]]:
    """The rows that `write_rows` wrote, with the given types. A missing file has none."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
        rows = csv.DictReader(lines)
        return [tuple(kind(row[name]) for name, kind in columns.items()) for row in rows]
    except (ValueError, TypeError, KeyError, csv.Error) as error:
        raise ValueError(f"{path} has been changed ({error}). Restore it, or delete it.") from None
