"""Quadratic identities among the sensors, which imagined states keep."""

import gymnasium as gym
import numpy as np
import pytest

from slstd_agents import Planner
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.learners.planning.identities import find_identities, restore_identities
from slstd_agents.learners.planning.world import imagine


@pytest.mark.parametrize("seed", range(3))
def test_a_circle_in_any_units_is_found_among_other_sensors_and_restored(seed):
    rng = np.random.default_rng(seed)
    angle, free = rng.uniform(-3, 3, (2, 500))
    gain, shift = rng.uniform(0.3, 3, (5, 1)), rng.normal(size=(5, 1))
    exact = np.array([np.cos(angle), np.sin(angle), free, 2 * free - 1, 0 * free])
    errors = 0.02 * gain * rng.normal(size=exact.shape)
    identities = find_identities((gain * exact + shift).astype("f"), errors)
    assert len(identities.forms) == 1

    states = (gain * exact + shift + errors).astype("f")
    before = states.copy()
    Kernel(restore_identities)(identities, states, np.zeros((7, 500), "f"))
    assert np.hypot(*((states - shift) / gain)[:2]) == pytest.approx(1, abs=0.004)
    assert states[2:] == pytest.approx(before[2:], abs=1e-4)


@pytest.mark.parametrize("rows", [4, 12, 500])
def test_independent_sensors_have_none(rows):
    states, errors = np.random.default_rng(0).normal(size=(2, 4, rows))
    assert not len(find_identities(states.astype("f"), errors).forms)


def test_an_imagined_pendulum_keeps_its_length():
    env = gym.make("Pendulum-v1")
    learner = Planner(env.observation_space, env.action_space, seed=0).learn(env, 100).learner
    units, starts = learner.units, learner.units.states(learner.store.rows.observations)
    last = imagine(learner.solved.world, learner.solved.actor, starts, 200).states[-1]
    cos, sin, _ = (units.center + units.changes(last)).T
    assert np.median(np.abs(np.hypot(cos, sin) - 1)) < 0.005
