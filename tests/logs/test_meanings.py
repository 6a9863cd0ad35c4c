"""A table must give the task that it recorded: its sensors, their order, and its kind of ends."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tank  # noqa: F401  (registers Tank-v0)

from slstd_agents import FittedQ, Transitions, load, prediction

PAIRED = {"error": [0.5, 0.2], "v": [1, 3], "action": [0, 1], "next_error": [0.2, 0.1]}


@pytest.mark.parametrize(("role", "sign"), [("cost", -1), ("reward", 1)])
def test_a_sensor_that_is_the_score_stays_in_the_state(role, sign):
    log = Transitions.from_frame(PAIRED | {"next_v": [3, 2]}, **{role: "error"})
    assert log.observations.tolist() == [[0.5, 1], [0.2, 3]]
    assert log.next_observations.tolist() == [[0.2, 3], [0.1, 2]]
    assert log.rewards.tolist() == [sign * 0.5, sign * 0.2]


def test_so_does_one_of_the_state_columns_in_a_log_with_no_next_state():
    table = {"obs_0": [1, 2, 4], "obs_1": [7, 5, 6], "u": [0, 1, 0]}
    log = Transitions.from_frame(table, cost="obs_0", episode=False, step=False)
    assert (log.observations.tolist(), log.rewards.tolist()) == ([[1, 7], [2, 5]], [-1, -2])


def test_with_no_next_state_a_score_that_holds_state_is_asked_about():
    push = np.random.default_rng(0).choice([-1, 1], 300)
    v = np.sin(np.cumsum(push) / 5)
    table, order = {"v": v, "u": push}, {"episode": False, "step": False}
    drifting = table | {"error": np.cumsum(v)}
    with pytest.raises(ValueError, match="Is 'error' also a sensor"):
        Transitions.from_frame(drifting, cost="error", **order)
    log = Transitions.from_frame(drifting, cost="error", observations=["error", "v"], **order)
    assert log.observations.shape == (299, 2)
    for effort in (v**2 + 0.1 * push, np.ones(300), np.random.default_rng(1).random(300)):
        log = Transitions.from_frame(table | {"effort": effort}, cost="effort", **order)
        assert log.observation_names == ("v",)


def test_a_plain_cost_is_no_sensor_even_beside_its_next_value():
    table = PAIRED | {"cost": [1, 2], "next_cost": [2, 3], "next_v": [3, 2]}
    assert Transitions.from_frame(table, cost="cost").observation_names == ("error", "v")


def with_lone_done(log, form):
    table = log.to_frame()
    table["done"] = table.pop("terminated") | table.pop("truncated")
    if form == "no next state":
        return table.drop(columns=table.filter(like="next_").columns)
    if form != "counted":
        table = table.drop(columns=["episode", "step"])
    return table.sample(frac=1, random_state=0) if form == "shuffled" else table


FORMS = ["counted", "in order", "shuffled", "no next state"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("env_id", ["Tank-v0", "Pendulum-v1", "CliffWalking-v1"])
def test_a_lone_done_that_marks_time_limits_is_asked_about(env_id, form):
    log = Transitions.collect(gym.make(env_id, max_episode_steps=25), episodes=60, seed=0)
    table = with_lone_done(log, form)
    with pytest.raises(ValueError, match="terminal states or time limits"):
        Transitions.from_frame(table)
    assert not Transitions.from_frame(table, truncated="done").terminated.any()
    assert Transitions.from_frame(table, terminated="done").terminated.sum() == 60


def test_so_is_one_in_recordings_that_were_cut_and_joined():
    log = Transitions.collect(gym.make("Tank-v0"), episodes=9, seed=0)
    table = with_lone_done(log, "in order").drop(range(70, 80))
    with pytest.raises(ValueError, match="7 of 8 episodes end after 20 steps"):
        Transitions.from_frame(table)


@pytest.mark.parametrize("form", FORMS)
def test_so_is_one_that_marks_both(form):
    log = Transitions.collect(gym.make("CartPole-v1", max_episode_steps=30), episodes=60, seed=0)
    with pytest.raises(ValueError, match="episodes end after 30 steps"):
        Transitions.from_frame(with_lone_done(log, form))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("episodes", [1, 2, 5])
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CliffWalking-v1", "MountainCar-v0"])
def test_so_is_one_in_a_log_of_few_episodes(env_id, episodes, form):
    log = Transitions.collect(gym.make(env_id, max_episode_steps=200), episodes=episodes, seed=0)
    with pytest.raises(ValueError, match="terminal states or time limits"):
        Transitions.from_frame(with_lone_done(log, form))


def test_so_is_one_that_ends_a_single_settling_episode():
    x = 0.95 ** np.arange(101)
    table = {"x": x[:-1], "next_x": x[1:], "u": 0, "reward": -x[1:], "done": np.arange(100) == 99}
    with pytest.raises(ValueError, match="terminal states or time limits"):
        Transitions.from_frame(pd.DataFrame(table))


@pytest.mark.parametrize(
    "episodes",
    [
        [np.zeros(9)],
        [np.zeros(3), np.zeros(5)],
        [1.3 ** np.arange(31)],
        [np.arange(5), -np.arange(5)],
    ],
    ids=["eight rows", "short and unequal", "running away", "two that run away"],
)
def test_so_is_one_in_a_log_too_small_to_tell(episodes):
    table = pd.concat(
        pd.DataFrame({"x": x[:-1], "next_x": x[1:], "done": np.arange(2, len(x) + 1) == len(x)})
        for x in episodes
    ).assign(u=0, reward=1.0)
    with pytest.raises(ValueError, match="terminal states or time limits"):
        Transitions.from_frame(table)
    assert Transitions.from_frame(table, truncated="done").truncated.sum() == len(episodes)


def test_so_is_one_in_a_sample_of_a_log_s_rows():
    log = Transitions.collect(gym.make("CartPole-v1", max_episode_steps=25), episodes=300, seed=0)
    with pytest.raises(ValueError, match="terminal states or time limits"):
        Transitions.from_frame(with_lone_done(log, "shuffled").iloc[:1500])


@pytest.mark.parametrize("form", FORMS[:3])
@pytest.mark.parametrize(("env_id", "episodes"), [("Blackjack-v1", 2), ("CartPole-v1", 5)])
def test_a_few_plain_terminal_states_are_read(env_id, episodes, form):
    log = Transitions.collect(gym.make(env_id), episodes=episodes, seed=0)
    assert Transitions.from_frame(with_lone_done(log, form)).terminated.sum() == episodes


def test_one_step_episodes_are_read():
    assert Transitions.from_frame(sensors(0).assign(done=True)).terminated.all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "slstd/InvertedPendulum-v0"]
)
def test_a_lone_done_that_marks_terminal_states_is_read(env_id, form):
    log = Transitions.collect(gym.make(env_id), episodes=100, seed=0)
    assert Transitions.from_frame(with_lone_done(log, form)).terminated.sum() == 100


@pytest.mark.parametrize("form", FORMS)
def test_episodes_of_one_length_may_end_in_a_terminal_state(form):
    env = gym.make("CliffWalking-v1")
    log = Transitions.collect(env, lambda s: {36: 0, 35: 2}.get(s, 1), episodes=30, seed=0)
    assert Transitions.from_frame(with_lone_done(log, form)).terminated.sum() == 30


def sensors(seed):
    x, y, z, push = np.random.default_rng(seed).uniform(-1, 1, (4, 200))
    states = {"x": x, "y": y, "z": z, "next_x": y, "next_y": z, "next_z": x}
    return pd.DataFrame(states | {"action": (push > 0) * 1, "reward": x * np.sign(push) + y})


@pytest.mark.parametrize("respell", [str, str.upper])
@pytest.mark.parametrize("is_agent", [True, False])
def test_a_later_log_is_matched_by_name(tmp_path, is_agent, respell):
    space, probes = gym.spaces.Box(-1, 1, (3,), float), sensors(2)[["x", "y", "z"]].to_numpy()

    def values(second):
        if is_agent:
            learner = FittedQ(space, gym.spaces.Discrete(2), gamma=0.5, seed=0)
        else:
            learner = prediction.LSTD(space, gamma=0.5, seed=0)
        learner.fit(Transitions.from_frame(sensors(0))).save(tmp_path / "saved.npz")
        learner = load(tmp_path / "saved.npz").fit(Transitions.from_frame(second))
        return learner.q_values(probes) if is_agent else learner.value(probes)

    table = sensors(1)
    moved = table[["y", "z", "x", *table.columns[3:]]].rename(columns=respell)
    assert np.array_equal(values(moved), values(table))


def test_columns_that_match_only_in_part_and_have_moved_are_refused():
    agent = FittedQ(gym.spaces.Box(-1, 1, (3,), float), gym.spaces.Discrete(2), seed=0)
    agent.fit(Transitions.from_frame(sensors(0)))
    renamed = sensors(1).rename(columns=lambda name: name.replace("z", "height"))
    agent.fit(Transitions.from_frame(renamed))
    with pytest.raises(ValueError, match="the earlier ones were"):
        agent.fit(Transitions.from_frame(renamed, observations=["y", "x", "height"]))
    assert agent.steps == 400


def test_a_later_log_s_action_columns_are_matched_by_name():
    table = {"x": 0, "next_x": 0, "valve": [0, 0, 1, 1], "fan": [0, 1, 0, 1], "done": True}
    table = pd.DataFrame(table | {"reward": [0, -1, 2, 1]})
    agent = FittedQ(gym.spaces.Discrete(1), gym.spaces.MultiDiscrete([2, 2]))
    for order in (["valve", "fan"], ["fan", "valve"]):
        agent.fit(Transitions.from_frame(table, action=order))
    assert agent.q_values(0) == pytest.approx([0, -1, 2, 1])


@pytest.mark.filterwarnings("ignore:the transitions have no data")
def test_a_later_log_s_text_actions_keep_their_numbers():
    def log(*actions):
        pay = [{"close": 0, "hold": 5, "open": 1}[action] for action in actions]
        return Transitions([0] * len(pay), list(actions), pay, [0] * len(pay), [True] * len(pay))

    agent = FittedQ(gym.spaces.Discrete(1), gym.spaces.Discrete(2)).fit(log("open", "close"))
    assert agent.fit(log("open", "open")).q_values(0) == pytest.approx([0, 1])
    with pytest.raises(ValueError, match="the earlier ones were"):
        agent.fit(log("hold", "open"))
