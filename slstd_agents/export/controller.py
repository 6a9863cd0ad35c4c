"""Any kind of frozen policy as the pieces of code from which both languages build their files."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.defaults.fitted_q import UNLOGGED_MARGIN
from slstd_agents.export import readings
from slstd_agents.export.arithmetic import model_outputs
from slstd_agents.export.planning import plan_outputs
from slstd_agents.export.program import Program
from slstd_agents.learners.planning.search import Plan
from slstd_agents.models.acting import Acting
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.labels import action_codec_of
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.moments import summarize
from slstd_agents.models.solution import Solution
from slstd_agents.models.units import UNBOUNDED
from slstd_agents.spaces import ActionCodec, ControlCodec, is_continuous


@runtime_checkable
class Planned(Protocol):
    plan: Plan
    reading_range: tuple[Floats, Floats]


@runtime_checkable
class Actor(Protocol):
    function: ValueFunction
    theta: Floats
    reading_range: tuple[Floats, Floats]


class Controller(NamedTuple):
    """Function bodies, on the arrays `obs` and `values`.

    Attributes:
        evaluate: Checks `obs`, and writes a continuous action or a score for each discrete one.
        convert: Puts the scores in reward units. Without it, there are no `q_values` or masks.
        observed_flags: The conditions under which `obs["action_mask"]` allows action `i`.
        training_range: The lowest and the highest usual raw readings, if they are known.
    """

    codec: ActionCodec | ControlCodec
    evaluate: str
    far_readings: str
    convert: str | None
    observed_flags: list[str]
    training_range: tuple[Floats, Floats] | None

    @property
    def value_count(self) -> int:
        return _value_count(self.codec)


def write_controller(program: Program, policy: Acting, *, is_inner: bool = False) -> Controller:
    """Far readings are left to the memory around an inner controller."""
    if not isinstance(policy, ActionValued | Planned | Actor):
        raise TypeError(f"cannot export {policy!r}: export an agent's greedy_policy()")
    has_controls = is_continuous(policy.action_space) and not isinstance(policy, ActionValued)
    codec = ControlCodec(policy.action_space) if has_controls else action_codec_of(policy)
    readings.check(program, policy.observation_codec)
    program.for_each(_value_count(codec), "values[i] = 0.0")
    source, convert, flags = readings.normalize(program, policy), None, []
    if isinstance(policy, ActionValued):
        solution = policy.solution()
        model_outputs(program, solution.function, solution.theta, source)
        if policy._unlogged:
            _rank_unlogged_last(program, ~np.isin(range(len(policy.actions)), policy._unlogged))
        _, _, lowest, highest = summarize(solution.function.scaler.moments.copy())
    elif isinstance(policy, Planned):
        plan_outputs(program, policy.plan, source)
        lowest, highest = policy.reading_range
    else:
        model_outputs(program, policy.function, policy.theta, source)
        lowest, highest = policy.reading_range
    if isinstance(codec, ControlCodec):
        _controls_to_action(program, codec)
    evaluate = program.take_body()
    if isinstance(policy, ActionValued):
        convert, flags = _convert_body(program, solution), _observed_flags(program, policy)
    seen = readings.raw_range(policy, lowest, highest)
    far_readings = (
        "" if is_inner else readings.far_readings_body(program, policy.observation_codec, seen)
    )
    return Controller(codec, evaluate, far_readings, convert, flags, seen)


def _value_count(codec: ActionCodec | ControlCodec) -> int:
    return codec.n if isinstance(codec, ActionCodec) else codec.size


def _controls_to_action(program: Program, codec: ControlCodec) -> None:
    low, high = (
        program.constant("ACTION_LOW", codec.low),
        program.constant("ACTION_HIGH", codec.high),
    )
    low, high = f"{low}[i]", f"{high}[i]"
    action = f"0.5 * ({high} + {low}) + 0.5 * ({high} - {low}) * values[i]"
    program.for_each(codec.size, f"values[i] = {program.clip(action, low, high)}")


def _convert_body(program: Program, solution: Solution) -> str:
    (scale, offset, gap), actions = map(float, solution.units), solution.function.actions
    program.declare("double", "best = values[0]")
    with program.loop("i", actions), program.when("values[i] > best"):
        program.write("best = values[i]")
    true_value = f"{scale} * (values[i] + {gap} * (best - values[i]) + {offset})"
    if solution.bounds != UNBOUNDED:
        true_value = program.clip(true_value, *solution.bounds)
    program.for_each(actions, f"values[i] = {true_value}")
    return program.take_body()


def _rank_unlogged_last(program: Program, is_logged: Flags) -> None:
    shares = program.constant("LOGGED_SHARES", is_logged / is_logged.sum())
    program.declare("double", "logged_mean = 0.0")
    program.for_each(len(is_logged), f"logged_mean += {shares}[i] * values[i]")
    with program.loop("i", len(is_logged)), program.when(f"{shares}[i] == 0"):
        program.write(f"values[i] = logged_mean - {UNLOGGED_MARGIN}")


def _observed_flags(program: Program, policy: ActionValued) -> list[str]:
    if policy.mask_columns is None:
        return []
    columns, width = (
        program.constant("MASK_COLUMNS", policy.mask_columns),
        policy.mask_columns.shape[1],
    )
    return [f"obs[{columns}[i * {width} + {k}]] != 0" for k in range(width)]
