"""Settings typed as KEY=VALUE. Values are read as data, and nothing in them is ever run."""

import ast
import math
import warnings
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from slstd_agents.settings import suggest

_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf}


class Call(NamedTuple):
    """`name(*arguments, **keywords)` as typed, such as Fourier(order=5)."""

    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (equals and key.isidentifier() and value):
            raise ValueError(f"expected KEY=VALUE, such as gamma=0.95; got {text[:80]!r}")
        if key in values:
            raise ValueError(f"{key} is given twice")
        values[key] = parse_value(value)
    return values


def require_known(keys: Iterable[str], known: Collection[str], complaint: str) -> None:
    """Refuse an unknown key, after a `complaint` such as "Fourier has no setting"."""
    for key in keys:
        if key not in known:
            hint = suggest(key, known) if known else "It has none."
            raise ValueError(f"{complaint} {key!r}. {hint}")


def known_name(name: str, known: Collection[str], complaint: str) -> str:
    """The known name that differs from `name` at most in case, hyphens and underscores."""

    def letters(word: str) -> str:
        return word.lower().replace("-", "").replace("_", "")

    if name not in known:
        name = next((other for other in known if letters(other) == letters(name)), name)
    require_known([name], known, complaint)
    return name


def parse_value(text: str) -> Any:
    """A number, true, false, none, a quoted string, a list, tuple or dict of these, or a `Call`.

    Anything else, such as 4x4, is the text itself, unless it opens with a bracket or a quote.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
        # Python would drop what follows a #.
        if "#" not in text or ast.get_source_segment(text, tree) == text:
            return _value(tree)
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        pass
    if text.startswith(tuple("([{'\"")):
        raise ValueError(f"cannot read {text[:80]!r}: check its brackets, commas and quotes")
    return text


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(int() | float() | str() | None as value):
            return value
        case ast.Name(word):
            return _WORDS.get(word.lower(), word)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            number = _value(operand)
            return -number if isinstance(sign, ast.USub) else +number
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Call(ast.Name(name), arguments, keywords):
            named = {keyword.arg: _value(keyword.value) for keyword in keywords if keyword.arg}
            if len(named) == len(keywords):
                return Call(name, tuple(map(_value, arguments)), named)
    raise ValueError("not plain data")
