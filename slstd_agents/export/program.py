"""A learned model as constant arrays and a few calls to `routines`.

Only numbers and identifiers of our own enter a program, never a user's text.
"""

import ast
import inspect
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.export import routines
from slstd_agents.learners.learner import Solution
from slstd_agents.models.linear_form import LinearForm, Shape
from slstd_agents.models.network_form import NetworkForm
from slstd_agents.models.scaling import InputMap
from slstd_agents.models.table import TableForm


class Program:
    """The source of `check`, `evaluate`, `choose` and `convert`, which both languages wrap."""

    def __init__(self) -> None:
        self.constants: dict[str, np.ndarray] = {}
        self.scratch_size = 0  # numbers in local arrays
        self._lines: list[str] = []
        self._depth = 0

    def write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.write(opening + ":")
        self._depth += 1
        yield
        self._depth -= 1

    def constant(self, name: str, values: Any) -> str:
        array = np.ravel(values)
        if not np.isfinite(array).all():
            raise ValueError("cannot export this policy: its parameters are not finite")
        self.constants[name] = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        return name

    def zeros(self, name: str, size: int) -> str:
        self.write(f"{name} = [0.0] * {size}")
        self.scratch_size += size
        return name

    def call(self, routine: str, *arguments: Any) -> None:
        self.write(f"{routine}({', '.join(map(str, arguments))})")

    def add_product(self, inputs: str, name: str, matrix: Floats, out: str) -> None:
        self.call("add_product", inputs, self.constant(name, matrix), *matrix.shape, out)

    def add_vector(self, name: str, vector: Floats, out: str) -> None:
        self.call("add_row", self.constant(name, vector), 0, 1.0, len(vector), out)

    def functions(self) -> list[ast.FunctionDef]:
        """The program's functions, after the routines that they need."""
        own = _functions_in("\n".join(self._lines))
        for routine in reversed(_functions_in(inspect.getsource(routines))):
            nodes = itertools.chain.from_iterable(map(ast.walk, own))
            if any(isinstance(node, ast.Name) and node.id == routine.name for node in nodes):
                own.insert(0, routine)
        return own


def _functions_in(source: str) -> list[ast.FunctionDef]:
    return [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]


def program_for(solution: Solution) -> Program:
    function, program = solution.function, Program()
    form, theta, actions = function.form, solution.theta, function.actions
    if function.callback is not None or not isinstance(form, LinearForm | NetworkForm | TableForm):
        raise ValueError(
            "cannot export this policy: its model runs your own Python code. Use a built-in "
            "basis, MLP or Table, or keep the policy with save(path) or pickle."
        )
    observations = function.observations
    low = program.constant("LOW", np.where(observations.discrete, observations.low, 0.0))
    levels = program.constant("LEVELS", observations.levels.astype(np.float64))
    space = f"{low}, {levels}, {observations.size}"
    with program.block("def check(obs: Sequence[float]) -> int"):
        program.write(f"return first_invalid(obs, {space}, {limits.MAGNITUDE})")
    with program.block("def evaluate(obs: Sequence[float], values: list[float]) -> None"):
        program.write('"""Adds the model\'s value of each action to `values`."""')
        if isinstance(form, LinearForm):
            _linear(program, form, theta.reshape(actions, -1).T)
        elif isinstance(form, NetworkForm):
            _network(program, form, theta)
        else:
            table = program.constant("TABLE", theta)
            program.call("add_row", table, f"state_index(obs, {space})", 1.0, actions, "values")
    with program.block("def choose(values: Sequence[float], mask: Sequence[bool] | None) -> int"):
        program.write(f"return best_action(values, mask, {actions})")
    with program.block("def convert(values: list[float]) -> None"):
        units = solution.gap, solution.offset, solution.reward_scale
        program.call("to_reward_units", *map(float, units), actions, "values")
    return program


def _scaled(program: Program, inputs: InputMap) -> str:
    arrays = {
        "COLUMN": inputs.column,
        "IS_INDICATOR": ~np.isnan(inputs.level),
        "LEVEL": np.nan_to_num(inputs.level),
        "CENTER": inputs.center,
        "GAIN": inputs.gain,
        "BOUND": inputs.bound,
    }
    size = len(inputs.column)
    out = program.zeros("inputs", size)
    program.call("scale_inputs", "obs", *map(program.constant, arrays, arrays.values()), size, out)
    return out


def _linear(program: Program, form: LinearForm, weights: Floats) -> None:
    """`weights` is features × actions."""
    inputs = _scaled(program, form.inputs)
    shaped = form.amplitude * weights[: form.size]
    if form.shape == Shape.TILES:
        grids = program.constant("OFFSETS", form.matrix), *form.matrix.shape, form.tiles
        name = program.constant("WEIGHTS", shaped)
        program.call("add_tiles", inputs, *grids, name, weights.shape[1], "values")
    elif form.size:
        program.add_product(_features(program, form, inputs), "WEIGHTS", shaped, "values")
    if form.constant:
        program.add_vector("BIASES", weights[form.size], "values")
    if form.linear_gain:
        slopes = form.linear_gain * weights[form.size + form.constant :]
        program.add_product(inputs, "SLOPES", slopes, "values")


def _features(program: Program, form: LinearForm, inputs: str) -> str:
    out, shape = program.zeros("features", form.size), Shape(form.shape)
    if shape in (Shape.PROJECTION, Shape.COSINE):
        program.add_vector("PHASES", form.phases, out)
        program.add_product(inputs, "DIRECTIONS", form.matrix, out)
        if shape == Shape.COSINE:
            program.call("apply_cosine", form.size, out)
    else:
        centers = program.constant("CENTERS", form.matrix)
        program.call("add_squared_distances", inputs, centers, *form.matrix.shape, out)
        routine = {Shape.GAUSSIAN: "apply_gaussian", Shape.MATERN: "apply_matern"}[shape]
        program.call(routine, form.length_scale**-2.0, form.size, out)
    return out


def _network(program: Program, form: NetworkForm, theta: Floats) -> None:
    inputs = _scaled(program, form.inputs)
    if not len(form.action_codes):
        _layers(program, form, theta, inputs, "values")
        return
    codes = program.constant("ACTION_CODES", form.action_codes)
    with program.block(f"for action in range({len(form.action_codes)})"):
        _layers(program, form, theta, inputs, program.zeros("output", 1), f"{codes}[action]")
        program.write("values[action] = output[0]")


def _layers(
    program: Program, form: NetworkForm, theta: Floats, inputs: str, last: str, code: str = ""
) -> None:
    depth = len(form.widths) - 1
    for layer, (fan_in, units) in enumerate(itertools.pairwise(form.widths.tolist()), 1):
        block, theta = np.split(theta, [(fan_in + 1) * units])
        weights, biases = np.split(block.reshape(units, fan_in + 1).T, [fan_in])
        out = last if layer == depth else program.zeros(f"layer_{layer}", units)
        program.add_vector(f"BIASES_{layer}", biases[0], out)
        if code and layer == 1:
            weights, from_action = weights[:-1], program.constant("ACTION_WEIGHTS", weights[-1])
            program.call("add_row", from_action, 0, code, units, out)
        program.add_product(inputs, f"WEIGHTS_{layer}", weights, out)
        if layer < depth or form.tanh_output:
            program.call("apply_tanh", units, out)
        inputs = out
