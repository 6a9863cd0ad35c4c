import pickle
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import slstd_envs
from slstd_agents import QLearning, evaluate
from slstd_agents.analysis import expected_return, optimal, solve, solve_env

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
METHODS = ("supervised", "td", "residual", "single_sample")


@st.composite
def chains(draw, table=False):
    """(P, R, features, gamma, distribution), with a cycle through every state."""
    states = draw(st.integers(2, 9))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    P = rng.random((states, states)) * (rng.random((states, states)) < draw(st.floats(0, 1)))
    P += np.roll(np.eye(states), 1, axis=1)
    features = rng.normal(size=(states, states if table else draw(st.integers(1, states))))
    gamma = draw(st.sampled_from([0.0, 0.5, 0.9, 0.99]))
    P /= P.sum(axis=1, keepdims=True)
    return P, rng.normal(size=states), features, gamma, rng.dirichlet(np.ones(states))


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


@quick
@given(chains())
def test_solutions_match_the_papers_equations(chain):
    P, R, features, gamma, distribution = chain
    result = solve(*chain)
    D, B = np.diag(distribution), np.eye(len(P)) - gamma * P
    close(result.exact, R + gamma * P @ result.exact)
    for solution, left, right, target in [
        (result.supervised, features, features, result.exact),
        (result.td, features, B @ features, R),
        (result.residual, B @ features, B @ features, R),
    ]:
        close(solution.weights, np.linalg.solve(left.T @ D @ right, left.T @ D @ target))
        close(solution.values, features @ solution.weights)
        close(solution.bellman_error**2, distribution @ (B @ solution.values - R) ** 2)
        close(solution.value_error**2, distribution @ (solution.values - result.exact) ** 2)
        assert solution.determined.all()
    A = -features.T @ D @ B @ features
    close(np.poly(result.eigenvalues), np.poly(A))
    assert result.td_converges == (np.linalg.eigvals(A).real.max() < 0)


@quick
@given(chains())
def test_each_solution_is_a_projection_and_wins_its_own_criterion(chain):
    result, features = solve(*chain), chain[2]
    for solution in (result.supervised, result.td, result.residual):
        close(features.T @ solution.weighting @ (solution.values - result.exact), 0)
    for other in (getattr(result, method) for method in METHODS):
        assert result.supervised.value_error <= other.value_error + 1e-9
        assert result.residual.bellman_error <= other.bellman_error + 1e-9
    close(result.td.projected_bellman_error, 0)


@quick
@given(chains())
def test_lemma_2(chain):
    result, features = solve(*chain), chain[2]
    root = np.linalg.cholesky(result.residual.weighting).T
    close(result.residual.weights, np.linalg.lstsq(root @ features, root @ result.exact)[0])
    close(
        result.residual.bellman_error,
        np.linalg.norm(root @ (result.residual.values - result.exact)),
    )


@quick
@given(chains(table=True))
def test_all_solutions_agree_on_a_table(chain):
    result = solve(*chain)
    for solution in (result.supervised, result.td, result.residual):
        close(solution.values, result.exact)


@quick
@given(chains())
def test_the_default_distribution_is_stationary_and_td_converges_under_it(chain):
    result = solve(*chain[:4])
    close(result.distribution @ chain[0], result.distribution)
    assert result.td_converges
    assert result.eigenvalues.real.max() < 0
    bound = result.supervised.value_error / np.sqrt(1 - chain[3] ** 2)
    assert result.td.value_error <= bound + 1e-8


@quick
@given(chains())
def test_one_sample_minimises_the_squared_td_error(chain):
    P, R, features, gamma, distribution = chain
    rewards = np.subtract.outer(R, R**2)
    root = np.sqrt(distribution[:, None] * P).ravel()
    rows = (features[:, None] - gamma * features[None]).reshape(root.size, -1)
    expected = np.linalg.lstsq(root[:, None] * rows, root * rewards.ravel())[0]
    close(solve(P, rewards, features, gamma, distribution).single_sample.weights, expected)


