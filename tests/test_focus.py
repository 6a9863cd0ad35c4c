"""The weights that `fit` gives to a large log's rows, against exact values."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from slstd_agents import LSPI, FittedQ, Transitions

LINE = Box(-np.inf, np.inf, (1,), np.float64)
agents = pytest.mark.parametrize("cls", [LSPI, FittedQ])


def staying(states, actions, rewards):
    return Transitions(
        states[:, None], actions, rewards, states[:, None], np.zeros(len(states), bool)
    )


@agents
@pytest.mark.parametrize("reward", [1.0, 0.0])
def test_one_state_keeps_its_value(cls, reward):
    log = staying(np.zeros(5000), np.zeros(5000, int), np.full(5000, reward))
    agent = cls(LINE, Discrete(1), gamma=0.9, seed=0).fit(log)
    assert agent.q_values([0.0]) == pytest.approx([10 * reward], abs=0.02)


@agents
def test_a_poor_state_with_rare_losses_keeps_its_mean(cls):
    row = np.arange(12_000)
    states, actions = row % 3, row // 3 % 2
    losses = (states == 2) & (row // 6 % 10 == 0)
    rewards = np.array([0.2, 1.0, 0.0])[states] - 0.5 * actions - 10 * losses
    agent = cls(LINE, Discrete(2), gamma=0.9, seed=0).fit(staying(1.0 * states, actions, rewards))
    expected = np.array([[2, 1.5], [10, 9.5], [-10, -10.5]])
    assert agent.q_values([[0.0], [1.0], [2.0]]) == pytest.approx(expected, abs=0.15)
