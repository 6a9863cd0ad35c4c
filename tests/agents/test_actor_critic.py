"""ActorCritic against the Riccati equation, Algorithm 1 and closed forms."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
from gymnasium.spaces import Box, Discrete

from slstd_agents import ActorCritic, Transitions, evaluate, load
from slstd_agents.learners.online import actor_critic as learning

A, B = np.array([[1.0, 0.2], [-0.1, 0.9]]), np.array([[0.1, 0.0], [0.15, 0.2]])
Q, R, GAMMA = np.diag([1.0, 0.3]), np.diag([0.6, 0.4]), 0.95
P = scipy.linalg.solve_discrete_are(GAMMA**0.5 * A, GAMMA**0.5 * B, Q, R)
GAIN = GAMMA * np.linalg.solve(R + GAMMA * B.T @ P @ B, B.T @ P @ A)
READINGS, FORCES = Box(-np.inf, np.inf, (2,), np.float64), Box(-1, 1, (2,), np.float64)
STATES = np.random.default_rng(0).uniform(-0.4, 0.4, (20, 2))


def transitions(count, seed=0):
    rng = np.random.default_rng(seed)
    obs, actions = rng.uniform(-0.6, 0.6, (count, 2)), rng.uniform(-1, 1, (count, 2))
    rewards = -(obs**2 @ Q.diagonal() + actions**2 @ R.diagonal())
    return obs, actions, rewards, obs @ A.T + actions @ B.T, np.zeros(count, bool)


def new_agent(actions=FORCES, **settings):
    return ActorCritic(READINGS, actions, gamma=GAMMA, seed=0, **settings)


def taught(agent, columns):
    for step in zip(*columns, strict=True):
        agent.observe(*step)
    return agent


def assert_optimal(agent):
    np.testing.assert_allclose(agent.predict(STATES)[0], -STATES @ GAIN.T, atol=0.05)
    optimal = -np.einsum("ij,jk,ik->i", STATES, P, STATES)
    np.testing.assert_allclose(agent.value(STATES), optimal, atol=0.1)


def assert_same_state(agent, other):
    np.testing.assert_equal(agent._snapshot(), other._snapshot())


@pytest.mark.parametrize("way", ["observe", "fit"])
def test_it_finds_the_riccati_solution(way):
    agent, columns = new_agent(), transitions(10_000)
    if way == "fit":
        agent.fit(Transitions(*columns))
    else:
        taught(agent, columns)
    assert_optimal(agent)
    obs, actions, rewards, after, _ = transitions(20, seed=1)
    expected = rewards - GAMMA * np.einsum("ij,jk,ik->i", after, P, after)
    np.testing.assert_allclose(agent.value(obs, actions), expected, atol=0.1)
    assert agent.value(obs[0], actions[0]) == agent.value(obs, actions)[0]


def test_its_critic_is_the_lstd_solution():
    """Theorem 1, for an actor that stays at 0, on too few rows for the inputs to be rescaled."""
    off = {"actor_rate": 0.0, "leverage": 0.0, "horizon_steps": 0.0, "average_share": 0.0}
    plain = {f"{part}_prior": 1.0 for part in ("action", "trend", "curvature", "level")}
    agent = new_agent(centers=3, prior=0.1, warmup=20, **plain, **off)
    obs, actions, rewards, after, _ = transitions(45)
    ended = np.arange(45) % 2 == 0
    taught(agent, (obs, actions, rewards, after, ended))

    def terms(states, u):
        phi = agent.function.features(states)
        z, (a, b) = phi[:, -2:], u.T
        products = a * a / 2, a * b, b * b / 2, z[:, 0] ** 2, z[:, 0] * z[:, 1], z[:, 1] ** 2
        return np.column_stack([phi, a[:, None] * phi, b[:, None] * phi, *products])

    prior = 0.1 * scipy.linalg.block_diag(*[agent.function.head_covariance()] * 3, np.eye(6))
    now, later = terms(obs, actions), terms(after, 0 * actions) * ~ended[:, None]
    theta = np.linalg.solve(np.linalg.inv(prior) + now.T @ (now - GAMMA * later), now.T @ rewards)
    assert agent.diagnostics["guarded_updates"] == 0
    assert agent.learner.critic.theta == pytest.approx(theta, abs=1e-8)


def test_it_swings_a_pendulum_up():
    env = gym.make("Pendulum-v1")
    returns = []
    for seed in range(3):
        agent = ActorCritic(env.observation_space, env.action_space, seed=seed).learn(env, 15_000)
        returns.append(evaluate(agent.greedy_policy(), env, episodes=10, seed=1).mean)
    assert np.median(returns) > -200


def test_a_log_of_random_play_gives_a_swing_up_and_its_true_values():
    env, seed = gym.make("Pendulum-v1"), 6  # on which the first practice gets caught spinning
    agent = ActorCritic(env.observation_space, env.action_space, seed=seed)
    agent.fit(Transitions.collect(env, steps=10_000, seed=seed))
    played = Transitions.collect(env, agent.greedy_policy(), episodes=10, seed=1)
    assert played.rewards.sum() / 10 > -300
    earned = played.rewards @ agent.gamma**played.steps / 10
    values = agent.value(played.observations)
    assert values[played.steps == 0].mean() == pytest.approx(earned, rel=0.25)
    assert values.max() <= 0


def test_noise_at_a_sensors_bounds_does_not_lower_the_values():
    rng, count = np.random.default_rng(0), 1_000
    (obs, after), actions = np.sin(rng.normal(0, 2, (2, count, 2))), rng.uniform(-1, 1, (count, 2))
    log = Transitions(obs, actions, 1 + 3 * obs[:, 0], after, rng.random(count) < 0.05)
    assert new_agent().fit(log).value(obs).mean() == pytest.approx(1 / (1 - 0.95 * GAMMA), rel=0.4)


def test_a_small_log_does_not_cost_a_good_policy():
    assert_optimal(taught(new_agent(), transitions(10_000)).fit(Transitions(*transitions(8, 1))))


def test_longer_training_keeps_the_solution():
    agent = new_agent()
    for seed in range(3):
        assert_optimal(taught(agent, transitions(20_000, seed)))


def test_values_stay_within_the_possible_returns():
    _, _, rewards, *_ = columns = transitions(1_000)
    values = taught(new_agent(), columns).value(np.vstack([STATES, 100 * STATES]))
    assert rewards.min() / (1 - GAMMA) <= values.min() and values.max() <= 0


@pytest.mark.parametrize("ranges", [2, 25])
def test_bad_readings_that_are_not_skipped_do_little_harm(ranges):
    obs, _, _, after, _ = columns = transitions(20_000)
    obs[500::500, 0] = after[499:-1:500, 0] = 1.2 * ranges
    found = taught(new_agent(), columns).predict(STATES)[0]
    np.testing.assert_allclose(found, -STATES @ GAIN.T, atol=0.08)


@pytest.mark.parametrize("way", ["observe", "fit"])
def test_units_do_not_matter(way):
    obs, actions, rewards, after, ended = columns = transitions(1_500)
    scale, shift, reach, middle = np.array([1e4, 1e-5]), np.array([3e5, 0]), [1e-3, 50], [0, 900]
    space = Box(np.subtract(middle, reach), np.add(middle, reach), dtype=np.float64)
    changed = obs * scale + shift, actions * reach + middle, 1e-9 * rewards, after * scale + shift
    plain, other = new_agent(), new_agent(space)
    for agent, data in (plain, columns), (other, (*changed, ended)):
        agent.fit(Transitions(*data)) if way == "fit" else taught(agent, data)
    error = 0.02 if way == "fit" else 1e-5  # the model of a log is in single precision
    found = (other.predict(STATES * scale + shift)[0] - middle) / reach
    np.testing.assert_allclose(found, plain.predict(STATES)[0], atol=error)
    values = 1e9 * other.value(STATES * scale + shift)
    np.testing.assert_allclose(values, plain.value(STATES), atol=error)


@pytest.mark.filterwarnings("ignore:2 of the log's rewards")
@pytest.mark.parametrize("way", ["observe", "fit"])
def test_wild_readings_and_rewards_are_skipped(way):
    obs, _, rewards, after, _ = columns = transitions(10_000)
    obs[[7, 9_000], 0], after[[150, 9_500], 1], rewards[[20, 9_900]] = 1e9, -1e6, [1e12, -1e9]
    agent = new_agent()
    agent.fit(Transitions(*columns)) if way == "fit" else taught(agent, columns)
    assert agent.diagnostics["wild_transitions"] == 6
    assert_optimal(agent)
    low, high = agent.greedy_policy().reading_range
    if way == "observe":
        np.testing.assert_allclose([low, high], [[-0.6] * 2, [0.6] * 2], atol=0.01)
    else:  # that of the practice, which stays among the log's states and next states
        assert np.abs([low, high]).max() <= 0.6 * np.abs(A).sum(1).max() + np.abs(B).sum(1).max()


def test_a_large_reward_that_recurs_is_believed():
    obs, actions, _, after, _ = transitions(4_000)
    rewards = np.where(np.arange(4_000) < 500, 0.01, 50.0)
    agent = taught(new_agent(), (obs, actions, rewards, after, np.ones(4_000, bool)))
    assert agent.diagnostics["wild_transitions"] == 18  # as long as one glitch might last
    assert agent.value(STATES).mean() == pytest.approx(50, rel=0.1)


def test_it_starts_again_after_a_divergence():
    agent = taught(new_agent(), transitions(500))
    agent.learner.critic.theta[:] *= 1e30
    taught(agent, transitions(10_000))
    assert agent.diagnostics["restarts"] == 1
    assert_optimal(agent)


def test_twelve_actuators_find_their_peaks_or_their_bounds():
    rng, count = np.random.default_rng(0), 8_000
    obs, actions = rng.uniform(-1, 1, (count, 2)), rng.uniform(-1, 1, (count, 12))
    law, offset = rng.uniform(-0.4, 0.4, (2, 12)), np.r_[3.0, np.zeros(11)]
    rewards = -np.square(actions - obs @ law - offset).sum(axis=1)
    agent = new_agent(Box(-1, 1, (3, 4), np.float64))
    agent.fit(Transitions(obs, actions.reshape(-1, 3, 4), rewards, obs, np.ones(count, bool)))
    best = np.clip(STATES @ law + offset, -1, 1).reshape(-1, 3, 4)
    np.testing.assert_allclose(agent.predict(STATES)[0], best, atol=0.08)


def test_the_discount_rises_to_gamma_and_a_short_log_gets_there_too():
    columns = transitions(800)
    online = taught(new_agent(horizon_steps=100.0), columns)
    assert online.diagnostics["discount"] == pytest.approx(1 - 1 / (2 + 800 / 100))
    obs, actions, _, after, ended = columns
    fitted = new_agent().fit(Transitions(obs, actions, np.ones(800), obs[::-1], ended))
    assert fitted.diagnostics["discount"] == GAMMA
    assert fitted.value(after[0]) == pytest.approx(1 / (1 - GAMMA), rel=0.1)


def test_an_actuator_logged_with_no_noise_keeps_its_law_and_gets_a_warning():
    obs, actions, *rest = transitions(1_000)
    actions[:, 1] = np.clip(obs @ [2.0, -1.0], -1, 1)
    with pytest.warns(UserWarning, match=r"actuators \[1\] follow the observation"):
        agent = new_agent().fit(Transitions(obs, actions, *rest))
    law = np.clip(STATES @ [2.0, -1.0], -1, 1)
    np.testing.assert_allclose(agent.predict(STATES)[0][:, 1], law, atol=0.1)


def test_rows_of_no_weight_are_not_learned():
    obs, actions, _, after, _ = transitions(2_000)
    weights = np.arange(2_000) % 2.0
    log = Transitions(obs, actions, 3 * weights, after, np.ones(2_000, bool), weights=weights)
    assert new_agent().fit(log).value(STATES) == pytest.approx(3, abs=0.01)


def test_its_noise_has_the_stated_size():
    agent = new_agent(Box(0, 20, (2,), np.float64), noise=0.2)
    twin = copy.deepcopy(agent)
    actions = np.array([agent.act(STATES[0]) for _ in range(2_000)])
    assert actions.mean(axis=0) == pytest.approx(10, abs=0.15)
    assert np.cov(actions.T) == pytest.approx(4 * np.eye(2), abs=0.4)
    batch = np.tile(STATES[0], (2_000, 1))
    np.testing.assert_array_equal(twin.predict(batch, deterministic=False)[0], actions)


@pytest.mark.parametrize("steps", [0, 120, 333, 777], ids=["new", "warming", "behind", "later"])
def test_a_saved_or_copied_agent_goes_on_bit_for_bit(steps, tmp_path):
    agent = taught(new_agent(), transitions(steps))
    agent.act(STATES[0])
    agent.save(tmp_path / "agent.npz")
    twins = load(tmp_path / "agent.npz"), pickle.loads(pickle.dumps(agent)), copy.copy(agent)
    for each in (agent, *twins):
        for obs, _, *rest in zip(*transitions(500, seed=1), strict=True):
            each.observe(obs, each.act(obs), *rest)
    for twin in twins:
        assert_same_state(twin, agent)


def test_the_policy_is_its_function_clipped(tmp_path):
    obs, actions, *rest = transitions(3_000)
    agent = taught(new_agent(Box(-1, 3, (2,), np.float64)), (obs, 1 + 2 * actions, *rest))
    agent.greedy_policy().save(tmp_path / "policy.npz")
    policy, states = load(tmp_path / "policy.npz"), 8 * STATES
    outputs = policy.function.features(states) @ policy.theta.reshape(2, -1).T
    assert (np.abs(outputs) > 1).any() and (np.abs(outputs) < 1).any()
    np.testing.assert_allclose(list(map(policy, states)), 1 + 2 * outputs.clip(-1, 1), atol=1e-10)
    np.testing.assert_array_equal(list(map(policy, states)), agent.predict(states)[0])


def test_memory_does_not_grow():
    agent = taught(new_agent(), transitions(600))
    before = {name: np.shape(array) for name, array in agent._snapshot().items()}
    taught(agent, transitions(2_000)).fit(Transitions(*transitions(2_000)))
    assert {name: np.shape(array) for name, array in agent._snapshot().items()} == before


def test_an_interrupted_fit_changes_nothing(monkeypatch):
    agent, twin = (taught(new_agent(), transitions(100)) for _ in range(2))

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(learning, "blend", interrupt)
        agent.fit(Transitions(*transitions(500)))
    for each in (agent, twin):
        taught(each, transitions(500))
    assert_same_state(agent, twin)
    np.testing.assert_array_equal(agent.act(STATES[0]), twin.act(STATES[0]))


def test_errors_name_their_cause():
    agent, obs = new_agent(), STATES[0]
    with pytest.raises(TypeError, match="continuous actions, in a Box of floats"):
        new_agent(Discrete(2))
    with pytest.raises(ValueError, match="past the limit of 12"):
        new_agent(Box(-1, 1, (13,)))
    with pytest.raises(ValueError, match="past the limit of 5,000"):
        ActorCritic(Box(-1, 1, (900,)), Box(-1, 1, (12,)))
    with pytest.raises(ValueError, match="action must be in"):
        agent.observe(obs, [0, 1.5], 0.0, obs, False)
    with pytest.raises(ValueError, match="action has 3 rows; expected 20"):
        agent.value(STATES, np.zeros((3, 2)))
    assert_same_state(agent, new_agent())
