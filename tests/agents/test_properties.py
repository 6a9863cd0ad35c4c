"""What holds for every agent, on random small tasks with exact answers."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from samples import Q_AGENTS

from slstd_agents import AGENTS, SLSTDQ, Transitions, evaluate, models, prediction

GAMMA = 0.8
# A network's hidden weights are held back at first.
STEPS = dict.fromkeys(Q_AGENTS, 3_000) | {"neural-lstd": 12_000}
ONE_PASS = ["slstd-q", "neural-lstd", "ktd-q", "q-learning"]
every_agent = pytest.mark.parametrize("name", Q_AGENTS)
random_tasks = pytest.mark.parametrize("seed", range(2))


class Maze(gym.Env):
    """Five places, read as a number, with random moves and rewards. One move ends the episode."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), float), spaces.Discrete(2)

    def __init__(self, seed, gain=1.0, shift=0.0, unit=1.0, slip=0.0):
        rng = np.random.default_rng(seed)
        self.moves, self.rewards = rng.integers(5, size=(5, 2)), unit * rng.uniform(-1, 1, (5, 2))
        self.ends = np.arange(10).reshape(5, 2) == rng.integers(10)
        self.readings, self.unit = shift + gain * np.arange(5.0)[:, None], unit
        self.exact, self.slip = np.zeros((5, 2)), slip
        for _ in range(200):
            values = self.exact.max(axis=1)
            after = (1 - slip) * values[self.moves] + slip * values.mean()
            self.exact = self.rewards + GAMMA * ~self.ends * after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.integers(5), 0
        return self.readings[self.place], {}

    def step(self, action):
        move, self.time = (self.place, action), self.time + 1
        slips = self.slip and self.np_random.random() < self.slip
        self.place = self.np_random.integers(5) if slips else self.moves[move]
        return self.readings[self.place], self.rewards[move], self.ends[move], self.time == 5, {}

    def new(self, name, **settings):
        """It acts at random, so that the values have data to come near the exact ones with."""
        pair = self.observation_space, self.action_space
        return AGENTS[name](*pair, gamma=GAMMA, epsilon=1.0, **settings)

    def trained(self, name, **settings):
        return self.new(name, seed=0, **settings).learn(self, STEPS[name])

    def error(self, agent):
        """Of the states' values, in units of the rewards' size."""
        found = agent.q_values(self.readings).max(axis=1)
        return np.abs(found - self.exact.max(axis=1)).max() / self.unit

    def regret(self, agent):
        chosen = self.exact[range(5), agent.predict(self.readings)[0]]
        return (self.exact.max(axis=1) - chosen).max() / self.unit


@every_agent
@random_tasks
def test_values_come_near_the_exact_ones_and_stay_there(name, seed):
    maze = Maze(seed)
    agent = maze.trained(name)
    for _ in range(3):
        assert maze.error(agent) < 0.25 and maze.regret(agent) < 0.1
        assert np.abs(agent.q_values(maze.readings)).max() <= 1 / (1 - GAMMA)
        agent.learn(maze, 1_500)


@every_agent
@random_tasks
def test_random_transitions_do_not_bias_the_values(name, seed):
    maze = Maze(seed, slip=0.4)
    assert maze.error(maze.trained(name)) < 0.25


def corridor_error(name, gamma, slip, **settings):
    """Of the first cell's values, as a share. Going left there changes nothing."""
    agent = AGENTS[name](Maze.observation_space, Maze.action_space, gamma=gamma, **settings)
    rng, place, values = np.random.default_rng(agent.seed), 0, np.zeros(6)
    for _ in range(6_000):
        action = agent.act([place])
        after = max(place + (1 if action != (rng.random() < slip) else -1), 0)
        agent.observe([place], action, -1.0, [after], after == 5)
        place = after % 5
    for _ in range(500):
        values[:5] = -1 + gamma * ((1 - slip) * values[1:] + slip * values[[0, 0, 1, 2, 3]])
    return abs(agent.q_values([0])[1] / values[0] - 1)


@pytest.mark.parametrize("name", ["slstd-q", "ktd-q"])
@pytest.mark.parametrize(("gamma", "slip"), [(0.99, 0.0), (1.0, 0.0), (0.99, 0.2)])
@random_tasks
def test_neither_slips_nor_idle_moves_bias_a_long_way(name, gamma, slip, seed):
    assert corridor_error(name, gamma, slip, seed=seed) < 0.1


