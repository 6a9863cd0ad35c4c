"""Code in C or in Python: arithmetic that reads alike in both, inside each language's own loops.

Only numbers and identifiers of our own enter a program, never a user's text.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats

_SINGLE_MAGNITUDE = 1e18  # as limits.MAGNITUDE is for doubles: a square stays finite


class Syntax(NamedTuple):
    """All in which the languages differ, as format strings."""

    loop: str
    when: str
    either: str
    block_end: list[str]
    statement: str
    variable: str
    zeros: str
    to_index: str
    refuse: str  # leaves the function, since obs[k] is invalid
    no_range: str  # the body of `far_readings`, if the training data's range is not known


class Program:
    """Collects constant arrays and function bodies. Matrices are flat, row after row."""

    def __init__(self, syntax: Syntax, prefix: str = "", single: bool = False) -> None:
        self.syntax, self._prefix, self.single = syntax, prefix, single
        self.magnitude = _SINGLE_MAGNITUDE if single else limits.MAGNITUDE
        self.constants: dict[str, np.ndarray] = {}
        self.scratch_size = 0  # numbers in local arrays
        self._lines: list[str] = []

    def take_body(self) -> str:
        """What has been written since the last call, indented as a function's body."""
        lines, self._lines = self._lines, []
        return "\n".join(f"    {line}" for line in lines)

    def constant(self, name: str, values: Any) -> str:
        array, name = np.ravel(values), self._prefix.upper() + name
        if not np.isfinite(array).all():
            raise ValueError("cannot export this policy: its parameters are not finite")
        self.constants[name] = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        return name

    def limit(self, name: str, values: np.ndarray) -> str:
        """A constant to compare with, in which a huge number stands for no limit."""
        return self.constant(name, values.astype(float).clip(-self.magnitude, self.magnitude))

    def clip(self, value: str, low: object, high: object) -> str:
        return f"{self._prefix}clip({value}, {low}, {high})"

    def write(self, statement: str) -> None:
        self._lines.append(self.syntax.statement.format(statement))

    def declare(self, c_type: str, assignment: str) -> None:
        self.write(self.syntax.variable.format(c_type=c_type, assignment=assignment))

    def zeros(self, name: str, size: int) -> str:
        self.write(self.syntax.zeros.format(name=name, size=size))
        self.scratch_size += size
        return name

    def loop(self, index: str, count: int) -> AbstractContextManager[None]:
        return self._block(self.syntax.loop.format(index=index, count=count))

    def when(self, condition: str) -> AbstractContextManager[None]:
        return self._block(self.syntax.when.format(condition))

    def for_each(self, size: int, statement: str) -> None:
        with self.loop("i", size):
            self.write(statement)

    def add_vector(self, name: str, vector: np.ndarray, out: str, factor: str = "") -> None:
        self.for_each(len(vector), f"{out}[i] += {factor}{self.constant(name, vector)}[i]")

    def add_row(self, name: str, matrix: Floats, row: str, out: str, factor: str = "") -> None:
        size = matrix.shape[1]
        self.declare("long", f"start = {row} * {size}")
        self.for_each(size, f"{out}[i] += {factor}{self.constant(name, matrix)}[start + i]")

    def add_product(self, inputs: str, name: str, matrix: Floats, out: str, sparse: bool) -> None:
        """Skipping zeros pays only where `inputs` is `sparse`, as indicators are."""
        with self.loop("k", len(matrix)), self.when(f"{inputs}[k]") if sparse else nullcontext():
            self.declare("double", f"factor = {inputs}[k]")
            self.add_row(name, matrix, "k", out, "factor * ")

    @contextmanager
    def _block(self, opening: str) -> Iterator[None]:
        outer, self._lines = self._lines, []
        yield
        body = self.take_body().splitlines()
        self._lines = [*outer, opening, *body, *self.syntax.block_end]
