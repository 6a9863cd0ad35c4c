"""A critic that is quadratic in the controls u, and the step that it gives a linear actor.

    Q(s, u) = v·φ(s) + zᵀWz + Σⱼ uⱼ·gⱼ·φ(s) + ½·uᵀHu

φ(s) are the actor's features, and z the standardised readings. The parameters lie in that order:
v, each gⱼ, the lower triangle of H, and the entries of W. On a linear plant with a quadratic cost
this form holds the exact Q of every linear policy.
"""

import math

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import add_scaled, dot, set_scaled
from slstd_agents.compiled.kernels import jitable


@jitable
def critic_features(
    features: Floats, inputs: Floats, pairs: Integers, controls: Floats, out: Floats
) -> None:
    """What the parameters multiply. Each row of `pairs` names two inputs with an entry in W."""
    width = len(features)
    set_scaled(out[:width], 1.0, features)
    for j in range(len(controls)):
        set_scaled(out[(j + 1) * width : (j + 2) * width], controls[j], features)
    place = (len(controls) + 1) * width
    for j in range(len(controls)):
        for k in range(j + 1):
            out[place] = controls[j] * controls[k] * (0.5 if j == k else 1.0)
            place += 1
    for row in range(len(pairs)):
        out[place + row] = inputs[pairs[row, 0]] * inputs[pairs[row, 1]]


@jitable
def _hessian(critic: Floats, actor: Floats, j: int, k: int) -> float:
    row, column = max(j, k), min(j, k)
    return critic[actor.size + actor.shape[1] + row * (row + 1) // 2 + column]


@jitable
def mean_square_slope(critic: Floats, actor: Floats, features: Floats, controls: Floats) -> float:
    """Of ∂Q/∂uⱼ over the actuators, at these controls."""
    total = 0.0
    for j in range(len(actor)):
        slope = dot(features, critic[(j + 1) * len(features) :])
        for k in range(len(actor)):
            slope += _hessian(critic, actor, j, k) * controls[k]
        total += slope * slope
    return total / len(actor)


@jitable
def improve_actor(
    critic: Floats,
    actor: Floats,
    trim: Floats,
    constant: int,
    rate: float,
    damping: float,
    decay: float,
    step: Floats,
) -> None:
    """A damped Newton step on each actuator's weights θⱼ, in turn. `step` is scratch space.

    At the actor's output, ∂Q/∂uⱼ is (gⱼ + Σₖ Hⱼₖ·θₖ)·φ(s). So that bracket is the natural gradient,
    at every state at once, and no Fisher matrix is needed. A saturated actuator's weights would
    grow without end, so `decay` pulls θⱼ toward the actor that always gives `trim`. `constant` is
    the place of the feature that is 1.
    """
    width = len(step)
    for j in range(len(actor)):
        set_scaled(step, 1.0, critic[(j + 1) * width :])
        # A convex Q has no peak to move toward, so it counts as flat.
        concavity = max(-_hessian(critic, actor, j, j), 0.0)
        for k in range(len(actor)):
            add_scaled(
                step, -concavity - decay if j == k else _hessian(critic, actor, j, k), actor[k]
            )
        step[constant] += decay * trim[j]
        size = rate / (concavity + damping)
        if math.isfinite(size):  # until a reward comes, Q is 0 everywhere
            add_scaled(actor[j], size, step)
