"""The compiled updates against a literal Algorithm 1, batch LSTD and filterpy."""

import numpy as np
import pytest
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from literal import Algorithm1, network_q, pendulum_q

from slstd_agents import KTDQ, SLSTDQ, models, presets
from slstd_agents.estimators.cholesky import downdate, solve_slope
from slstd_agents.estimators.sigma import curvature, sigma_rule, split_image
from slstd_agents.experience.batch import blank_batch
from slstd_agents.harness.balancing import random_episodes
from slstd_agents.learners.online.one_pass import OnePassLearner
from slstd_agents.learners.online.second_order import SLSTDRule
from slstd_agents.spaces import ObservationCodec

PLANE = spaces.Box(-np.inf, np.inf, (2,), np.float64)
quick = settings(derandomize=True, deadline=None, max_examples=25)


def rows(episodes, seed=0):
    data = random_episodes(episodes, seed=seed)
    fields = data.observations, data.actions, data.rewards, data.next_observations, data.terminated
    return list(zip(*fields, strict=True))


def as_published(agent_type, observation_space=PLANE, actions=3, **changes):
    chosen = agent_type.settings_type().as_dict() | changes
    return agent_type(observation_space, spaces.Discrete(actions), seed=0, **chosen)


def oracle_for(agent, q, **options):
    state = agent.learner.rule.estimator
    P, Sigma = (root.T @ root for root in (state.value.root, state.next_value.root))
    return Algorithm1(q, state.theta, state.M, P, Sigma, agent.gamma, **options)


def assert_same_state(state, oracle):
    for ours, theirs in [
        (state.theta, oracle.theta),
        (state.M, oracle.M),
        (state.value.root.T @ state.value.root, oracle.P),
        (state.next_value.root.T @ state.next_value.root, oracle.Sigma),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6 * np.abs(theirs).max())


def assert_follows(agent, oracle, episodes):
    start = oracle.theta.copy()
    for row in rows(episodes):
        agent.observe(*row)
        oracle.observe(*row)
    assert np.abs(oracle.theta - start).max() > 0.05
    assert_same_state(agent.learner.rule.estimator, oracle)


def network(hidden, **options):
    return models.MLP(hidden, standardize=False, hidden_scale=0.5, output_scale=0.5, **options)


NETWORK_PRIORS = {"prior": 1.0, "value_prior": 0.01, "next_prior": 0.01, "guard": "singular"}


@pytest.mark.parametrize(
    ("name", "q"), [("slstd-q", pendulum_q), ("neural-lstd", network_q((3, 3, 1), (-1, 0, 1)))]
)
def test_the_presets_are_algorithm_1(name, q):
    agent = presets.pendulum(name, seed=3)
    assert_follows(agent, oracle_for(agent, q, guard=0.1), episodes=8)


@pytest.mark.parametrize(
    ("model", "q"),
    [
        (network((5,)), network_q((2, 5, 3))),
        (network((4, 3, 2)), network_q((2, 4, 3, 2, 3))),
        (
            network((5, 5), action_input=True, tanh_output=True),
            network_q((3, 5, 5, 1), (-1, 0, 1), tanh_output=True),
        ),
    ],
)
def test_networks_of_any_depth_follow_algorithm_1_from_a_prior_that_is_not_diagonal(model, q):
    agent = as_published(SLSTDQ, model=model, gamma=0.9, **NETWORK_PRIORS)
    state, rng = agent.learner.rule.estimator, np.random.default_rng(0)
    for root in (state.value.root, state.next_value.root):
        root += np.triu(rng.uniform(-0.02, 0.02, root.shape), 1)
    assert_follows(agent, oracle_for(agent, q), episodes=5)


def test_a_python_function_follows_algorithm_1():
    q = network_q((2, 2, 3))
    theta = np.random.default_rng(0).uniform(-0.5, 0.5, 15)
    model = models.Custom(lambda theta, obs: q(theta[None], obs)[0], theta)
    agent = as_published(SLSTDQ, model=model, gamma=0.9, **NETWORK_PRIORS)
    assert_follows(agent, oracle_for(agent, q), episodes=3)


def test_the_plain_transform_is_the_papers_weights():
    options = {"model": network((3,)), "transform": "plain", "kappa": 1.0, **NETWORK_PRIORS}
    agent = as_published(SLSTDQ, gamma=0.9, **options)
    oracle = oracle_for(agent, network_q((2, 3, 3)), alpha=1.0, beta=0.0, kappa=1.0)
    assert_follows(agent, oracle, episodes=5)


def evaluating(model, space, actions, gamma, **changes):
    function = model.bind(ObservationCodec(space), actions, np.random.default_rng(0))
    return OnePassLearner(SLSTDRule(function, SLSTDRule.Settings(**changes), gamma), seed=0)


def test_the_evaluation_operator_follows_algorithm_1():
    learner = evaluating(network((4,)), PLANE, 3, 0.9, **NETWORK_PRIORS)
    identity, probabilities = np.eye(learner.function.size), np.array([0.2, 0.3, 0.5])
    priors = identity, 0.01 * identity, 0.01 * identity
    oracle = Algorithm1(network_q((2, 4, 3)), learner.rule.estimator.theta, *priors, 0.9)
    batch = blank_batch(1, 2, 3, "next_policy")
    batch.next_policy[0] = probabilities
    for row in rows(5):
        for field, value in zip(batch, row, strict=False):
            field[0] = value
        learner.learn(batch)
        oracle.observe(*row, probabilities)
    assert_same_state(learner.rule.estimator, oracle)


