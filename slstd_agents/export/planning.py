"""What an exported plan computes: `learners/planning/search.py`, one candidate at a time."""

import numpy as np

from slstd_agents.export.program import Program
from slstd_agents.learners.planning.identities import DAMPING, Identities
from slstd_agents.learners.planning.network import FARTHEST, Network
from slstd_agents.learners.planning.search import LARGEST_STATE, Plan


def plan_outputs(program: Program, plan: Plan, source: str) -> None:
    """Adds the controls to `values`, or for discrete actions scores whose largest wins."""
    actor, sensors = plan.actor, len(plan.center)
    offset = f"({source}[i] - {program.constant('CENTER', plan.center)}[i])"
    observed = program.zeros("observed", sensors)
    if not (len(plan.offsets) or len(actor.first) or len(actor.pairs)):
        program.for_each(sensors, f"{observed}[i] = {offset}")
        gains = actor.readout.astype(np.float64) * actor.gain * plan.gain
        program.add_vector("BIASES", actor.readout_bias, "values")
        program.add_product(observed, "GAINS", gains.T, "values", sparse=False)
        return
    scaled = f"{offset} * {program.constant('GAIN', plan.gain)}[i]"
    bounded = program.clip(scaled, -LARGEST_STATE, LARGEST_STATE)
    program.for_each(sensors, f"{observed}[i] = {bounded}")
    if len(plan.offsets):
        _search(program, plan)
    else:
        _make_room(program, [actor])
        _evaluate(program, "ACTOR", actor, observed)
        program.for_each(len(actor.readout), "values[i] = outputs[i]")


def _search(program: Program, plan: Plan) -> None:
    """`point` holds the imagined state, and then the controls."""
    world, (steps, controls, candidates) = plan.world, plan.offsets.shape
    sensors, endings = len(plan.center), [world.ending, world.last_reward] * world.can_end
    _make_room(program, [plan.actor, plan.critic, world.change, world.reward, *endings])
    for name, size in (("point", sensors + controls), ("after", sensors), ("first", controls)):
        program.zeros(name, size)
    program.declare("double", "best = 0.0")
    with program.loop("candidate", candidates):
        program.declare("double", "total = 0.0")
        program.declare("double", "discount = 1.0")
        program.for_each(sensors, "point[i] = observed[i]")
        with program.loop("step", steps):
            _choose_controls(program, plan)
            with program.when("step == 0"):
                program.for_each(controls, f"first[i] = point[{sensors} + i]")
            _imagine_step(program, plan)
        _evaluate(program, "CRITIC", plan.critic, "point")
        program.write("total += discount * outputs[0]")
        with program.when("candidate == 0"):
            program.write(f"total += {float(plan.margin)}")
        with program.when(program.syntax.either.format("candidate == 0", "total > best")):
            program.write("best = total")
            program.for_each(controls, "values[i] = first[i]")


def _choose_controls(program: Program, plan: Plan) -> None:
    (steps, controls, _), sensors = plan.offsets.shape, len(plan.center)
    _evaluate(program, "ACTOR", plan.actor, "point")
    offsets = program.constant("OFFSETS", plan.offsets.transpose(2, 0, 1))
    row = f"(candidate * {steps} + step) * {controls}"
    program.for_each(controls, f"outputs[i] += {offsets}[{row} + i]")
    control = program.clip("outputs[i]", -1.0, 1.0)
    if plan.world.is_discrete:
        program.declare("long", "chosen = 0")
        with program.loop("i", controls), program.when("outputs[i] > outputs[chosen]"):
            program.write("chosen = i")
        control = "i == chosen"
    program.for_each(controls, f"point[{sensors} + i] = {control}")


