"""Images of the two sides of a Bellman equation, (25) and (34), for any model.

`form` is a model's compiled form (see `models.base`). Estimators see a model only from here.
"""

from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, add_scaled, fill
from slstd_agents.compiled.kernels import jitable


class Step(NamedTuple):
    """One transition, with its states encoded by the model, and the operator to apply to it."""

    inputs: Floats
    action: int
    reward: float
    next_inputs: Floats
    terminated: bool
    truncated: bool
    choices: Floats  # each next action: its mask if `maximize`, else its probability
    weight: float  # importance weight
    gamma: float
    gap: float  # share of max Q(s, ·) − Q(s, a) that is taken off the next value
    maximize: bool  # the optimality operator of (5), or else the evaluation operator


class Images(NamedTuple):
    """Room for every action's image, and for the one that is combined from them."""

    centers: Floats
    by_action: Floats
    best: Floats
    combined: Floats
    all_actions: Floats


def empty_images(parameters: int, actions: int) -> Images:
    points = 2 * parameters
    by_action = np.zeros((actions, points))
    return Images(
        np.zeros(actions), by_action, np.zeros(points), np.zeros(points), np.ones(actions)
    )


@jitable
def best_value(values: Floats, allowed: Floats) -> float:
    """The largest allowed value, or NaN if one of them is NaN."""
    best = -np.inf
    for action in range(len(values)):
        if allowed[action] and (values[action] > best or np.isnan(values[action])):
            best = values[action]
    return best


@jitable
def add_current_image(
    form: Any,
    theta: Floats,
    root: Floats,
    spread: float,
    step: Step,
    own_weight: float,
    best_weight: float,
    images: Images,
) -> float:
    """Add the image of own_weight·Q(s, a) + best_weight·max Q(s, ·). Returns its value at θ."""
    first, stop = (0, len(images.centers)) if best_weight else (step.action, step.action + 1)
    form.sigma_images(theta, root, spread, step.inputs, first, stop, images)
    add_scaled(images.combined, own_weight, images.by_action[step.action])
    center = own_weight * images.centers[step.action]
    if best_weight:
        center += _add_maximum(images, images.all_actions, best_weight)
    return center


@jitable
def add_next_image(
    form: Any, theta: Floats, root: Floats, spread: float, step: Step, weight: float, images: Images
) -> float:
    """Add the image of weight·P̂Q (5), which is zero at a terminal state. Returns it at θ."""
    if step.terminated:
        return 0.0
    form.sigma_images(theta, root, spread, step.next_inputs, np.int64(0), len(step.choices), images)
    if step.maximize:
        return _add_maximum(images, step.choices, weight)
    center = 0.0
    for action in range(len(step.choices)):
        add_scaled(images.combined, weight * step.choices[action], images.by_action[action])
        center += weight * step.choices[action] * images.centers[action]
    return center


@jitable
def _add_maximum(images: Images, allowed: Floats, weight: float) -> float:
    center, best = best_value(images.centers, allowed), images.best
    fill(best, -np.inf)
    for action in range(len(allowed)):
        if allowed[action]:
            behind, image = images.centers[action] - center, images.by_action[action]
            for j in range(len(best)):
                value = behind + image[j]
                best[j] = value if value > best[j] else best[j]
    add_scaled(images.combined, weight, best)
    return weight * center
