"""Images of the two sides of a Bellman equation, (25) and (34), for any model."""

from typing import Any

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, fill
from slstd_agents.compiled.kernels import jitable
from slstd_agents.estimators.action_gap import gap_penalty
from slstd_agents.estimators.interfaces import (
    FIRST_ACTION,
    CompiledModel,
    Images,
    SigmaPoints,
    Transition,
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
def lasting_return(reward: Any, terminated: Any, gamma: float) -> Any:
    """Of earning this reward for as long as may be. Every return is a weighted mean of these."""
    return reward / (terminated + (1 - terminated) * max(1 - gamma, 1e-9))


@jitable
def widen_returns(returns: Floats, reward: float, terminated: bool, gamma: float) -> None:
    """Let the lowest and the highest possible return allow for this reward."""
    lasting = lasting_return(reward, terminated, gamma)
    returns[0], returns[1] = min(returns[0], lasting, reward), max(returns[1], lasting, reward)


@jitable
def add_value_image(
    model: CompiledModel, points: SigmaPoints, transition: Transition, images: Images
) -> float:
    """Add the image of Q(s, a) to `images.combined`. Returns its value at θ."""
    action = transition.action
    model.sigma_images(points, transition.features, action, action + 1, images)
    add_scaled(images.combined, 1.0, images.by_action[action])
    return images.centers[action]


@jitable
def add_next_image(
    model: CompiledModel, points: SigmaPoints, transition: Transition, weight: float, images: Images
) -> float:
    """Add the image of weight·P̂Q (5), and return it at θ. A target is r + γ·P̂Q.

    P̂Q is the best next value or, given a policy, its mean. It is zero at a terminal state.
    """
    center, first, stop = 0.0, FIRST_ACTION, len(images.centers)
    if not transition.terminated:
        model.sigma_images(points, transition.next_features, first, stop, images)
        if len(transition.next_policy):
            center = _add_mean(images, transition.next_policy, weight)
        else:
            center = weight * _find_maximum(images, transition.next_mask)
            add_scaled(images.combined, weight, images.best)
    if transition.action_gap:
        model.sigma_images(points, transition.features, first, stop, images)
        share = weight * transition.action_gap / transition.gamma
        center -= _subtract_gap(images, transition.action, share)
    return center


@jitable
def _add_mean(images: Images, probabilities: Floats, weight: float) -> float:
    center = 0.0
    for action in range(len(probabilities)):
        add_scaled(images.combined, weight * probabilities[action], images.by_action[action])
        center += weight * probabilities[action] * images.centers[action]
    return center


@jitable
def _subtract_gap(images: Images, action: int, share: float) -> float:
    center, taken = _find_maximum(images, images.all_actions), images.by_action[action]
    for j in range(len(taken)):
        images.combined[j] -= gap_penalty(share, images.best[j], taken[j])
    return gap_penalty(share, center, images.centers[action])


@jitable
def _find_maximum(images: Images, allowed: Floats) -> float:
    """Write the image of the maximum over the allowed actions to `images.best`."""
    center, best = best_value(images.centers, allowed), images.best
    fill(best, -np.inf)
    for action in range(len(allowed)):
        if allowed[action]:
            behind, image = images.centers[action] - center, images.by_action[action]
            for j in range(len(best)):
                value = behind + image[j]
                best[j] = value if value > best[j] else best[j]
    return center
