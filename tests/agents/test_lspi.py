"""LSPI, neural LSPI and NFQ."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from slstd_agents import LSPI, FittedQ, Transitions, evaluate, load, models, presets
from slstd_agents.harness.balancing import balance, random_episodes
from slstd_agents.learners.batch import lspi

LINE, ACTIONS = spaces.Box(-1, 1, (1,), np.float64), spaces.Discrete(3)
TEXTBOOK = {"ridge": 1e-9, "gamma": 0.8}


def features(obs):
    return np.array([1.0, obs[0], obs[0] ** 2])


def quadratic(theta, obs):
    return theta @ features(obs)


def line_log(seed, rows=400, masks=False, scale=1.0):
    """Actions push a point left, nowhere or right. It pays to stay near 0.3."""
    rng = np.random.default_rng(seed)
    x, actions = rng.uniform(-1, 1, (rows, 1)), rng.integers(3, size=rows)
    moved = np.clip(x + 0.2 * (actions[:, None] - 1) + rng.normal(0, 0.05, (rows, 1)), -1, 1)
    allowed = (rng.random((rows, 3)) < 0.7) | (np.arange(3) == rng.integers(3, size=(rows, 1)))
    return Transitions(
        x,
        actions,
        scale * (0.5 - (moved[:, 0] - 0.3) ** 2),
        moved,
        rng.random(rows) < 0.05,
        next_masks=allowed if masks else None,
        weights=rng.uniform(0.5, 2, rows) if masks else None,
    )


def literal_lspi(log, gamma, iterations):
    """Lagoudakis and Parr's LSTD-Q in a loop over samples, from zero weights."""
    theta = np.zeros((3, 3))
    for _ in range(iterations):
        a, b = np.zeros((9, 9)), np.zeros(9)
        for i in range(len(log)):
            weight = 1 if log.weights is None else log.weights[i]
            phi = np.kron(np.eye(3)[log.actions[i]], features(log.observations[i]))
            values = quadratic(theta, log.next_observations[i])
            if log.next_masks is not None:
                values[~log.next_masks[i]] = -np.inf
            later = np.kron(np.eye(3)[values.argmax()], features(log.next_observations[i]))
            a += weight * np.outer(phi, phi - gamma * later * (not log.terminated[i]))
            b += weight * phi * log.rewards[i]
        theta = np.linalg.solve(a, b).reshape(3, 3)
    return theta


def weights(agent):
    return agent.solution().theta.reshape(3, 3)


@settings(derandomize=True, deadline=None, max_examples=6)
@given(st.integers(0, 99), st.booleans())
def test_lspi_finds_the_fixed_point_of_a_literal_one(seed, masks):
    log = line_log(seed, masks=masks)
    agent = LSPI(LINE, ACTIONS, model=models.Linear(features), **TEXTBOOK).fit(log)
    assert agent.diagnostics["converged"]
    np.testing.assert_allclose(weights(agent), literal_lspi(log, 0.8, 8), atol=1e-5)


def test_one_iteration_with_endless_lookahead_is_lstd_q():
    log, model = line_log(0), models.Linear(features)
    agent = LSPI(LINE, ACTIONS, model=model, iterations=1, lookahead=1e15, **TEXTBOOK).fit(log)
    np.testing.assert_allclose(weights(agent), literal_lspi(log, 0.8, 1), atol=1e-6)
    assert (agent.diagnostics["iterations"], agent.diagnostics["converged"]) == (1, False)


@pytest.mark.parametrize("cls", [LSPI, FittedQ])
def test_a_custom_model_that_is_linear_reaches_the_same_fixed_point(cls):
    log, model = line_log(1, rows=100, masks=True), models.Custom(quadratic, np.zeros((3, 3)))
    agent = cls(LINE, ACTIONS, model=model, seed=0, **TEXTBOOK).fit(log)
    assert agent.diagnostics["converged"]
    np.testing.assert_allclose(weights(agent), literal_lspi(log, 0.8, 8), atol=5e-3)


def test_the_action_gap_is_undone_in_q_values():
    rng = np.random.default_rng(0)
    states, later = rng.integers(4, size=(2, 500))
    log = Transitions(states, rng.integers(3, size=500), rng.normal(size=500), later, states == 0)
    task = spaces.Discrete(4), ACTIONS
    wide = LSPI(*task, model=models.Linear(np.eye(4)), action_gap=0.8, **TEXTBOOK).fit(log)
    table = LSPI(*task, gamma=0.8).fit(log)
    np.testing.assert_allclose(wide.q_values(np.arange(4)), table.q_values(np.arange(4)), atol=1e-6)


