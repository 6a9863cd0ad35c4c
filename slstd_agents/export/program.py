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
from slstd_agents.models.compiled_linear import CompiledLinear, Shape
from slstd_agents.models.compiled_network import CompiledNetwork
from slstd_agents.models.scaling import InputMap
from slstd_agents.models.solution import Solution
from slstd_agents.models.table import CompiledTable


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
    compiled, theta, actions = function.compiled, solution.theta, function.actions
    if function.callback is not None or not isinstance(
        compiled, CompiledLinear | CompiledNetwork | CompiledTable
    ):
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
        if isinstance(compiled, CompiledLinear):
            _linear(program, compiled, theta.reshape(actions, -1).T)
        elif isinstance(compiled, CompiledNetwork):
            _network(program, compiled, theta)
        else:
            table = program.constant("TABLE", theta)
            program.call("add_row", table, f"state_index(obs, {space})", 1.0, actions, "values")
    with program.block("def choose(values: Sequence[float], mask: Sequence[bool] | None) -> int"):
        program.write(f"return best_action(values, mask, {actions})")
    with program.block("def convert(values: list[float]) -> None"):
        program.call("to_reward_units", *map(float, solution.units), actions, "values")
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


def _linear(program: Program, compiled: CompiledLinear, weights: Floats) -> None:
    """`weights` is features × actions."""
    inputs = _scaled(program, compiled.scaling)
    shaped = compiled.amplitude * weights[: compiled.size]
    if compiled.shape == Shape.TILES:
        grids = program.constant("OFFSETS", compiled.matrix), *compiled.matrix.shape, compiled.tiles
        name = program.constant("WEIGHTS", shaped)
        program.call("add_tiles", inputs, *grids, name, weights.shape[1], "values")
    elif compiled.size:
        program.add_product(_features(program, compiled, inputs), "WEIGHTS", shaped, "values")
    if compiled.constant:
        program.add_vector("BIASES", weights[compiled.size], "values")
    if compiled.linear_gain:
        slopes = compiled.linear_gain * weights[compiled.size + compiled.constant :]
        program.add_product(inputs, "SLOPES", slopes, "values")


def _features(program: Program, compiled: CompiledLinear, inputs: str) -> str:
    out, shape = program.zeros("features", compiled.size), Shape(compiled.shape)
    if shape in (Shape.PROJECTION, Shape.COSINE):
        program.add_vector("PHASES", compiled.phases, out)
        program.add_product(inputs, "DIRECTIONS", compiled.matrix, out)
        if shape == Shape.COSINE:
            program.call("apply_cosine", compiled.size, out)
    else:
        centers = program.constant("CENTERS", compiled.matrix)
        program.call("add_squared_distances", inputs, centers, *compiled.matrix.shape, out)
        routine = {Shape.GAUSSIAN: "apply_gaussian", Shape.MATERN: "apply_matern"}[shape]
        program.call(routine, compiled.length_scale**-2.0, compiled.size, out)
    return out


def _network(program: Program, compiled: CompiledNetwork, theta: Floats) -> None:
    inputs = _scaled(program, compiled.scaling)
    if not len(compiled.action_codes):
        _layers(program, compiled, theta, inputs, "values")
        return
    codes = program.constant("ACTION_CODES", compiled.action_codes)
    with program.block(f"for action in range({len(compiled.action_codes)})"):
        _layers(program, compiled, theta, inputs, program.zeros("output", 1), f"{codes}[action]")
        program.write("values[action] = output[0]")


def _layers(
    program: Program,
    compiled: CompiledNetwork,
    theta: Floats,
    inputs: str,
    last: str,
    code: str = "",
) -> None:
    depth = len(compiled.widths) - 1
    for layer, (fan_in, units) in enumerate(itertools.pairwise(compiled.widths.tolist()), 1):
        block, theta = np.split(theta, [(fan_in + 1) * units])
        weights, biases = np.split(block.reshape(units, fan_in + 1).T, [fan_in])
        out = last if layer == depth else program.zeros(f"layer_{layer}", units)
        program.add_vector(f"BIASES_{layer}", biases[0], out)
        if code and layer == 1:
            weights, from_action = weights[:-1], program.constant("ACTION_WEIGHTS", weights[-1])
            program.call("add_row", from_action, 0, code, units, out)
        program.add_product(inputs, f"WEIGHTS_{layer}", weights, out)
        if layer < depth or compiled.tanh_output:
            program.call("apply_tanh", units, out)
        inputs = out
