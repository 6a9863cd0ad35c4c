"""Advantage learning: targets give up a share of the action's regret.

That keeps the best action's value, and widens its lead over the others by 1 / (1 − share), so
errors of approximation change the policy less often. It needs every action's value, so a learner
drops it once it meets a mask.
"""

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import inlined


@inlined
def gap_penalty[Value: (float, Floats)](share: float, best: Value, taken: Value) -> Value:
    """What a target gives up, and so what a learned value needs added to be the true one.

    It is linear, so it applies to the values' images and to their normal equations too.
    """
    return share * (best - taken)
