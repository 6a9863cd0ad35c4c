"""States far worse than nearly all others weigh less, where costs have a long tail."""

import numpy as np
import pytest
from gymnasium import spaces

from slstd_agents import models
from slstd_agents.experience.batch import blank_batch
from slstd_agents.learners.batch.outliers import RunawayWeights
from slstd_agents.models.solution import Solution
from slstd_agents.spaces import ObservationCodec

STATES = np.r_[np.linspace(0, 1, 1000), 200.0]


def weights(rewards, terminated=False):
    """Under the value −x."""
    codec = ObservationCodec(spaces.Box(-np.inf, np.inf, (1,), float))
    function = models.Linear(models.Raw()).bind(codec, 1, np.random.default_rng(0))
    rows = blank_batch(len(STATES), 1)
    rows.observations[:, 0], rows.rewards[:], rows.terminated[-1] = STATES, rewards, terminated
    return RunawayWeights(Solution(function, -np.ones(1)), rows)(rows.observations)


def test_a_runaway_state_weighs_as_its_squared_shortfall():
    found = weights(-STATES)
    assert (found[:-1] == 1).all()
    assert found[-1] == pytest.approx((8 * 0.7 / 200) ** 2, rel=0.01)


def test_a_cliff_keeps_its_weight():
    assert (weights(-np.ones(len(STATES))) == 1).all()
    assert (weights(-STATES, terminated=True) == 1).all()
