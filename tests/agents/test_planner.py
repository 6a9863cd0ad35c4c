"""The planner against exact answers: Riccati's, finite differences, and NumPy's arithmetic."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
from gymnasium import spaces

from slstd_agents import FittedQ, Planner, Policy, Transitions, evaluate, load
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.fitting import fit_logit, fit_regression
from slstd_agents.learners.planning.gradients import Tape
from slstd_agents.learners.planning.network import new_network

GAMMA = 0.95
LINE = spaces.Box(-np.inf, np.inf, (1,), float)


class Linear(gym.Env):
    """A random linear plant with a quadratic cost, read and paid in any units."""

    def __init__(self, seed, sensors=3, actuators=2, gain=1.0, shift=0.0, unit=1.0):
        rng = np.random.default_rng(seed)
        self.A = 0.97 * scipy.linalg.expm(
            0.2 * (spin := rng.normal(size=(sensors,) * 2)) - 0.2 * spin.T
        )
        self.B = 0.1 * rng.normal(size=(sensors, actuators))
        self.gain, self.shift, self.unit = gain, shift, unit
        self.observation_space = spaces.Box(-np.inf, np.inf, (sensors,), float)
        self.action_space = spaces.Box(-4, 6, (actuators,), float)
        A, B, R = GAMMA**0.5 * self.A, GAMMA**0.5 * self.B, np.eye(actuators)
        self.P = scipy.linalg.solve_discrete_are(A, B, np.eye(sensors), R)
        self.K = np.linalg.solve(R + B.T @ self.P @ B, B.T @ self.P @ A)

    def read(self, x):
        return self.shift + self.gain * x

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-1, 1, len(self.A)), 0
        return self.read(self.x), {}

    def step(self, u):
        reward = -self.unit * (self.x @ self.x + u @ u)
        self.x, self.time = self.A @ self.x + self.B @ u, self.time + 1
        return self.read(self.x), reward, False, self.time == 25, {}

    def planner(self, **settings):
        return Planner(self.observation_space, self.action_space, gamma=GAMMA, seed=0, **settings)


@pytest.fixture(scope="module")
def regulated():
    plant = Linear(0)
    return plant, plant.planner(warmup=150).learn(plant, 150)


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"seed": 2, "gain": 1e-5, "shift": 3e-3, "unit": 1e6},
        {"seed": 3, "gain": 1e40, "unit": 1e-40},
        {"seed": 4, "sensors": 6, "actuators": 12},
    ],
)
def test_it_finds_riccatis_law_and_values_in_any_units(options):
    plant = Linear(**options)
    agent = plant.planner(warmup=400).learn(plant, 400)
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (5, len(plant.A)))
    assert agent.diagnostics["policy"] == "law"
    assert agent.predict(plant.read(x))[0] == pytest.approx(-x @ plant.K.T, abs=0.01)
    exact = -(x @ plant.P * x).sum(axis=1)
    assert agent.value(plant.read(x)) / plant.unit == pytest.approx(exact, rel=0.03, abs=0.02)


def test_it_forecasts_the_plant_and_values_an_action(regulated):
    plant, agent = regulated
    x, u = np.array([0.3, -0.2, 0.1]), np.array([1.0, -0.5])
    after, reward = plant.A @ x + plant.B @ u, -(x @ x + u @ u)
    forecast = agent.forecast(x, u)
    assert forecast.next_obs == pytest.approx(after, abs=1e-4)
    assert (forecast.reward, forecast.termination) == pytest.approx((reward, 0), abs=1e-3)
    exact = reward - GAMMA * after @ plant.P @ after
    assert agent.value(x, u) == pytest.approx(exact, rel=0.03)
    assert agent.value([2 * x, x], [u, u])[1] == pytest.approx(agent.value(x, u), rel=1e-4)


def test_its_errors_show_that_a_plant_has_changed(regulated):
    plant, agent = regulated
    assert agent.model_errors().changes.max() < 1e-3
    changed = Linear(0)
    changed.A, changed.B = 2 * plant.A - np.eye(3), 2 * plant.B  # every change is doubled
    log = Transitions.collect(changed, lambda obs: np.sin(1e3 * obs[:2]), steps=500, seed=0)
    errors = agent.model_errors(log)
    assert errors.changes == pytest.approx([0.5] * 3, abs=0.05) and errors.reward < 0.05


def test_a_wild_reading_and_a_wild_reward_leave_the_law_alone():
    plant = Linear(0)
    agent = plant.planner(warmup=150).learn(plant, 100)
    agent.observe([0, 0, 0], [0, 0], 0.0, [1e6, 0, 0], False)
    agent.observe([1e6, 0, 0], [0, 0], -1e12, [0, 0, 0], False)
    agent.learn(plant, 50)
    x = np.full(3, 0.5)
    assert agent.greedy_policy()(x) == pytest.approx(-plant.K @ x, abs=0.01)


def test_it_regulates_from_a_log_of_random_actions():
    plant = Linear(5)
    agent = plant.planner().fit(Transitions.collect(plant, steps=100, seed=0))
    x = np.full(3, 0.5)
    assert agent.greedy_policy()(x) == pytest.approx(-plant.K @ x, abs=0.01)


def test_it_swings_a_pendulum_up_and_its_search_is_frozen(tmp_path):
    env = gym.make("Pendulum-v1")
    agent = Planner(env.observation_space, env.action_space, seed=0).learn(env, 800)
    policy, obs = agent.greedy_policy(), [[-1, 0, 0], [0, 1, -2], [1, 0, 0.5]]
    assert agent.diagnostics["policy"] == "search"
    assert evaluate(policy, env, episodes=5, seed=0).mean > -400  # random play gets −1,200
    before = policy.predict(obs)[0]
    policy.save(tmp_path / "policy.npz")
    twin = copy.deepcopy(agent)
    for each in (agent, twin):
        each.learn(env, 200)
    assert (agent.predict(obs)[0] == twin.predict(obs)[0]).all()
    assert (policy.predict(obs[::-1])[0][::-1] == before).all()
    assert (load(tmp_path / "policy.npz").predict(obs)[0] == before).all()


def test_it_balances_with_discrete_actions():
    env = gym.make("CartPole-v1")
    agent = Planner(env.observation_space, env.action_space, seed=0).learn(env, 300)
    assert evaluate(agent, env, episodes=3, seed=0).mean >= 475


def test_a_reward_that_ignores_the_state_gets_the_best_action_and_no_optimism():
    agent, rng = Planner(LINE, spaces.Box(0, 1, (1,)), gamma=0.9, seed=0), np.random.default_rng(0)
    for obs, next_obs in rng.normal(size=(50, 2, 1)):
        action = agent.act(obs)
        agent.observe(obs, action, 1 - (action[0] - 0.3) ** 2, next_obs, False)
    assert agent.greedy_policy()([0.5]) == pytest.approx([0.3], abs=0.01)
    assert agent.value([0.5]) == pytest.approx(10, abs=0.05)


def test_fitted_q_takes_over_where_nothing_predicts_the_next_state(tmp_path):
    agent, rng = (
        Planner(LINE, spaces.Discrete(2), gamma=0.5, seed=0, warmup=300),
        np.random.default_rng(0),
    )
    x = rng.uniform(-1, 1, (1501, 1))
    for step, (obs, next_obs) in enumerate(itertools.pairwise(x)):
        if step == 700:
            agent.save(tmp_path / "agent.npz")
            twin = load(tmp_path / "agent.npz")
        for each in (agent, twin) if step >= 700 else (agent,):
            action = each.act(obs)
            each.observe(obs, action, obs[0] * (2 * action - 1), next_obs, False)
    assert isinstance(agent.greedy_policy(), Policy) and agent.model_errors().changes > 0.5
    values = [agent.value([0.5], action) for action in (0, 1)]
    assert values == pytest.approx([0, 1], abs=0.15)  # E|x|·γ / (1 − γ) ∓ x
    assert twin.value([0.5], 1) == values[1] and twin.steps == 1500


def test_on_discrete_observations_it_is_fitted_q():
    env = gym.make("FrozenLake-v1")
    pair = env.observation_space, env.action_space
    ours, theirs = (kind(*pair, seed=0).learn(env, 2_000) for kind in (Planner, FittedQ))
    states = np.arange(16)
    assert (ours.value(states) == theirs.q_values(states).max(axis=1)).all()
    with pytest.raises(ValueError, match="FittedQ took over"):
        ours.forecast(0, 0)


def test_it_heeds_masks_of_discrete_actions_and_refuses_others():
    agent = Planner(LINE, spaces.Discrete(3), seed=0)
    assert {agent.act([0.0], mask=[0, 1, 1]) for _ in range(50)} == {1, 2}
    with pytest.raises(ValueError, match="continuous actions"):
        Linear(0).planner().act(np.zeros(3), mask=[1, 0])
    with pytest.raises(ValueError, match="12"):
        Linear(0, actuators=13).planner()


def random_network(rng, inputs, outputs, units):
    network = new_network(inputs, outputs, units, rng, products=12)
    return network._replace(
        center=rng.normal(size=inputs).astype("f"),
        gain=rng.uniform(0.5, 2, inputs).astype("f"),
        readout=rng.normal(size=network.readout.shape).astype("f"),
    )


def by_numpy(network, x):
    z = units = (x - network.center[:, None].astype(float)) * network.gain[:, None]
    for weights, bias in (network[3:5], network[5:7]):
        sums = weights @ units + bias[:, None]
        units = (sums + np.hypot(sums, 1)) / 2
    return network.readout @ np.vstack([z, z[network.pairs].prod(axis=1), units])


@pytest.mark.parametrize("seed", range(8))
def test_a_network_and_its_slopes_match_numpy(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs, units = rng.integers(1, 10, 3)
    network = random_network(rng, inputs, outputs, units)
    x = rng.normal(size=(inputs, (1, 7, 300)[seed % 3])).astype("f")
    assert network(x) == pytest.approx(by_numpy(network, x), rel=1e-4, abs=1e-3)
    tape, weights = Tape.at(network, x), rng.normal(size=(outputs, x.shape[1])).astype("f")
    assert tape.outputs == pytest.approx(by_numpy(network, x), rel=1e-4, abs=1e-3)
    steps = 1e-5 * np.eye(inputs)[:, :, None]
    slopes = [(by_numpy(network, x + step) - by_numpy(network, x - step)) / 2e-5 for step in steps]
    exact = (np.array(slopes) * weights).sum(axis=1)
    assert tape.pull_back(weights) == pytest.approx(exact, rel=1e-3, abs=1e-3)


def test_the_hidden_units_learn_what_a_polynomial_cannot():
    rng = np.random.default_rng(0)
    x, fresh = rng.uniform(-2, 2, (2, 2, 2000)).astype("f")
    blank = new_network(2, 1, 32, rng, products=12)
    network, errors = fit_regression(blank, x, np.sin(x[:1] * x[1:]), 1500, rng, tuned.REWARD)
    found = np.std(network(fresh) - np.sin(fresh[:1] * fresh[1:]))
    assert found < 0.05 and errors.std() == pytest.approx(found, rel=0.4)


def test_a_rare_ending_gets_its_true_chance():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1, 20_000)).astype("f")
    ends = rng.random(20_000) < np.where(x[0] > 0, 0.05, 0.005)
    network = fit_logit(new_network(1, 1, 16, rng), x, ends, 1000, rng)
    chances = 1 / (1 + np.exp(-network(np.array([[-0.6, 0.6]], "f"))[0]))
    assert chances == pytest.approx([0.005, 0.05], rel=0.4)


@pytest.mark.usefixtures("short_fits")
def test_terminal_observations_and_rows_of_no_weight_are_not_read():
    plant = Linear(5)
    log = Transitions.collect(plant, steps=200, seed=0)
    ends, weights = np.arange(200) == 7, np.arange(200) % 2
    after = np.where(weights[:, None], log.next_observations, -log.next_observations)
    after[ends] = 1e6
    spoiled = Transitions(log.observations, log.actions, log.rewards, after, ends, weights=weights)
    x, u = np.full(3, 0.5), np.ones(2)
    forecast = plant.planner().fit(spoiled).forecast(x, u)
    assert forecast.next_obs == pytest.approx(plant.A @ x + plant.B @ u, abs=1e-3)


def test_tiny_first_rewards_do_not_fix_the_unit():
    agent, rng = Planner(LINE, spaces.Box(-1, 1, (1,)), seed=0), np.random.default_rng(0)
    for x in np.r_[rng.uniform(7, 8, 50), rng.uniform(-2, 2, 50)]:
        agent.observe([x], rng.uniform(-1, 1, 1), np.exp(-x * x), [x], False)
    assert agent.forecast([0.0], [0.0]).reward == pytest.approx(1, abs=0.2)


def test_a_hand_over_keeps_the_users_settings_and_heeds_a_mask_of_floats():
    space = spaces.Dict(action_mask=spaces.Box(0, 1, (3,)), x=LINE)
    agent = Planner(space, spaces.Discrete(3), seed=0, epsilon=0.5, capacity=500)
    assert {agent.act({"action_mask": [0, 0, 1], "x": [0.0]}) for _ in range(20)} == {2}
    assert (agent.successor.settings.epsilon, agent.successor.settings.capacity) == (0.5, 500)
    with pytest.raises(ValueError, match="allows no action"):
        Planner(LINE, spaces.Discrete(2)).act([0.0], mask=[0, 0])


def test_fitted_q_guards_a_controllers_log_of_discrete_actions():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 1))
    actions = 1 * (x[:, 0] < 0)
    log = Transitions(x, actions, -(x[:, 0] ** 2), x + 0.2 * actions[:, None] - 0.1, x[:, 0] > 9)
    with pytest.warns(UserWarning, match="logged law"):
        agent = Planner(LINE, spaces.Discrete(2), seed=0).fit(log)
    assert agent.predict([[-0.5], [0.5]])[0].tolist() == [1, 0] and agent.successor is not None


def test_an_action_that_a_log_lacks_is_not_chosen():
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (300, 1)), rng.integers(2, size=300)
    log = Transitions(
        x, actions, -1 - x[:, 0] ** 2, x + 0.2 * actions[:, None] - 0.1, np.zeros(300, bool)
    )
    with pytest.warns(UserWarning, match="no data"):
        agent = Planner(LINE, spaces.Discrete(3), seed=0).fit(log)
    assert agent.predict([[-0.5], [0.5]])[0].tolist() == [1, 0] and agent.predict([0.0])[0] != 2


class Noisy(Linear):
    """With noise on its state and reward, and a trip."""

    def step(self, u):
        self.x = self.x + self.np_random.normal(0, 0.05, len(self.x))
        obs, reward, _, truncated, info = super().step(u)
        return obs, reward + self.np_random.normal(0, self.shake), self.x[0] > 1, truncated, info


@pytest.mark.parametrize("shake", [0, 30])
def test_noise_calls_for_neither_a_search_nor_a_grid(shake):
    plant = Noisy(0)
    plant.shake = shake
    agent = plant.planner(warmup=600).learn(plant, 600)
    assert agent.diagnostics["policy"] in (("law", "actor", "search") if shake else ("law",))


def test_an_exact_model_is_believed_beyond_its_data_and_then_warns(regulated):
    plant, agent = regulated
    x = np.array([0.0, 0.0, 3 * agent.learner.units.highest[2]])
    assert agent.forecast(x, [0, 0]).reward == pytest.approx(-x @ x, rel=0.01)
    assert agent.value(x) == pytest.approx(-x @ plant.P @ x, rel=0.1)
    with pytest.warns(UserWarning, match="outside the range"):
        agent.value(100 * x)
    assert agent.value(np.zeros((0, 3))).shape == (0,)


def test_a_stray_reading_does_not_widen_the_training_range():
    plant = Linear(0)
    agent = plant.planner(warmup=150).learn(plant, 100)
    agent.observe([0, 0, 0], [0, 0], 0.0, [100, 0, 0], False)
    agent.observe([100, 0, 0], [0, 0], 0.0, [0, 0, 0], False)
    assert agent.learn(plant, 48).greedy_policy().reading_range[1][0] < 20


def test_discrete_scores_stay_bounded_and_lasting_is_no_success_where_ending_is():
    env = gym.make("Acrobot-v1")
    agent = Planner(env.observation_space, env.action_space, seed=0, warmup=700).learn(env, 1_050)
    solved, rows = agent.learner.solved, agent.learner.store.rows
    assert np.abs(solved.actor(agent.learner.units.states(rows.observations))).max() < 30
    assert rows.terminated.any() and agent.diagnostics["policy"] == "search"
