"""Exploring by a bonus for the actions whose values one more transition would move most."""

import math
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, Integers, dot
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.learners.online.loop import REWARDED, UPDATES
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.row_kernels import pick_action

_SPELL = 500  # steps: shorter ones cut the search off before it gets anywhere


class Bonus(NamedTuple):
    """weight·√(gᵀ·matrix·g), where g is the slope of a value in its own output's weights."""

    matrix: Floats
    is_root: bool  # the matrix is given by its upper Cholesky factor
    weight: float
    counts: Integers  # the learner's
    first: int  # parameter of the first action's weights
    stride: int  # from one action's weights to the next one's
    width: int
    slope: Floats


@Kernel
def choose_with_bonus(
    form: Any,
    theta: Floats,
    inputs: Floats,
    values: Floats,
    bonus: Bonus,
    obs: Floats,
    allowed: Floats,
    draw: float,
    epsilon: float,
) -> int:
    form.encode(obs, inputs)
    form.action_values(theta, inputs, values)
    # Until a reward is learned, spells of random play alternate with the search for new states,
    # which by itself keeps to the edges and can miss a goal in between.
    if not bonus.counts[REWARDED] and bonus.counts[UPDATES] // _SPELL % 2 == 0:
        return pick_action(values, allowed, draw, 1.0)
    for action in range(len(values)):
        form.gradient(theta, inputs, action, bonus.slope)
        start = bonus.first + action * bonus.stride
        slope, variance = bonus.slope[start : start + bonus.width], 0.0
        for row in range(0 if bonus.is_root else start, start + bonus.width):
            image = dot(slope, bonus.matrix[row, start:])
            variance += image * (image if bonus.is_root else slope[row - start])
        values[action] += bonus.weight * math.sqrt(max(variance, 0.0))
    return pick_action(values, allowed, draw, epsilon)


def new_bonus(
    function: ValueFunction, matrix: Floats, is_root: bool, weight: float, counts: Integers
) -> Bonus:
    """It follows changes that are made in place to `matrix` and `counts`."""
    width = function.head_width or function.size
    first = function.head.start if function.head_rows else 0
    stride = width if function.head_rows > 1 else 0
    return Bonus(matrix, is_root, weight, counts, first, stride, width, np.zeros(function.size))
