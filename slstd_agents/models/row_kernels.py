"""Compiled loops that apply any model to rows of observations."""

import math

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import dot, set_scaled
from slstd_agents.compiled.kernels import Kernel, inlined, jitable
from slstd_agents.estimators.bellman import best_value
from slstd_agents.estimators.interfaces import CompiledModel, Images, SigmaPoints
from slstd_agents.estimators.sigma import SigmaRule, curvature, split_image


@inlined
def choose_action(
    model: CompiledModel,
    theta: Floats,
    features: Floats,
    values: Floats,
    obs: Floats,
    allowed: Floats,
    draw: float,
    epsilon: float,
) -> int:
    """An ε-greedy action, or −1 if the values are not finite.

    `draw`, uniform in [0, 1), decides whether to explore and then breaks ties. With `draw` and
    `epsilon` at 0 the result is the first best action.
    """
    model.encode(obs, features)
    model.action_values(theta, features, values)
    return pick_action(values, allowed, draw, epsilon)


@jitable
def pick_action(values: Floats, allowed: Floats, draw: float, epsilon: float) -> int:
    threshold = best_value(values, allowed)
    if not math.isfinite(threshold):
        return -1
    if draw < epsilon:
        threshold, draw = -math.inf, draw / epsilon
    else:
        draw = (draw - epsilon) / (1.0 - epsilon)
    candidates = 0
    for action in range(len(values)):
        candidates += allowed[action] != 0.0 and values[action] >= threshold
    to_pass = min(int(draw * candidates), candidates - 1)
    for action in range(len(values)):
        if allowed[action] and values[action] >= threshold:
            if to_pass == 0:
                return action
            to_pass -= 1
    return -1


choose_action_kernel = Kernel(choose_action)


@Kernel
def encode_rows(model: CompiledModel, features: Floats, observations: Floats, out: Floats) -> None:
    for row in range(len(observations)):
        model.encode(observations[row], features)
        set_scaled(out[row], 1.0, features)  # `out` may have fewer digits


@Kernel
def value_rows(
    model: CompiledModel, theta: Floats, features: Floats, observations: Floats, out: Floats
) -> None:
    for row in range(len(observations)):
        model.encode(observations[row], features)
        model.action_values(theta, features, out[row])


@Kernel
def gradient_rows(
    model: CompiledModel,
    theta: Floats,
    features: Floats,
    observations: Floats,
    actions: Integers,
    out: Floats,
) -> None:
    for row in range(len(observations)):
        model.encode(observations[row], features)
        model.gradient(theta, features, actions[row], out[row])


@Kernel
def deviation_rows(
    model: CompiledModel,
    points: SigmaPoints,
    sigma: SigmaRule,
    images: Images,
    features: Floats,
    observations: Floats,
    out: Floats,
) -> None:
    """The square root of (28) for each action."""
    odd, even = images.combined[: len(points.theta)], images.combined[len(points.theta) :]
    for row in range(len(observations)):
        model.encode(observations[row], features)
        model.sigma_images(points, features, 0, out.shape[1], images)
        for action in range(out.shape[1]):
            split_image(sigma, images.by_action[action], odd, even)
            out[row, action] = math.sqrt(dot(odd, odd) + curvature(sigma, even)[1])
