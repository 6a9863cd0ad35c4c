import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import Q_AGENTS

from slstd_agents import FittedQ, QLearning, Transitions, analysis, limits, load, models

COUNTING = [agent for agent in Q_AGENTS.values() if agent is not QLearning]


def random_log(seed, states=6, actions=3, rows=300, masks=False):
    rng = np.random.default_rng(seed)
    allowed = rng.random((rows, actions)) < 0.6
    allowed[np.arange(rows), rng.integers(actions, size=rows)] = True
    pairs = np.arange(rows) % (states * actions)  # every pair has data
    return Transitions(
        pairs // actions,
        pairs % actions,
        rng.normal(size=rows),
        rng.integers(states, size=rows),
        np.arange(rows) // (states * actions) % 8 == 0,  # and a chance to end
        next_masks=allowed if masks else None,
        weights=rng.uniform(0.5, 2, rows) if masks else None,
    )


def targets(log, q, gamma):
    later = q[log.next_observations]
    if log.next_masks is not None:
        later = np.where(log.next_masks, later, -np.inf)
    return log.rewards + gamma * later.max(axis=1) * ~log.terminated


def value_iteration(log, shape, gamma):
    weights = np.ones(len(log)) if log.weights is None else log.weights
    pairs, q = log.observations * shape[1] + log.actions, np.zeros(shape)
    for _ in range(1000):
        sums = np.bincount(pairs, weights * targets(log, q, gamma))
        q = (sums / np.bincount(pairs, weights)).reshape(shape)
    return q


def agent_for(cls, states, actions, **settings):
    return cls(spaces.Discrete(states), spaces.Discrete(actions), seed=0, **settings)


def feed(agent, log):
    for row in zip(
        log.observations, log.actions, log.rewards, log.next_observations, log.terminated,
        strict=True,
    ):  # fmt: skip
        agent.observe(*row)
    return agent


def exact_return(agent, env, max_steps=None):
    actions = agent.predict(np.arange(env.observation_space.n))[0]
    return analysis.expected_return(env, actions, max_steps=max_steps)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    st.integers(0, 99), st.integers(1, 7), st.sampled_from([1, 3, 40]),
    st.sampled_from([0.0, 0.9, 1.0]), st.booleans(),
)  # fmt: skip
def test_fit_solves_the_empirical_model(seed, states, actions, gamma, masks):
    log = random_log(seed, states, actions, rows=8 * states * actions, masks=masks)
    agent = agent_for(FittedQ, states, actions, gamma=gamma).fit(log)
    expected = value_iteration(log, (states, actions), gamma)
    np.testing.assert_allclose(agent.q_values(np.arange(states)), expected, atol=1e-5)
    assert agent.diagnostics["converged"]


def test_fit_solves_a_large_task_that_never_ends():
    log = random_log(0, states=300, rows=20_000, masks=True)
    log = Transitions(
        log.observations, log.actions, log.rewards, log.next_observations, np.zeros(len(log)),
        next_masks=log.next_masks,
    )  # fmt: skip
    agent = agent_for(FittedQ, 300, 3, gamma=0.9999).fit(log)
    q, pairs = agent.q_values(np.arange(300)), 3 * log.observations + log.actions
    backed_up = np.bincount(pairs, targets(log, q, 0.9999)) / np.bincount(pairs)
    np.testing.assert_allclose(q.ravel(), backed_up, atol=1e-6, rtol=0)
    assert agent.diagnostics["converged"]


@pytest.mark.parametrize("cls", COUNTING)
def test_observing_tracks_the_same_solution(cls):
    log = random_log(0, rows=3000)
    agent = feed(agent_for(cls, 6, 3, gamma=0.9), log)
    assert agent.model == models.Table()
    expected = value_iteration(log, (6, 3), 0.9)
    np.testing.assert_allclose(agent.q_values(np.arange(6)), expected, atol=5e-3)


