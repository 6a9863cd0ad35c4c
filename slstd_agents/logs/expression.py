"""A reward or cost written as arithmetic over a table's columns."""

import ast
import functools
import re
import reprlib
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from simpleeval import SimpleEval

from slstd_agents.arrays import Floats
from slstd_agents.logs.columns import NAME_IN_EXPRESSION, called, chosen_columns, unquoted

MAX_LENGTH, MAX_DEPTH = 2_000, 64
CHANGES = ("diff", "delta")
_GRAMMAR = (
    "It may hold numbers, columns, + - * / % **, comparisons, abs, sqrt, exp, log, min, max and "
    'diff. Quote a name that has spaces or signs, as in "Flow (kg/h)".'
)


def _comparison(compare: np.ufunc) -> Callable[[Any, Any], Floats]:
    """1 or 0, which can be added up; and NaN is passed on, not hidden."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


def _change(values: Any) -> Floats:
    return np.diff(values, prepend=np.nan) if np.ndim(values) else np.zeros(())


# All work in float64, so a huge power overflows at once, where Python's integers would run on.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: _comparison(np.less),
    ast.LtE: _comparison(np.less_equal),
    ast.Gt: _comparison(np.greater),
    ast.GtE: _comparison(np.greater_equal),
    ast.Eq: _comparison(np.equal),
    ast.NotEq: _comparison(np.not_equal),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "min": lambda *values: functools.reduce(np.minimum, values),
    "max": lambda *values: functools.reduce(np.maximum, values),
    **dict.fromkeys(CHANGES, _change),
}


@dataclass(frozen=True)
class Expression:
    """Checked arithmetic.

    Attributes:
        columns: Those that it reads. In the `tree` they are c0, c1, …
        lag: How many earlier rows its changes reach back.
    """

    text: str
    tree: ast.expr
    columns: list[str]
    lag: int

    def evaluate(self, columns: Mapping[str, Floats]) -> Floats:
        """Its value in each of some consecutive rows. The first `lag` mean nothing."""
        names = {f"c{place}": columns[name] for place, name in enumerate(self.columns)}
        with np.errstate(all="ignore"):
            return SimpleEval(_OPERATORS, _FUNCTIONS, names).eval(self.text, self.tree)


def column_or_expression(text: str, names: Collection[str], role: str) -> str | Expression:
    """What the option for a reward or cost means, in a table with these columns."""
    if text in names:
        return text
    try:
        expression = _parse(text, names, role)
    except ValueError:
        # Names match loosely, but PV*(typo) is no way to spell PV.
        if any(_signs(text) <= _signs(name) for name in called(text[:MAX_LENGTH], names)):
            return text
        raise
    return expression.columns[0] if isinstance(expression.tree, ast.Name) else expression


def _signs(text: str) -> set[str]:
    outside_units = re.sub(r"(?<=.)[(\[][^()\[\]]*[)\]]|(?<=\w)-(?=\w)", "", text[:MAX_LENGTH])
    return set(outside_units) & set("+-*/^<>=(")


def _parse(text: str, names: Collection[str], role: str) -> Expression:
    def refusal(cause: str) -> ValueError:
        shown = reprlib.Repr(maxstring=100).repr(text)
        return ValueError(f"`{role}` is {shown}, which is no column, and {cause}")

    wanted: list[str] = []

    def stand_in(name: re.Match[str]) -> str:
        if name["call"]:
            return name[0].lower()
        wanted.append(unquoted(name))
        return f" c{len(wanted) - 1} "

    if len(text) > MAX_LENGTH:
        raise refusal(f"is over the {MAX_LENGTH:,} characters that an expression may have.")
    source = NAME_IN_EXPRESSION.sub(stand_in, text)
    for sign, meaning in {"^": "**", "²": "**2", "−": "-", "×": "*", "\n": " "}.items():
        source = source.replace(sign, meaning)
    try:
        if "#" in source:  # Python would drop the rest as a comment
            raise SyntaxError
        with warnings.catch_warnings(action="error", category=SyntaxWarning):
            tree = ast.parse(source.strip(), mode="eval").body
        lag = _check(tree, {f"c{place}" for place in range(len(wanted))}, MAX_DEPTH)
    except RecursionError, MemoryError:
        raise refusal(f"is nested over {MAX_DEPTH} deep.") from None
    except SyntaxError as error:
        is_deep = "too many nested" in str(error)
        cause = f"is nested over {MAX_DEPTH} deep." if is_deep else f"no arithmetic. {_GRAMMAR}"
        raise refusal(cause) from None
    except (ValueError, OverflowError) as error:
        raise refusal(f"no arithmetic: {error}. {_GRAMMAR}") from None
    if not wanted:
        raise refusal("names none.")
    if isinstance(tree, ast.Name) and not called(wanted[0], names):
        wanted = [text]  # so that the error shows it as it was typed
    return Expression(text, tree, [chosen_columns(names, role, name)[0] for name in wanted], lag)


def _check(node: ast.expr, names: set[str], depth: int) -> int:
    """Refuse all but arithmetic, and make its numbers floats. Returns the lag."""
    if not depth:
        raise RecursionError
    parts: list[ast.expr] = []
    is_change = False
    match node:
        case ast.Name(name) if name in names:
            pass
        case ast.Constant(int() | float() as number):
            node.value = float(number)
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            parts = [operand]
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            parts = [left, right]
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
            parts = [left, right]
        case ast.Compare(ops=[_, _, *_]):
            raise ValueError("write a < b < c as (a < b) * (b < c)")
        case ast.Call(ast.Name(name), parts, []):
            if name not in _FUNCTIONS:
                raise ValueError(f"there is no function {name!r}")
            takes_many, is_change = name in ("min", "max"), name in CHANGES
            if not parts or takes_many != (len(parts) > 1):
                raise ValueError(f"{name} takes {'two values or more' if takes_many else 'one'}")
        case _:
            raise SyntaxError
    return is_change + max((_check(part, names, depth - 1) for part in parts), default=0)
