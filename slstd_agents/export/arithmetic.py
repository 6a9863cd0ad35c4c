"""What an exported controller computes for each kind of model, written once for both languages."""

import itertools
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Flags, Floats
from slstd_agents.defaults.fitted_q import UNLOGGED_MARGIN
from slstd_agents.export.program import Program
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.compiled_linear import CompiledLinear, Shape
from slstd_agents.models.compiled_network import CompiledNetwork
from slstd_agents.models.scaling import InputMap
from slstd_agents.models.table import CompiledTable
from slstd_agents.models.units import UNBOUNDED
from slstd_agents.rollout import normalization
from slstd_agents.spaces import ObservationCodec


def function_bodies(program: Program, policy: ActionValued) -> dict[str, str]:
    """Two blocks of code on the arrays `obs` and `values`.

    `evaluate` checks `obs` and writes the model's outputs. `convert` puts those in reward units.
    """
    solution = policy.solution()
    function, theta = solution.function, solution.theta
    compiled, actions = function.compiled, function.actions
    _check(program, function.observations)
    program.for_each(actions, "values[i] = 0.0")
    if isinstance(compiled, CompiledLinear | CompiledNetwork):
        _scale_inputs(program, compiled.scaling, _normalize(program, policy))
    if isinstance(compiled, CompiledLinear) and function.callback is None:
        _linear(program, compiled, theta.reshape(actions, -1).T)
    elif isinstance(compiled, CompiledNetwork):
        _network(program, compiled, theta)
    elif isinstance(compiled, CompiledTable):
        _table(program, function.observations, theta.reshape(-1, actions))
    else:
        raise ValueError(
            "cannot export this policy: its model runs your own Python code. Use a built-in "
            "basis, MLP or Table, or keep the policy with save(path) or pickle."
        )
    if policy._unlogged:
        _rank_unlogged_last(program, ~np.isin(np.arange(actions), policy._unlogged))
    evaluate = program.take_body()

    scale, offset, gap = map(float, solution.units)
    program.declare("double", "best = values[0]")
    with program.loop("i", actions), program.when("values[i] > best"):
        program.write("best = values[i]")
    true_value = f"{scale} * (values[i] + {gap} * (best - values[i]) + {offset})"
    if solution.bounds != UNBOUNDED:
        true_value = program.clip(true_value, *solution.bounds)
    program.for_each(actions, f"values[i] = {true_value}")
    return {"evaluate": evaluate, "convert": program.take_body()}


def _rank_unlogged_last(program: Program, is_logged: Flags) -> None:
    shares = program.constant("LOGGED_SHARES", is_logged / is_logged.sum())
    program.declare("double", "logged_mean = 0.0")
    program.for_each(len(is_logged), f"logged_mean += {shares}[i] * values[i]")
    with program.loop("i", len(is_logged)), program.when(f"{shares}[i] == 0"):
        program.write(f"values[i] = logged_mean - {UNLOGGED_MARGIN}")


def observed_flags(program: Program, policy: ActionValued) -> list[str]:
    """The numbers of `obs["action_mask"]` that must be set to allow action `i`."""
    if policy.mask_columns is None:
        return []
    columns, width = (
        program.constant("MASK_COLUMNS", policy.mask_columns),
        policy.mask_columns.shape[1],
    )
    return [f"obs[{columns}[i * {width} + {k}]] != 0" for k in range(width)]


def _normalize(program: Program, policy: ActionValued) -> str:
    """Does what the training env's frozen normaliser did, if any. Returns the array to use."""
    record: dict[str, Any] | None = policy.notes.get(normalization.NOTE)
    if record is None:
        return "obs"
    by_key = {part["key"]: part for part in record["parts"]}
    if not record["is_last"] or len(by_key) < len(record["parts"]):
        raise ValueError(
            "cannot export this policy for raw readings: its observations were normalised in "
            "another process, in several ways, or before another wrapper changed them. Train "
            "without the normalising wrapper, since the agents scale observations themselves."
        )
    codec = policy.observation_codec
    mean, std, limit = (np.full(codec.size, value) for value in (0.0, 1.0, limits.MAGNITUDE))
    for part in codec.parts:
        if found := by_key.get(part.path[0] if part.path else None):
            mean[part.columns], std[part.columns] = found["mean"], found["std"]
            limit[part.columns] = found["clip"]
    scaled = f"(obs[i] - {program.constant('MEAN', mean)}[i]) / {program.constant('STD', std)}[i]"
    bound = f"{program.constant('LIMIT', limit)}[i]"
    normalized = program.zeros("normalized", codec.size)
    program.for_each(codec.size, f"{normalized}[i] = {program.clip(scaled, f'-{bound}', bound)}")
    return normalized


def _check(program: Program, codec: ObservationCodec) -> None:
    largest = np.nextafter(limits.MAGNITUDE, 0)
    low = program.constant("LOW", np.where(codec.discrete, codec.low, -largest))
    high = program.constant("HIGH", np.where(codec.discrete, codec.high, largest))
    is_discrete = program.constant("IS_DISCRETE", codec.discrete)
    clipped = program.clip("obs[k]", f"{low}[k]", f"{high}[k]")
    with program.loop("k", codec.size):
        with program.when(f"obs[k] != {clipped}"):  # which holds for NaN too
            program.write(program.syntax.refuse)
        with program.when(f"{is_discrete}[k]"), program.when("floor(obs[k]) < obs[k]"):
            program.write(program.syntax.refuse)