@pytest.mark.parametrize("delay", [0.0, 5.0])
def test_q_learning_is_the_textbook_update(delay):
    log, q, visits = random_log(1), np.zeros((6, 3)), np.zeros((6, 3))
    agent = feed(agent_for(QLearning, 6, 3, gamma=0.9, learning_rate=0.5, rate_delay=delay), log)
    for row in range(len(log)):
        pair = log.observations[row], log.actions[row]
        visits[pair] += 1
        rate = 0.5 * (delay + 1) / (delay + visits[pair]) if delay else 0.5
        q[pair] += rate * (targets(log[row], q, 0.9)[0] - q[pair])
    np.testing.assert_allclose(agent.q_values(np.arange(6)), q, atol=1e-12)


@pytest.mark.parametrize(
    ("cls", "env_id", "steps", "slack"),
    [
        (FittedQ, "FrozenLake-v1", 20_000, 0.03),
        (FittedQ, "CliffWalking-v1", 500, 0),
        (FittedQ, "Taxi-v4", 5_000, 0.02),
        (QLearning, "CliffWalking-v1", 10_000, 0),
    ],
)
def test_defaults_reach_the_optimum(cls, env_id, steps, slack):
    env = gym.make(env_id)
    agent = cls(env.observation_space, env.action_space, seed=100).learn(env, steps)
    best = analysis.expected_return(env, analysis.optimal(env).policy)
    assert exact_return(agent, env) >= best - slack * abs(best) - 1e-9


@pytest.mark.parametrize("masks_next", [False, True])
def test_actions_that_are_never_allowed_lure_no_one(masks_next):
    env = gym.make("Taxi-v4")
    agent = FittedQ(env.observation_space, env.action_space, seed=0)
    obs, info = env.reset(seed=0)
    for _ in range(5000):
        action = agent.act(obs, mask=info["action_mask"])
        assert info["action_mask"][action]
        next_obs, reward, ended, cut, info = env.step(action)
        mask = info["action_mask"] if masks_next else None
        agent.observe(obs, action, reward, next_obs, ended, cut, next_mask=mask)
        obs, info = env.reset() if ended or cut else (next_obs, info)
    assert exact_return(agent, env) > 7.7  # of 7.93, and with no mask to help


@pytest.mark.parametrize("scale", [2.0**-10, 2.0**10])
def test_the_reward_scale_changes_no_action(scale):
    def run(scale):
        env = gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda r: scale * r)
        return FittedQ(env.observation_space, env.action_space, seed=0).learn(env, 2000)

    plain, scaled = run(1.0), run(scale)
    assert plain.history.lengths == scaled.history.lengths
    np.testing.assert_allclose(scaled.q_values(np.arange(16)), scale * plain.q_values(range(16)))


@pytest.mark.parametrize("shift", [-10.0, 0.0, 10.0])
def test_exploration_passes_a_small_prize_for_a_far_one(shift):
    # Each of 30 steps to the right must be chosen in turn, and going back to the start pays.
    agent, state = agent_for(FittedQ, 30, 2), 0
    for _ in range(3000):
        action = agent.act(state)
        next_state = min(state + 1, 29) * action
        agent.observe(state, action, shift + (state == 29 if action else 0.01), next_state, False)
        state = next_state
    assert agent.predict(np.arange(30))[0].all()


def test_no_discount_walks_to_the_goal_and_not_into_a_wall():
    env = gym.make("FrozenLake-v1")
    agent = FittedQ(env.observation_space, env.action_space, gamma=1, seed=0).learn(env, 30_000)
    best = analysis.optimal(env, gamma=1).start_value
    assert agent.q_values(0).max() == pytest.approx(best, abs=0.06)
    assert exact_return(agent, env, max_steps=5000) > 0.95 * best


def test_a_free_loop_cannot_hold_up_a_value_that_a_later_cost_takes_back():
    log = Transitions([0, 0, 1, 2], [0, 1, 0, 0], [0, 1, 0, -2], [0, 1, 2, 2], [0, 0, 0, 1])
    agent = agent_for(FittedQ, 3, 2, gamma=1).fit(log)
    np.testing.assert_allclose(agent.q_values(0), [0, -1], atol=1e-6)


@pytest.mark.parametrize("cls", [FittedQ, QLearning])
@pytest.mark.parametrize("reward", [-5.0, 0.0, 5.0])
def test_an_action_with_no_data_is_never_preferred(cls, reward):
    log = Transitions([0, 1] * 200, [1, 2] * 200, [reward] * 400, [1, 0] * 200, [0, 1] * 200)
    with pytest.warns(UserWarning, match="no data"):
        agent = agent_for(cls, 2, 3, gamma=0.5).fit(log)
    assert [agent.greedy_policy()(state) for state in (0, 1)] == [1, 2]
    if cls is FittedQ:
        assert agent.q_values(0)[1] == pytest.approx(1.5 * reward)


