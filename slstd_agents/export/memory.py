"""What an exported memory computes around its inner controller, in either language.

The caller owns `past`: the last state, the last action, and then how far the episode has got.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from slstd_agents.experience.memory import Memory
from slstd_agents.export import readings
from slstd_agents.export.controller import Controller
from slstd_agents.export.program import Program
from slstd_agents.models.acting import Acting

FRESH, POSITIONED, RUNNING = 0.0, 1.0, 2.0  # so that a `past` of zeros starts an episode


@runtime_checkable
class Remembers(Protocol):
    memory: Memory
    inner: Acting


class MemoryCode(NamedTuple):
    """Function bodies.

    Attributes:
        recall: Checks `obs`, and writes the state `now` from it and `past`.
        record: Makes the inner controller's `taken` an outer action, and writes `past`.
        position: Writes `past`, for an episode that starts from the action `taken`.
        outer: The inner controller, with what concerns the env's own readings and actions.
    """

    recall: str
    record: str
    position: str
    outer: Controller


def write_memory(program: Program, policy: Any, inner: Controller) -> MemoryCode:
    memory: Memory = policy.memory
    recall = _recall(program, policy)
    size, actions, codec = memory.size, memory.action_size, memory.action_codec
    if memory.is_continuous:
        low = f"{program.constant('ACTION_LOW', codec.low)}[i]"
        high = f"{program.constant('ACTION_HIGH', codec.high)}[i]"
    if memory.moves is not None:
        moved = f"now[{memory.past_actions[0, 0]} + i] + taken[i]"
        program.for_each(actions, f"taken[i] = {program.clip(moved, low, high)}")
    program.for_each(size, "past[i] = now[i]")
    program.for_each(actions, f"past[{size} + i] = taken[i]")
    program.write(f"past[{size + actions}] = {RUNNING}")
    record = program.take_body()

    held = program.clip("taken[i]", low, high) if memory.is_continuous else "taken[i]"
    program.for_each(actions, f"past[{size} + i] = {held}")
    program.write(f"past[{size + actions}] = {POSITIONED}")
    position = program.take_body()

    seen, sensors = inner.training_range, memory.observation_codec.size
    if seen is not None:
        seen = readings.raw_range(policy, seen[0][:sensors], seen[1][:sensors])
    far_readings = readings.far_readings_body(program, memory.observation_codec, seen)
    outer = inner._replace(codec=codec, far_readings=far_readings, training_range=seen)
    return MemoryCode(recall, record, position, outer)


def _recall(program: Program, policy: Any) -> str:
    memory: Memory = policy.memory
    size, sensors, actions = memory.size, memory.observation_codec.size, memory.action_size
    readings.check(program, memory.observation_codec)
    source, phase = readings.normalize(program, policy), f"past[{size + actions}]"
    last = f"joined[{size + sensors} + i]"
    program.zeros("joined", size + sensors + actions + 1)
    program.for_each(size, "joined[i] = past[i]")
    program.for_each(sensors, f"joined[{size} + i] = {source}[i]")
    program.for_each(actions, f"{last} = past[{size} + i]")
    with program.when(f"{phase} == {FRESH}"):
        resting = program.zeros("resting", actions)
        program.add_vector("REST_BIASES", memory.rest[-1], resting)
        value = f"{resting}[i]"
        if memory.is_continuous:
            program.add_product(source, "REST_SLOPES", memory.rest[:-1], resting, sparse=False)
            low = f"{program.constant('ACTION_LOW', memory.action_codec.low)}[i]"
            high = f"{program.constant('ACTION_HIGH', memory.action_codec.high)}[i]"
            value = program.clip(value, low, high)
        program.for_each(actions, f"{last} = {value}")
    with program.when(f"{phase} != {RUNNING}"):
        starting = program.constant("STARTING", memory.starting.plus)
        program.for_each(size, f"now[i] = joined[{starting}[i]]")
    with program.when(f"{phase} == {RUNNING}"):
        plus = program.constant("PLUS", memory.advancing.plus)
        minus = program.constant("MINUS", memory.advancing.minus)
        program.for_each(size, f"now[i] = joined[{plus}[i]] - joined[{minus}[i]]")
    return program.take_body()
