"""Draws of a policy's value from a counted model, beside the exact answers."""

import gymnasium as gym
import numpy as np
import pytest

from slstd_agents import analysis
from slstd_agents.experience.batch import Batch
from slstd_agents.prediction.tabular_draws import tabular_draws

GAMMA = 0.95
LAKE = gym.make("FrozenLake-v1").unwrapped
BEST = np.asarray(analysis.optimal(LAKE, gamma=GAMMA).policy)
BEHAVIOUR = 0.125 + 0.5 * np.eye(4)[BEST]


def lake_log(rows, rng):
    state, steps = 0, []
    for explores, other, slip in rng.integers([2, 4, 3], size=(rows, 3)).tolist():
        action = other if explores else BEST[state]
        _, after, reward, ends = LAKE.P[state][action][slip]
        steps.append((state, action, reward, after, ends))
        state = 0 if ends else after
    return batch_of(steps)


def batch_of(steps):
    states, actions, rewards, after, ends = np.array(steps, float).T
    ends = ends > 0
    return Batch(states[:, None], actions.astype(int), rewards, after[:, None], ends, ends & False)


def best(rows):
    return BEST[rows[:, 0].astype(int)]


def exact(policy, log):
    values = analysis.solve_env(LAKE, policy, gamma=GAMMA).exact
    return values[log.observations[:, 0].astype(int)].mean()


def test_a_long_log_gives_the_exact_values():
    rng = np.random.default_rng(0)
    log = lake_log(60_000, rng)
    values, logged, share = tabular_draws(log, 4, best, GAMMA, rng, 30)
    assert values.mean() == pytest.approx(exact(BEST, log), rel=0.06)
    assert logged.mean() == pytest.approx(exact(BEHAVIOUR, log), rel=0.1)
    assert (values > logged).all() and share == 0


def test_the_intervals_cover_the_truth():
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        log = lake_log(3000 if seed % 2 else 1000, rng)
        draws = tabular_draws(log, 4, best, GAMMA, rng, 100)[:2]
        low, high = np.quantile(draws, [0.05, 0.95], axis=1)
        truth = exact(BEST, log), exact(BEHAVIOUR, log)
        covered.append((low <= truth) & (truth <= high))
    # Two standard errors below the 88 % that the quantiles of 100 draws would cover.
    assert (np.mean(covered, axis=0) >= 0.8).all()


def test_an_action_with_no_data_may_be_worth_anything():
    log, asked = batch_of([(0, 0, 1, 1, 0), (1, 0, -1, 0, 0)] * 50), []

    def choose(rows):
        asked.append(rows.tolist())
        return np.ones(len(rows), int)

    values, logged, share = tabular_draws(log, 2, choose, 0.9, np.random.default_rng(0), 200)
    assert np.quantile(values, [0.05, 0.95]) == pytest.approx([-10, 10])
    assert logged == pytest.approx(0) and share == pytest.approx(1) and asked == [[[0], [1]]]


def test_the_share_is_discounted_and_rows_keep_their_weights():
    log = batch_of([(0, 0, 1, 1, 0), (1, 1, 1, 1, 1), (2, 0, 9, 2, 1)] * 2)
    log = log._replace(weights=np.array([1.0, 3.0, 0.0] * 2))
    draws = tabular_draws(log, 2, lambda rows: [0, 0], 0.5, np.random.default_rng(0), 3)
    assert draws[1] == pytest.approx(0.25 * 1.5 + 0.75)
    assert draws[2] == pytest.approx(1 - 0.25 * 0.5)


def test_a_large_table_has_the_same_answer():
    log = batch_of([(state, 0, 1, (state + 1) % 1500, 0) for state in range(1500)] * 2)
    draws = tabular_draws(log, 1, lambda rows: [0] * 1500, 0.9, np.random.default_rng(0), 2)
    assert np.array(draws[:2]) == pytest.approx(10)