def test_blackjack_sticks_on_twenty():
    env = gym.make("Blackjack-v1")
    agent = FittedQ(env.observation_space, env.action_space, seed=0).learn(env, 10_000)
    policy = agent.greedy_policy()
    assert [policy((20, card, 0)) for card in range(2, 11)] == [0] * 9
    assert agent.q_values((20, 10, 0))[0] == pytest.approx(0.43, abs=0.15)


def test_q_std_is_the_standard_error_of_the_targets():
    log = random_log(2, rows=18_000)
    agent = agent_for(FittedQ, 6, 3, gamma=0.9)
    before = agent.q_std(0)
    found = agent.fit(log).q_std(0)
    values = targets(log, agent.q_values(np.arange(6)), 0.9)
    expected = [values[action::18].std() / np.sqrt(1000) for action in range(3)]
    np.testing.assert_allclose(found, expected, rtol=0.02)
    assert (found < before).all()


@pytest.mark.parametrize("cls", [FittedQ, QLearning])
@pytest.mark.parametrize("gamma", [0.99, 1.0])
def test_a_saved_run_goes_on_bit_for_bit(cls, gamma, tmp_path):
    def run(breaks):
        env = gym.make("FrozenLake8x8-v1")
        agent = cls(env.observation_space, env.action_space, gamma=gamma, seed=3)
        obs, actions = env.reset(seed=3)[0], []
        for step in range(1500):
            if step in breaks:
                agent.q_values(0)
                agent.save(tmp_path / "agent.npz")
                agent = load(tmp_path / "agent.npz")
            actions.append(agent.act(obs))
            next_obs, reward, ended, cut, _ = env.step(actions[-1])
            agent.observe(obs, actions[-1], reward - ended / 8, next_obs, ended, cut)
            obs = env.reset()[0] if ended or cut else next_obs
        return actions, agent.q_values(np.arange(64)).tolist()

    assert run({0, 1, 333, 900}) == run(set())


def test_memory_stops_growing_at_the_limit_on_links(monkeypatch):
    monkeypatch.setattr(limits, "TABLE_TRANSITIONS", 100)
    log = random_log(3, rows=9000)
    agent = feed(agent_for(FittedQ, 6, 3, gamma=0.5), log[:1000])
    size = len(pickle.dumps(agent))
    feed(agent, log[1000:])
    assert len(pickle.dumps(agent)) <= size + 50
    assert agent.diagnostics["links"] == 99
    assert agent.diagnostics["unlinked_steps"] > 0
    expected = value_iteration(log, (6, 3), 0.5)
    np.testing.assert_allclose(agent.q_values(np.arange(6)), expected, atol=0.02)


def test_a_space_too_large_for_a_table_gets_features():
    agent = FittedQ(spaces.MultiBinary(30), spaces.Discrete(2), seed=0)
    assert isinstance(agent.model, models.Linear)
    with pytest.raises(ValueError, match="table entries"):
        FittedQ(spaces.MultiBinary(30), spaces.Discrete(2), model=models.Table())


@pytest.mark.parametrize(("slip", "steps"), [(0.0, 2000), (0.2, 6000)])
def test_a_table_recovers_when_the_actions_are_swapped(slip, steps):
    agent, rng, cell = agent_for(FittedQ, 7, 2), np.random.default_rng(0), 0
    moves = (1 - slip) * np.eye(6, k=1) + slip * np.eye(6, k=-1)
    moves[0, 0] = slip
    exact = np.linalg.solve(np.eye(6) - 0.99 * moves, -np.ones(6))[0]
    for forward, count in ((1, 20_000), (0, steps)):
        for _ in range(count):
            action = agent.act(cell)
            after = max(cell + (1 if (action == forward) != (rng.random() < slip) else -1), 0)
            agent.observe(cell, action, -1.0, after, after == 6)
            cell = after % 6
        assert (agent.predict(np.arange(6))[0] == forward).all()
        assert agent.q_values(0)[forward] == pytest.approx(exact, rel=0.08 if slip else 0.03)