def _table(program: Program, codec: ObservationCodec, table: Floats) -> None:
    levels, first = program.constant("LEVELS", codec.levels), program.constant("FIRST", codec.low)
    place = program.syntax.to_index.format(f"obs[i] - {first}[i]")
    program.declare("long", "state = 0")
    program.for_each(codec.size, f"state = state * {levels}[i] + {place}")
    program.add_row("TABLE", table, "state", "values")


def _scale_inputs(program: Program, scaling: InputMap, source: str) -> None:
    """The observation in the model's units, with an indicator for each discrete value."""

    def kth(name: str, values: np.ndarray) -> str:
        return f"{program.constant(name, values)}[k]"

    scaled = f"(value - {kth('CENTER', scaling.center)}) * {kth('GAIN', scaling.gain)}"
    bound = kth("BOUND", scaling.bound)
    program.zeros("inputs", len(scaling.column))
    with program.loop("k", len(scaling.column)):
        program.declare("double", f"value = {source}[{kth('COLUMN', scaling.column)}]")
        with program.when(kth("IS_INDICATOR", ~np.isnan(scaling.level))):
            program.write(f"value = value == {kth('LEVEL', np.nan_to_num(scaling.level))}")
        program.write(f"inputs[k] = {program.clip(scaled, f'-{bound}', bound)}")


def _linear(program: Program, compiled: CompiledLinear, weights: Floats) -> None:
    """`weights` is features × actions."""
    shaped = compiled.amplitude * weights[: compiled.size]
    if compiled.shape == Shape.TILES:
        _tiles(program, compiled, shaped)
    elif compiled.size:
        _features(program, compiled)
        sparse = compiled.shape == Shape.PROJECTION
        program.add_product("features", "WEIGHTS", shaped, "values", sparse)
    if compiled.constant:
        program.add_vector("BIASES", weights[compiled.size], "values")
    if compiled.linear_gain:
        slopes = compiled.linear_gain * weights[compiled.size + compiled.constant :]
        program.add_product("inputs", "SLOPES", slopes, "values", sparse=True)


def _tiles(program: Program, compiled: CompiledLinear, weights: Floats) -> None:
    """Adds the weights of the one tile in each tiling that holds the inputs."""
    (dimensions, tilings), tiles = compiled.matrix.shape, compiled.tiles
    offset = f"{program.constant('OFFSETS', compiled.matrix)}[i * {tilings} + tiling]"
    place = program.syntax.to_index.format(program.clip(f"inputs[i] + {offset}", 0.0, tiles - 1.0))
    with program.loop("tiling", tilings):
        program.declare("long", "tile = tiling")
        program.for_each(dimensions, f"tile = tile * {tiles} + {place}")
        program.add_row("WEIGHTS", weights, "tile", "values")


def _features(program: Program, compiled: CompiledLinear) -> None:
    size, shape = compiled.size, Shape(compiled.shape)
    program.zeros("features", size)
    if shape in (Shape.PROJECTION, Shape.COSINE):
        program.add_vector("PHASES", compiled.phases, "features")
        program.add_product("inputs", "DIRECTIONS", compiled.matrix, "features", sparse=True)
        if shape == Shape.COSINE:
            program.for_each(size, "features[i] = cos(features[i])")
        return
    centers, precision = program.constant("CENTERS", compiled.matrix), compiled.length_scale**-2.0
    with program.loop("k", len(compiled.matrix)), program.loop("i", size):
        program.declare("double", f"difference = inputs[k] - {centers}[k * {size} + i]")
        program.write("features[i] += difference * difference")
    exponent, kernel = {
        Shape.GAUSSIAN: (f"{0.5 * precision} * features[i]", "exp(-decay)"),
        Shape.MATERN: (f"sqrt({3.0 * precision} * features[i])", "(1.0 + decay) * exp(-decay)"),
    }[shape]
    with program.loop("i", size):
        program.declare("double", f"decay = {program.clip(exponent, 0.0, 80.0)}")
        program.write(f"features[i] = {kernel}")


def _network(program: Program, compiled: CompiledNetwork, theta: Floats) -> None:
    if not len(compiled.action_codes):
        _layers(program, compiled, theta, "values")
        return
    with program.loop("action", len(compiled.action_codes)):
        _layers(program, compiled, theta, program.zeros("output", 1))
        program.write("values[action] = output[0]")


def _layers(program: Program, compiled: CompiledNetwork, theta: Floats, last: str) -> None:
    inputs, depth = "inputs", len(compiled.widths) - 1
    for layer, (fan_in, units) in enumerate(itertools.pairwise(compiled.widths.tolist()), 1):
        block, theta = np.split(theta, [(fan_in + 1) * units])
        weights, biases = np.split(block.reshape(units, fan_in + 1).T, [fan_in])
        out = last if layer == depth else program.zeros(f"layer_{layer}", units)
        program.add_vector(f"BIASES_{layer}", biases[0], out)
        if len(compiled.action_codes) and layer == 1:  # the action is the last input
            codes = program.constant("ACTION_CODES", compiled.action_codes)
            program.add_vector("ACTION_WEIGHTS", weights[-1], out, f"{codes}[action] * ")
            weights = weights[:-1]
        program.add_product(inputs, f"WEIGHTS_{layer}", weights, out, sparse=layer == 1)
        if layer < depth or compiled.tanh_output:
            program.for_each(units, f"{out}[i] = tanh({out}[i])")
        inputs = out
