"""The one-pass agents' defaults: what they learn, and each mechanism that they rest on."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import follow, trajectory

from slstd_agents import KTDQ, SLSTDQ, NeuralLSTD, QLearning, Transitions, evaluate, load, presets
from slstd_agents.defaults import scaling
from slstd_agents.harness.balancing import balance, random_episodes
from slstd_agents.models import MLP, Custom, Linear, Nystroem, Raw

SECOND_ORDER = (SLSTDQ, NeuralLSTD, KTDQ)
second_order = pytest.mark.parametrize("kind", SECOND_ORDER)
every_agent = pytest.mark.parametrize("kind", [*SECOND_ORDER, QLearning])
TWO = spaces.Discrete(2)


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


def for_env(kind, env, **options):
    return kind(env.observation_space, env.action_space, seed=0, **options)


def bandit_log(observations, actions, rewards):
    return Transitions(observations, actions, rewards, observations, np.ones(len(rewards), bool))


@second_order
def test_cartpole_is_learned(kind):
    env = gym.make("CartPole-v1")
    assert evaluate(for_env(kind, env).learn(env, 10_000), env, episodes=5, seed=0).mean > 300


@second_order
def test_a_goal_is_found_that_random_play_never_reaches(kind):
    class PaysAtTheGoal(gym.Wrapper):
        def step(self, action):
            obs, _, terminated, truncated, info = super().step(action)
            return obs, float(terminated), terminated, truncated, info

    env = PaysAtTheGoal(gym.make("MountainCar-v0", max_episode_steps=500))
    assert not Transitions.collect(env, steps=8_000, seed=0).rewards.any()
    assert evaluate(for_env(kind, env).learn(env, 8_000), env, episodes=5, seed=0).mean == 1


@every_agent
def test_rewards_in_other_units_give_the_same_run(kind):
    def values(factor):
        env = TransformReward(gym.make("CartPole-v1"), lambda reward: factor * reward)
        return for_env(kind, env).learn(env, 1_000).q_values(np.zeros(4)) / factor

    assert values(1024).tolist() == values(1 / 1024).tolist()


@every_agent
def test_values_are_true_whatever_the_gap_and_the_optimism(kind):
    agent = kind(box(1), TWO, gamma=0.9, seed=0, action_gap=0.5)
    for step in range(3_000):
        agent.observe([0.0], step % 2, 7.0 * (step % 2), [0.0], False, step % 5 == 4)
    np.testing.assert_allclose(agent.q_values([0.0]), [63, 70], rtol=0.01)


@second_order
def test_uncertainty_is_least_where_the_data_is(kind):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(2_000, 2))
    agent = kind(box(2), TWO, seed=0).fit(bandit_log(seen[:2], [0, 1], np.ones(2)))
    early = agent.q_std([0, 0])
    agent.fit(bandit_log(seen, [0, 1] * 1_000, np.ones(2_000)))
    assert (agent.q_std([0, 0]) < 0.5 * early).all()
    assert (agent.q_std([6, -6]) > 2 * agent.q_std([0, 0])).all()


@pytest.mark.parametrize("kind", [SLSTDQ, KTDQ])
@pytest.mark.parametrize("model", [None, MLP((3,), action_input=True)], ids=["linear", "network"])
def test_the_bonus_favours_the_action_with_less_data(kind, model):
    agent = kind(box(1), TWO, model=model, seed=0, epsilon=0, bonus=1e3)
    for step in range(400):
        agent.observe([0.0], int(step > 0), 1.0 + (step > 0), [0.0], True)
    assert agent.greedy_policy()([0.0]) == 1
    assert {agent.act([0.0]) for _ in range(20)} == {0}


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(-3, 6), st.floats(-100, 100))
def test_the_prior_follows_the_units_of_raw_features(power, shift):
    rng = np.random.default_rng(0)
    seen, actions = rng.normal(size=(30, 2)), np.arange(30) % 2

    def values(observations):
        agent = SLSTDQ(box(2), TWO, model=Linear(Raw(constant=True)), seed=0, prior=0.1)
        return agent.fit(bandit_log(observations, actions, seen[:, 0])).q_values(observations)

    other = seen * [10.0**power, 1] + [0, 10 * np.sign(shift) + shift]
    np.testing.assert_allclose(values(other), values(seen), atol=1e-6)


def test_a_custom_model_gets_a_vague_prior_only_if_it_is_linear():
    def first_spread(function):
        agent = KTDQ(box(1), spaces.Discrete(1), model=Custom(function, [0.0]), seed=0)
        agent.observe([1e-3], 0, 0.0, [0.0], True)
        return agent.q_std([1.0])[0]

    assert first_spread(lambda theta, obs: theta * obs) == pytest.approx(20, rel=0.01)
    curved = first_spread(lambda theta, obs: theta * obs + theta**2 * (1 - obs))
    assert curved == pytest.approx(20 / 30**0.5, rel=0.01)


@second_order
def test_a_sorted_log_teaches_as_much_as_any(kind):
    rng = np.random.default_rng(0)
    seen, actions = np.linspace(-1, 1, 4_000)[:, None], rng.integers(2, size=4_000)
    agent = kind(box(1), TWO, seed=0).fit(bandit_log(seen, actions, actions * seen[:, 0]))
    np.testing.assert_allclose(agent.q_values([[-0.8], [0.8]]), [[0, -0.8], [0, 0.8]], atol=0.1)


@pytest.mark.parametrize("model", [None, presets.PENDULUM_BASIS], ids=["default", "the paper's"])
def test_a_log_of_random_play_balances_the_pendulum(model):
    env = gym.make(presets.PENDULUM_ID)
    agents = [for_env(SLSTDQ, env, model=model).fit(random_episodes(300, seed=s)) for s in range(5)]
    assert np.median([balance(agent.greedy_policy(), tests=2) for agent in agents]) == 3_000


def test_runaway_values_start_again():
    """Tsitsiklis and Van Roy's θ → 2θ, on which learning off policy diverges."""

    def run(**options):
        options |= {"action_gap": 0, "bound_values": False}  # bounds would hide the values
        agent = QLearning(box(1), TWO, model=Linear(Raw()), seed=0, **options)
        for _ in range(1_000):
            agent.observe([1.0], 0, 1.0, [2.0], False)
        return agent.q_values([1.0])[0], agent.diagnostics["restarts"]

    assert run(restart=False)[0] > 1e50
    value, restarts = run()
    assert abs(value) < 500 and restarts > 0


