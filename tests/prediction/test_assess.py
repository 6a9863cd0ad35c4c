"""Safe fits and `assess`, against exact values and the simulator."""

import copy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from gymnasium import spaces

from slstd_agents import Planner, Transitions, assess, load
from slstd_agents.cli import main

GAMMA = 0.9
A, B = np.array([[1, 0.2], [0, 0.9]]), np.array([[0], [0.3]])
POOR, GOOD = np.array([[0.1, 0.2]]), np.array([[1.2, 1.6]])


class Cart(gym.Env):
    """Linear, with a quadratic cost and a disturbance."""

    observation_space, action_space = (
        spaces.Box(-99, 99, (2,), float),
        spaces.Box(-9, 9, (1,), float),
    )
    SHAKE, EFFORT = 0.05, 0.3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.zeros(2)
        return self.x, {}

    def step(self, u):
        cost = self.x @ self.x + self.EFFORT * u @ u
        self.x = A @ self.x + B @ u + self.np_random.normal(0, self.SHAKE, 2)
        return self.x, -cost, False, False, {}


def cart_log(noise, seed=0):
    rng = np.random.default_rng(seed)
    return Transitions.collect(
        Cart(), lambda x: -POOR @ x + rng.normal(0, noise, 1), steps=4_000, seed=seed
    )


def exact_value(gains, log, noise=0.0):
    """By Lyapunov's equation."""
    cost = np.eye(2) + Cart.EFFORT * gains.T @ gains
    P = scipy.linalg.solve_discrete_lyapunov(GAMMA**0.5 * (A - B @ gains).T, cost)
    spread = Cart.SHAKE**2 * np.eye(2) + noise**2 * B @ B.T
    each_step = GAMMA * np.trace(P @ spread) + Cart.EFFORT * noise**2
    return -((log.observations @ P * log.observations).sum(1).mean() + each_step / (1 - GAMMA))


def gains_of(policy):
    return -np.array([policy(row) - policy(0 * row) for row in 0.1 * np.eye(2)]).T / 0.1


def planner():
    return Planner(Cart.observation_space, Cart.action_space, gamma=GAMMA, seed=0)


@pytest.fixture(scope="module")
def excited():
    return cart_log(0.2)


@pytest.mark.parametrize(("gains", "verdict"), [(GOOD, "better"), (POOR * [0, -1], "worse")])
def test_it_values_a_function_and_the_logged_controller(excited, gains, verdict):
    found, exact = assess(lambda x: -gains @ x, excited, gamma=GAMMA), exact_value(gains, excited)
    assert found.low < exact < found.high and found.value == pytest.approx(exact, rel=0.15)
    assert found.logged_value == pytest.approx(exact_value(POOR, excited, 0.2), rel=0.1)
    assert found.verdict == verdict and verdict in str(found)


def test_a_log_with_no_noise_shows_no_gain_and_its_law_is_kept():
    log = cart_log(0.0)
    found = assess(lambda x: -GOOD @ x, log, gamma=GAMMA)
    assert (found.verdict, found.low, found.high) == ("unknown", -np.inf, np.inf)
    with pytest.warns(UserWarning, match="noise of about"):
        agent = planner().fit(log)
    assert gains_of(agent.greedy_policy()) == pytest.approx(POOR, abs=1e-3)


def test_it_improves_on_a_log_with_noise_and_goes_on_gently(excited, tmp_path):
    agent = planner().fit(excited)
    root = GAMMA**0.5
    P = scipy.linalg.solve_discrete_are(root * A, root * B, np.eye(2), [[Cart.EFFORT]])
    best = np.linalg.solve(Cart.EFFORT + GAMMA * B.T @ P @ B, GAMMA * B.T @ P @ A)
    agent.save(tmp_path / "agent.npz")
    twin, x = load(tmp_path / "agent.npz"), np.array([0.2, 0.0])
    tried = [agent.act(x) for _ in range(300)]
    assert np.std(tried) == pytest.approx(0.2, rel=0.2)  # as in the log, and not a tenth of 18
    assert (twin.act(x) == tried[0]).all()
    for _ in range(2):
        found = exact_value(gains_of(agent.greedy_policy()), excited)
        assert found == pytest.approx(exact_value(best, excited), rel=0.05)
        agent.learn(Cart(), 1_000 * (agent.diagnostics["refits"] == 1))
    assert agent.diagnostics["refits"] == 2


def test_a_long_log_is_modelled_from_stretches(excited, monkeypatch):
    monkeypatch.setattr("slstd_agents.defaults.logs.MODELLED_ROWS", 2_000)
    found = assess(lambda x: -GOOD @ x, excited, gamma=GAMMA)
    assert found.value == pytest.approx(exact_value(GOOD, excited), rel=0.2)