def test_slips_do_bias_the_papers_ktd():
    assert corridor_error("ktd-q", 0.99, 0.2, seed=0, fixed_point=False) > 0.2


@every_agent
@random_tasks
def test_the_units_of_observations_and_rewards_do_not_matter(name, seed):
    rng = np.random.default_rng(seed)
    gain, unit = 10 ** rng.uniform(-6, 6, 2)
    maze = Maze(seed, gain, gain * rng.normal(0, 300), unit)
    agent = maze.trained(name)
    assert maze.error(agent) < 0.25 and maze.regret(agent) < 0.1


@pytest.mark.parametrize("name", ["slstd-q", "ktd-q", "q-learning", "fitted-q", "lspi"])
@pytest.mark.parametrize(("shift", "gain"), [(300, 1), (0, 1e3), (0.5, 1e-3), (2e-6, 1e-6)])
def test_the_units_of_features_do_not_matter(name, shift, gain):
    def values(shift, gain):
        model = models.Linear(lambda obs: [1.0, shift + gain * obs[0]])
        agent = AGENTS[name](
            Maze.observation_space, Maze.action_space, gamma=0.5, model=model, seed=0
        )
        rng = np.random.default_rng(0)
        x, actions = rng.uniform(-1, 1, (2001, 1)), rng.integers(2, size=2000)
        for obs, action, next_obs in zip(x, actions, x[1:], strict=False):
            agent.observe(obs, action, obs[0] * (2 * action - 1), next_obs, False)
        return agent.q_values([0.5])

    plain = values(0, 1)
    assert plain == pytest.approx([0, 1], abs=0.2)  # E|x|·γ / (1 − γ) ∓ x
    assert values(shift, gain) == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("method", [prediction.SLSTD, prediction.KTDV])
@pytest.mark.parametrize("gain", [1e-9, 1e-6, 1e6])
def test_the_units_of_features_do_not_matter_to_a_policys_values(method, gain):
    model = models.Linear(lambda obs: gain * np.array([obs[0], 4 - obs[0]]))
    estimator = method(Maze.observation_space, model=model, gamma=1)
    for place in np.tile([4.0, 3.0, 2.0, 1.0], 20):
        estimator.observe([place], -2.0, [place - 1], place == 1)
    assert estimator.value([[4.0], [1.0]]) == pytest.approx([-8, -2], abs=1e-3)


@pytest.mark.parametrize("name", ["slstd-q", "ktd-q", "q-learning"])
@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_the_unit_of_reward_does_not_matter_to_a_custom_model(name, unit):
    maze = Maze(0, unit=unit)
    table = models.Custom(lambda theta, obs: theta[int(obs[0])], np.zeros((5, 2)))
    agent = maze.new(name, seed=0, model=table)
    agent.fit(Transitions.collect(maze, steps=1_500, seed=0))
    assert maze.error(agent) < 0.25


@every_agent
@pytest.mark.parametrize("before", [10, 1_000])
@pytest.mark.parametrize("reading", [-1e4, 1e9])
def test_a_wild_reading_does_not_change_the_policy(name, before, reading):
    maze = Maze(0)
    agent = maze.new(name, seed=0).learn(maze, before)
    agent.observe([1.0], 0, maze.rewards[1, 0], [reading], False)
    agent.observe([reading], 0, 0.0, [1.0], False)
    agent.learn(maze, STEPS[name])
    assert maze.error(agent) < 0.25 and maze.regret(agent) < 0.1


@every_agent
@pytest.mark.parametrize("before", [10, 1_000])
@pytest.mark.parametrize("reward", [-1e4, 1e9])
def test_a_wild_reward_does_not_change_the_policy_elsewhere(name, before, reward):
    maze = Maze(0)
    agent = maze.new(name, seed=0).learn(maze, before)
    agent.observe([4.0], 0, reward, [0.0], True)
    agent.learn(maze, 9_000)
    assert maze.error(agent) < 0.5 and maze.regret(agent) < 0.1


@every_agent
@pytest.mark.parametrize("rows", [[5, 700, 1_400, 2_100], list(range(2_000, 2_010))])
@pytest.mark.parametrize("way", ["observe", "fit"])
def test_several_wild_rewards_do_not_change_the_policy(name, rows, way):
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (4_001, 1)), rng.integers(2, size=4_000)
    rewards = x[:-1, 0] * (2 * actions - 1)
    rewards[rows] = -3_000
    agent = AGENTS[name](Maze.observation_space, Maze.action_space, gamma=0.5, seed=0)
    steps = x[:-1], actions, rewards, x[1:], np.zeros(4_000, bool)
    if way == "fit":
        with pytest.warns(UserWarning, match=f"{len(rows)} of the log's rewards"):
            agent.fit(Transitions(*steps))
    else:
        for step in zip(*steps, strict=True):
            agent.observe(*step)
    assert agent.predict([[-0.8], [-0.5], [0.5], [0.8]])[0].tolist() == [0, 0, 1, 1]


