"""Numbers, flags and names as people write them in a table's cells."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

MISSING = {"", "na", "n/a", "#n/a", "null", "<na>"}
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
AMBIGUOUS = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}")  # is 1,234 a fraction, or thousands?
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([., ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_FRACTION = re.compile(r"[+−-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
_ARRAY = re.compile(r"\[|\(.*,")
# What historians and spreadsheets write in place of a value.
_STATUS = re.compile(
    r"#[a-z/0]+[!?]|\?{3,}|-{3,}|bad([ _]?(input|value|quality|data))?|i/o timeout|comm fail"
    r"|no data|not connect(ed)?|scan off|intf shut|pt created|calc failed",
    re.IGNORECASE,
)


def decimal_mark(cells: Iterable[str]) -> str:
    """A comma if that is the only decimal mark that the cells show; otherwise a point."""
    fractions = filter(None, map(_FRACTION.fullmatch, map(str.strip, cells)))
    marks = {fraction[1] for fraction in fractions if not AMBIGUOUS.fullmatch(fraction[0])}
    return "," if marks == {","} else "."


def parse_cell(cell: str, decimal: str = ".", is_stated: bool = False) -> float | str:
    """The cell's number, NaN if it is empty, or else its text.

    With a decimal point, 1,234 counts as thousands only if the user has stated the mark.
    """
    if cell.isascii():  # the usual cells, quickly
        if ":" in cell:
            return cell.strip()
        if decimal == "." and cell.removeprefix("-").replace(".", "", 1).isdigit():
            return float(cell)
    cell = unicodedata.normalize("NFKC", cell).strip()
    text = cell.replace("−", "-").casefold()
    if text in MISSING:
        return math.nan
    if grouped := _THOUSANDS.fullmatch(text):
        if not AMBIGUOUS.fullmatch(text) or (grouped[1] != decimal and is_stated):
            text = text.replace(grouped[1], "")
        elif grouped[1] != decimal:
            return cell
    try:
        return TRUTH[text] if text in ("true", "false") else float(text.replace(",", "."))
    except ValueError:
        return cell


def as_numbers(cell: Any) -> Any:
    """The number in a flag, or those in a printed array such as `[0.1 0.2]`; NaN for other text."""
    if not isinstance(cell, str):
        return cell
    if not _ARRAY.match(cell):
        return TRUTH.get(cell.casefold(), math.nan)
    try:
        return [float(TRUTH.get(word, word)) for word in re.findall(r"[^][(),\s]+", cell.lower())]
    except ValueError:
        return math.nan


def is_text(cell: object) -> bool:
    """Whether a parsed cell holds words, and no number or array, however badly written."""
    if not isinstance(cell, str) or re.fullmatch(r"\(?[+−-]?\d+[.,]\d+[)-]?", cell):
        return False
    return not (_ARRAY.match(cell) and re.search(r"\d|True|False", cell))


def is_status(text: str) -> bool:
    """Whether the text is known to stand for a missing value, as `I/O Timeout` does."""
    return _STATUS.fullmatch(text) is not None


def is_no_number(text: str) -> bool:
    """Whether the text is words in place of a number. `1,234` and `12 kg` are numbers, misspelt."""
    if text.casefold() in TRUTH or re.match(r"[\[( ]+(True|False)", text):
        return False
    return not re.fullmatch(r"[^\w#]*\d[^#]*", text) or bool(re.search(r"\] \w+ \w", text))


def escape(text: str) -> str:
    """Keep a spreadsheet from running `text` as a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@'")) else text


def unescape(text: str) -> str:
    return text[1:] if re.match(r"'[=+\-@']", text) else text


def respell(labels: np.ndarray) -> np.ndarray:
    """Give each name its first spelling: `Left`, `left` and `left.` are one, `l` and `L` two."""
    first: dict[str, str] = {}
    spellings = {}
    for label in dict.fromkeys(labels):
        key = label.casefold().removesuffix(".") if len(label) > 1 else label
        spellings[label] = first.setdefault(key, unescape(label))
    return np.array([spellings[label] for label in labels], object)
