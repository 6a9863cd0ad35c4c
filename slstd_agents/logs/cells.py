"""Numbers, flags and names as people write them in a table's cells."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

MISSING = {"", "na", "n/a", "#n/a", "null", "<na>"}
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"), 0.0),
}
# 1,234 and 1.234: a fraction, or thousands?
AMBIGUOUS = re.compile(r"[+−-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_FRACTION = re.compile(r"[+−-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")


def decimal_mark(cells: Sequence[str]) -> str:
    """A comma if that is the only decimal mark that the cells show; otherwise a point."""
    fractions = filter(None, map(_FRACTION.fullmatch, map(str.strip, cells)))
    marks = {fraction[1] for fraction in fractions if not AMBIGUOUS.fullmatch(fraction[0])}
    return "," if marks == {","} else "."


def parse_cell(cell: str, decimal: str = ".", *, is_stated: bool = False) -> float | str:
    """The cell's number, NaN if it is empty, or else its text.

    With a decimal point, 1,234 counts as thousands only if the user has stated the mark.
    """
    cell = unicodedata.normalize("NFKC", cell).strip()
    if cell.casefold() in MISSING:
        return math.nan
    text = cell.replace("−", "-")
    if grouped := _GROUPED.fullmatch(text):
        if not AMBIGUOUS.fullmatch(text) or (grouped[1] != decimal and is_stated):
            text = text.replace(grouped[1], "")
        elif grouped[1] != decimal:
            return cell
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return cell


def is_array(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(re.match(r"\[|\(.*,|array\(|tensor\(", cell))
    return isinstance(cell, list | tuple | np.ndarray)


def as_numbers(cell: object) -> np.ndarray:
    """The numbers in a flag, an array, or a printed array such as `[0.1 0.2]` or `(3, True)`."""
    if isinstance(cell, str) and is_array(cell):
        words = re.sub(r"\b(array|tensor|np\.\w+)\(|dtype=[\w.]+|[\[\](),]", " ", cell).split()
        cell = [TRUTH.get(word.casefold(), word) for word in words]
    elif isinstance(cell, str):
        cell = TRUTH[cell.casefold()]
    return np.asarray(cell, np.float64)


def has_number(cell: str) -> bool:
    """Whether a cell holds a number, as a unit such as m/s^2 or 0/1 does not."""
    try:
        as_numbers(parse_cell(cell, is_stated=True))
    except (KeyError, ValueError):
        return False
    return any(map(str.isdigit, cell))


def label_key(label: str) -> str:
    """`Left`, `left` and `left.` name one action; `l` and `L` may be two."""
    return label.casefold().removesuffix(".") if len(label) > 1 else label


def escape(text: str) -> str:
    """Keep a spreadsheet from running `text` as a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@'")) else text


def unescape(text: str) -> str:
    return text[1:] if re.match(r"'[=+\-@']", text) else text
