"""A policy as a Python file that needs only the standard library."""

from string import Template

from slstd_agents.export.controller import write_controller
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
"""$name: a greedy controller exported by slstd. Call `act(obs)`.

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
def act(obs, mask=None):
    """The best action among those that `mask` allows: an int, or a list in the space's shape."""
    is_flat = mask is not None and not any(hasattr(part, "__len__") for part in mask)
    if is_flat and 0 < len(mask) == sum(LEVELS) != len(ACTIONS):  # concatenated
        mask = tuple(mask[end - size : end] for size, end in zip(LEVELS, accumulate(LEVELS)))
    if isinstance(mask, tuple) and all(hasattr(part, "__len__") for part in mask):
        mask = [all(flags) for flags in product(*mask)]  # one mask for each dimension
    if mask is not None and (len(mask) != len(ACTIONS) or any(x not in (0, 1) for x in mask)):
        raise ValueError(f"mask must hold 0 or 1 for each of {len(ACTIONS)} actions; got {mask}")
    obs = numbers(obs)
    values = model_values(obs)
    allowed = [i for i in range(len(ACTIONS)) if ($observed if mask is None else mask[i])]
    if not allowed or not all(isfinite(values[i]) for i in allowed):
        raise ValueError("mask allows no action, or the values are not finite")
    return deepcopy(ACTIONS[max(allowed, key=values.__getitem__)])


def q_values(obs):
    """Each action's value, in reward units."""
    values = model_values(numbers(obs))
$convert
    return values
''')
_WITHOUT_MASKS = Template('''\
def act(obs, mask=None):
    """The action: an int, or floats or ints in the space's shape."""
    if mask is not None:
        raise ValueError("this controller takes no mask")
    values = model_values(numbers(obs))
    if not all(map(isfinite, values)):
        raise ValueError("the controller's outputs are not finite")
$result
''')
_BEST = "    return deepcopy(ACTIONS[values.index(max(values))])"
_SHAPED = """\
    for size in reversed(ACTION_SHAPE):
        values = [values[start : start + size] for start in range(0, len(values), size)]
    return values[0]"""


def python_file(policy: Acting, name: str) -> str:
    parts = [
        (tuple(map(plain_key, part.path)), tuple(map(int, part.shape)))
        for part in policy.observation_codec.parts
    ]
    program = Program(_PYTHON)
    controller, public = write_controller(program, policy), ["act", "far_readings"]
    if isinstance(codec := controller.codec, ControlCodec):
        actions = f"ACTION_SHAPE = {tuple(map(int, codec.space.shape))}"
        functions = _WITHOUT_MASKS.substitute(result=_SHAPED)
    else:
        actions = f"ACTIONS = {codec.table.tolist()!a}"
        functions = _WITHOUT_MASKS.substitute(result=_BEST)
        if controller.convert is not None:
            levels = codec.mask_forms.levels
            actions += f"\nLEVELS = {levels}  # how many values each dimension of an action takes"
            observed = " and ".join(controller.observed_flags) or "True"
            functions = _BY_VALUES.substitute(convert=controller.convert, observed=observed)
            public.append("q_values")
    return _FILE.substitute(
        controller._asdict(),
        value_count=controller.value_count,
        functions=functions,
        public=public,
        name=name,
        legend="\n".join(legend(policy, controller)),
        parts=ascii(parts),
        actions=actions,
        constants="\n".join(
            f"{constant} = (\n{number_lines(array)}\n)"
            for constant, array in program.constants.items()
        ),
    )