@every_agent
def test_a_rare_penalty_that_keeps_to_one_action_is_real(name):
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (4_000, 1)), rng.integers(2, size=4_000)
    rewards = actions - 2.0
    rewards[rng.choice(np.flatnonzero(actions), 9, replace=False)] = -1_000
    agent = AGENTS[name](Maze.observation_space, Maze.action_space, seed=0)
    agent.fit(Transitions(x, actions, rewards, x, np.ones(4_000, bool)))
    assert agent.q_values(x)[:, 1].mean() < -2.5  # it would be −1.2 if they were cut down


@every_agent
def test_a_wild_reward_before_any_other_is_got_over(name):
    agent, place = AGENTS[name](Maze.observation_space, Maze.action_space, gamma=0.9, seed=0), 0
    for step in range(7_000):
        if step == 400:
            agent.observe([3], 0, -1e4, [2], False)
        action = agent.act([place]) if step > 400 else step % 2
        after = max(place + 2 * action - 1, 0)
        agent.observe([place], action, float(after == 6), [after], after == 6)
        place = after % 6
    assert agent.predict(np.arange(6.0)[:, None])[0].all()


@every_agent
def test_values_stay_within_returns_that_are_all_far_from_zero(name):
    rng = np.random.default_rng(0)
    agent = AGENTS[name](Maze.observation_space, Maze.action_space, seed=0)
    for x in rng.uniform(-1, 1, (400, 1)):
        agent.observe(x, agent.act(x), 50 * x[0] - 200, x, True)
    values = agent.q_values(np.linspace(-30, 30, 61)[:, None])
    assert values.min() >= -250 and values.max() <= -150


@pytest.mark.parametrize("method", ["LSTD", "SLSTD", "KTDV", "TD", "TDC"])
def test_a_wild_reading_does_not_reach_a_policys_values(method):
    model = models.Linear(lambda obs: [1.0, obs[0]])
    estimator = getattr(prediction, method)(Maze.observation_space, model=model, gamma=0.5, seed=0)
    x = np.random.default_rng(0).uniform(-1, 1, 3_001)
    readings = np.where(np.arange(3_001) == 1_000, 1e6, x)[:, None]
    for step in range(3_000):
        estimator.observe(readings[step], 1 + x[step], readings[step + 1], False)
    assert estimator.value([[-1.0], [1.0]]) == pytest.approx([1, 3], abs=0.1)


@pytest.mark.parametrize("way", ["observe", "fit"])
def test_a_large_reward_that_recurs_is_learned_in_full(way):
    x = np.random.default_rng(0).integers(2, size=(4_000, 1)).astype(float)
    x[:400] = 0
    rewards, actions = np.where(x[:, 0], 1e5, -1.0), np.arange(len(x)) % 2
    agent = Maze(0).new("slstd-q", seed=0, model=models.Linear(models.Raw(constant=True)))
    if way == "fit":
        agent.fit(Transitions(x, actions, rewards, x, np.ones(len(x), bool)))
    else:
        for obs, action, reward in zip(x, actions, rewards, strict=True):
            agent.observe(obs, action, reward, obs, True)
    assert agent.q_values([1.0]) == pytest.approx([1e5, 1e5], rel=0.01)


@every_agent
def test_a_late_mask_changes_no_value(name):
    maze = Maze(0)
    agent = maze.trained(name)
    before, twin = agent.q_values(maze.readings), copy.deepcopy(agent)
    agent.act([0.0], mask=[1, 0])
    assert np.array_equal(agent.q_values(maze.readings), before)
    step = [0.0], 0, maze.rewards[0, 0], maze.readings[maze.moves[0, 0]], True
    agent.observe(*step, next_mask=[1, 0])
    twin.observe(*step)
    assert np.allclose(agent.q_values(maze.readings), twin.q_values(maze.readings), atol=0.02)


