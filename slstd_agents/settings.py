"""Keyword settings with a stated range, and errors that name what is wrong with one."""

import dataclasses
import difflib
import inspect
import math
import secrets
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np


def setting(default: Any, doc: str, low: float = 0, high: float = math.inf, **rules: Any) -> Any:
    """Declare a setting with its default, its meaning and its range.

    Its kind is the default's, unless `kind=` says otherwise. `positive=True` leaves out `low`
    itself, `choices=` lists the words allowed, and `or_callable=True` lets a function stand in.
    A default of None stands for "chosen from the spaces or the model".
    """
    if isinstance(default, int | float) and default < low:
        raise ValueError(f"the default {default} is under low={low}, so give the setting's range")
    rules = {"kind": type(default), "low": low, "high": high, **rules}
    return dataclasses.field(default=default, metadata={"doc": doc, "rules": rules})


@dataclasses.dataclass(frozen=True)
class _Checked:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata and not (value is None and field.default is None):
                rules = field.metadata["rules"] | ({"kind": float} if field.type is float else {})
                value = checked(field.name, value, **rules)
                object.__setattr__(self, field.name, value)

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings(_Checked):
    """A checked, frozen group of settings. A subclass declares them with `setting`.

    The declared defaults are the textbook's. What studies have chosen is in `defaults`.
    """

    memory = None  # no field, since an agent with a memory wraps the one that has these settings

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def parse(
        cls, owner: str, given: Mapping[str, Any], tuned: Mapping[str, Any] | None = None
    ) -> Self:
        """The `given` settings. Of the others, those that slstd declares take `tuned` values."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given:
            if name not in names:
                raise TypeError(f"{owner} has no setting {name!r}. {suggest(name, names)}")
        ours = cls.built_in()
        chosen = {name: value for name, value in (tuned or {}).items() if name in ours}
        return cls(**chosen | dict(given))

    @classmethod
    def built_in(cls) -> set[str]:
        """The names of the settings that slstd declares, and no user's class declares again."""
        ours = {
            name: is_ours(base)
            for base in reversed(cls.__mro__)
            for name in inspect.get_annotations(base)
        }
        return {name for name, is_built_in in ours.items() if is_built_in}


class Fixed[Value]:
    """An attribute that cannot change, since a change would not reach the parts built from it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._stored = name, f"_{name}"

    def __get__(self, instance: Any, owner: type) -> Value:
        return self if instance is None else getattr(instance, self._stored)  # type: ignore[return-value]

    def __set__(self, instance: Any, value: Value) -> None:
        if getattr(instance, self._stored, value) != value:
            kind = type(instance).__name__
            raise AttributeError(f"{self._name} cannot change: pass it to a new {kind}")
        setattr(instance, self._stored, value)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Component(_Checked):
    """A part of an agent that a file holds as its class's name and its fields, such as a model."""

    types: ClassVar[dict[str, type[Component]]] = {}

    def __init_subclass__(cls) -> None:
        if is_ours(Component.types.get(cls.__name__, cls)) and not is_ours(cls):
            raise TypeError(f"slstd has its own {cls.__name__}, so give this class another name")
        Component.types[cls.__name__] = dataclasses.dataclass(frozen=True)(cls)


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("slstd_agents.")


def checked(
    name: str,
    value: Any,
    kind: type,
    low: float = 0,
    high: float = math.inf,
    *,
    positive: bool = False,
    choices: tuple[str, ...] = (),
    or_callable: bool = False,
) -> Any:
    """`value` as a plain `kind` (bool, str, int or float), or an error that names it."""
    if or_callable and callable(value):
        if isinstance(value, type):
            raise TypeError(f"{name} must be an instance: write {value.__name__}()")
        return value
    if kind is type(None):
        raise TypeError(f"{name} must be None or something to call, not {value!r}")
    if kind is str:
        if not isinstance(value, str) or (choices and value not in choices):
            raise ValueError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")
        return value
    if kind is bool:
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    noun = "a whole number" if kind is int else "a number"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be {noun}{' or a function' * or_callable}, not {value!r}")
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
