"""Rows reach a learner with their episode and step, even where observations are aliased."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from training_tasks import WAYS_IN, OneState, vectorised

from slstd_agents import FittedQ, Transitions, models, prediction
from slstd_agents.experience.batch import blank_batch
from slstd_agents.experience.episodes import Episodes
from slstd_agents.experience.trajectories import first_rows, successors


class Aliased(OneState):
    """Every observation is the same. The reward tells the env and the step."""

    def __init__(self, number):
        self.number = number

    def reset(self, **options):
        self.time = 0
        return super().reset(**options)

    def step(self, action):
        self.time += 1
        return (
            np.zeros(1, np.float32),
            10.0 * self.number + self.time - 1,
            False,
            self.time == 3 + self.number,
            {},
        )


@pytest.mark.parametrize("way", WAYS_IN)
def test_learn_tells_aliased_episodes_apart(way):
    env = vectorised(way, [lambda k=k: Aliased(k) for k in range(3)])
    agent = FittedQ(Aliased.observation_space, Aliased.action_space, seed=0)
    rows = agent.learn(env, 40).learn(env, 40).learner.store.rows
    assert rows.steps.tolist() == (rows.rewards % 10).tolist()
    following = successors(rows)
    linked = following >= 0
    assert (rows.rewards[following[linked]] == rows.rewards[linked] + 1).all()
    assert linked.sum() == (rows.steps > 0).sum() > 40


def test_without_an_env_rows_continue_where_others_stopped():
    rows = blank_batch(7, 1, 1, "episodes", "steps")
    # Two environments in turn; a reset with no flag; an ending of each kind.
    rows.observations[:, 0] = [1, 11, 2, 12, 50, 13, 51]
    rows.next_observations[:, 0] = [2, 12, 3, 13, 51, 14, 52]
    rows.terminated[3] = rows.truncated[4] = True
    episodes = Episodes(1)
    for row in range(7):
        episodes.feed(rows.rows(slice(row, row + 1)), lambda _: None)
    assert successors(rows).tolist() == [2, 3, -1, -1, -1, -1, -1]
    unlabelled = rows._replace(episodes=rows.episodes[:0], steps=rows.steps[:0])
    assert np.flatnonzero(first_rows(rows)).tolist() == [0, 1, 4, 5, 6]
    assert np.flatnonzero(first_rows(unlabelled)).tolist() == [0, 1, 4, 5, 6]


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.integers(1, 9), min_size=2, max_size=8), st.integers(0, 99))
def test_a_shuffled_log_of_aliased_states_gives_the_monte_carlo_values(lengths, seed):
    rng = np.random.default_rng(seed)
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    steps = np.concatenate([np.arange(length) for length in lengths])
    states, rewards = rng.integers(2, size=len(steps)), rng.normal(size=len(steps))
    ends = np.append(steps[1:] == 0, True)
    log = Transitions(
        states, 0 * states, rewards, np.roll(states, -1), ends, episodes=episodes, steps=steps
    )
    returns = np.array([rewards[k:][episodes[k:] == episodes[k]].sum() for k in range(len(steps))])
    estimator = prediction.LSTD(gym.spaces.Discrete(2), model=models.Table(), gamma=1, lam=1)
    estimator.fit(log[rng.permutation(len(log))])
    for state in set(states.tolist()):
        assert estimator.value(state) == pytest.approx(returns[states == state].mean(), abs=1e-6)


def test_unfinished_episodes_do_not_pile_up():
    episodes, row = Episodes(1), blank_batch(1, 1, 1, "episodes", "steps")
    row.next_observations[0] = 1.0  # where no row ever starts
    for _ in range(3_000):
        episodes.feed(row, lambda _: None)
    assert len(episodes.snapshot()["next_steps"]) == 1_024
