"""An export tells its caller when a reading lies far outside the training data."""

import numpy as np
import pytest
from exports import load_python, run_header
from gymnasium import spaces

from slstd_agents import SLSTDQ, FittedQ, Policy, Transitions, models

READINGS, TWO = spaces.Box(-np.inf, np.inf, (3,), np.float64), spaces.Discrete(2)
# The sensors go from 10 to 20, go from −1 to 1, and stay at 0.1.
SEEN = np.random.default_rng(0).uniform([10, -1, 0.1], [20, 1, 0.1], (601, 3))
COUNTS = {
    (15, 0, 0.1): 0,
    (24.5, -1.9, 0.1): 0,
    (25.5, 0, 0.1): 1,
    (4.5, 2.1, 0.1): 2,
    (15, 0, 0.1001): 1,
    (np.nan, -np.inf, 0): 3,
}


def fitted(agent_class, seen=SEEN):
    actions = np.arange(600) % 2
    log = Transitions(seen[:-1], actions, seen[:-1, 1] * actions, seen[1:], np.zeros(600, bool))
    agent = agent_class(READINGS, TWO, seed=0)
    agent.fit(log)
    return agent.greedy_policy()


def assert_counts(policy, folder, counts):
    for precision in ("double", "single"):
        assert run_header(policy, folder, list(counts), precision)[:, 0].tolist() == [
            *counts.values()
        ]
    assert list(map(load_python(policy, folder)["far_readings"], counts)) == [*counts.values()]


@pytest.mark.parametrize("agent_class", [FittedQ, SLSTDQ])
def test_readings_half_a_range_outside_it_are_counted(agent_class, tmp_path):
    assert_counts(fitted(agent_class), tmp_path, COUNTS)


def test_a_glitch_in_training_does_not_widen_the_range(tmp_path):
    seen = SEEN.copy()
    seen[300, 0] = 9999
    assert_counts(fitted(FittedQ, seen), tmp_path, COUNTS)


def test_the_range_is_of_raw_readings(tmp_path):
    policy = fitted(FittedQ)
    part = {"key": None, "mean": [100.0, 0.0, 0.0], "std": [2.0, 10.0, 1.0], "clip": 21.0}
    policy.notes["normalization"] = {"parts": [part], "is_last": True}
    assert_counts(policy, tmp_path, {(149, 19, 0.1): 0, (151, 19, 0.1): 1, (15, 21, 0.1): 2})


def test_a_range_that_was_not_recorded_is_not_made_up(tmp_path):
    policy = Policy(spaces.Box(-1, 1, (1,)), TWO, model=models.Linear(models.RBFGrid(2)), grid=3)
    assert run_header(policy, tmp_path, [[0.0]])[0, 0] == -1
    assert "was not recorded" in (tmp_path / "pilot.h").read_text()
    with pytest.raises(ValueError, match="was not recorded"):
        load_python(policy, tmp_path)["far_readings"]([0.0])