@quick
@given(
    seed=st.integers(0, 2**32),
    size=st.integers(1, 20),
    gamma=st.floats(0, 0.95),
    prior=st.sampled_from([0.01, 1.0, 100.0]),
    transform=st.sampled_from(["scaled", "plain", "stirling"]),
)
def test_theorem_1_a_linear_model_and_the_evaluation_operator_give_lstd(
    seed, size, gamma, prior, transform
):
    rng, batch = np.random.default_rng(seed), blank_batch(150, size, 1, "next_policy")
    for field in (batch.observations, batch.rewards, batch.next_observations):
        field[:] = rng.standard_normal(field.shape)
    batch.terminated[:] = rng.random(150) < 0.1
    space, model = spaces.Box(-np.inf, np.inf, (size,)), models.Linear(models.Raw())
    learner = evaluating(model, space, 1, gamma, prior=prior, transform=transform, guard="singular")
    learner.learn(batch)

    features, following = batch.observations, batch.next_observations * ~batch.terminated[:, None]
    A = np.eye(size) / prior + features.T @ (features - gamma * following)
    expected = np.linalg.solve(A, features.T @ batch.rewards)
    np.testing.assert_allclose(learner.rule.estimator.theta, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("model", "q", "prior"),
    [(presets.PENDULUM_BASIS, pendulum_q, 100.0), (network((3,)), network_q((2, 3, 3)), 0.1)],
)
def test_ktd_is_filterpys_unscented_filter(model, q, prior):
    agent = as_published(KTDQ, model=model, gamma=0.95, prior=prior, fixed_point=False)
    state = agent.learner.rule.estimator
    size = len(state.theta)
    points = MerweScaledSigmaPoints(size, alpha=0.1, beta=2.0, kappa=0.0)
    ukf = UnscentedKalmanFilter(size, 1, 1.0, hx=None, fx=lambda x, dt: x, points=points)
    ukf.x, ukf.P, ukf.Q = state.theta.copy(), prior * np.eye(size), np.zeros((size, size))

    def reward_model(theta, obs, action, next_obs, terminated):
        following = 0.0 if terminated else q(theta[None], next_obs).max()
        return np.array([q(theta[None], obs)[0, action] - 0.95 * following])

    for obs, action, reward, next_obs, terminated in rows(4):
        agent.observe(obs, action, reward, next_obs, terminated)
        ukf.predict()
        step = {"obs": obs, "action": action, "next_obs": next_obs, "terminated": terminated}
        ukf.update(np.array([reward]), hx=reward_model, **step)
    assert np.abs(ukf.x).max() > 0.1
    np.testing.assert_allclose(state.theta, ukf.x, atol=1e-6)
    np.testing.assert_allclose(state.root.T @ state.root, ukf.P, atol=1e-6 * prior)


def test_the_q_learning_preset_is_the_textbook_rule():
    agent, theta = presets.pendulum("q-learning", seed=0), np.zeros(30)
    for t, (obs, action, reward, next_obs, terminated) in enumerate(rows(20), 1):
        agent.observe(obs, action, reward, next_obs, terminated)
        target = reward + 0.95 * pendulum_q(theta[None], next_obs).max() * (not terminated)
        gradient = pendulum_q(np.eye(30), obs)[:, action]
        theta = theta + 0.5 * 104 / (103 + t) * (target - gradient @ theta) * gradient
    np.testing.assert_allclose(agent.q_values(obs), pendulum_q(theta[None], obs)[0], atol=1e-9)


@pytest.mark.parametrize("guard", ["skip", "floor", "singular"])
def test_a_zero_denominator_is_counted_and_leaves_a_finite_state(guard):
    line, model = spaces.Box(-5, 5, (1,)), models.Linear(models.Raw())
    agent = as_published(SLSTDQ, line, 1, model=model, gamma=0.9, prior=1.25, guard=guard)
    agent.observe([1.0], 0, 1.0, [2.0], False)
    assert agent.diagnostics["guarded_updates"] == 1
    assert agent.q_values([1.0]) == pytest.approx([1.25 if guard == "floor" else 0.0])


@quick
@given(seed=st.integers(0, 2**32), size=st.integers(1, 35), noise=st.floats(1e-3, 1e3))
def test_the_factor_operations_match_dense_algebra(seed, size, noise):
    rng = np.random.default_rng(seed)
    half = rng.standard_normal((size + 3, size))
    covariance = half.T @ half
    root = np.linalg.cholesky(covariance, upper=True)
    slope = rng.standard_normal(size) * (np.arange(size) < rng.integers(1, size + 1))
    odd, out, cross = root @ slope, np.zeros(size), covariance @ slope

    solve_slope(root, odd, out)
    np.testing.assert_allclose(out, slope, atol=1e-9)
    variance = downdate(root, odd, noise, out)
    assert variance == pytest.approx(noise + slope @ cross)
    np.testing.assert_allclose(out, cross, atol=1e-9)
    expected = np.linalg.cholesky(covariance - np.outer(cross, cross) / variance, upper=True)
    np.testing.assert_allclose(root, expected, atol=1e-7)


@pytest.mark.parametrize(("transform", "kappa"), [("scaled", 0), ("plain", 2), ("stirling", 0)])
def test_each_transform_is_exact_for_the_square_of_a_gaussian(transform, kappa):
    mean, deviation = 1.5, 0.7
    rule, odd, even = sigma_rule(transform, 1, 0.1, 2.0, kappa), np.zeros(1), np.zeros(1)
    image = (mean + rule.spread * deviation * np.array([1.0, -1.0])) ** 2 - mean**2
    split_image(rule, image, odd, even)
    shift, curved = curvature(rule, even)
    assert shift == pytest.approx(deviation**2)
    assert odd @ odd + curved == pytest.approx(4 * mean**2 * deviation**2 + 2 * deviation**4)
