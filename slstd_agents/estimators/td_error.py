"""The steps that temporal-difference methods share. φ is a value's gradient, and δ its error."""

import math

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, dot
from slstd_agents.compiled.kernels import jitable
from slstd_agents.estimators.action_gap import gap_penalty
from slstd_agents.estimators.bellman import best_value
from slstd_agents.estimators.interfaces import CompiledModel, Transition


@jitable
def td_error(model: CompiledModel, theta: Floats, transition: Transition, values: Floats) -> float:
    """δ = r + γ·max Q(s′, ·) − Q(s, a). With one action that is r + γV(s′) − V(s)."""
    model.action_values(theta, transition.features, values)
    value = best = values[transition.action]
    for other in values:
        best = max(best, other)
    target = transition.reward - gap_penalty(transition.action_gap, best, value)
    if not transition.terminated:
        model.action_values(theta, transition.next_features, values)
        target += transition.gamma * best_value(values, transition.next_mask)
    return target - value


@jitable
def next_trace(
    trace: Floats, lam: float, transition: Transition, slope: Floats, out: Floats
) -> None:
    """z = ρ·(γλz + φ), with the importance weight ρ."""
    for i in range(len(out)):
        out[i] = transition.weight * (transition.gamma * lam * trace[i] + slope[i])


@jitable
def moved(theta: Floats, change: float, direction: Floats) -> bool:
    """θ += change·direction, unless that is not finite."""
    if not math.isfinite(change * change * dot(direction, direction)):
        return False
    add_scaled(theta, change, direction)
    return True