@second_order
@pytest.mark.parametrize(("inputs", "actions"), [(2, 256), (1_000, 2), (50, 50), (24, 81)])
def test_default_models_fit_large_spaces(kind, inputs, actions):
    agent = kind(box(inputs), spaces.Discrete(actions), seed=0)
    assert agent.diagnostics["parameters"] <= 3_100


@pytest.mark.parametrize(("inputs", "features"), [(2, 96 + 1 + 2), (1_000, 96 + 1)])
def test_q_learning_weighs_the_inputs_themselves_only_if_they_are_few(inputs, features):
    assert QLearning(box(inputs), TWO, seed=0).diagnostics["parameters"] == 2 * features


def test_even_centres_cover_a_sensor_that_has_not_moved():
    basis = Nystroem(50, centers="even")
    agent = SLSTDQ(box(2), TWO, model=Linear(basis), seed=0)
    seen = np.column_stack([np.linspace(0, 1, 400), np.zeros(400)])
    agent.fit(bandit_log(seen, [0, 1] * 200, np.ones(400)))
    centers = agent.solution().function.compiled.matrix
    assert (centers.std(axis=1) > 0.7).all() and abs(np.corrcoef(centers)[0, 1]) < 0.2


@second_order
def test_a_saved_run_goes_on_bit_for_bit_with_the_defaults(kind, tmp_path):
    log = Transitions.collect(gym.make("CartPole-v1"), steps=520, seed=0)
    agent = kind(box(4), TWO, seed=0).fit(log)
    agent.save(tmp_path / "agent.npz")
    twin = load(tmp_path / "agent.npz")
    first, second = (each.fit(log).q_values(log.observations) for each in (agent, twin))
    assert first.tolist() == second.tolist()


OWN_FEATURES = Linear(lambda obs: np.array([1.0, obs[0]]))
OWN_FUNCTION = Custom(lambda theta, obs: theta[:3] + theta[3:] * obs[0], np.zeros(6))


@pytest.mark.parametrize(
    ("kind", "model", "unit"),
    [
        (KTDQ, OWN_FEATURES, 1e-3),
        (KTDQ, OWN_FUNCTION, 1.0),
        (SLSTDQ, OWN_FEATURES, 1e-3),
        (SLSTDQ, OWN_FUNCTION, 1e-3),
    ],
)
def test_a_users_exact_model_learns_the_exact_values(kind, model, unit):
    rewards, following = np.array([[0, -0.5, 0.2], [1, 0.3, -1]]), [0, 1, 0]
    exact = np.zeros((2, 3))
    for _ in range(300):
        exact = rewards + 0.9 * exact.max(axis=1)[following]
    agent, state = kind(box(1), spaces.Discrete(3), gamma=0.9, model=model, seed=0), 0
    for action in np.random.default_rng(1).integers(3, size=3_000):
        agent.observe([state], action, unit * rewards[state, action], [following[action]], False)
        state = following[action]
    np.testing.assert_allclose(agent.q_values([[0], [1]]) / unit, exact, atol=0.05)