def test_the_action_gap_fades_after_a_late_mask_even_through_a_copy():
    maze = Maze(0)
    agent = maze.trained("slstd-q")
    agent.observe(
        [0.0], 0, maze.rewards[0, 0], maze.readings[maze.moves[0, 0]], False, next_mask=[1, 0]
    )
    agent = copy.deepcopy(agent).learn(maze, 4_000)
    assert agent.units.action_gap == 0 and maze.error(agent) < 0.25


@pytest.mark.parametrize("name", ONE_PASS)
@pytest.mark.parametrize("before", [1, 400])
def test_steps_before_a_log_do_not_make_an_untried_action_the_choice(name, before):
    agent = AGENTS[name](Maze.observation_space, spaces.Discrete(3), gamma=GAMMA, seed=0)
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(1_001, 1)), rng.integers(2, size=1_000)
    for row in range(before):
        agent.observe(x[row], 0, -1.0, x[row + 1], False)
    with pytest.warns(UserWarning, match="no data"):
        agent.fit(Transitions(x[:-1], actions, -np.ones(1_000), x[1:], np.zeros(1_000, bool)))
    assert agent.predict(x[:200])[0].max() < 2


def test_a_random_log_does_not_restart_a_trained_agent():
    env = gym.make("CartPole-v1")
    agent = SLSTDQ(env.observation_space, env.action_space, seed=0).learn(env, 8_000)
    agent.fit(Transitions.collect(env, steps=10_000, seed=0))
    assert agent.diagnostics["restarts"] == 0
    assert agent.q_values(np.zeros(4)).max() == pytest.approx(100, abs=5)
    assert evaluate(agent, env, episodes=5, seed=0).mean > 300


@every_agent
def test_a_setting_works_or_is_refused(name):
    with pytest.raises(ValueError, match="no use for warmup"):
        AGENTS[name](spaces.Discrete(4), spaces.Discrete(2), warmup=50)
    agent = Maze(0).new(name)
    for attribute, value in (("gamma", 0.5), ("model", models.MLP((2,)))):
        with pytest.raises(AttributeError, match=f"{attribute} cannot change"):
            setattr(agent, attribute, value)
    assert agent.gamma == GAMMA


@pytest.mark.parametrize("way", ["observe", "fit"])
def test_a_mask_in_the_observation_holds_in_a_users_own_loop(way):
    space = spaces.Dict(x=Maze.observation_space, action_mask=spaces.MultiBinary(2))
    agent = AGENTS["fitted-q"](space, spaces.Discrete(2), gamma=0.5, seed=0, epsilon=1.0)
    free, held = ({"x": [x], "action_mask": [1, x]} for x in (1, 0))
    assert {agent.act(held) for _ in range(30)} == {0}
    # The second action would pay 1 where it is forbidden, and that must not be counted on.
    steps = [
        (obs, a, float(a and obs is held), held, False) for obs in (free, held) for a in (0, 1)
    ]
    if way == "fit":
        agent.fit(Transitions(*map(list, zip(*steps * 100, strict=True))))
    else:
        for step in steps * 100:
            agent.observe(*step)
    assert agent.q_values(free) == pytest.approx([0, 0], abs=0.1)


@pytest.mark.parametrize("name", ["slstd-q", "ktd-q", "q-learning", "fitted-q", "lspi"])
@pytest.mark.parametrize("before", [0, 1_000, 2_990])
def test_a_wild_reading_does_not_reach_your_own_features(name, before):
    model = models.Linear(lambda obs: [1.0, obs[0]])
    agent = AGENTS[name](Maze.observation_space, Maze.action_space, gamma=0.5, model=model, seed=0)
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, 3001), rng.integers(2, size=3000)
    readings = np.where(np.arange(3001) == before, 1e6, x)[:, None]
    for step, action in enumerate(actions):
        agent.observe(readings[step], action, x[step] * (2 * action - 1), readings[step + 1], False)
    assert agent.q_values([0.5]) == pytest.approx([0, 1], abs=0.2)


@pytest.mark.parametrize("name", ONE_PASS)
def test_one_early_step_does_not_make_an_action_count_as_logged(name):
    maze = Maze(0)
    maze.rewards -= 2  # so that an untouched value of 0 would look best
    agent = maze.new(name, seed=0)
    agent.observe([0.0], 0, maze.rewards[0, 0], maze.readings[maze.moves[0, 0]], False)
    with pytest.warns(UserWarning, match="no data"):
        agent.fit(Transitions.collect(maze, lambda obs: 1, steps=2_000, seed=0))
    assert agent.predict(maze.readings)[0].all()
