"""What an exported controller computes for each kind of model, written once for both languages."""

import itertools

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.export import readings
from slstd_agents.export.program import Program
from slstd_agents.models.compiled_linear import CompiledLinear, Shape
from slstd_agents.models.compiled_network import CompiledNetwork
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.table import CompiledTable
from slstd_agents.spaces import ObservationCodec


def model_outputs(program: Program, function: ValueFunction, theta: Floats, source: str) -> None:
    """Adds the model's outputs to `values`. `source` is the observation, normalised if need be."""
    compiled, outputs = function.compiled, function.actions
    if isinstance(compiled, CompiledLinear | CompiledNetwork):
        readings.scale(program, compiled.scaling, source)
    if isinstance(compiled, CompiledLinear) and function.callback is None:
        _linear(program, compiled, theta.reshape(outputs, -1).T)
    elif isinstance(compiled, CompiledNetwork):
        _network(program, compiled, theta)
    elif isinstance(compiled, CompiledTable):
        _table(program, function.observations, theta.reshape(-1, outputs))
    else:
        raise ValueError(
            "cannot export this policy: its model runs your own Python code. Use a built-in "
            "basis, MLP or Table, or keep the policy with save(path) or pickle."
        )


def _table(program: Program, codec: ObservationCodec, table: Floats) -> None:
    levels, first = program.constant("LEVELS", codec.levels), program.constant("FIRST", codec.low)
    place = program.syntax.to_index.format(f"obs[i] - {first}[i]")
    program.declare("long", "state = 0")
    program.for_each(codec.size, f"state = state * {levels}[i] + {place}")
    program.add_row("TABLE", table, "state", "values")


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