def test_one_sample_is_biased_only_where_transitions_are_random():
    noisy = solve(np.full((2, 2), 0.5), [1, -1], np.eye(2), 0.9)
    close(noisy.residual.values, [1, -1])
    close(noisy.single_sample.values, np.array([1, -1]) / (1 + 0.9**2))
    periodic = solve([[0, 1], [1, 0]], [1, -1], np.eye(2), 0.9)
    close(periodic.distribution, [0.5, 0.5])
    close(periodic.single_sample.values, periodic.exact)


@quick
@given(chains(), st.booleans())
def test_units_and_repeats_of_features_change_no_value(chain, repeat):
    P, R, features, gamma, distribution = chain
    changed = features * np.resize([1e-5, 1e5, 1], features.shape[1])
    if repeat:
        changed = np.column_stack([changed, changed[:, :2], np.zeros(len(P))])
    plain, result = solve(*chain), solve(P, R, changed, gamma, distribution)
    assert result.rank == features.shape[1]
    for method in METHODS:
        assert_allclose(getattr(result, method).values, getattr(plain, method).values, 1e-4, 1e-4)
    assert solve(P, R, changed, gamma).td_converges


def test_repeated_features_get_the_shortest_weights():
    result = solve([[1.0]], [1], [[1, 2]], 0.8)
    for method in METHODS:
        close(getattr(result, method).weights, [1, 2])
    close(result.eigenvalues, [0, -1])


def test_a_gamma_next_to_1_loses_only_the_one_sample_limit():
    result = solve([[0, 1], [1, 0]], [1, 2], np.eye(2), 1 - 1e-8)
    assert_allclose(result.td.values, 1.5e8, rtol=1e-6)
    assert_allclose(result.residual.values, 1.5e8, rtol=1e-6)
    with pytest.raises(ValueError, match="gamma further from 1"):
        _ = result.single_sample


@quick
@given(chains(), st.randoms(use_true_random=False))
def test_td_converges_on_a_table_however_uneven_the_sampling(chain, random):
    P, R = chain[:2]
    sizes = np.array([10 ** random.uniform(-12, 0) for _ in P])
    assert solve(P, R, np.diag(sizes), 0.99, sizes**2).td_converges


def test_zero_features():
    result = solve(np.full((2, 2), 0.5), [1, 1], np.zeros((2, 3)), 0.5)
    close(result.td.weights, 0)
    close(result.td.value_error, 2)


@pytest.mark.parametrize("distribution", [None, np.ones(13), slstd_envs.BoyanChain().model[4]])
def test_boyan(distribution):
    result = solve(*slstd_envs.BoyanChain().model[:4], distribution)
    close(result.exact, -2 * np.arange(13))
    for solution in (result.supervised, result.td, result.residual):
        close(solution.weights, [-24, -16, -8, 0])
    assert result.td_converges


def test_baird_diverges_only_off_policy():
    env = gym.make("slstd/BairdStar-v0")
    for result in (solve(*env.unwrapped.model), solve_env(env)):
        assert not result.td_converges
        assert result.rank == 7
        close(result.td.values, 0)
        assert "does not converge" in str(result)
    assert solve_env(env, env.unwrapped.behaviour_policy).td_converges
    assert solve_env(env, env.unwrapped.target_policy).td_converges


def test_doubling_feature_diverges_is_singular_or_converges_as_gamma_falls():
    problem = [[0, 1], [0, 1]], [1, 0], [1, 2]
    assert not solve(*problem, 0.9, [1, 0]).td_converges
    close(solve(*problem, 0.9, [1, 0]).td.weights, [1 / (1 - 1.8)])
    with pytest.raises(ValueError, match=r"no solution.*singular"):
        solve(*problem, 0.5, [1, 0])
    assert solve(*problem, 0.4, [1, 0]).td_converges
    close(solve(*problem, 0.9, [1, 0], terminal=[1]).td.weights, [1])


def test_a_singular_system_with_many_solutions_says_so():
    result = solve([[0, 1], [0, 1]], [0, 0], [1, 2], 0.5, [1, 0])
    close(result.td.weights, [0])
    assert not result.td.determined.any()