def test_bad_policies_and_short_logs(excited):
    assert assess(lambda x: [0.0], excited[:20]).verdict == "unknown"
    with pytest.raises(TypeError, match="function or have `predict`"):
        assess(3, excited)
    with pytest.raises(ValueError, match="expected 1 number"):
        assess(lambda x: x, excited[:200], gamma=GAMMA)


def test_it_counts_a_table_and_takes_the_logs_own_names():
    rng = np.random.default_rng(0)
    states, goes = rng.integers(2, size=2_001), rng.integers(2, size=2_000)
    names, rewards = np.array(["stay", "go"])[goes], 1.0 * (goes == states[:-1])
    log = Transitions(states[:-1], names, rewards, states[1:], np.zeros(2_000, bool))
    found = assess(lambda state: "go" if state else "stay", log, gamma=0.5)
    assert (found.value, found.logged_value) == pytest.approx((2, 1), abs=0.06)
    assert found.verdict == "better"


class Heater:
    """A lag behind a delay of two steps, with a load."""

    def __init__(self):
        self.reading, self.valves, self.load = 50.0, [50.0] * 3, 0.0

    def step(self, valve):
        self.valves = [*self.valves[1:], valve]
        self.reading += 0.1 * (self.valves[0] + self.load - self.reading)


class PI:
    def __init__(self, gain):
        self.gain = gain
        self.reset(50.0)

    def reset(self, valve):
        self.valve, self.error = float(np.squeeze(valve)), 0.0

    def __call__(self, obs, noise=0.0):
        error = obs[0] - obs[1]
        self.valve += self.gain * (error - self.error + error / 10) + noise
        self.error = error
        return self.valve

    def predict(self, obs, deterministic=False):
        return self(obs), None


def step_response(policy):
    plant, errors = Heater(), []
    for time in range(200):
        obs, plant.load = [50.0 + 4 * (time > 2), plant.reading], -3.0 * (time > 60)
        errors.append(obs[0] - obs[1])
        plant.step(np.ravel(policy(obs))[0])
    return np.square(errors).sum(), errors[-1]


@pytest.fixture(scope="module")
def export():
    rng, plant, control, rows = np.random.default_rng(0), Heater(), PI(0.4), []
    for time in range(8_000):
        if time % 70 == 0:
            target, plant.load = rng.uniform(45, 55), rng.uniform(-3, 3)
        obs = [target, plant.reading + rng.normal(0, 0.01)]
        rows.append([*obs, control(obs, rng.normal(0, 0.4))])
        plant.step(rows[-1][-1])
    frame = pd.DataFrame(rows, columns=["SP [degC]", "PV [degC]", "OP [%]"]).round(3)
    frame.insert(0, "Timestamp", pd.date_range("2026-03-02", periods=len(frame), freq="5s"))
    return frame


def test_a_controller_with_a_state_gets_one_value_in_every_form(export):
    log = Transitions.from_frame(
        export[:2_000], observations=["SP", "PV"], action="OP", cost="(SP - PV)**2"
    )
    forms = PI(1.0), PI(1.0).__call__, PI(1.0).predict
    first, *others = (assess(form, log, gamma=0.7).value for form in forms)
    assert others == [first, first]
    task = log.infer_task()
    with pytest.warns(UserWarning, match="memory"):
        Planner(task.observation_space, task.action_space, seed=0).fit(log)


def test_rewards_of_pure_noise_show_no_gain_in_one_step_episodes():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(500, 1))
    log = Transitions(
        x, x * [1, 2, 3] + rng.normal(0, 0.2, (500, 3)), rng.normal(size=500), x, [True] * 500
    )
    found = assess(lambda x: x * [1, 2, 3] - 0.8, log, gamma=0.5)
    assert found.verdict == "unknown" and found.low < 0 < found.high


def test_one_command_turns_an_export_into_a_better_controller_with_no_offset(
    export, tmp_path, capsys
):
    export.to_csv(log := tmp_path / "log.csv", index=False)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        assert not stop.value.code
        return capsys.readouterr().out

    columns = (
        "--observations",
        "SP,PV",
        "--action",
        "OP",
        "--cost",
        "(SP - PV)**2 + diff(OP)**2 / 50",
    )
    out = tmp_path / "loop"
    assert "To deploy it" in run("fit", log, *columns, "--set", "gamma=0.97", "--out", out)
    assert (out / "response.png").read_bytes().startswith(b"\x89PNG")
    policy = load(out / "agent.npz").greedy_policy()
    assert copy.copy(policy)([50.0, 50.0]) == pytest.approx(50, abs=1)
    cost, offset = step_response(policy)
    assert cost < 0.6 * step_response(PI(0.4))[0] and abs(offset) < 0.05
    assert "verdict            better" in run("assess", out, log)
