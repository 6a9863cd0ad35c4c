"""A policy as a Python file that needs only the standard library."""

from string import Template
from typing import Any

from slstd_agents.export.controller import Controller, write_controller
from slstd_agents.export.memory import Remembers, write_memory
from slstd_agents.export.program import Program, Syntax
from slstd_agents.export.text import legend, number_lines
from slstd_agents.models.acting import Acting
from slstd_agents.spaces import ControlCodec
from slstd_agents.spaces.descriptions import plain_key

_PYTHON = Syntax(
    loop="for {index} in range({count}):",
    when="if {}:",
    either="{} or {}",
    block_end=[],
    statement="{}",
    variable="{assignment}",
    zeros="{name} = [0.0] * {size}",
    to_index="int({})",
    refuse='raise ValueError(f"number {k} of obs cannot be {obs[k]}")',
    no_range='raise ValueError("the range of the training data was not recorded")',
)
_FILE = Template('''\
"""$name: a greedy controller exported by slstd.$usage

$legend
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import reduce
from itertools import accumulate, product
from math import cos, exp, floor, isfinite, sqrt, tanh
from operator import getitem

__all__ = $public


$functions

def far_readings(obs):
    """How many numbers of `obs` lie far outside the training data."""
    obs = numbers(obs)
$far_readings


def numbers(obs):
    return [x for path, shape in PARTS for x in flatten(reduce(getitem, path, obs), shape)]


def model_values(obs):
    values = [0.0] * $value_count
$evaluate
    return values


def flatten(part, shape):
    part = part.tolist() if hasattr(part, "tolist") else part
    length = (len(part),) if isinstance(part, Sequence) else ()
    if length != shape[:1]:
        raise ValueError(f"obs has a part of shape {length}; expected {shape}")
    return [x for item in part for x in flatten(item, shape[1:])] if shape else [float(part)]


def clip(value, low, high):
    return low if value < low else (high if value > high else value)


# The keys that lead to each part of an observation, and its shape.
PARTS = $parts
$actions
$constants
''')
_BY_VALUES = Template('''\
def ${inner}act(obs, mask=None):
    """The best action among those that `mask` allows: an int, or a list in the space's shape."""
    is_flat = mask is not None and not any(hasattr(part, "__len__") for part in mask)
    if is_flat and 0 < len(mask) == sum(LEVELS) != len(ACTIONS):  # concatenated
        mask = tuple(mask[end - size : end] for size, end in zip(LEVELS, accumulate(LEVELS)))
    if isinstance(mask, tuple) and all(hasattr(part, "__len__") for part in mask):
        mask = [all(flags) for flags in product(*mask)]  # one mask for each dimension
    if mask is not None and (len(mask) != len(ACTIONS) or any(x not in (0, 1) for x in mask)):
        raise ValueError(f"mask must hold 0 or 1 for each of {len(ACTIONS)} actions; got {mask}")
    obs = $numbers(obs)
    values = model_values(obs)
    allowed = [i for i in range(len(ACTIONS)) if ($observed if mask is None else mask[i])]
    if not allowed or not all(isfinite(values[i]) for i in allowed):
        raise ValueError("mask allows no action, or the values are not finite")
    return deepcopy(ACTIONS[max(allowed, key=values.__getitem__)])


def ${inner}q_values(obs):
    """Each action's value, in reward units."""
    values = model_values($numbers(obs))
$convert
    return values
''')
_WITHOUT_MASKS = Template('''\
def ${inner}act(obs, mask=None):
    """The action: an int, or floats or ints in the space's shape."""
    if mask is not None:
        raise ValueError("this controller takes no mask")
    values = model_values($numbers(obs))
    if not all(map(isfinite, values)):
        raise ValueError("the controller's outputs are not finite")
$result
''')
_BEST = "    return deepcopy(ACTIONS[values.index(max(values))])"
_SHAPED = """\
    for size in reversed(ACTION_SHAPE):
        values = [values[start : start + size] for start in range(0, len(values), size)]
    return values[0]"""