def test_a_cycle_stops_at_the_cap_and_says_so():
    # With this one feature, each policy's evaluation favours another policy.
    log = Transitions(
        [[2], [2], [2], [2]], [0, 1, 0, 1], [0, 3, -2, 1], [[3], [2], [2], [2]], [0] * 4
    )
    task, model = (spaces.Box(0, 3, (1,)), spaces.Discrete(2)), models.Linear(lambda x: x)
    plain = LSPI(*task, model=model, gamma=0.9, lookahead=1e15, iterations=50).fit(log)
    assert (plain.diagnostics["iterations"], plain.diagnostics["converged"]) == (50, False)
    assert plain.greedy_policy()([2]) == 1  # which pays more, and loses nothing later
    assert LSPI(*task, model=model, gamma=0.9).fit(log).diagnostics["converged"]


def test_an_early_cap_still_gives_a_good_policy():
    env = gym.make(presets.PENDULUM_ID)
    agent = LSPI(env.observation_space, env.action_space, seed=0, iterations=3)
    agent.fit(random_episodes(100, seed=0))
    assert (agent.diagnostics["iterations"], agent.diagnostics["converged"]) == (3, False)
    assert (balance(agent.greedy_policy(), tests=5, seed=0) == 3000).all()


def test_a_log_too_large_to_cache_gives_the_same_answer(monkeypatch):
    log = line_log(2, rows=10_000)
    cached = LSPI(LINE, ACTIONS, seed=0, capacity=100).fit(log)
    monkeypatch.setattr(lspi, "_CACHED_NUMBERS", 0)
    streamed = LSPI(LINE, ACTIONS, seed=0).fit(log)
    np.testing.assert_allclose(streamed.solution().theta, cached.solution().theta, atol=1e-8)
    assert cached.diagnostics["stored"] == 100


KINDS = {
    "lspi": (LSPI, None),
    "neural-lspi": (LSPI, models.MLP()),
    "nfq": (FittedQ, models.MLP()),
}


@pytest.fixture(params=KINDS)
def make(request):
    cls, model = KINDS[request.param]
    return lambda *task, **settings: cls(*task, model=model, seed=0, **settings)


def test_a_hundred_random_episodes_balance_the_pendulum(make):
    env = gym.make(presets.PENDULUM_ID)
    agent = make(env.observation_space, env.action_space).fit(random_episodes(100, seed=100))
    assert (balance(agent.greedy_policy(), tests=5, seed=0) == 3000).all()


def test_a_time_limit_is_not_a_terminal_state(make):
    x = np.zeros((1000, 1))
    log = Transitions(x, np.arange(1000) % 3, np.ones(1000), x, [0] * 1000, [0, 0, 0, 0, 1] * 200)
    values = make(LINE, ACTIONS, gamma=0.9).fit(log).q_values([0.0])
    np.testing.assert_allclose(values, 10, rtol=0.01)


def test_values_follow_the_rewards_units(make):
    x = np.linspace(-1, 1, 9)[:, None]
    plain, scaled = (make(LINE, ACTIONS).fit(line_log(3, scale=k)) for k in (1.0, 1024.0))
    np.testing.assert_allclose(scaled.q_values(x), 1024 * plain.q_values(x), rtol=1e-6)


@pytest.mark.parametrize("kept", [[1], [1, 2]])
def test_an_action_with_no_data_is_never_preferred(make, kept):
    log = line_log(4, scale=-1.0)
    with pytest.warns(UserWarning, match="no data"):
        agent = make(LINE, ACTIONS, gamma=0.9).fit(log[np.isin(log.actions, kept)])
    assert set(agent.predict(log.observations)[0]) <= set(kept)


def test_q_std_is_smaller_where_there_is_data(make):
    log = line_log(5, rows=2000)
    agent = make(LINE, ACTIONS, gamma=0.5).fit(log[log.observations[:, 0] < 0])
    assert (3 * agent.q_std([-0.5]) < agent.q_std([0.9])).all()


def test_a_saved_run_goes_on_bit_for_bit(make, tmp_path):
    def run(breaks):
        log, agent, actions = line_log(6, rows=450), make(LINE, ACTIONS), []
        for i in range(len(log)):
            if i in breaks:
                agent.q_std([0.0])
                agent.save(tmp_path / "agent.npz")
                agent = load(tmp_path / "agent.npz")
            actions.append(agent.act(log.observations[i]))
            row = log.observations[i], log.actions[i], log.rewards[i], log.next_observations[i]
            agent.observe(*row, log.terminated[i])
        return actions, agent.solution().theta.tolist()

    assert run({0, 50, 200, 333}) == run(set())


def test_lspi_learns_online():
    env = gym.make("MountainCar-v0")
    agent = LSPI(env.observation_space, env.action_space, seed=100).learn(env, 6000)
    assert evaluate(agent, env, episodes=5, seed=0).mean > -150
