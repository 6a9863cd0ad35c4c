"""ActorCritic on a plant that rests near one end of its actuator's range."""

import numpy as np
import pytest
import scipy.linalg
from gymnasium.spaces import Box

from slstd_agents import ActorCritic

A, B, R = np.array([[1, 0.1], [0, 0.95]]), np.array([[0], [0.1]]), np.array([[0.1]])
P = scipy.linalg.solve_discrete_are(A, B, np.eye(2), R)
GAIN = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)


def cost(policy, starts, observe=lambda *_: None):
    total = 0.0
    for state in starts:
        for step in range(100):
            action = policy(state)
            spent, after = state @ state + action @ R @ action, A @ state + B @ action
            observe(state, action, -spent, after, False, step == 99)
            total, state = total + spent, after
    return total


@pytest.mark.parametrize(("low", "high"), [(-0.5, 6), (-3, 0.6)])
def test_it_regulates_nearly_as_well_as_lqr(low, high):
    spaces = Box(-np.inf, np.inf, (2,), np.float64), Box(low, high, (1,), np.float64)
    agent, starts = ActorCritic(*spaces, seed=0), np.random.default_rng(0).uniform(-1, 1, (310, 2))
    cost(agent.act, starts[:300], agent.observe)
    best = cost(lambda state: np.clip(-GAIN @ state, low, high), starts[300:])
    assert cost(agent.greedy_policy(), starts[300:]) < 1.25 * best