def _imagine_step(program: Program, plan: Plan) -> None:
    world, sensors = plan.world, len(plan.center)
    _evaluate(program, "CHANGE", world.change, "point")
    low, high = program.limit("STATE_LOW", world.low), program.limit("STATE_HIGH", world.high)
    program.for_each(sensors, "after[i] = point[i] + outputs[i]")
    if len(world.identities.forms):
        _restore_identities(program, world.identities)
    program.for_each(sensors, f"after[i] = {program.clip('after[i]', f'{low}[i]', f'{high}[i]')}")
    _evaluate(program, "REWARD", world.reward, "point")
    program.declare("double", "reward = outputs[0]")
    program.declare("double", "goes_on = 1.0")
    if world.can_end:
        is_stopped = program.syntax.either.format(f"after[i] <= {low}[i]", f"after[i] >= {high}[i]")
        varies = f"{low}[i] < {high}[i]"
        with program.loop("i", sensors), program.when(varies), program.when(is_stopped):
            program.write(f"reward = {float(world.unknown_reward)}")
        _evaluate(program, "ENDING", world.ending, "after")
        program.write(f"goes_on = 1.0 / (1.0 + exp({program.clip('outputs[0]', -80.0, 30.0)}))")
        with program.when("goes_on < 1.0"):
            _evaluate(program, "LAST_REWARD", world.last_reward, "point")
            program.write("reward += (1.0 - goes_on) * (outputs[0] - reward)")
    program.write("total += discount * reward")
    program.write(f"discount *= {float(plan.gamma)} * goes_on")
    program.for_each(sensors, "point[i] = after[i]")


def _restore_identities(program: Program, identities: Identities) -> None:
    """Moves `after`. Its slopes are kept in `features`."""
    count, size, _ = identities.forms.shape
    forms, sensors = program.constant("IDENTITIES", identities.forms), size - 1
    looseness = program.constant("LOOSENESS", identities.looseness)

    def entry(row: int | str, column: int | str) -> str:
        return f"{forms}[(identity * {size} + {row}) * {size} + {column}]"

    with program.loop("identity", count):
        program.declare("double", f"residual = {entry(sensors, sensors)}")
        program.declare("double", f"norm = {float(DAMPING)}")
        with program.loop("sensor", sensors):
            linear = entry("sensor", sensors)
            program.declare("double", f"slope = {linear}")
            program.for_each(sensors, f"slope += {entry('sensor', 'i')} * after[i]")
            program.write(f"residual += (slope + {linear}) * after[sensor]")
            program.write(f"norm += {looseness}[sensor] * slope * slope")
            program.write("features[sensor] = slope")
        step = f"0.5 * {looseness}[i] * features[i] * residual / norm"
        program.for_each(sensors, f"after[i] -= {step}")


def _make_room(program: Program, networks: list[Network]) -> None:
    """The arrays that `_evaluate` needs for any of these."""
    program.zeros("features", max(network.readout.shape[1] for network in networks))
    program.zeros("outputs", max(len(network.readout) for network in networks))
    units = max(len(network.first) for network in networks)
    for layer in ("layer_1", "layer_2") if units else ():
        program.zeros(layer, units)


def _evaluate(program: Program, name: str, network: Network, source: str) -> None:
    """Writes `outputs`."""

    def ith(part: str, values: np.ndarray) -> str:
        return f"{program.constant(f'{name}_{part}', values)}[i]"

    def affine(part: str, weights: np.ndarray, bias: np.ndarray, inputs: str, out: str) -> None:
        program.for_each(len(bias), f"{out}[i] = {ith(f'{part}_BIASES', bias)}")
        program.add_product(inputs, f"{name}_{part}_WEIGHTS", weights.T, out, sparse=False)

    def squareplus(layer: str) -> str:
        return f"0.5 * ({layer}[i] + sqrt({layer}[i] * {layer}[i] + 1.0))"

    count, pairs, units = len(network.center), len(network.pairs), len(network.first)
    scaled = f"({source}[i] - {ith('CENTER', network.center)}) * {ith('GAIN', network.gain)}"
    farthest = float(FARTHEST)
    program.for_each(count, f"features[i] = {program.clip(scaled, -farthest, farthest)}")
    if pairs:
        left, right = ith("LEFT", network.pairs[:, 0]), ith("RIGHT", network.pairs[:, 1])
        program.for_each(pairs, f"features[{count} + i] = features[{left}] * features[{right}]")
    if units:
        affine("FIRST", network.first, network.first_bias, "features", "layer_1")
        program.for_each(units, f"layer_1[i] = {squareplus('layer_1')}")
        affine("SECOND", network.second, network.second_bias, "layer_1", "layer_2")
        program.for_each(units, f"features[{count + pairs} + i] = {squareplus('layer_2')}")
    affine("READOUT", network.readout, network.readout_bias, "features", "outputs")
    held = program.clip("outputs[i]", ith("LOW", network.low), ith("HIGH", network.high))
    program.for_each(len(network.readout), f"outputs[i] = {held}")
