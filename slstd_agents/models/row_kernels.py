"""Compiled loops that apply any model's form to rows of observations."""

import math
from typing import Any

from slstd_agents.arrays import Floats, dot, set_scaled
from slstd_agents.compiled.kernels import Kernel, inlined, jitable
from slstd_agents.estimators.operators import Images, best_value
from slstd_agents.estimators.sigma import SigmaRule, curvature, split_image


@inlined
def choose_action(
    form: Any,
    theta: Floats,
    inputs: Floats,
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
    form.encode(obs, inputs)
    form.action_values(theta, inputs, values)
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
def encode_rows(form: Any, inputs: Floats, observations: Floats, out: Floats) -> None:
    for row in range(len(observations)):
        form.encode(observations[row], inputs)
        set_scaled(out[row], 1.0, inputs)  # `out` may have fewer digits


@Kernel
def value_rows(form: Any, theta: Floats, inputs: Floats, observations: Floats, out: Floats) -> None:
    for row in range(len(observations)):
        form.encode(observations[row], inputs)
        form.action_values(theta, inputs, out[row])


@Kernel
def gradient_rows(
    form: Any, theta: Floats, inputs: Floats, observations: Floats, actions: Any, out: Floats
) -> None:
    for row in range(len(observations)):
        form.encode(observations[row], inputs)
        form.gradient(theta, inputs, actions[row], out[row])


@Kernel
def deviation_rows(
    form: Any,
    theta: Floats,
    root: Floats,
    rule: SigmaRule,
    images: Images,
    inputs: Floats,
    observations: Floats,
    out: Floats,
) -> None:
    """The square root of (28) for each action."""
    odd, even = images.combined[: len(theta)], images.combined[len(theta) :]
    for row in range(len(observations)):
        form.encode(observations[row], inputs)
        form.sigma_images(theta, root, rule.spread, inputs, 0, out.shape[1], images)
        for action in range(out.shape[1]):
            split_image(rule, images.by_action[action], odd, even)
            out[row, action] = math.sqrt(dot(odd, odd) + curvature(rule, even)[1])