@every_agent
def test_no_step_learns_more_than_a_few_of_the_warm_ups_rows(kind):
    agent, updates = kind(box(2), spaces.Discrete(5), seed=0), [0]
    for step in trajectory(agent, 460, seed=0):
        agent.observe(*step)
        updates.append(agent.diagnostics["updates"])
    assert np.diff(updates).max() == 3 and updates[-1] == 460


@every_agent
def test_held_rows_count_in_values_and_in_saved_files(kind, monkeypatch, tmp_path):
    read, unread, resumed = (kind(box(2), TWO, seed=0, warmup=60) for _ in range(3))
    monkeypatch.setattr(scaling, "CATCH_UP_ROWS", 60)
    at_once, steps = kind(box(2), TWO, seed=0, warmup=60), trajectory(read, 100, seed=0)
    monkeypatch.undo()
    for part in (steps[:59], steps[59:60], steps[60:61], steps[61:64], steps[64:]):
        assert follow(read, part) == follow(unread, part) == follow(resumed, part)
        follow(at_once, part)
        resumed.save(tmp_path / "agent.npz")
        resumed = load(tmp_path / "agent.npz")
        assert read.q_values([0, 1]).tolist() == at_once.q_values([0, 1]).tolist()
    assert read.theta.tolist() == unread.theta.tolist() == resumed.theta.tolist()


def cued_steps(count, pays):
    """One sensor drifts, and three are drawn afresh at each step."""
    rng = np.random.default_rng(0)
    seen, actions = rng.uniform(-1, 1, (count + 1, 4)), rng.integers(2, size=count)
    for step in range(count):
        seen[step + 1, 0] = 0.9 * seen[step, 0] + 0.4 * seen[step + 1, 0]
    rewards = [(2 * actions[step] - 1) * pays(step, seen[step]) for step in range(count)]
    return list(zip(seen, actions, rewards, seen[1:], [False] * count, strict=False))


@pytest.mark.parametrize("kind", [SLSTDQ, KTDQ])
def test_sensors_of_pure_noise_hardly_move_the_best_actions_lead(kind, tmp_path):
    agent, steps = kind(box(4), TWO, gamma=0.5, seed=0), cued_steps(1_500, lambda _, x: x[0] ** 2)
    follow(agent, steps[:730])
    agent.save(tmp_path / "agent.npz")
    twin = load(tmp_path / "agent.npz")
    assert follow(agent, steps[730:]) == follow(twin, steps[730:])
    assert agent.theta.tolist() == twin.theta.tolist()
    values = agent.q_values([[0.5, *step[0][1:]] for step in steps[:50]])
    assert np.diff(values).std() < 0.025
    assert np.diff(values).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("start", [0, 700], ids=["at once", "after the warm-up"])
@pytest.mark.parametrize(
    "cue",
    [lambda x: x[1], lambda x: abs(x[1]) - 0.5, lambda x: x[1] * x[2], lambda x: x[0] * x[1]],
    ids=["linear", "even", "two cues", "with the state"],
)
def test_a_fresh_sensor_that_decides_the_reward_counts(cue, start):
    agent = SLSTDQ(box(4), TWO, gamma=0.5, seed=0)
    steps = cued_steps(4_000, lambda step, x: (step >= start) * cue(x))
    follow(agent, steps)
    seen = [step[0] for step in steps[:300]]
    assert np.mean(agent.predict(seen)[0] == [cue(x) > 0 for x in seen]) > 0.88


def test_a_log_of_random_play_balances_cartpole():
    env = gym.make("CartPole-v1")
    logs = [Transitions.collect(env, steps=30_000, seed=seed) for seed in range(3)]
    scores = [evaluate(for_env(SLSTDQ, env).fit(log), env, episodes=3, seed=0).mean for log in logs]
    assert np.median(scores) == 500


def test_a_log_of_random_play_leaves_a_good_policy_good():
    env = gym.make("CartPole-v1")
    agent = for_env(SLSTDQ, env).learn(env, 15_000)
    agent.fit(Transitions.collect(env, steps=10_000, seed=0))
    assert evaluate(agent, env, episodes=5, seed=0).mean == 500


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("offset", [100.0, -100.0, -1e4])
def test_q_learning_is_not_misled_by_an_offset_in_the_rewards(offset, ends, tmp_path):
    agent = QLearning(box(1), TWO, gamma=0.9, seed=0)
    seen = np.random.default_rng(0).uniform(-1, 1, (4_001, 1))
    for step, obs in enumerate(seen[:-1]):
        if step == 320:
            agent.save(tmp_path / "agent.npz")
            agent = load(tmp_path / "agent.npz")
        action = agent.act(obs)
        agent.observe(obs, action, offset + obs[0] * (2 * action - 1), seen[step + 1], ends)
    later = 0.0 if ends else 9 * (offset + 0.5)
    assert agent.q_values([0.5]) - offset - later == pytest.approx([-0.5, 0.5], abs=0.4)
    assert np.mean(agent.predict(seen)[0] == (seen[:, 0] > 0)) > 0.95
