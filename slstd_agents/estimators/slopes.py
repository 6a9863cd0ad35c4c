"""The vectors that temporal-difference methods move along."""

from typing import Any

from slstd_agents.arrays import Floats, add_scaled, fill
from slstd_agents.compiled.kernels import jitable
from slstd_agents.estimators.operators import Step


@jitable
def next_gradient(form: Any, theta: Floats, step: Step, scratch: Floats, out: Floats) -> None:
    """φ′, the gradient of the evaluation operator's P̂Q (5). It is zero at a terminal state."""
    fill(out, 0.0)
    for action in range(len(step.choices)):
        if step.choices[action] and not step.terminated:
            form.gradient(theta, step.next_inputs, action, scratch)
            add_scaled(out, step.choices[action], scratch)


@jitable
def next_trace(trace: Floats, lam: float, step: Step, slope: Floats, out: Floats) -> None:
    """z = ρ·(γλz + φ), with the importance weight ρ.

    Here `step.truncated` says that the trajectory was cut *before* this step, for whatever
    reason: only the step after a cut can reveal one that no flag announced.
    """
    kept = 0.0 if step.truncated else step.gamma * lam
    for i in range(len(out)):
        out[i] = step.weight * (kept * trace[i] + slope[i])
