"""What more than one speed benchmark times.

benchmarks/beside_release.py runs these on other revisions, so they use only the manual's names.
"""

import os
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np

from shared.timing import feeder, synthetic_steps
from slstd_agents import NeuralLSTD, prediction, presets
from slstd_agents.models import MLP, Linear, RandomFeatures

# Observations, actions, and features for each action.
SIZES = ((2, 2, 5), (10, 5, 40), (50, 50, 40))
ESTIMATORS = {
    "SLSTD": (prediction.SLSTD, {}),
    "LSTD": (prediction.LSTD, {}),
    "LSTD(λ)": (prediction.LSTD, {"lam": 0.9}),
    "KTDV": (prediction.KTDV, {}),
    "TD": (prediction.TD, {}),
    "TD(λ)": (prediction.TD, {"lam": 0.9}),
    "TDC": (prediction.TDC, {}),
    "GTD2": (prediction.GTD2, {}),
    "ResidualGradient": (prediction.ResidualGradient, {}),
}
FIRST_ACTION = """
import gymnasium as gym, slstd_agents
env = gym.make("CartPole-v1")
agent = slstd_agents.{}(env.observation_space, env.action_space, seed=0)
agent.act(env.reset(seed=0)[0])
"""
ALL_USES = "agent.learn(env, 1500); slstd_agents.evaluate(agent, env, episodes=1)"


def unbounded(size):
    return gym.spaces.Box(-np.inf, np.inf, (size,))


def paper_agent(name, parameters):
    """A paper's agent, with three actions and a third as many features. Its own basis has 30."""
    if parameters == 30:
        return presets.pendulum(name, seed=0)
    return presets.pendulum(name, seed=0, model=Linear(RandomFeatures(parameters // 3 - 3)))


def synthetic_agent(agent_type, size, steps=1_100, model=None):
    """An agent of one of `SIZES` that has observed this many synthetic steps."""
    observations, actions, features = size
    if model is None and agent_type is NeuralLSTD:
        model = MLP(max(1, actions * (features - 1) // (observations + 1 + actions)))
    model = model or Linear(RandomFeatures(features - 1, linear_gain=0))
    agent = agent_type(unbounded(observations), gym.spaces.Discrete(actions), model=model, seed=0)
    for row in zip(*synthetic_steps(observations, actions, steps), strict=True):
        agent.observe(*row)
    return agent


def estimator_step(name):
    """A call that passes the next step of one trajectory to an estimator of 30 parameters."""
    estimator_type, settings = ESTIMATORS[name]
    # Beside its cosines the basis has a constant and the two inputs.
    estimator = estimator_type(unbounded(2), model=Linear(RandomFeatures(27)), seed=0, **settings)
    rng, steps = np.random.default_rng(0), 2_000
    path = rng.normal(size=(steps + 1, 2))
    columns = path[:-1], rng.normal(size=steps), path[1:], np.zeros(steps, bool)
    return feeder(estimator.observe, columns, warm_up=True)


def start_seconds(agent_type, cache, *, learns):
    """Wall time of a new process up to an agent's first action, or through learning and a test."""
    code = FIRST_ACTION.format(agent_type.__name__) + (ALL_USES if learns else "")
    began, variables = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
    # -P keeps a checkout in the working folder from hiding the one that is meant.
    command = [sys.executable, "-P", "-c", code]
    subprocess.run(command, env=variables, check=True, capture_output=True)
    return time.perf_counter() - began
