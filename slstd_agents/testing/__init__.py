"""The contract that every agent keeps, as checks to run on an agent of your own."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents.settings import checked
from slstd_agents.spaces import is_continuous
from slstd_agents.testing.case import STEPS, Case
from slstd_agents.testing.checks import CHECKS

__all__ = ["check_agent"]

_BOX = spaces.Box(-np.inf, np.inf, (3,))
_MIXED = spaces.Dict(place=_BOX, mode=spaces.Discrete(2))
_SPACES: list[tuple[spaces.Space[Any], spaces.Space[Any]]] = [
    (_BOX, spaces.Discrete(3)),
    (spaces.Discrete(5, start=-1), spaces.Discrete(3, start=-1)),
    (_MIXED, spaces.MultiDiscrete([1, 3])),
]
_CONTINUOUS_SPACES: list[tuple[spaces.Space[Any], spaces.Space[Any]]] = [
    (_BOX, spaces.Box(-2, 2, (1,))),
    (_MIXED, spaces.Box(np.array([0.0, -30.0]), np.array([1.0, 10.0]), dtype=np.float64)),
]


def check_agent(
    factory: Callable[..., Any],
    observation_space: spaces.Space[Any] | None = None,
    action_space: spaces.Space[Any] | None = None,
    *,
    steps: int = STEPS,
) -> list[str]:
    """Check that an agent keeps the contract that the built-in agents keep.

    The agent needs `act`, `observe`, `greedy_policy`, and either `q_values` or
    `value(obs, action=None)`. Its discount must be at least 0.5, and it must learn a two-state
    bandit in `steps`. `q_std`, `predict`, `fit`, `learn` and `save` are checked if it has them.
    With no spaces given, `Box`, `Discrete` and `Dict` observations are tried with discrete actions,
    and with continuous ones too for an agent that has no `q_values`. Those for which the factory
    raises are left out.

    Args:
        factory: An agent's class, or any function of `(observation_space, action_space, seed=...)`
            that makes an agent.
        observation_space: The one space to check. A `Box` if only `action_space` is given.
        action_space: The one space to check. `Discrete(3)` if only `observation_space` is given.
        steps: How many transitions a check teaches. Fewer are quicker, but they must take the
            agent past its warm-up.

    Returns:
        The name and the spaces of each check that passed.

    Raises:
        AssertionError: If any check fails. Its message lists each failure and its cause.
    """
    steps = checked("steps", steps, int, 100)
    cases = [Case(factory, *pair, steps) for pair in _SPACES + _CONTINUOUS_SPACES]
    are_given = observation_space is not None or action_space is not None
    if are_given:
        observations = _BOX if observation_space is None else observation_space
        actions = spaces.Discrete(3) if action_space is None else action_space
        cases = [Case(factory, observations, actions, steps)]
    passed, failed, refusals = [], [], []
    for case in cases:
        try:
            agent = case.agent()
        except Exception as error:
            refusals.append(error)
            continue
        if not are_given and case.has_q_values and is_continuous(case.action_space):
            continue
        for check, method in CHECKS.items():
            if method is None or hasattr(agent, method):
                title = f"{check.__name__} on {case.observation_space}, {case.action_space}"
                try:
                    check(case)
                    passed.append(title)
                except Exception as error:
                    failed.append(f"{title}\n    {check.__doc__}\n{_cause(error)}")
    if refusals and not (passed or failed):
        raise AssertionError(f"the factory made no agent: {refusals[0]!r}") from refusals[0]
    if failed:
        raise AssertionError("\n".join(["the agent fails these checks:", *failed]))
    return passed


def _cause(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()][:4]
    if not isinstance(error, AssertionError):
        place = traceback.extract_tb(error.__traceback__)[-1]
        lines.append(f"({type(error).__name__} at {place.filename}:{place.lineno})")
    return "\n".join(f"    {line}" for line in lines)