def test_a_table_follows_a_changed_reward_but_averages_a_sorted_log():
    rewards = np.repeat([1.0, -1.0], [900, 100])
    log = Transitions([0] * 1000, [0] * 1000, rewards, [0] * 1000, [True] * 1000)
    assert feed(agent_for(FittedQ, 1, 1), log).q_values(0) == pytest.approx([-1.0])
    assert agent_for(FittedQ, 1, 1).fit(log).q_values(0) == pytest.approx([0.8])


def walk_corridor(agent, steps):
    cell = 0
    for _ in range(steps):
        action = agent.act(cell)
        after = max(cell + 2 * action - 1, 0)
        agent.observe(cell, action, -1.0, after, after == 6)
        cell = after % 6


@pytest.mark.parametrize("cls", [FittedQ, QLearning])
@pytest.mark.parametrize("before", [0, 1000])
@pytest.mark.parametrize("glitch", [(0, 0, 1e4, 0), (3, 1, -1e4, 4), (3, 1, 1e30, 4)])
def test_a_wild_reward_is_cut_down(cls, before, glitch):
    agent = agent_for(cls, 7, 2)
    walk_corridor(agent, before)
    agent.observe(*glitch, False)
    agent = pickle.loads(pickle.dumps(agent))
    walk_corridor(agent, 8000)
    assert agent.q_values(0) == pytest.approx([-6.79, -5.85], abs=0.15)
    assert agent.diagnostics["capped_rewards"] == 1


def one_state_log(actions, rewards):
    zeros = np.zeros(len(rewards), int)
    return Transitions(zeros, actions, rewards, zeros, zeros == 0)


@pytest.mark.parametrize("way", [feed, FittedQ.fit])
@pytest.mark.parametrize("rows", [[1], [101], [1, 151], [101, 151]])
def test_a_large_reward_counts_in_full_once_it_recurs(way, rows):
    actions, rewards = np.tile([0, 1], 100), np.tile([1.0, 0.0], 100)
    rewards[rows] = 1000.0
    agent = way(agent_for(FittedQ, 1, 2), one_state_log(actions, rewards))
    counted = rewards[1::2].clip(max=20 if len(rows) == 1 else None)
    assert agent.q_values(0) == pytest.approx([1.0, counted.mean()])
    assert agent.q_std(0)[1] == pytest.approx(
        np.sqrt(100 * counted.var() + counted.max() ** 2) / 101, rel=0.1
    )


def test_a_glitch_before_any_other_reward_is_cut_down_later():
    log = one_state_log([0] * 10 + [1] * 2, [0.0] * 5 + [1e30] + [0.0] * 4 + [1.0] * 2)
    assert agent_for(FittedQ, 1, 2).fit(log).q_values(0) == pytest.approx([2.0, 1.0])


def test_a_prize_at_a_pair_with_one_visit_is_believed():
    log = one_state_log([0, 0, 0, 1], [1.0, 1.0, 1.0, 1e4])
    assert agent_for(FittedQ, 1, 2).fit(log).q_values(0) == pytest.approx([1.0, 1e4])


def test_a_rare_prize_is_sought_until_it_recurs():
    agent = agent_for(FittedQ, 1, 2)
    feed(agent, one_state_log([0, 1] * 50 + [1], [1.0, 0.0] * 50 + [1000.0]))
    for luck in np.random.default_rng(0).random(3000):
        action = agent.act(0)
        agent.observe(0, action, 1000.0 * (luck < 0.01) if action else 1.0, 0, True)
    assert agent.q_values(0) == pytest.approx([1.0, 10.0], rel=0.4)


@pytest.mark.parametrize("cls", [FittedQ, QLearning])
@pytest.mark.parametrize("low", [-6.0, 5.0])
def test_values_without_data_lie_within_the_possible_returns(cls, low):
    agent = agent_for(cls, 3, 2)
    for state, action, reward in (0, 0, low), (0, 1, low + 1), (1, 0, low + 0.5):
        agent.observe(state, action, reward, 2, True)
    values = agent.q_values(np.arange(3))
    assert low <= values.min() <= values.max() <= low + 1