_MEMORY = Template('''\
def reset(action=None):
    """The state in which an episode starts. `action` is where the actuators stand, if known."""
    past = [0.0] * $past_size
    if action is None:
        return past
    taken = action_numbers(action)
    if not all(map(isfinite, taken)):
        raise ValueError(f"action must be finite; got {action}")
$position
    return past


def act(state, obs, mask=None):
    """This step's action. It moves `state` on, so call it once a step, and apply the action."""
    past, now = state, recall(state, numbers(obs))
    action = inner_act(now, mask)
    taken = action_numbers(action)
$record
$result


def action_numbers(action):
$read_action


def recall(past, obs):
    if len(past) != $past_size:
        raise ValueError("state must be what reset() returned")
    now = [0.0] * $state_size
$recall
    return now


def memory_clip(value, low, high):
    return clip(value, low, high)


''')
_MEMORY_Q_VALUES = '''\
def q_values(state, obs):
    """Each action's value, in reward units. Call it before this step's `act`."""
    return inner_q_values(recall(state, numbers(obs)))


'''
_READ_CONTROLS = "    return flatten(action, ACTION_SHAPE)"
_READ_CHOICE = (
    '    return [ACTIONS.index(action.tolist() if hasattr(action, "tolist") else action)]'
)


def python_file(policy: Acting, name: str) -> str:
    parts = [
        (tuple(map(plain_key, part.path)), tuple(map(int, part.shape)))
        for part in policy.observation_codec.parts
    ]
    remembers = isinstance(policy, Remembers)
    names = (
        {"inner": "inner_", "numbers": "list"} if remembers else {"inner": "", "numbers": "numbers"}
    )
    program, public = Program(_PYTHON), ["act", "far_readings"]
    controller = write_controller(
        program, policy.inner if isinstance(policy, Remembers) else policy, is_inner=remembers
    )
    if isinstance(codec := controller.codec, ControlCodec):
        actions, functions = [], _WITHOUT_MASKS.substitute(names, result=_SHAPED)
    else:
        actions = [f"ACTIONS = {codec.table.tolist()!a}"]
        functions = _WITHOUT_MASKS.substitute(names, result=_BEST)
        if controller.convert is not None:
            levels = codec.mask_forms.levels
            actions.append(
                f"LEVELS = {levels}  # how many values each dimension of an action takes"
            )
            observed = " and ".join(controller.observed_flags) or "True"
            functions = _BY_VALUES.substitute(names, convert=controller.convert, observed=observed)
            public.append("q_values")
    value_count, constants, usage = controller.value_count, program.constants, " Call `act(obs)`."
    if remembers:
        outer = Program(_PYTHON, "memory_")
        controller, around = _memory_functions(outer, policy, controller)
        functions, constants = around + functions, constants | outer.constants
        usage = "\n\nStart each episode with `state = reset()`. Then call `act(state, obs)`."
        public.append("reset")
    if isinstance(controller.codec, ControlCodec):
        actions.append(f"ACTION_SHAPE = {tuple(map(int, controller.codec.space.shape))}")
    return _FILE.substitute(
        controller._asdict(),
        value_count=value_count,
        functions=functions,
        public=public,
        name=name,
        usage=usage,
        legend="\n".join(legend(policy, controller)),
        parts=ascii(parts),
        actions="\n".join(actions),
        constants="\n".join(
            f"{constant} = (\n{number_lines(array)}\n)" for constant, array in constants.items()
        ),
    )


def _memory_functions(program: Program, policy: Any, inner: Controller) -> tuple[Controller, str]:
    memory, code = policy.memory, write_memory(program, policy, inner)
    functions = _MEMORY.substitute(
        code._asdict(),
        past_size=memory.size + memory.action_size + 1,
        state_size=memory.size,
        read_action=_READ_CONTROLS if memory.is_continuous else _READ_CHOICE,
        result="    return action" if memory.moves is None else f"    values = taken\n{_SHAPED}",
    )
    return code.outer, functions + ("" if inner.convert is None else _MEMORY_Q_VALUES)
