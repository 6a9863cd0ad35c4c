"""FittedQ on linear models, against exact answers and dense linear algebra."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from slstd_agents import LSPI, FittedQ, Transitions, evaluate, models
from slstd_agents.estimators.least_squares import SharedRidge, add_grams
from slstd_agents.experience.batch import blank_batch
from slstd_agents.learners.batch import fitted_q as fitted
from slstd_agents.learners.batch import regression as fitted_regression
from slstd_agents.learners.batch.store import Store
from slstd_agents.spaces import ObservationCodec

quick = settings(derandomize=True, deadline=None, max_examples=25)
LINE = Box(-np.inf, np.inf, (1,), np.float64)


def agent_for(env, **options):
    return FittedQ(env.observation_space, env.action_space, seed=100, **options)


def drifting(rows, seed=0):
    """x is drawn afresh each step; action 0 pays x, and action 1 pays 1 − x."""
    rng = np.random.default_rng(seed)
    states, actions = rng.random((rows + 1, 1)), rng.integers(2, size=rows)
    rewards = np.where(actions, 1 - states[:-1, 0], states[:-1, 0])
    return states[:-1], actions, rewards, states[1:], np.zeros(rows, bool)


PLACES = np.array([[0.1], [0.3], [0.8]])
DRIFTING_Q = np.hstack([PLACES, 1 - PLACES]) + 0.9 * 0.75 / (1 - 0.9)


@quick
@given(st.integers(1, 4), st.integers(1, 6), st.sampled_from([0, 1, 1000]), st.integers(0, 99))
def test_the_shared_ridge_is_the_dense_posterior(actions, width, shared, seed):
    rng = np.random.default_rng(seed)
    features, taken = rng.normal(size=(9, width)), rng.integers(actions, size=9)
    weights, right = rng.random(9), rng.normal(size=(actions, width))
    penalty = np.cov(rng.normal(size=(width, 20))).reshape(width, width)
    grams = np.zeros((actions, width, width))
    add_grams(grams, features, taken, weights)
    design = np.array(
        [np.kron(np.eye(actions)[a], f) for a, f in zip(taken, features, strict=True)]
    )
    assert block_diag(*grams) == pytest.approx(design.T * weights @ design)

    prior = np.linalg.inv(np.kron(np.eye(actions) + shared, np.linalg.inv(penalty)))
    posterior = np.linalg.inv(block_diag(*grams) + prior)
    ridge = SharedRidge(grams, penalty, shared)
    assert ridge.solve(right).ravel() == pytest.approx(posterior @ right.ravel(), rel=1e-5)
    assert ridge.shrinkage(right).ravel() == pytest.approx(prior @ right.ravel(), abs=1e-8)
    assert ridge.covariance() == pytest.approx(posterior, rel=1e-5, abs=1e-9)
    variances = ridge.variances(features)[np.arange(9), taken]
    assert variances == pytest.approx(np.diag(design @ posterior @ design.T), rel=1e-5)


@quick
@given(st.lists(st.integers(1, 300), min_size=1, max_size=6))
def test_a_store_keeps_its_first_and_latest_rows_however_they_arrive(sizes):
    rows = blank_batch(sum(sizes), 1)
    rows.rewards[:] = np.arange(sum(sizes))
    in_pieces, singly = (Store(ObservationCodec(LINE), 2, 100) for _ in range(2))
    for piece in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]):
        in_pieces.add(rows.rows(piece))
    for row in range(sum(sizes)):
        singly.add(rows.rows([row]))
    kept = singly.rows.rewards.tolist()
    assert in_pieces.rows.rewards.tolist() == kept
    assert min(sum(sizes), 91) <= len(kept) <= 100
    total = sum(sizes)
    assert kept == [*range(min(total, 25)), *range(total - len(kept) + 25, total)]


@pytest.mark.parametrize(("gamma", "reward"), [(0.9, 1.0), (0.99, -1.0), (0.99, -1e-6)])
@pytest.mark.parametrize("steps", [30, 1500])
def test_a_time_limit_is_not_an_ending(gamma, reward, steps):
    agent = FittedQ(LINE, Discrete(1), gamma=gamma, seed=0)
    for step in range(steps):
        agent.observe([3.0], 0, reward, [3.0], False, step % 5 == 4)
    assert agent.q_values([3.0]) == pytest.approx([reward / (1 - gamma)], rel=0.01)


def test_random_play_gives_the_optimal_values_and_not_its_own():
    online = FittedQ(LINE, Discrete(2), gamma=0.9, seed=0)
    for row in zip(*drifting(4000), strict=True):
        online.observe(*row)
    logged = FittedQ(LINE, Discrete(2), gamma=0.9, seed=0).fit(Transitions(*drifting(4000)))
    assert logged.diagnostics["converged"]
    assert logged.q_values(PLACES) == pytest.approx(DRIFTING_Q, abs=0.1)
    assert online.q_values(PLACES) == pytest.approx(DRIFTING_Q, abs=0.25)  # random play's: 2.2 less


@pytest.mark.parametrize(
    "features",
    [
        models.RBFGrid(6, low=0, high=1),
        models.Fourier(5),
        models.TileCoding(12),
        models.RandomFeatures(30),
        models.Nystroem(20),
        models.Raw(constant=True),
        lambda obs: np.array([1.0, 1e-6 * obs[0], 1e-6 * obs[0], 0.0]),
        lambda obs: np.array([1e3, 1e4 + obs[0]]),
    ],
)
def test_any_linear_model_finds_the_values(features):
    agent = FittedQ(LINE, Discrete(2), gamma=0.9, model=models.Linear(features), seed=0)
    agent.fit(Transitions(*drifting(3000)))
    assert agent.q_values(PLACES) == pytest.approx(DRIFTING_Q, abs=0.15)


def test_undiscounted_values_count_the_steps_left():
    agent = FittedQ(LINE, Discrete(2), gamma=1, seed=0)
    place = 0
    for _ in range(2000):
        action = agent.act([place])
        agent.observe([place], action, -1, [place + action], place + action == 5)
        place = (place + action) % 5
    assert agent.q_values([[0], [4]]) == pytest.approx(np.array([[-6, -5], [-2, -1]]), abs=0.15)


def test_a_masked_action_is_not_the_best_next_one():
    agent = FittedQ(LINE, Discrete(2), gamma=0.5, seed=0)
    for step in range(600):
        agent.observe([0.0], step % 2, [1, 5][step % 2], [0.0], False, next_mask=[1, 0])
    assert agent.q_values([0.0]) == pytest.approx([2, 6], abs=0.05)


def test_actions_with_no_data_are_never_the_best():
    states, actions, rewards, *rest = drifting(500)
    agent = FittedQ(LINE, Discrete(5), seed=0)
    with pytest.warns(UserWarning, match="no data"):
        agent.fit(Transitions(states, 4 * actions, rewards - 2, *rest))
    assert set(agent.predict(states)[0]) == {0, 4}


def test_a_log_past_the_sample_and_the_cache_is_used_in_full(monkeypatch):
    def values():
        model = models.Linear(models.RBFGrid(6, low=0, high=1))
        agent = FittedQ(LINE, Discrete(2), gamma=0.5, model=model, capacity=100, seed=0)
        assert agent.fit(Transitions(*drifting(3000))).diagnostics["stored"] == 100
        return agent.q_values(PLACES)

    at_once = values()
    monkeypatch.setattr(fitted, "_SAMPLE_ROWS", 200)
    monkeypatch.setattr(fitted_regression, "CACHE_BYTES", 100_000)
    monkeypatch.setattr(fitted_regression, "_BLOCK_NUMBERS", 5_000)
    assert values() == pytest.approx(at_once, abs=1e-3)


def test_iterations_stop_at_their_cap_and_say_so():
    agent = FittedQ(LINE, Discrete(2), iterations=3, seed=0).fit(Transitions(*drifting(300)))
    assert (agent.diagnostics["iterations"], agent.diagnostics["converged"]) == (3, False)


def test_uncertainty_shrinks_where_there_is_data():
    few, many = (FittedQ(LINE, Discrete(2), seed=0) for _ in range(2))
    few.fit(Transitions(*drifting(100)))
    many.fit(Transitions(*drifting(3000)))
    assert (many.q_std([0.5]) < few.q_std([0.5]) / 2).all()
    assert (many.q_std([0.5]) < many.q_std([2.0]) / 10).all()


def test_units_do_not_matter():
    states, actions, rewards, arrivals, ended = drifting(800)
    rewards[:250] = 0  # there is no unit of reward yet
    plain, other = (FittedQ(LINE, Discrete(2), seed=0) for _ in range(2))
    for state, action, reward, arrival, end in zip(
        states, actions, rewards, arrivals, ended, strict=True
    ):
        plain.observe(state, action, reward, arrival, end)
        other.observe(1e4 + 1e3 * state, action, 1e-3 * reward, 1e4 + 1e3 * arrival, end)
    assert 1e3 * other.q_values(1e4 + 1e3 * PLACES) == pytest.approx(plain.q_values(PLACES), 1e-4)


def test_neither_reading_nor_copying_nor_threads_change_the_learning():
    plain, watched = (FittedQ(LINE, Discrete(2), capacity=700, seed=0) for _ in range(2))
    for step, row in enumerate(zip(*drifting(1500), strict=True)):
        assert plain.act(row[0]) == watched.act(row[0])
        plain.observe(*row)
        if step % 100 == 0:
            watched.greedy_policy(), watched.q_std(PLACES)
            watched = pickle.loads(pickle.dumps(watched))
            with threadpool_limits(2):
                watched.observe(*row)
        else:
            watched.observe(*row)
    assert plain.q_values(PLACES).tolist() == watched.q_values(PLACES).tolist()


def papers_basis(obs):
    centers = [(angle, speed) for angle in (-np.pi / 4, 0, np.pi / 4) for speed in (-1, 0, 1)]
    return np.append(np.exp(-np.square(obs - centers).sum(axis=1) / 2), 1.0)


@pytest.mark.parametrize("model", [None, models.Linear(papers_basis)])
def test_a_hundred_random_episodes_balance_the_pendulum(model):
    env = gym.make("slstd/InvertedPendulum-v0")
    agent = agent_for(env, model=model).fit(Transitions.collect(env, episodes=100, seed=100))
    assert evaluate(agent, env, episodes=5, seed=0).lengths.min() == 3000


@pytest.mark.parametrize(
    ("env_id", "steps", "goal"), [("CartPole-v1", 6_000, 475), ("MountainCar-v0", 8_000, -115)]
)
def test_the_defaults_learn(env_id, steps, goal):
    env = gym.make(env_id)
    assert evaluate(agent_for(env).learn(env, steps), env, episodes=20, seed=0).mean >= goal


def test_a_reward_only_at_the_goal_is_found():
    env = gym.make("MountainCar-v0")
    agent, (obs, _) = agent_for(env), env.reset(seed=100)
    for _ in range(6_000):
        action = agent.act(obs)
        next_obs, _, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, float(terminated), next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    assert evaluate(agent, env, episodes=10, seed=0).lengths.max() < 200


REPLAY = pytest.mark.parametrize(
    ("cls", "model"),
    [(FittedQ, None), (LSPI, None), (FittedQ, models.MLP()), (LSPI, models.MLP())],
    ids=["fitted-q", "lspi", "nfq", "neural-lspi"],
)


def fed(agent, columns):
    for row in zip(*columns, strict=True):
        agent.observe(*row)
    return agent


@REPLAY
@pytest.mark.parametrize("level", [0.0, -3.0])
def test_one_step_values_stay_within_the_rewards(cls, model, level):
    states, actions, rewards, arrivals, ended = drifting(600)
    columns = states, actions, level + rewards.round(), arrivals, ~ended
    online, logged = (cls(LINE, Discrete(2), model=model, seed=0) for _ in range(2))
    places = np.linspace(-3, 4, 71)[:, None]
    for agent in (fed(online, columns), logged.fit(Transitions(*columns))):
        values = agent.greedy_policy().q_values(places)
        assert level <= values.min() and values.max() <= level + 1
        assert values.argmax(axis=1).tolist() == agent.predict(places)[0].tolist()
        assert agent.q_values([0.1]) == pytest.approx([level, level + 1], abs=0.2)


def test_the_policy_holds_no_optimism_before_the_first_reward():
    states, actions, rewards, *rest = drifting(450)
    agent = fed(FittedQ(LINE, Discrete(2), seed=0), (states, actions, 0 * rewards, *rest))
    assert not agent.theta.any()
    agent.observe([0.8], 1, 1.0, [0.5], True)
    assert agent.greedy_policy()([0.8]) == 1


def test_costs_alone_give_no_positive_next_value():
    # One feature doubles along each step, so the unbounded fixed point is Q(1) = +1.25.
    log = Transitions([[1.0]] * 50, [0] * 50, [-1.0] * 50, [[2.0]] * 50, [False] * 50)
    agent = LSPI(LINE, Discrete(1), gamma=0.9, model=models.Linear(lambda x: x)).fit(log)
    assert agent.theta[0] < 0
    assert -10.001 <= agent.q_values([1.0])[0] <= -1


@pytest.mark.parametrize("cls", [FittedQ, LSPI])
def test_values_reflect_the_rows_since_the_last_solve(cls):
    model = models.Linear(lambda obs: np.ones(1))
    agent, paid = cls(LINE, Discrete(1), model=model, seed=0), np.repeat([1.0, 1000.0], [1000, 90])
    agent.fit(Transitions([[0.0]] * 1000, [0] * 1000, paid[:1000], [[0.0]] * 1000, [True] * 1000))
    for reward in paid[1000:]:
        before = agent.q_values([0.0])
        agent.observe([0.0], 0, reward, [0.0], True)
        assert agent.q_values([0.0]) > before
    assert agent.diagnostics["refits"] == 1
    assert agent.greedy_policy().q_values([0.0]) == pytest.approx([paid.mean()], rel=0.03)


@REPLAY
def test_new_rows_change_the_policy_however_often_it_is_read(cls, model):
    log = Transitions(*drifting(1000))
    plain, watched = (cls(LINE, Discrete(2), gamma=0.5, model=model, seed=0) for _ in range(2))
    assert plain.fit(log).predict([0.1])[0] == watched.fit(log).predict([0.1])[0] == 1
    for _ in range(90):
        plain.observe([0.1], 0, 100.0, [0.5], False)
        watched.observe([0.1], 0, 100.0, [0.5], False)
        watched.q_values([0.1])
    assert plain.greedy_policy()([0.1]) == 0
    assert plain.q_values(PLACES).tolist() == watched.q_values(PLACES).tolist()


@REPLAY
def test_one_wild_reward_leaves_other_states_alone(cls, model):
    states, actions, rewards, *rest = drifting(3000)
    states[5], rewards[5] = 0.98, -1e6
    agent = cls(LINE, Discrete(2), gamma=0.9, model=model, seed=0)
    with pytest.warns(UserWarning, match="1 of the log's rewards"):
        agent.fit(Transitions(states, actions, rewards, *rest))
    agent.observe([0.98], 0, -1e6, [0.5], False)
    assert agent.q_values(PLACES[:2]) == pytest.approx(DRIFTING_Q[:2], abs=0.8)
    assert agent.predict(PLACES[:2])[0].tolist() == [1, 1]
    assert agent.diagnostics["capped_rewards"] == 2


def test_a_large_reward_that_recurs_counts_in_full():
    rewards = np.where(np.arange(1000) % 100 == 50, -1e4, -1.0)
    log = Transitions([[0.0]] * 1000, [0] * 1000, rewards, [[0.0]] * 1000, [True] * 1000)
    agent = FittedQ(LINE, Discrete(1), seed=0).fit(log)
    assert agent.q_values([0.0]) == pytest.approx([rewards.mean()], rel=0.01)


@pytest.mark.parametrize("cls", [FittedQ, LSPI])
def test_solves_can_wait_for_the_end_of_an_episode(cls):
    agent, solved = cls(LINE, Discrete(2), warmup=100, solve_between_episodes=True, seed=0), []
    for step, row in enumerate(zip(*drifting(500), strict=True), 1):
        before = agent.diagnostics["refits"]
        agent.observe(*row, step % 70 == 0)
        solved += [step] * (agent.diagnostics["refits"] - before)
    assert solved == [140, 280, 420]
