"""Which large rewards count in full."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slstd_agents.experience.batch import blank_batch
from slstd_agents.learners.wild_rewards import RewardCap

ONE_ACTION = np.array([1_000])


def costs(count, seed=0):
    """Steps at random places, each of which costs 1."""
    rows = blank_batch(count, 2)
    rows.observations[:] = rows.next_observations[:] = np.random.default_rng(seed).random(
        (count, 2)
    )
    rows.rewards[:] = -1
    return rows


def test_a_penalty_that_comes_twice_in_one_place_is_real():
    rows = costs(2_000)
    rows.rewards[[300, 1_500]] = -1e4
    assert RewardCap.of(rows).capped(rows).min() == -20
    rows.observations[300] = rows.next_observations[300] = rows.observations[1_500]
    assert RewardCap.of(rows).capped(rows).min() == -1e4


def test_a_glitch_that_lasts_a_few_steps_does_not_confirm_itself():
    rows = costs(2_000)
    rows.rewards[300:304], rows.observations[300:304], rows.next_observations[300:304] = 1e4, 2, 2
    assert RewardCap.of(rows).capped(rows).max() == 20


def test_a_shuffled_glitch_that_lasted_is_still_one():
    rows = costs(2_000)._replace(episodes=np.zeros(2_000, int), steps=np.arange(2_000))
    rows.rewards[300:310], rows.observations[300:310], rows.next_observations[300:310] = 1e4, 2, 2
    rows = rows.rows(np.random.default_rng(0).permutation(2_000))
    assert RewardCap.of(rows).capped(rows).max() == 20


def test_the_third_ending_that_pays_a_prize_counts_in_full():
    rows, ends = costs(2_000), [500, 1_000, 1_900]
    rows.rewards[ends], rows.terminated[ends] = 1e4, True
    assert RewardCap.new().add(rows, 0, ONE_ACTION)[ends].tolist() == [100, 100, 1e4]


@pytest.mark.parametrize(("visits", "times"), [([950, 50], 3), ([500, 500], 5), ([0, 1_000], 9)])
def test_a_penalty_that_keeps_to_a_rare_action_is_believed_sooner(visits, times):
    rows = costs(1_000)
    rows.rewards[100::100], rows.actions[100::100] = -1e4, 1
    rewards = RewardCap.new().add(rows, 0, np.array(visits))[100::100]
    assert rewards.tolist() == [-20] * (times - 1) + [-1e4] * (10 - times)


@pytest.mark.parametrize(("every", "is_real"), [(1_000, True), (6_000, False)])
def test_rare_glitches_never_add_up(every, is_real):
    rows = costs(200_000)
    rows.rewards[every::every] = -1e4
    assert RewardCap.new().add(rows, 0, ONE_ACTION).min() == (-1e4 if is_real else -20)


@pytest.mark.parametrize("sizes", [(1e4, -1e4), (-1e4, -1e7), (1e4, -1e4, 1e7, -1e7, 1e10, -1e10)])
def test_rewards_of_other_signs_and_sizes_do_not_wipe_out_the_evidence(sizes):
    rows, times = costs(3_000), 9 * len(sizes)
    rows.rewards[50::50][:times] = sizes * 9
    rewards = RewardCap.new().add(rows, 0, ONE_ACTION)[50::50][:times].reshape(9, -1)
    assert (np.abs(rewards[:8]) == 20).all() and tuple(rewards[8]) == sizes


def test_a_real_penalty_does_not_vouch_for_a_far_larger_glitch():
    rows = costs(2_000)
    rows.rewards[100::100], rows.rewards[150::500] = -1e4, -1e9
    rewards = RewardCap.new().add(rows, 0, ONE_ACTION)
    assert (rewards[900::100] == -1e4).all() and rewards.min() == -2e5


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 1_000), st.integers(0, 300), st.floats(-8, 8))
def test_neither_units_nor_how_rows_are_split_matter(seed, split, power):
    rng, rows, unit = np.random.default_rng(seed), costs(300, seed), 10**power
    rows.rewards[:], rows.terminated[:] = rng.standard_cauchy(300) ** 3, rng.random(300) < 0.05
    whole, cap = RewardCap.new().add(rows, 0, ONE_ACTION), RewardCap.new()
    rows.rewards[:] *= unit
    parts = (
        cap.add(rows.rows(slice(split)), 0, ONE_ACTION),
        cap.add(rows.rows(slice(split, None)), split, ONE_ACTION),
    )
    assert np.concatenate(parts) == pytest.approx(unit * whole)
