"""The estimators of a fixed policy's values, against exact answers and literal formulas."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

from slstd_agents import Transitions, analysis
from slstd_agents.models import MLP, Custom, Linear, Spiral
from slstd_agents.papers.projections import ring
from slstd_agents.prediction import (
    GTD2,
    KTDV,
    LSTD,
    SLSTD,
    TD,
    TDC,
    QFunction,
    ResidualGradient,
)
from slstd_envs.chains import BairdStar, BoyanChain, TsitsiklisChain

ALL = (SLSTD, LSTD, TD, ResidualGradient, TDC, GTD2, KTDV)
BOYAN = BoyanChain()
quick = settings(derandomize=True, deadline=None, max_examples=20)


def on(chain, method, **options):
    model = Linear(chain.features)
    return method(chain.observation_space, model=model, gamma=chain.gamma, seed=0, **options)


def rows(data):
    fields = data.observations, data.rewards, data.next_observations, data.terminated
    return list(zip(*fields, data.truncated, strict=True))


def log(states, rewards, next_states, terminated=None, truncated=None, **extra):
    zeros = np.zeros(len(rewards), int)
    terminated = zeros if terminated is None else terminated
    return Transitions(states, zeros, rewards, next_states, terminated, truncated, **extra)


@pytest.fixture(scope="module")
def boyan():
    return Transitions.collect(BOYAN, episodes=2_000, seed=100)


@pytest.fixture(scope="module")
def ring_walk():
    return Transitions.collect(ring(), steps=60_000, seed=100)


@pytest.mark.parametrize("method", [SLSTD, LSTD, TD, TDC, GTD2])
def test_defaults_find_boyans_weights(method, boyan):
    assert on(BOYAN, method).fit(boyan).theta == pytest.approx([-24, -16, -8, 0], abs=0.4)


@pytest.mark.parametrize("method", [SLSTD, LSTD, TD])
def test_the_default_table_finds_boyans_values(method, boyan):
    estimator = method(BOYAN.observation_space, gamma=1).fit(boyan)
    assert estimator.value(np.arange(13)) == pytest.approx(-2 * np.arange(13), abs=0.35)


@pytest.mark.parametrize("method", ALL)
def test_a_time_limit_is_not_a_terminal_state(method):
    estimator = method(Discrete(1), model=Linear([[1.0]]), gamma=0.9)
    for step in range(4_000):
        estimator.observe(0, 1.0, 0, False, step % 5 == 4)
    assert estimator.value(0) == pytest.approx(10, abs=0.02)


@pytest.mark.parametrize(
    ("method", "options", "limit"),
    [
        (LSTD, {}, "td"),
        (SLSTD, {}, "td"),
        (TD, {}, "td"),
        (TDC, {}, "td"),
        (GTD2, {}, "td"),
        (TD, {"lam": 1}, "supervised"),
        (LSTD, {"lam": 1}, "supervised"),
        (ResidualGradient, {}, "single_sample"),
        (KTDV, {}, "td"),
        (KTDV, {"fixed_point": False}, "single_sample"),
    ],
)
def test_each_method_ends_at_its_own_exact_solution(method, options, limit, ring_walk):
    # The four solutions lie at least 0.2 apart in some weight.
    exact = getattr(analysis.solve(*ring().model), limit).weights
    assert on(ring(), method, **options).fit(ring_walk).theta == pytest.approx(exact, abs=0.09)


def test_a_second_next_state_removes_the_residual_gradients_bias(boyan):
    states = boyan.observations
    again = np.maximum(states - np.random.default_rng(0).integers(1, 3, len(states)), 0)
    fitted = on(BOYAN, ResidualGradient).fit(
        boyan, second=log(states, boyan.rewards, again, again == 0)
    )
    assert fitted.theta == pytest.approx([-24, -16, -8, 0], abs=0.6)
    assert on(BOYAN, ResidualGradient).fit(boyan).value(12) == pytest.approx(-21.67, abs=0.3)

    online = on(BOYAN, ResidualGradient)
    for row, state in zip(rows(boyan), again, strict=True):
        online.observe(*row, second_next_obs=state, second_terminated=state == 0)
    assert online.theta.tolist() == fitted.theta.tolist()


def test_only_td_diverges_on_bairds_star():
    star, rng = BairdStar(), np.random.default_rng(0)
    centre = rng.random(5_000) < 1 / 7
    path = np.append(0, np.where(centre, 6, rng.integers(6, size=len(centre))))
    data = log(path[:-1], np.zeros(len(centre)), path[1:], weights=7.0 * centre)
    errors = {
        method: np.abs(on(star, method, theta=star.initial_weights).fit(data).value(range(7))).max()
        for method in ALL
        if method is not TD
    }
    diverged = on(star, TD, theta=star.initial_weights).fit(data)
    assert np.abs(star.features @ diverged.theta).max() > 1e3
    with pytest.raises(FloatingPointError, match="diverged"):
        diverged.value(range(7))
    assert max(errors[method] for method in (LSTD, SLSTD, KTDV)) < 1e-4
    assert max(errors.values()) < 2.5  # from 12
    assert max(errors[TDC], errors[ResidualGradient]) < 1


@pytest.mark.parametrize(
    ("method", "options"), [(LSTD, {"lam": 0.7}), (SLSTD, {}), (TD, {"lam": 0.5}), (GTD2, {})]
)
def test_importance_weights_give_the_target_policys_values(method, options):
    rng, target = np.random.default_rng(1), np.array([0.2, 0.8])
    path = rng.integers(2, size=40_001)  # the action is the next state, and pays as much
    data = log(path[:-1], path[1:], path[1:], weights=target[path[1:]] / 0.5)
    estimator = method(Discrete(2), model=Linear(np.eye(2)), gamma=0.5, **options).fit(data)
    assert estimator.value([0, 1]) == pytest.approx([1.6, 1.6], abs=0.05)


def random_episodes(rng, steps):
    """Vectors as states, with terminal states, time limits and resets that have no flag."""
    ending = rng.choice(4, steps, p=[0.7, 0.1, 0.1, 0.1])
    next_states = rng.normal(size=(steps, 3))
    states = np.roll(next_states, 1, axis=0)
    first = np.append(True, ending[:-1] > 0)
    # After a flag, the new episode starts in the very state at which the last one stopped.
    unflagged = np.append(True, ending[:-1] == 3)
    states[unflagged] = rng.normal(size=(unflagged.sum(), 3))
    weights = rng.uniform(0, 2, steps)
    return log(
        states, rng.normal(size=steps), next_states, ending == 1, ending == 2, weights=weights
    ), first


def by_features(method, **options):
    return method(Box(-np.inf, np.inf, (3,)), model=Linear(lambda x: x), gamma=0.9, **options)


def observe_all(estimator, data):
    for row, weight in zip(rows(data), data.weights, strict=True):
        estimator.observe(*row, weight=weight)
    return estimator


@quick
@given(seed=st.integers(0, 999), lam=st.floats(0, 1))
def test_lstd_and_td_follow_their_formulas(seed, lam):
    data, first = random_episodes(np.random.default_rng(seed), 60)
    matrix, target, theta, trace = np.eye(3) / 5, np.zeros(3), np.zeros(3), np.zeros(3)
    for (now, reward, after, ended, _), fresh, ratio in zip(
        rows(data), first, data.weights, strict=True
    ):
        trace = ratio * (now + 0.9 * lam * trace * (not fresh))
        difference = now - 0.9 * after * (not ended)
        matrix, target = matrix + np.outer(trace, difference), target + trace * reward
        theta = theta + 0.01 * (reward - difference @ theta) * trace
    for method, options, expected in (
        (LSTD, {"prior": 5}, np.linalg.solve(matrix, target)),
        (TD, {"learning_rate": 0.01}, theta),
    ):
        online = observe_all(by_features(method, lam=lam, **options), data)
        fitted = by_features(method, lam=lam, **options).fit(data[:31]).fit(data[31:])
        assert online.theta == pytest.approx(expected, abs=1e-8)
        assert fitted.theta == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("transform", ["scaled", "plain", "stirling"])
def test_theorem_1_holds_for_every_transform(transform):
    data, _ = random_episodes(np.random.default_rng(0), 200)
    recursive = by_features(SLSTD, prior=5, transform=transform).fit(data)
    assert recursive.theta == pytest.approx(by_features(LSTD, prior=5).fit(data).theta, abs=1e-8)


def test_lambda_1_is_monte_carlo(boyan):
    data = boyan[: np.flatnonzero(boyan.terminated)[29] + 1]
    returns, ahead = np.zeros(len(data)), 0.0
    for step in reversed(range(len(data))):
        ahead = returns[step] = data.rewards[step] + ahead * (not data.terminated[step])
    features = BOYAN.features[data.observations]
    regression = np.linalg.lstsq(features, returns)[0]
    assert on(BOYAN, LSTD, lam=1).fit(data).theta == pytest.approx(regression, abs=1e-7)
    # With a tiny rate, TD(1) moves along the regression's gradient.
    moved = on(BOYAN, TD, lam=1, learning_rate=1e-9).fit(data).theta
    assert moved / 1e-9 == pytest.approx(features.T @ returns, rel=1e-5)


@pytest.mark.parametrize("method", [TD, LSTD])
def test_no_trace_links_interleaved_environments(method):
    estimator = method(Discrete(4), model=Linear(np.eye(4)), gamma=0.5, lam=1)
    for step in range(1_000):
        estimator.observe(step % 2, 0.0, 1 - step % 2, False)
        estimator.observe(2 + step % 2, 1.0, 3 - step % 2, False)
    assert estimator.value([0, 1]).tolist() == [0, 0]
    assert estimator.value([2, 3]) == pytest.approx([2, 2], abs=1e-3)


@quick
@given(seed=st.integers(0, 999), envs=st.integers(2, 12))
def test_interleaved_and_shuffled_trajectories_keep_their_traces(seed, envs):
    rng = np.random.default_rng(seed)
    paths = rng.normal(size=(envs, 21, 3))
    ending = np.tile(np.arange(20) == 19, envs)
    states, next_states = paths[:, :-1].reshape(-1, 3), paths[:, 1:].reshape(-1, 3)
    data = log(states, rng.normal(size=len(states)), next_states, ending, weights=1 + ending)
    in_turn = data[np.arange(len(data)).reshape(envs, -1).T.ravel()]
    expected = pytest.approx(by_features(LSTD, lam=0.9).fit(data).theta, abs=1e-8)
    resumed = copy.deepcopy(observe_all(by_features(LSTD, lam=0.9), in_turn[:25]))
    assert observe_all(resumed, in_turn[25:]).theta == expected
    assert by_features(LSTD, lam=0.9).fit(in_turn).theta == expected
    assert by_features(LSTD, lam=0.9).fit(data[rng.permutation(len(data))]).theta == expected


def test_discrete_trajectories_that_meet_still_give_lambdas_solution(ring_walk):
    exact = pytest.approx(analysis.solve(*ring().model).supervised.weights, abs=0.09)
    by_move = np.lexsort((ring_walk.next_observations, ring_walk.observations))
    assert on(ring(), LSTD, lam=1).fit(ring_walk[by_move]).theta == exact
    online = on(ring(), LSTD, lam=1)
    for row in rows(ring_walk[np.arange(60_000).reshape(4, -1).T.ravel()]):
        online.observe(*row)
    assert online.theta == exact


@pytest.mark.parametrize("method", [TDC, GTD2, ResidualGradient])
@pytest.mark.parametrize("model", [None, Linear(np.vander(np.arange(3), 3))])
def test_the_gradient_methods_reach_their_limits_near_gamma_1(method, model, ring_walk):
    exact = analysis.solve(*ring().model._replace(features=np.eye(3), gamma=0.99))
    limit = exact.single_sample if method is ResidualGradient else exact.td
    values = method(Discrete(3), model=model).fit(ring_walk).value(range(3))
    assert limit.values.min() > 10 and values == pytest.approx(limit.values, rel=0.15)


@pytest.mark.parametrize("method", [TD, TDC, GTD2])
@pytest.mark.parametrize(
    "features", [ring().features * [1e3, 1e-3], lambda state: ring().features[state] * [1, 1e3]]
)
def test_each_feature_may_have_its_own_units(method, features, ring_walk):
    estimator = method(Discrete(3), model=Linear(features), gamma=0.8).fit(ring_walk[:30_000])
    exact = analysis.solve(*ring().model).td.values
    assert estimator.value(range(3)) == pytest.approx(exact, abs=0.25)


@pytest.mark.parametrize("method", [TDC, GTD2, ResidualGradient])
def test_a_long_undiscounted_episode_throws_no_values_about(method):
    path = np.random.default_rng(0).integers(4, size=20_001)
    estimator = method(Discrete(4), gamma=1).fit(log(path[:-1], path[:-1] - 1.5, path[1:]))
    assert np.abs(estimator.value(range(4))).max() < 20  # a state's advantage is 1.5


def test_a_sorted_log_does_not_drag_a_step_size_along(boyan):
    by_state = boyan[np.argsort(-boyan.observations, kind="stable")]
    assert on(BOYAN, TD).fit(by_state).theta == pytest.approx([-24, -16, -8, 0], abs=0.4)


def test_passes_bring_td_to_lstds_answer_on_a_small_log(boyan):
    few = boyan[:200]
    assert on(BOYAN, TD).fit(few, passes=200).theta == pytest.approx(
        on(BOYAN, LSTD).fit(few).theta, abs=0.3
    )


def differences(function, theta, step):
    return np.array(
        [function(theta + h) - function(theta - h) for h in step * np.eye(len(theta))]
    ) / (2 * step)


def network(theta, x):
    hidden = theta[:8].reshape(2, 4)
    return np.tanh(hidden[:, :3] @ x + hidden[:, 3]) @ theta[8:10] + theta[10]


@pytest.mark.parametrize("method", [TDC, GTD2])
@pytest.mark.parametrize("model", [MLP((2,), standardize=False), Custom(network, np.zeros(11))])
def test_gradient_td_follows_maei_with_its_hessian_term(method, model):
    rng = np.random.default_rng(0)
    data, _ = random_episodes(rng, 12)
    theta, w, curvature = rng.normal(size=11), np.zeros(11), 0.0
    rates = {"learning_rate": 0.05, "helper_rate": 0.1}
    estimator = method(Box(-np.inf, np.inf, (3,)), model=model, gamma=0.9, theta=theta, **rates)

    def slope(at, x):
        return differences(lambda t: network(t, x), at, 1e-4)

    for (x, reward, after, ended, _), ratio in zip(rows(data), data.weights, strict=True):
        phi, discount = slope(theta, x), 0.9 * (not ended)
        delta = reward + discount * network(theta, after) - network(theta, x)
        h = (delta - phi @ w) * differences(lambda t, x=x: slope(t, x), theta, 1e-4) @ w
        lead = delta if method is TDC else phi @ w
        theta = theta + 0.05 * ratio * (lead * phi - discount * slope(theta, after) * (phi @ w) - h)
        w = w + 0.1 * ratio * (delta - phi @ w) * phi
        curvature += 0.05 * ratio * h
    assert np.abs(curvature).max() > 1e-2  # so that leaving it out would show
    assert observe_all(estimator, data).theta == pytest.approx(theta, abs=1e-5)


def test_the_transforms_take_their_own_first_steps_on_the_spiral():
    def spiral(theta):
        ring_matrix = np.array([[1, 0.5, 1.5], [1.5, 1, 0.5], [0.5, 1.5, 1]]) + 0.05 * np.eye(3)
        return expm(ring_matrix * theta) @ [10, -7, -3]

    # Each transform's spread, and the weight of its squared even part, for one parameter.
    for transform, spread, weight in (
        ("scaled", 0.1, 2e4),
        ("plain", 1, 0),
        ("stirling", 3**0.5, 2 / 9),
    ):
        plus, minus = spiral(spread), spiral(-spread)
        slopes, even = (plus - minus) / (2 * spread), (plus + minus) / 2 - spiral(0)
        means = spiral(0) + even / spread**2
        noise = 1 + weight * (even[0] - 0.9 * even[2]) ** 2
        gain = slopes[0] / (noise + (slopes[0] - 0.9 * slopes[2]) * slopes[0])
        options = {"prior": 1, "transform": transform, "guard": "singular"}
        estimator = SLSTD(TsitsiklisChain().observation_space, model=Spiral(), gamma=0.9, **options)
        estimator.observe(0, 0.0, 2, False)
        assert estimator.theta[0] == pytest.approx(gain * (0.9 * means[2] - means[0]))


def spiral_walk(steps, seed, turn=-1):
    path = turn * np.random.default_rng(seed).integers(2, size=steps + 1).cumsum() % 3
    return log(path[:-1], np.zeros(steps), path[1:])


def spiral_error(estimator):
    """As a share of the error at the start. The true values are zero."""
    return np.linalg.norm(estimator.value(range(3))) / np.linalg.norm([10, -7, -3])


@pytest.mark.parametrize("seed", [100, 101, 102])
@pytest.mark.parametrize("method", [TDC, GTD2, ResidualGradient])
def test_automatic_steps_go_down_the_spiral(method, seed):
    estimator, walk = method(Discrete(3), model=Spiral(), gamma=0.9), spiral_walk(100_000, seed)
    assert spiral_error(estimator.fit(walk[:3_000])) < 0.95
    assert spiral_error(estimator.fit(walk[3_000:20_000])) < 0.5
    assert spiral_error(estimator.fit(walk[20_000:])) < 0.05


@pytest.mark.parametrize("method", [TDC, GTD2])
def test_the_order_of_the_samples_does_not_carry_them_up_it(method):
    estimator = method(Discrete(3), model=Spiral(), gamma=0.9)
    assert spiral_error(estimator.fit(spiral_walk(100_000, 100, turn=1))) < 1


def test_td_going_up_the_spiral_is_an_error():
    estimator = TD(Discrete(3), model=Spiral(), gamma=0.9).fit(spiral_walk(2_000, 100))
    with pytest.raises(FloatingPointError, match="diverged"):
        estimator.value(range(3))


@pytest.mark.parametrize("method", [TD, TDC, GTD2, ResidualGradient])
def test_automatic_steps_do_not_throw_an_exponential_to_where_it_is_flat(method):
    model = Custom(lambda theta, state: np.exp(theta[0] + theta[1] * state), [0.0, 0.0])
    path = np.arange(2_001) % 2
    estimator = method(Discrete(2), model=model, gamma=0.5)
    estimator.fit(log(path[:-1], 15.0 + 15 * path[:-1], path[1:]))
    assert estimator.value([0, 1]) == pytest.approx([40, 50], rel=0.05)


@pytest.mark.parametrize("method", [TDC, GTD2])
def test_a_network_finds_the_level_of_its_values_near_gamma_1(method, ring_walk):
    exact = analysis.solve(*ring().model._replace(features=np.eye(3), gamma=0.99)).td.values
    values = method(Discrete(3), model=MLP(), seed=100).fit(ring_walk).value(range(3))
    assert values == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize("method", [GTD2, ResidualGradient])
def test_a_copy_goes_on_down_the_spiral_with_the_same_steps(method):
    walk = spiral_walk(3_000, 100)
    estimator = method(Discrete(3), model=Spiral(), gamma=0.9).fit(walk[:1_234])
    assert copy.deepcopy(estimator).fit(walk[1_234:]).theta == estimator.fit(walk[1_234:]).theta


def test_a_custom_model_needs_no_derivative(boyan):
    model = Custom(lambda theta, state: theta[0] * theta[1] * state + theta[2], [1.0, 0.5, 0.0])
    estimator = SLSTD(BOYAN.observation_space, model=model, gamma=1).fit(boyan[:1_500])
    assert estimator.value([3, 12]) == pytest.approx([-6, -24], abs=0.8)


@pytest.mark.parametrize(
    ("method", "model"), [(SLSTD, None), (LSTD, None), (TD, None), (SLSTD, MLP())]
)
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_continuous_process_in_any_units(method, model, unit):
    # x′ = 0.8x + noise with variance 1, and a reward of −x², has quadratic values.
    x = np.zeros(20_001)
    for step, noise in enumerate(np.random.default_rng(100).normal(0, 0.6, len(x) - 1)):
        x[step + 1] = 0.8 * x[step] + noise
    seen = unit * (x[:, None] + 1e4)
    estimator = method(Box(-np.inf, np.inf, (1,)), model=model, gamma=0.8, seed=100)
    estimator.fit(log(seen[:-1], -unit * x[:-1] ** 2, seen[1:]))
    exact = -((x[:500] ** 2 - 1) / (1 - 0.8**3) + 5)
    assert np.sqrt(np.mean((estimator.value(seen[:500]) / unit - exact) ** 2)) < 0.25 * exact.std()


@pytest.mark.parametrize("method", [SLSTD, LSTD, TD, KTDV])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_units_of_your_own_features_do_not_matter(method, unit, boyan):
    scaled = method(BOYAN.observation_space, model=Linear(unit * BOYAN.features), gamma=1)
    expected = on(BOYAN, method).fit(boyan[:5_000]).value(range(13))
    assert scaled.fit(boyan[:5_000]).value(range(13)) == pytest.approx(expected, abs=0.02)


def test_a_table_covers_every_combination_of_discrete_parts():
    estimator = LSTD(MultiDiscrete([2, 3], start=[-1, 5]), gamma=0.5)
    estimator.observe([-1, 7], 1.0, [0, 5], False)
    estimator.observe([0, 5], 4.0, [0, 6], True)
    assert estimator.value([[-1, 7], [0, 5], [0, 7]]) == pytest.approx([3, 4, 0])


@pytest.fixture(scope="module")
def lake():
    env = gym.make("FrozenLake-v1", desc=["SFF", "FHF", "FFG"])
    policy = np.random.default_rng(0).dirichlet(np.ones(4), 9)
    values = analysis.solve_env(env, policy, gamma=0.9).exact
    exact = [
        [
            sum(p * (r + 0.9 * values[to] * (not end)) for p, to, r, end in moves)
            for moves in row.values()
        ]
        for row in env.unwrapped.P.values()
    ]
    return env, policy, np.array(exact)


@pytest.mark.parametrize("model", [None, Linear(np.eye(9))])
def test_a_policys_action_values_from_every_possible_move(lake, model):
    env, policy, exact = lake
    moves = [
        (state, action, reward, to, end, chance)
        for state, row in env.unwrapped.P.items()
        for action, outcomes in row.items()
        for chance, to, reward, end in outcomes
    ]
    *columns, chances = map(list, zip(*moves, strict=True))
    data = Transitions(*columns, weights=chances)
    estimator = QFunction(env.observation_space, env.action_space, model=model, gamma=0.9)
    assert estimator.fit(data, policy).q_values(range(9)) == pytest.approx(exact, abs=1e-6)
    assert estimator.value(5, policy) == pytest.approx(exact[5] @ policy[5], abs=1e-6)


def test_every_way_to_give_a_policy_agrees(lake):
    env = lake[0]
    data = Transitions.collect(env, steps=400, seed=100)
    actions = np.array([1, 2, 1, 1, 0, 1, 2, 2, 0])

    class Predictor:
        def predict(self, obs, deterministic=False):
            return actions[obs], None

    def new():
        return QFunction(env.observation_space, env.action_space, gamma=0.9)

    columns = data.observations, data.actions, data.rewards, data.next_observations, data.terminated
    expected = new().fit(Transitions(*columns, next_actions=actions[data.next_observations])).theta
    assert expected.max() > 0.1
    for policy in (
        actions,
        np.eye(4)[actions],
        lambda s: actions[s],
        lambda s: np.eye(4)[actions[s]],
        Predictor(),
    ):
        assert new().fit(data, policy).theta == pytest.approx(expected)
    by_policy, by_action = new(), new()
    for row in zip(*columns, strict=True):
        by_policy.observe(*row, policy=actions.tolist())
        by_action.observe(*row, next_action=actions[row[3]])
    assert by_policy.theta == pytest.approx(expected)
    assert by_action.theta == pytest.approx(expected)