def test_unvisited_states_give_what_td_finds_from_zero():
    P, R = np.array([[0.5, 0.5, 0], [0, 0, 1], [0, 0, 1]]), np.array([1.0, 2, 3])
    distribution = np.array([0.5, 0, 0.5])
    result = solve(P, R, np.eye(3), 0.9, distribution)
    weights = np.zeros(3)
    for _ in range(1000):
        weights += distribution * (R + 0.9 * P @ weights - weights)
    close(result.td.weights, weights)
    assert result.td.determined.tolist() == [False, False, True]
    assert result.supervised.determined.tolist() == [True, False, True]
    assert "depend on the starting weights" in str(result)


def test_a_reducible_chain_is_weighted_by_where_it_settles():
    P = [[0, 0.25, 0.75, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
    result = solve(P, [1, 1, 1, 1], np.ones(4), 0.9, start=[1, 0, 0, 0])
    close(result.distribution, [0, 0.25, 0.375, 0.375])


def test_very_rare_states_keep_their_weight_and_value():
    states = 150
    P = 0.1 * np.eye(states, k=1) + 0.9 * np.eye(states, k=-1)
    P[0, 0], P[-1, -1] = 0.9, 0.1
    result = solve(P, np.sin(np.arange(states)), np.eye(states), 0.9)
    assert_allclose(
        result.distribution, [float(8 * Fraction(1, 9) ** (i + 1)) for i in range(states)]
    )
    close(result.td.values, result.exact)
    close(result.residual.values, result.exact)
    assert result.td_converges


def test_undiscounted_values_exist_only_if_loops_pay_nothing():
    P = [[0, 1, 0], [0, 0, 1], [0, 1, 0]]
    close(solve(P, [5, 0, 0], np.eye(3), 1).exact, [5, 0, 0])
    with pytest.raises(ValueError, match="state 2 recurs for ever"):
        solve(P, [5, 0, 1], np.eye(3), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[0.5, 0.4], [0, 1]]}, r"row 0 is \[0.5, 0.4\], which adds up to 0.9"),
        ({"P": [[1.5, -0.5], [0, 1]]}, r"P must not be negative; got -0.5 at index \[0, 1\]"),
        ({"P": [[1, 0, 0], [0, 1, 0]]}, "P must have shape"),
        (
            {"P": np.broadcast_to(0, (10**6, 10**6))},
            "states .*: 1,000,000 is past the limit of 5,000",
        ),
        ({"R": [0, np.nan]}, r"R must be finite.*got nan at index \[1\]"),
        ({"R": [0, 1, 2]}, "R must have shape"),
        ({"features": np.ones((3, 2))}, "one row for each of the 2 states"),
        ({"features": [[1], [1, 2]]}, "features must be an array"),
        ({"features": np.ones((2, 5001))}, "features .*: 5,001 is past the limit of 5,000"),
        ({"gamma": 1.1}, "gamma must be"),
        ({"distribution": [0, 0]}, "zero everywhere"),
        ({"distribution": [2, -1]}, r"must not be negative; got -1 at index \[1\]"),
        ({"terminal": [0]}, "must lead only to itself"),
        ({"terminal": [7]}, "terminal must list states"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"P": np.full((2, 2), 0.5), "R": [0, 1], "features": np.eye(2), "gamma": 0.9}
    with pytest.raises(ValueError, match=message):
        solve(**good | change)


def test_results_pickle():
    result = solve_env(gym.make("slstd/BoyanChain-v0"))
    close(pickle.loads(pickle.dumps(result)).td.weighting, result.td.weighting)


def test_a_policy_may_be_actions_probabilities_or_a_function():
    env = gym.make("FrozenLake-v1")
    best = optimal(env, 0.95)
    for policy in (best.policy, np.eye(4)[best.policy], lambda state: best.policy[state]):
        result = solve_env(env, policy, gamma=0.95)
        close(result.exact, best.values)
        close(result.td.values[0], best.start_value)


def test_functions_may_reuse_the_array_that_they_return():
    best, chances, row = optimal("FrozenLake-v1"), np.zeros(4), np.zeros(16)

    def policy(state):
        chances[:] = np.arange(4) == best.policy[state]
        return chances

    def features(state):
        row[:] = np.arange(16) == state
        return row

    close(solve_env("FrozenLake-v1", policy, features).td.values, best.values)


