"""Exploring by a bonus for the actions whose values one more transition would move most."""

import math
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import dot
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.estimators.interfaces import CompiledModel
from slstd_agents.models.model import ChooseAction, ValueFunction
from slstd_agents.models.row_kernels import pick_action
from slstd_agents.settings import Settings, setting


class BonusSettings(Settings):
    bonus: float = setting(0.0, "weight in `act` of how far a value could still move", 0, 1e6)


class Bonus(NamedTuple):
    """weight·√(gᵀ·matrix·g), where g is the slope of a value in its own output's weights."""

    matrix: Floats
    is_root: bool  # the matrix is given by its upper Cholesky factor
    weight: float
    updates: Integers  # one number, which the learner counts up
    rewarded: Integers  # the same, for updates with a reward
    first: int  # parameter of the first action's weights
    stride: int  # from one action's weights to the next one's
    width: int
    slope: Floats


@Kernel
def choose_with_bonus(
    model: CompiledModel,
    theta: Floats,
    features: Floats,
    values: Floats,
    bonus: Bonus,
    obs: Floats,
    allowed: Floats,
    draw: float,
    epsilon: float,
) -> int:
    model.encode(obs, features)
    model.action_values(theta, features, values)
    # Until a reward is learned, phases of random play alternate with the search for new states,
    # which by itself keeps to the edges and can miss a goal in between.
    if not bonus.rewarded[0] and bonus.updates[0] // tuned.RANDOM_PHASE % 2 == 0:
        return pick_action(values, allowed, draw, 1.0)
    for action in range(len(values)):
        model.gradient(theta, features, action, bonus.slope)
        start = bonus.first + action * bonus.stride
        slope, variance = bonus.slope[start : start + bonus.width], 0.0
        for row in range(0 if bonus.is_root else start, start + bonus.width):
            image = dot(slope, bonus.matrix[row, start:])
            variance += image * (image if bonus.is_root else slope[row - start])
        values[action] += bonus.weight * math.sqrt(max(variance, 0.0))
    return pick_action(values, allowed, draw, epsilon)


def bonus_chooser(
    function: ValueFunction,
    theta: Floats,
    matrix: Floats,
    is_root: bool,
    weight: float,
    updates: Integers,
    rewarded: Integers,
) -> ChooseAction:
    """It follows changes that are made in place to its arrays."""
    width = function.head_width or function.size
    first = function.head.start if function.head_rows else 0
    stride = width if function.head_rows > 1 else 0
    bonus = Bonus(
        matrix, is_root, weight, updates, rewarded, first, stride, width, np.zeros_like(theta)
    )
    return function.chooser(theta, choose_with_bonus, bonus)
