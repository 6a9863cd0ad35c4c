"""The paper's protocol: its compiled episodes against the environment, and its results."""

import re
import subprocess
import sys
from functools import partial

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest

from slstd_agents import SLSTDQ, presets
from slstd_agents.harness import balancing
from slstd_agents.harness.balancing import balance, random_episodes, run_protocol

PRESETS = {name: partial(presets.pendulum, name) for name in presets.PENDULUM_NAMES}


class Observer:
    """A user's agent that has only the two methods that the protocol needs."""

    def __init__(self, seed):
        agent = presets.pendulum("slstd-q", seed=seed)
        self.observe = agent.observe
        self.greedy_policy = lambda: agent.greedy_policy().__call__


@pytest.mark.parametrize("name", presets.PENDULUM_NAMES)
def test_the_compiled_test_is_env_step_on_the_same_noise(name):
    agent, env, seen = PRESETS[name](seed=0), gym.make(presets.PENDULUM_ID), set()
    for seed in range(4):
        policy, lengths = agent.fit(random_episodes(20, seed=seed)).greedy_policy(), []
        for test in range(3):
            obs, steps, done = env.reset(seed=None if test else seed)[0], 0, False
            while not done:
                obs, _, terminated, truncated, _ = env.step(policy(obs))
                steps, done = steps + 1, terminated or truncated
            lengths.append(steps)
        assert balance(policy, tests=3, seed=seed).tolist() == lengths
        seen.update(lengths)
    assert len(seen) > 1


def test_random_episodes_obey_the_environment_and_last_about_ten_steps():
    data = random_episodes(2_000, seed=0)
    assert data.terminated.sum() == 2_000 and data.terminated[-1]
    assert 9 <= len(data) / 2_000 <= 11.5
    assert np.abs(np.bincount(data.actions) / len(data) - 1 / 3).max() < 0.02
    np.testing.assert_array_equal(data.rewards, -1.0 * data.terminated)
    np.testing.assert_array_equal(data.terminated, np.abs(data.next_observations[:, 0]) > np.pi / 2)
    ended = data.terminated[:-1]
    np.testing.assert_array_equal(
        data.observations[1:][~ended], data.next_observations[:-1][~ended]
    )
    assert np.abs(data.observations[1:][ended]).max() <= 0.2

    env = gym.make(presets.PENDULUM_ID, noise=0).unwrapped
    for row in range(200):
        ends = []
        for shove in (-10, 10):
            env.state = tuple(data.observations[row])
            env.shove(shove)
            ends.append(env.step(data.actions[row])[0])
        assert (np.min(ends, axis=0) - 1e-12 <= data.next_observations[row]).all()
        assert (data.next_observations[row] <= np.max(ends, axis=0) + 1e-12).all()


def test_the_presets_reach_the_papers_results():
    results = pd.DataFrame(run_protocol(PRESETS, trials=100, seed=7, jobs=1, progress=False))
    means = results.groupby(["agent", "episodes"])[["mean_steps", "success_rate"]].mean()
    assert means.mean_steps["slstd-q", 200] >= 2_850
    assert means.mean_steps["ktd-q", 500] >= 2_850
    assert means.mean_steps["q-learning", 500] < 300
    assert means.success_rate["neural-lstd", 400] >= 0.9
    tuned = means.success_rate["neural-lstd-tuned"][[50, 100, 150, 200, 300, 400]]
    assert (tuned >= [0.8, 0.95, 0.96, 0.98, 0.98, 0.98]).all()


def test_results_do_not_depend_on_the_number_of_workers():
    agents = {name: PRESETS[name] for name in ("slstd-q", "neural-lstd")}
    one, two = (run_protocol(agents, trials=3, seed=5, jobs=j, progress=False) for j in (1, 2))
    assert one == two
    assert one != run_protocol(agents, trials=3, seed=6, jobs=1, progress=False)


def test_a_users_agent_gets_the_same_episodes_and_tests():
    agents = {"ours": PRESETS["slstd-q"], "theirs": Observer}
    results = balancing.run_trial(agents, 0, 0, episodes=100)
    assert [r[1:] for r in results[::2]] == [r[1:] for r in results[1::2]]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Did you mean 'slstd-q'"):
        presets.pendulum("slstdq", seed=0)
    env = gym.make("CartPole-v1")
    with pytest.raises(ValueError, match="the pendulum has"):
        balance(SLSTDQ(env.observation_space, env.action_space).greedy_policy())
    with pytest.raises(ValueError, match="trials"):
        run_protocol(PRESETS, trials=0)


def test_the_command_leaves_results_figure_and_film_and_prints_table_i(tmp_path):
    command = "-m", "slstd_agents", "reproduce", "pendulum", "--trials", "2", "--jobs", "1"
    printed = subprocess.check_output([sys.executable, *command, "--out", tmp_path], text=True)
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results) == ["agent", "trial", "episodes", "mean_steps", "success_rate"]
    assert results.shape == (5 * 2 * 10, 5) and results.success_rate.between(0, 1).all()
    assert re.search(r"Table I, neural LSTD +43 +87 +92 +93 +94 +95", printed)
    assert imageio.imread(tmp_path / "pendulum.png").std() > 0
    frames = imageio.imread(tmp_path / "pendulum.gif", index=None)
    assert len(frames) > 100 and (frames[0] != frames[-1]).any()