def test_states_and_actions_may_be_counted_from_anywhere():
    class Walk(gym.Env):
        observation_space = gym.spaces.Discrete(2, start=5)
        action_space = gym.spaces.Discrete(300, start=-1)  # more than an agent takes

        def __init__(self):
            self.P = {s: {a: [(1, 6, a, s == 6)] for a in range(-1, 299)} for s in (5, 6)}

    best = optimal(Walk(), gamma=0.5)
    assert (best.policy.tolist(), best.values.tolist()) == ([298, 298], [447, 298])
    close(solve_env(Walk(), lambda state: state - 6, gamma=0.5).exact, [-1, 0])


def test_exact_figures_match_play():
    env = gym.make("FrozenLake-v1")
    policy = optimal(env).policy
    returns, visits = [], np.zeros(16)
    for seed in range(1000):
        state, ended, cut = env.reset(seed=seed)[0], False, False
        while not (ended or cut):
            visits[state] += 1
            state, reward, ended, cut, _ = env.step(policy[state])
        returns.append(reward)
    assert expected_return(env, policy) == pytest.approx(np.mean(returns), abs=0.04)
    assert_allclose(solve_env(env, policy).distribution, visits / visits.sum(), atol=0.02)


@pytest.mark.parametrize(
    ("env_id", "arguments", "best"),
    [
        ("CliffWalking-v1", {}, -13),
        ("FrozenLake-v1", {"is_slippery": False}, 1),
        ("FrozenLake-v1", {}, 14 / 17),
        ("Taxi-v4", {}, 7.93),
    ],
)
def test_undiscounted_optima_are_known_and_their_policies_earn_them(env_id, arguments, best):
    env = gym.make(env_id, max_episode_steps=-1, **arguments)
    optimum = optimal(env, gamma=1)
    close(optimum.start_value, best)
    close(expected_return(env, optimum.policy), best)


def test_a_goal_is_worth_nothing_even_if_the_table_lists_moves_from_it():
    assert solve_env(gym.make("CliffWalking-v1")).exact[47] == 0


def test_environments_and_policies_are_checked():
    with pytest.raises(ValueError, match="does not give its model"):
        optimal(gym.make("CartPole-v1"))
    env = gym.make("CliffWalking-v1")
    with pytest.raises(ValueError, match="actions from 0 to 3"):
        solve_env(env, lambda state: 4)
    with pytest.raises(ValueError, match="pass max_steps"):
        expected_return(env, lambda state: 0)
    assert expected_return(env, lambda state: 0, max_steps=7) == -7
    env.unwrapped.P[3][1] = [(0.5, 4, -1, False)]
    with pytest.raises(ValueError, match=r"P\[3\]\[1\] is not stochastic"):
        solve_env(env)


def test_an_agent_keeps_to_taxis_masks_as_in_evaluation():
    env = gym.make("Taxi-v4")
    agent = QLearning(env.observation_space, env.action_space, seed=0)
    # Without masks, each step of this agent would be an illegal pickup, which costs 10.
    for state in range(500):
        agent.observe(state, 4, 1e3, state, True)
    policy, taxi = agent.greedy_policy(), env.unwrapped
    actions = [policy(state, mask=taxi.action_mask(state)) for state in range(500)]
    assert expected_return("Taxi-v4", agent) == expected_return(env, actions)
    close(expected_return(env, actions), evaluate(agent, env, episodes=50, seed=0).mean)


def test_a_wrapper_that_changes_the_task_is_refused():
    env = gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: 100 * reward)
    with pytest.raises(ValueError, match="TransformReward changes the task"):
        optimal(gym.wrappers.RecordEpisodeStatistics(env))


def test_a_chain_may_be_sparse_or_made_of_fractions():
    close(solve([[Fraction(1, 3), Fraction(2, 3)]] * 2, [3, 0], np.eye(2), 0.5).exact, [4, 1])
    assert_allclose(solve(csr_array([[0.0, 1], [1, 0]]), [3, 0], np.eye(2), 0.5).exact, [4, 2])
