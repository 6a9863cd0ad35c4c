"""Keyword settings with a stated range, and errors that name what is wrong with one."""

import dataclasses
import difflib
import math
import secrets
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np


def setting(default: Any, doc: str, low: float = 0, high: float = math.inf, **rules: Any) -> Any:
    """A field of `Settings`. Its kind is the default's, unless `kind=` says otherwise.

    `positive=True` leaves out `low` itself, and `choices=` lists the words allowed.
    A default of None stands for "chosen from the spaces or the model".
    """
    rules = {"kind": type(default), "low": low, "high": high, **rules}
    return dataclasses.field(default=default, metadata={"doc": doc, "rules": rules})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A checked, frozen group of settings. Subclasses declare fields with `setting`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata and not (value is None and field.default is None):
                value = checked(field.name, value, **field.metadata["rules"])
                object.__setattr__(self, field.name, value)

    @classmethod
    def parse(cls, owner: str, values: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in names:
                raise TypeError(f"{owner} has no setting {name!r}. {suggest(name, names)}")
        return cls(**values)


def checked(
    name: str,
    value: Any,
    kind: type,
    low: float = 0,
    high: float = math.inf,
    *,
    positive: bool = False,
    choices: tuple[str, ...] = (),
) -> Any:
    """`value` as a plain `kind` (bool, str, int or float), or an error that names it."""
    if kind is str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")
        return value
    if kind is bool:
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    noun = "a whole number" if kind is int else "a number"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be {noun}, not {value!r}")
    number: Any = value
    in_range = low <= number <= high and abs(number) < 1e300 and not (positive and number == low)
    if not in_range or (kind is int and not isinstance(value, Integral) and number % 1):
        start = f"above {low:,}" if positive else f"at least {low:,}"
        end = f" and at most {high:,}" if high < math.inf else ""
        raise ValueError(f"{name} must be {noun}, {start}{end}; got {value!r}")
    return kind(value)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` words, and lists them."""
    known = list(known)
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(known)}."


def checked_seed(seed: Any) -> int:
    """The user's seed as a plain int, or a fresh one for None."""
    return secrets.randbits(63) if seed is None else checked("seed", seed, int)
