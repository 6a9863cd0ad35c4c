"""FittedQ and LSPI on logs whose targets a smooth kernel cannot follow."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from slstd_agents import LSPI, FittedQ, Transitions

SQUARE = Box(0, 1, (2,), np.float64)
MOVES = 0.05 * np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
PUDDLES = np.array([[0.5, 0.5], [0.8, 0.45]])


def step(places, actions, rng):
    """A step costs 1, or 40 in a puddle. The goal is a small disc."""
    places = np.clip(places + MOVES[actions] + rng.normal(0, 0.01, places.shape), 0, 1)
    wet = (np.linalg.norm(places[:, None] - PUDDLES, axis=2) < [0.15, 0.1]).any(axis=1)
    return -1.0 - 39 * wet, places, np.linalg.norm(places - 0.8, axis=1) < 0.05


def mean_return(values):
    rng = np.random.default_rng(0)
    places, going, total = rng.random((200, 2)), np.ones(200, bool), 0.0
    for _ in range(150):
        rewards, places, ended = step(places, values(places).argmax(axis=1), rng)
        total, going = total + (rewards * going).mean(), going & ~ended
    return total


def table_values(places, actions, rewards, arrivals, ended):
    """Value iteration on a 15 × 15 grid."""

    def cell(places):
        return np.minimum(15 * places, 14).astype(int) @ [15, 1]

    pairs, later, table = 4 * cell(places) + actions, cell(arrivals), np.zeros((225, 4))
    for _ in range(200):
        targets = rewards + 0.99 * ~ended * table.max(axis=1)[later]
        table = (np.bincount(pairs, targets) / np.bincount(pairs)).reshape(225, 4)
    return lambda places: table[cell(places)]


@pytest.mark.parametrize("cls", [FittedQ, LSPI])
def test_a_random_log_leads_around_puddles_about_as_well_as_a_table(cls):
    rng = np.random.default_rng(100)
    places, actions = rng.random((30_000, 2)), rng.integers(4, size=30_000)
    log = places, actions, *step(places, actions, rng)
    agent = cls(SQUARE, Discrete(4), seed=100).fit(Transitions(*log))
    assert mean_return(agent.q_values) > 1.4 * mean_return(table_values(*log))


@pytest.mark.parametrize("cls", [FittedQ, LSPI])
@pytest.mark.parametrize("reward", [1.0, -1.0])
def test_a_reward_that_most_neighbourhoods_never_saw_counts_in_full(cls, reward):
    rng = np.random.default_rng(100)
    places, arrivals = rng.random((2, 10_000, 2))
    rewards = reward * (rng.random(10_000) < 0.02)
    log = Transitions(places, np.zeros(10_000, int), rewards, arrivals, np.zeros(10_000, bool))
    agent = cls(SQUARE, Discrete(1), gamma=0.9, seed=100).fit(log)
    assert agent.q_values(places).mean() == pytest.approx(rewards.mean() / (1 - 0.9), rel=0.2)
