"""The commands, for agents with continuous actions, and the choice of an agent by the spaces."""

import runpy
from pathlib import Path

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from samples import CONTINUOUS_AGENTS, MIXED, state

from slstd_agents import AGENTS, Transitions, evaluate, load
from slstd_agents.harness.catalogue import best_agent

SWING = "Pendulum-v1 --env-arg max_episode_steps=20"
BOX = spaces.Box(-1, 1, (2,))
every_agent = pytest.mark.parametrize("name", CONTINUOUS_AGENTS)


@pytest.mark.parametrize(
    ("observations", "actions", "settings", "expected"),
    [
        (BOX, BOX, {}, "planner"),
        (MIXED, spaces.Box(-1, 1, (3, 4)), {"gamma": 0.9}, "planner"),
        (BOX, BOX, {"gama": 0.9}, "planner"),
        (BOX, BOX, {"grid": 21}, "fitted-q"),
        (BOX, BOX, {"epsilon": 0.2}, "fitted-q"),
        (BOX, BOX, {"warmup": 50, "noise": 0.1}, "planner"),
        (BOX, BOX, {"model": "Fourier"}, "fitted-q"),
        (BOX, spaces.Box(-1, 1, (13,)), {}, "fitted-q"),
        (BOX, spaces.Box(0, 5, (1,), np.int64), {}, "fitted-q"),
        (BOX, spaces.Discrete(2), {}, "fitted-q"),
        (spaces.Discrete(4), BOX, {}, "fitted-q"),
    ],
)
def test_the_agent_that_suits_the_spaces(observations, actions, settings, expected):
    assert best_agent(observations, actions, settings) == expected


def test_train_says_which_agent_it_chose_and_resumes_the_run_that_is_meant(slstd):
    def steps():
        return {path.parent.name: load(path).steps for path in Path("runs").glob("*/agent.npz")}

    train = f"train {SWING} --eval-episodes 0"
    grid, planner = "Pendulum-v1_fitted-q_0", "Pendulum-v1_planner_0"
    assert "Training fitted-q" in slstd(f"{train} --steps 5 --set grid=21")
    slstd(f"{train} --steps 6 --resume")
    assert steps() == {grid: 6}
    assert "Training planner" in slstd(f"{train} --steps 3")
    slstd(f"{train} --steps 4 --resume")
    slstd(f"{train} --steps 7 --resume --set grid=21")
    assert steps() == {grid: 7, planner: 4}
    slstd(f"{train} --steps 8 --resume --out runs/{grid}")
    assert steps() == {grid: 8, planner: 4}


@every_agent
@pytest.mark.usefixtures("short_fits")
def test_a_run_is_trained_resumed_and_used(slstd, name):
    train = f"train {SWING} --agent {name} --eval-every 60 --eval-episodes 1 --out run"
    slstd(f"{train} --steps 60 --set gamma=0.9")
    slstd(f"{train} --steps 120 --resume")
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    twin = AGENTS[name](env.observation_space, env.action_space, gamma=0.9, seed=0)
    twin.learn(env, 60).learn(env, 60)
    assert state(load("run/agent.npz")) == state(twin)

    for file in ("run/agent.npz", "run/best_policy.npz"):
        result = evaluate(load(file), env, episodes=2, seed=0)
        assert str(result) in slstd(f"evaluate {file} --episodes 2")
        slstd(f"plot {file} --x 2 --overwrite")
    slstd("export run/agent.npz controller.py")
    obs = env.reset(seed=0)[0]
    exported = runpy.run_path("controller.py")["act"](obs.tolist())
    assert exported == pytest.approx(twin.greedy_policy()(obs), abs=1e-3)
    slstd("play run --video run.gif --steps 2")
    assert len(iio.imread("run.gif")) == 3


@every_agent
def test_fit_keeps_a_valves_whole_percentages_continuous(slstd, name):
    rng = np.random.default_rng(0)
    level, valve = rng.uniform(-1, 1, 1500), rng.integers(101, size=1500)
    reward = -(((valve - 50 - 30 * level) / 50) ** 2)
    table = {"level": level, "next_level": level, "valve": valve, "reward": reward, "terminated": 1}
    pd.DataFrame(table).to_csv("log.csv", index=False)
    assert "0 to 100, mean" in slstd(f"fit log.csv --action valve --agent {name} --out run")
    agent = load("run/agent.npz")
    assert agent.action_space == spaces.Box(0, 100, (1,), np.float64)
    assert agent.predict([[-0.5], [0.5]])[0].ravel() == pytest.approx([35, 65], abs=8)


@pytest.mark.parametrize("name", [*CONTINUOUS_AGENTS, "fitted-q"])
def test_an_agent_with_a_logs_action_range_is_evaluated_in_an_env(slstd, name):
    def save(low, high, **notes):
        readings = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        agent = AGENTS[name](readings, spaces.Box(np.array(low), np.array(high), dtype=np.float64))
        agent.notes = notes
        agent.save("agent.npz")
        return agent

    line = f"evaluate agent.npz --episodes 1 --env {SWING}"
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    result = evaluate(save([-1.9], [1.7], log="log.csv"), env, episodes=1, seed=0)
    assert str(result) in slstd(line)
    save([-1.9], [2.5], log="log.csv")
    assert "will be clipped" in slstd(line)
    save([-1.9, 0], [1.7, 1], log="log.csv")
    assert "the agent's actions are in" in slstd(line, 1)
    save([-1.9], [1.7], log="log.csv", env_id="Pendulum-v1")  # these bounds were an env's
    assert "the agent's actions are in" in slstd(line, 1)


@pytest.mark.usefixtures("short_fits")
def test_the_planner_keeps_a_logs_few_actions_discrete(slstd):
    Transitions.collect(gym.make("CartPole-v1"), steps=150, seed=0).to_csv("log.csv")
    assert slstd("fit log.csv --agent planner --out run").count("% of states") == 2
    assert load("run/agent.npz").action_space == spaces.Discrete(2)
    slstd("plot run --x 2")


def test_compare_runs_them_beside_sac(slstd):
    pytest.importorskip("stable_baselines3")
    options = "--steps 40 --seeds 1 --eval-every 40 --eval-episodes 1 --jobs 1 --out study"
    assert "defaults" not in slstd(f"compare {SWING} planner actor-critic sac {options}")
    results = pd.read_csv("study/results.csv")
    assert results.agent.tolist() == ["planner", "actor-critic", "sac"]
    assert results.mean_return.between(-20 * 16.3, 0).all()
