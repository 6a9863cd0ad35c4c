"""A policy as a Python file that needs only the standard library."""

from string import Template

from slstd_agents.export import readings
from slstd_agents.export.arithmetic import function_bodies, observed_flags
from slstd_agents.export.program import Program, Syntax
from slstd_agents.export.text import legend, number_lines
from slstd_agents.models.action_values import ActionValued
from slstd_agents.spaces.descriptions import plain_key

_PYTHON = Syntax(
    loop="for {index} in range({count}):",
    when="if {}:",
    block_end=[],
    statement="{}",
    variable="{assignment}",
    zeros="{name} = [0.0] * {size}",
    to_index="int({})",
    refuse='raise ValueError(f"number {k} of obs cannot be {obs[k]}")',
    no_range='raise ValueError("the range of the training data was not recorded")',
)
_FILE = Template('''\
"""$name: a greedy controller exported by slstd. Call `act(obs)`, or `q_values(obs)`.

$legend
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import reduce
from itertools import accumulate, product
from math import cos, exp, floor, isfinite, sqrt, tanh
from operator import getitem

__all__ = ["act", "far_readings", "q_values"]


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


def far_readings(obs):
    """How many numbers of `obs` lie far outside the training data."""
    obs = numbers(obs)
$far_readings


def numbers(obs):
    return [x for path, shape in PARTS for x in flatten(reduce(getitem, path, obs), shape)]


def model_values(obs):
    values = [0.0] * len(ACTIONS)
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
ACTIONS = $actions
LEVELS = $levels  # how many values each dimension of an action takes
$constants
''')


def python_file(policy: ActionValued, name: str) -> str:
    parts = [
        (tuple(map(plain_key, part.path)), tuple(map(int, part.shape)))
        for part in policy.observation_codec.parts
    ]
    program = Program(_PYTHON)
    return _FILE.substitute(
        function_bodies(program, policy),
        far_readings=readings.far_readings_body(program, policy),
        observed=" and ".join(observed_flags(program, policy)) or "True",
        levels=policy.action_codec.mask_forms.levels,
        name=name,
        legend="\n".join(legend(policy)),
        parts=ascii(parts),
        actions=ascii(policy.actions.tolist()),
        constants="\n".join(
            f"{constant} = (\n{number_lines(array)}\n)"
            for constant, array in program.constants.items()
        ),
    )
