"""After a controller's log, the policy leaves that controller only as far as the data supports."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from slstd_agents import LSPI, FittedQ, Transitions, load

LINE, TWO = Box(-1, 1, (1,), np.float64), Discrete(2)
PROBES = np.array([[-0.8], [-0.4], [0.4], [0.8]])
KEPT = "kept the logged law"


def line_log(epsilon, rows=1500):
    """Action 1 pays 1 more than action 0, but the law takes it only where x > 0."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows + 1, 1))
    actions = np.where(rng.random(rows) < epsilon, rng.integers(2, size=rows), x[:-1, 0] > 0)
    return Transitions(x[:-1], actions, actions - 2.0, x[1:], np.zeros(rows, bool))


def go_on(agent, steps):
    rng, taken = np.random.default_rng(1), []
    for x, after in rng.uniform(-1, 1, (steps, 2, 1)):
        taken.append((action := agent.act(x), x[0] > 0))
        agent.observe(x, action, action - 2.0, after, False)
    return np.array(taken).T


@pytest.mark.parametrize("make", [FittedQ, LSPI])
def test_a_law_with_no_trials_is_kept_until_steps_show_better(make):
    with pytest.warns(UserWarning, match="keeps the logged law"):
        agent = make(LINE, TWO, gamma=0.5, seed=0).fit(line_log(0.0, 800))
    assert agent.diagnostics["from_log"] == KEPT
    assert agent.q_values(PROBES).max(axis=1) == pytest.approx([-3.5, -3.5, -2.5, -2.5], abs=0.3)
    twin = copy.deepcopy(agent)
    actions, lawful = go_on(agent, 250)
    assert agent.diagnostics["refits"] > 1 and 0 < np.mean(actions != lawful) < 0.05
    assert agent.greedy_policy().predict(PROBES)[0].tolist() == [0, 0, 1, 1]
    assert (go_on(twin, 250)[0] == actions).all() and (twin.theta == agent.theta).all()


def test_a_user_s_epsilon_stands_and_its_trials_release_the_law():
    with pytest.warns(UserWarning, match="keeps the logged law"):
        agent = FittedQ(LINE, TWO, gamma=0.5, epsilon=0.8, seed=0).fit(line_log(0.0, 300))
    assert agent.epsilon == copy.deepcopy(agent).epsilon == 0.8
    go_on(agent, 450)
    assert agent.diagnostics["from_log"] == "improved" and agent.predict(PROBES)[0].all()


@pytest.mark.parametrize("make", [FittedQ, LSPI])
def test_trials_in_the_log_improve_on_its_law(make):
    agent = make(LINE, TWO, gamma=0.5, seed=0).fit(line_log(0.3))
    assert agent.diagnostics["from_log"] == "improved" and agent.predict(PROBES)[0].all()


@pytest.mark.parametrize("space", [LINE, Discrete(2)])
def test_random_play_under_masks_is_no_controller(space):
    rng = np.random.default_rng(0)
    sides = rng.integers(2, size=601)
    states = (sides[:, None] - 0.5) * rng.uniform(1, 2, (601, 1)) if space is LINE else sides
    masks = np.array([[1, 0, 0, 0], [0, 1, 1, 1]], bool)[sides]
    actions = (masks * rng.random(masks.shape)).argmax(axis=1)[:-1]
    log = Transitions(
        states[:-1], actions, 1.0 * actions, states[1:], np.zeros(600, bool), next_masks=masks[1:]
    )
    assert FittedQ(space, Discrete(4), seed=0).fit(log).learner.from_log.random_share == 1


def test_a_table_does_not_trust_one_lucky_trial():
    rng = np.random.default_rng(0)
    states, actions = np.zeros(400, int), np.append(np.zeros(399, int), 1)
    rewards = np.append(rng.normal(size=399), 0.4)
    log = Transitions(states, actions, rewards, states, np.ones(400, bool))
    with pytest.warns(UserWarning, match="keeps the logged law"):
        agent = FittedQ(Discrete(1), TWO, seed=0).fit(log)
    assert agent.predict(0)[0] == 0 and agent.diagnostics["from_log"] == KEPT
    twin = copy.deepcopy(agent)
    actions = [agent.act(0) for _ in range(200)]
    assert actions == [twin.act(0) for _ in range(200)] and np.mean(np.array(actions) > 0) < 0.05
    for _ in range(150):
        agent.observe(0, 1, 1.0, 0, True)
    assert agent.predict(0)[0] == 1 and agent.diagnostics["from_log"] == "improved"


def regulator_log(gain, noise, rows=300):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, 1))
    u = np.clip(-gain * x + noise * rng.normal(size=x.shape), -1, 1)
    return Transitions(x, u, -(x**2 + u**2)[:, 0], 0.5 * (x + u), np.zeros(rows, bool))


def test_a_planner_acts_for_a_controller_off_the_grid(tmp_path):
    agent = FittedQ(LINE, LINE, gamma=0.9, seed=0).fit(regulator_log(0.3, 0.05))
    assert agent.diagnostics["policy"] == "planner" and agent.q_values(PROBES).shape == (4, 5)
    actions = agent.predict(PROBES)[0]
    gains = -actions / PROBES
    assert ((gains > 0.2) & (gains < 0.32)).all()  # from the best, 0.215, to the logged
    assert agent.greedy_policy()(PROBES[0]) == pytest.approx(actions[0])
    agent.save(tmp_path / "agent.npz")
    runs = []
    for each in (agent, load(tmp_path / "agent.npz")):
        for x in PROBES:
            runs.append(u := each.act(x))
            each.observe(x, u, -(x**2 + u**2)[0], 0.5 * (x + u), False)
        assert each.steps == each.planner.steps == 304
    assert np.array_equal(runs[:4], runs[4:])


def test_random_play_off_the_grid_stays_on_the_grid():
    assert FittedQ(LINE, LINE, gamma=0.9, seed=0).fit(regulator_log(0.0, 0.6)).planner is None
