"""Every agent works with every kind of model and space, with default settings."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from samples import (
    ACTION_SPACES,
    MODELS,
    OBSERVATION_SPACES,
    Q_AGENTS,
    as_log,
    random_steps,
    state,
    taught,
)

from slstd_agents import AGENTS, load, models


def features(obs):
    return np.array([1.0, obs[0], obs[0] ** 2])


def curve(theta, obs):
    return theta[0] + theta[1] * np.tanh(2 * obs[0])


ALL_MODELS = MODELS | {
    # With three units a layer, a first-order method can stay in a local minimum.
    "deep-action-input": replace(MODELS["deep-action-input"], hidden=(8, 8)),
    "features": models.Linear(features),
    "custom": models.Custom(curve, np.zeros((2, 2))),
}


@pytest.mark.parametrize("name", Q_AGENTS)
@pytest.mark.parametrize("model", ALL_MODELS)
def test_every_model_learns(name, model):
    """Two steps: the sign of the observation says which action pays."""
    rng = np.random.default_rng(0)
    seen, actions = rng.uniform(-1, 1, (1501, 1)), rng.integers(2, size=1500)
    rewards, ends = np.where(actions, 0.5, -0.5) * seen[:-1, 0], np.arange(1500) % 2
    agent = AGENTS[name](
        spaces.Box(-1, 1, (1,)), spaces.Discrete(2), model=ALL_MODELS[model], seed=0
    )
    for step in zip(seen[:-1], actions, rewards, seen[1:], ends, strict=True):
        agent.observe(*step)
    assert agent.predict([[-0.9], [-0.6], [0.6], [0.9]])[0].tolist() == [0, 0, 1, 1]


PAIRS = list(zip(OBSERVATION_SPACES, itertools.cycle(ACTION_SPACES), itertools.cycle(MODELS)))


@pytest.mark.parametrize("name", Q_AGENTS)
@pytest.mark.parametrize(("observations", "actions", "model"), PAIRS)
@pytest.mark.parametrize("default", [True, False])
@pytest.mark.filterwarnings("ignore:the transitions have no data")
def test_every_space_goes_every_way(name, observations, actions, model, default, tmp_path):
    pair = OBSERVATION_SPACES[observations], ACTION_SPACES[actions]
    agent = taught(AGENTS[name](*pair, model=None if default else MODELS[model], seed=0), 20)
    steps = random_steps(agent, 30, seed=1)
    agent.fit(as_log(steps))
    policy = pickle.loads(pickle.dumps(agent.greedy_policy()))
    for obs, *_ in steps[:5]:
        assert agent.action_space.contains(agent.act(obs))
        assert agent.action_space.contains(policy(obs))
        assert np.isfinite(agent.q_values(obs)).all()
        assert np.array_equal(policy.q_values(obs), agent.q_values(obs))
    agent.save(tmp_path / "agent")
    loaded = load(tmp_path / "agent")
    assert (loaded.observation_space, loaded.action_space) == pair
    assert state(loaded) == state(agent)
