"""Numbers as people write them in a table's cells."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

MISSING = {"", "na", "n/a", "#n/a", "null", "<na>"}
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"), 0.0),
}
# 1,234 and 1.234: a fraction, or thousands?
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")


@dataclass(frozen=True)
class NumberFormat:
    """A table's decimal mark. If the user `stated` it, the other mark groups thousands."""

    decimal: str = "."
    stated: bool = False

    @classmethod
    def of(cls, cells: Iterable[str], decimal: str | None) -> NumberFormat:
        """The stated format, or else the one that most of the telling `cells` have."""
        if decimal is not None:
            if decimal not in (".", ","):
                raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
            return cls(decimal, stated=True)
        fractions = filter(None, (_FRACTION.fullmatch(cell.strip()) for cell in cells))
        marks = Counter(match[1] for match in fractions if not AMBIGUOUS.fullmatch(match[0]))
        return cls("," if marks[","] > marks["."] else ".")

    def column(self, cells: Sequence[str]) -> np.ndarray:
        """float64 if no cell is text; otherwise objects, each a float or text."""
        values = {cell: self.value(cell) for cell in set(cells)}
        is_numeric = all(isinstance(value, float) for value in values.values())
        return np.fromiter(map(values.get, cells), float if is_numeric else object, len(cells))

    def value(self, cell: str) -> float | str:
        """The cell's number, NaN if it is empty, or else its text."""
        cell = unicodedata.normalize("NFKC", cell).strip()
        if cell.casefold() in MISSING:
            return math.nan
        text = cell.replace("−", "-")
        if (ambiguous := AMBIGUOUS.fullmatch(text)) and ambiguous[1] != self.decimal:
            return float(text.replace(ambiguous[1], "")) if self.stated else cell
        if not ambiguous and (grouped := _GROUPED.fullmatch(text)):
            text = text.replace(grouped[1], "")
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return cell


def vector(cell: object) -> np.ndarray | None:
    """The numbers in an array, or in its printed form such as `[0.1 0.2]` or `(3, 5, True)`."""
    try:
        if not isinstance(cell, str):
            return np.asarray(cell, dtype=np.float64)
        text = re.sub(r"\b(array|tensor|np\.\w+)\(|dtype=[\w.]+", " ", cell)
        words = re.sub(r"[\[\](),]", " ", text).split()
        return np.array([TRUTH.get(word.casefold(), word) for word in words], dtype=np.float64)
    except (TypeError, ValueError):
        return None


def is_vector(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(re.match(r"\[|\(.*,|array\(|tensor\(", cell))
    return isinstance(cell, list | tuple | np.ndarray)


def label_key(label: str) -> str:
    """`Left`, `left` and `left.` name one action; `l` and `L` may be two."""
    return label.casefold().removesuffix(".") if len(label) > 1 else label


def escape(text: str) -> str:
    """Keep a spreadsheet from running `text` as a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@'")) else text


def unescape(text: str) -> str:
    return text[1:] if re.match(r"'[=+\-@']", text) else text
