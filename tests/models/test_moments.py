"""The observations' moments, beside NumPy's for the readings that should count."""

import numpy as np
import pytest

from slstd_agents.models import moments


def summary(first, later=()):
    state = moments.new(*np.outer([-np.inf, np.inf], np.ones(first.shape[1])))
    moments.measure(state, first)
    for count, row in enumerate(later):
        moments.record(state, row)
        if count % 50 == 0:
            moments.summarize(state)
    return np.array(moments.summarize(state))


def exact(rows):
    return np.array([rows.mean(axis=0), rows.std(axis=0), rows.min(axis=0), rows.max(axis=0)])


@pytest.mark.parametrize("seed", range(8))
def test_wild_readings_are_left_out_wherever_they_come(seed):
    rng = np.random.default_rng(seed)
    clean = rng.normal(rng.normal(0, 100, 3), 10 ** rng.uniform(-3, 3, 3), (600, 3))
    wild = clean[:5] + clean.std(axis=0) * rng.choice([-1, 1], (5, 3)) * 10 ** rng.uniform(2, 9)
    rows = np.insert(clean, [0, *rng.integers(600, size=4)], wild, axis=0)
    assert np.allclose(summary(rows), exact(clean))
    assert np.allclose(summary(rows[:100], rows[100:]), exact(clean))


def test_a_second_common_regime_counts():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 1)) + 1e3 * (np.arange(1000)[:, None] // 100 % 5 == 4)
    assert np.allclose(summary(rows), exact(rows))
    assert np.allclose(summary(rows[:300], rows[300:]), exact(rows))


def test_a_lasting_shift_is_followed():
    before, after = np.random.default_rng(0).normal(size=(2, 2500, 1))
    assert np.allclose(summary(before, after + 1e4), exact(after + 1e4))


def test_a_sensor_that_seldom_moves_counts_when_it_does():
    rows = np.zeros((500, 1))
    rows[[200, 300]] = 1.0
    assert np.allclose(summary(rows), exact(rows))
    assert np.allclose(summary(rows[:100], rows[100:]), exact(rows))
