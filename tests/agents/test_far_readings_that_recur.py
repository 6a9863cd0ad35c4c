"""A far reading that recurs is real and is learned from. Glitches beside it stay harmless."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces

from slstd_agents import AGENTS, ActorCritic, Planner, Transitions, models, prediction
from slstd_agents.experience.batch import blank_batch
from slstd_agents.learners.glitches import is_exposed, is_glitch, without_glitches
from slstd_agents.models import moments
from slstd_agents.spaces import ObservationCodec

LINE, TWO = spaces.Box(-np.inf, np.inf, (1,), float), spaces.Discrete(2)
OWN = models.Linear(lambda obs: [1.0, obs[0]])
either_way = pytest.mark.parametrize("way", ["observe", "fit"])


def noise(steps, seed=100):
    return np.random.default_rng(seed).normal(0, 0.01, steps + 1)


def contacts(steps, seed=100):
    return noise(steps, seed) + 10 * (np.random.default_rng([seed, 1]).random(steps + 1) < 0.02)


def log_of(x, rewards, actions=None):
    actions = np.zeros(len(x) - 1, int) if actions is None else actions
    ends = np.zeros(len(x) - 1, bool)
    return Transitions(x[:-1, None], actions, rewards, x[1:, None], ends)


def skipped(x, way, space=LINE):
    """The steps whose transitions the rule takes for glitches."""
    codec, rows = ObservationCodec(space), blank_batch(len(x) - 1, 1)
    rows.observations[:, 0], rows.next_observations[:, 0] = x[:-1], x[1:]
    rows.rewards[:], seen = np.arange(len(x) - 1), moments.new(codec.low, codec.high)
    if way == "fit":
        return np.setdiff1d(rows.rewards, without_glitches(seen, rows).rewards).tolist()
    moments.measure(seen, rows.observations[:300])
    found = []
    for row in range(len(x) - 1):
        found += [row] * bool(is_glitch(seen, rows, row))
        moments.record(seen, rows.observations[row])
    return found


@pytest.mark.parametrize(("events", "rows"), [(7, 14), (8, 0)])
def test_in_a_data_set_eight_events_all_count(events, rows):
    x = noise(3_000)
    x[1_000 : 1_000 + 100 * events : 100] += 10
    assert len(skipped(x, "fit")) == rows


def test_step_by_step_they_count_from_the_eighth():
    x = noise(3_000)
    x[1_000::100] += 10
    assert skipped(x, "observe") == [t + d for t in range(1_000, 1_700, 100) for d in (-1, 0)]


@either_way
def test_short_bursts_do_not_confirm_themselves(way):
    x = noise(3_000)
    x[1_000:1_010] = x[2_000:2_010] = x[2_500:2_510] = -9999
    assert len(skipped(x, way)) == 33


@either_way
def test_rare_glitches_never_add_up(way):
    x = noise(60_000)
    x[1_000::5_000] = -9999
    assert len(skipped(x, way)) == 24


@either_way
def test_glitches_of_different_sizes_do_not_confirm_each_other(way):
    x = noise(3_000)
    x[1_000:2_200:100] = 10.0 ** np.arange(1, 13)
    assert len(skipped(x, way)) == 24


@either_way
@pytest.mark.parametrize("every", [5, 50])
@pytest.mark.parametrize("hum", [0, 1])
def test_a_real_contact_does_not_let_a_glitch_in(way, every, hum):
    x = hum * noise(4_000)
    x[500::every] += 10
    x[[2_001, 3_001]] = 1e9, -1e3
    assert [row for row in skipped(x, way) if row > 1_000] == [2_000, 2_001, 3_000, 3_001]


def test_contacts_of_many_sizes_all_count():
    rng, x = np.random.default_rng(100), noise(10_000)
    x[rng.choice(10_000, 150)] += rng.exponential(10, 150)
    assert not skipped(x, "fit")


def test_a_long_move_after_a_rest_counts():
    assert not skipped(
        np.r_[noise(3_000) / 10, np.random.default_rng(0).uniform(-1, 1, 140)], "fit"
    )


@either_way
@pytest.mark.parametrize(
    ("low", "high", "rows"), [(-1, 11, 0), (-1, 5, 2), (-1, np.inf, 2), (-3.4e38, 3.4e38, 2)]
)
def test_a_reading_within_finite_bounds_is_never_skipped(way, low, high, rows):
    x = noise(1_000)
    x[500] = 10
    assert len(skipped(x, way, spaces.Box(low, high, (1,)))) == rows


@pytest.mark.parametrize("basis", [models.TileCoding(), models.RBFGrid(), models.Fourier()])
def test_a_bounded_basis_skips_nothing(basis):
    function = models.Linear(basis).bind(ObservationCodec(LINE), 2, np.random.default_rng(0))
    assert not is_exposed(function)


@pytest.mark.parametrize("way", ["observe", "fit", "short logs"])
def test_a_contact_reaches_a_policys_values(way):
    x, estimator = contacts(10_000), prediction.LSTD(LINE, model=OWN, gamma=0.9)
    rewards, length = -x[:-1], 10_000 if way == "fit" else 200
    x[5_001] = 1e9
    if way == "observe":
        for step, reward in enumerate(rewards):
            estimator.observe(x[step : step + 1], reward, x[step + 1 : step + 2], False)
    else:
        for start in range(0, 10_000, length):
            estimator.fit(log_of(x[start : start + length + 1], rewards[start : start + length]))
    later = 0.9 * rewards.mean() / (1 - 0.9)  # at this sample's rate of contacts
    assert estimator.value([[0.0], [10.0]]) == pytest.approx([later, later - 10], abs=0.2)


def test_passes_over_a_log_do_not_confirm_its_glitch():
    x, estimator = noise(1_000), prediction.LSTD(LINE, model=OWN, gamma=0.0)
    rewards = 100 * x[:-1]
    x[500] = 1e6
    for _ in range(10):
        estimator.fit(log_of(x, rewards), passes=2)
    assert estimator.value([0.01]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((name, OWN) for name in ("fitted-q", "lspi", "slstd-q")),
        ("fitted-q", models.Linear(models.TileCoding())),
    ],
)
def test_an_action_that_risks_a_contact_is_avoided(name, model):
    rng = np.random.default_rng(100)
    actions = rng.integers(2, size=6_000)
    hit = np.r_[False, (actions == 1) & (rng.random(6_000) < 0.04)]
    space = LINE if model is OWN else spaces.Box(-1, 11, (1,), float)
    agent = AGENTS[name](space, TWO, gamma=0.9, model=model, seed=0)
    agent.fit(log_of(noise(6_000) + 10 * hit, 0.1 * actions - 10 * hit[:-1], actions))
    assert agent.predict([0.0])[0] == 0
    # SLSTDQ forgets, so its values are off by a tenth or so even when no row is skipped.
    assert agent.q_values([10.0]).max() == pytest.approx(-10, rel=0.15)


@pytest.mark.parametrize("name", ["fitted-q", "slstd-q"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_shuffling_does_not_turn_a_burst_into_many_events(name, is_shuffled):
    rng = np.random.default_rng(100)
    x, actions = rng.uniform(-1, 1, 3_001), rng.integers(2, size=3_000)
    rewards = x[:-1] * (2 * actions - 1)
    x[1_000:1_012] = x[[200, 1_500, 2_000, 2_500]] = 1e6
    log = log_of(x, rewards, actions)
    agent = AGENTS[name](LINE, TWO, gamma=0.5, model=OWN, seed=0)
    agent.fit(log[rng.permutation(3_000)] if is_shuffled else log)
    assert agent.q_values([0.5]) == pytest.approx([0, 1], abs=0.2)


def controlled(x):
    controls = np.random.default_rng(0).uniform(-1, 1, (len(x) - 1, 1))
    return log_of(x, -np.abs(controls[:, 0]), controls)


def test_the_actor_critic_skips_only_the_glitch():
    x, agent = contacts(2_000), ActorCritic(LINE, spaces.Box(-1, 1, (1,)), seed=0)
    x[1_001] = 1e9
    assert agent.fit(controlled(x)).diagnostics["wild_transitions"] == 2


@pytest.mark.usefixtures("short_fits")
def test_the_planner_keeps_the_contacts():
    x, agent = contacts(1_000), Planner(LINE, spaces.Box(-1, 1, (1,)), seed=0)
    x[501] = 1e9
    assert agent.fit(controlled(x)).greedy_policy().reading_range[1] == pytest.approx(10, abs=0.1)


def test_clean_readings_all_count_even_if_the_first_two_are_nearly_equal():
    rng, model = np.random.default_rng(0), models.Linear(lambda obs: [1.0, obs[0]])
    for _ in range(20):
        estimator = prediction.LSTD(spaces.Box(-np.inf, np.inf, (1,)), model=model, gamma=0.5)
        x = rng.normal(size=(301, 1))
        x[1] = x[0] + 10 ** rng.uniform(-4, -1)
        for obs, next_obs in itertools.pairwise(x):
            estimator.observe(obs, 1.0, next_obs, False)
        assert estimator.diagnostics["guarded_updates"] == 0
