import pickle
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from slstd_agents.logs import Transitions


def build(**changes):
    fields = {
        "observations": [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]],
        "actions": [0, 1, 0],
        "rewards": [1, 2, 3],
        "next_observations": [[6.0, 7.0], [8.0, 9.0], [10.0, 11.0]],
        "terminated": [0, 0, 1],
    }
    return Transitions(**fields | changes)


class Counter(gym.Env):
    """Counts up in one array that it changes in place. It never ends, unless given a length."""

    observation_space = spaces.Dict(
        {"count": spaces.Box(0, np.inf, (2,), np.float64), "parity": spaces.Discrete(2)}
    )
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, length=None):
        self.length = length
        self.state = {"count": np.zeros(2), "parity": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state["count"][:] = 0
        self.state["parity"] = 0
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state["count"] += 1
        self.state["parity"] ^= 1
        return self.state, float(action), self.state["count"][0] == self.length, False, {}


def test_the_data_is_a_frozen_copy():
    observations = np.ones((3, 2))
    log = build(observations=observations)
    observations[:] = 7
    assert (log.observations == 1).all()
    assert (log.rewards.dtype, log.terminated.dtype, log.truncated.any()) == (float, bool, False)
    for each in (log, log[[0, 1]], pickle.loads(pickle.dumps(log))):
        with pytest.raises(ValueError, match="read-only"):
            each.observations[0] = 0
    with pytest.raises(AttributeError, match="cannot be changed"):
        log.rewards = np.zeros(3)


@pytest.mark.parametrize("rows", [slice(None, None, 2), [0, -1], np.array([True, False, True])])
def test_selecting_rows(rows):
    log = build(weights=[4, 5, 6])[rows]
    assert (len(log), log.rewards.tolist(), log.weights.tolist()) == (2, [1, 3], [4, 6])
    assert log.next_observations.tolist() == [[6, 7], [10, 11]]
    assert "2 rows" in repr(log)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, np.nan, 3]}, "rewards, row 1: expected a finite number, got nan"),
        ({"rewards": [1, None, 3]}, "rewards, row 1: expected numbers, got None"),
        ({"rewards": [1, 2, "x"]}, "rewards, row 2: expected numbers, got 'x'"),
        ({"rewards": []}, "no transitions"),
        ({"rewards": 1.0}, "one row for each transition"),
        ({"rewards": np.ones((3, 2))}, "one number in a row"),
        ({"observations": [[0, 1], [2], [4, 5]]}, "observations, row 1: expected the shape"),
        ({"observations": np.ones((4, 2))}, "4 rows, expected 3.*from_episodes"),
        ({"observations": np.ones((3, 5))}, r"shape \[2\], but observations has \[5\]"),
        ({"observations": [{"a": 1}, {"b": 1}, {"a": 1}]}, "row 1: expected the same parts"),
        ({"observations": {"a": [1, np.inf, 2]}}, r"observations\['a'\], row 1"),
        ({"actions": [0, 1]}, "actions has 2 rows"),
        ({"terminated": [0, 2, 1]}, "terminated, row 1: expected true or false"),
        ({"next_masks": [[1, 0], [0, 0], [0, 0]]}, "next_masks, row 1: expected an action"),
        ({"weights": [1, 1, -1]}, "weights, row 2"),
        ({"episodes": [0, 0, 0]}, "steps must have one row for each"),
        ({"episodes": [0, -1, 0], "steps": [0, 1, 2]}, "episodes, row 1: expected a whole number"),
        ({"episodes": [0, 0, 0], "steps": [0, 1, 2.5]}, "steps, row 2: expected a whole number"),
        ({"episodes": [0, 0, 0], "steps": [0, 1]}, "steps has 2 rows"),
        ({"next_actions": np.ones((3, 2))}, "next_actions has rows of shape"),
    ],
)
def test_errors_name_the_field_the_row_and_the_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        build(**changes)


def test_episodes_and_steps_stay_with_their_rows():
    assert (build().episodes, build().steps) == (None, None)
    log = build(episodes=[4.0, 4.0, 2.0], steps=np.uint8([0, 1, 7]), actions=[50, -50, 50])
    log = log[[2, 0, 1, 1]].infer_task().transitions
    assert (log.episodes.tolist(), log.steps.tolist()) == ([2, 4, 4, 4], [7, 0, 1, 1])
    assert log.episodes.dtype == log.steps.dtype == np.int64
    assert not log.episodes.flags.writeable and not log.steps.flags.writeable


def test_lists_of_dicts_and_tuples_become_dicts_and_tuples_of_arrays():
    rows = [{"at": [i, -i], "parts": (i, [i + 0.5])} for i in range(3)]
    log = build(observations=rows, next_observations=rows)
    assert log.observations["at"].tolist() == [[0, 0], [1, -1], [2, -2]]
    assert log[1:].observations["parts"][1].tolist() == [[1.5], [2.5]]


def test_zipped_steps_are_rows_even_when_square():
    steps = [(np.array([1, 2]), 0, 0.0, np.array([3, 4]), False)] * 2
    assert Transitions(*zip(*steps, strict=True)).observations.tolist() == [[1, 2], [1, 2]]


def test_arranging_for_spaces():
    pairs = [(0, 1), (2, 3), (4, 5)]
    log = build(observations=pairs, next_observations=pairs)
    as_box = log.arranged_for(spaces.Box(0, 9, (2, 1)), spaces.Box(0, 1, (1,)))
    assert as_box.observations.tolist() == [[[0], [1]], [[2], [3]], [[4], [5]]]
    assert as_box.actions.shape == (3, 1)
    as_tuple = build().arranged_for(spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 9, (1,))]))
    assert [part.tolist() for part in as_tuple.observations] == [[0, 2, 4], [[1], [3], [5]]]
    with pytest.raises(ValueError, match=r"has 2 numbers in a row, but Box.* has 3"):
        log.arranged_for(spaces.Box(0, 1, (3,)))
    with pytest.raises(ValueError, match="needs a dict with its keys"):
        log.arranged_for(Counter.observation_space)


def test_episodes_never_join():
    first = {"observations": [0, 1, 2], "actions": [0, 1], "rewards": [5, 6]}
    first |= {"terminations": [0, 0], "truncations": [0, 1]}
    second = SimpleNamespace(observations=[10, 11], actions=[1], rewards=[7], terminations=[1])
    log = Transitions.from_episodes([first, second])
    assert (log.observations.tolist(), log.next_observations.tolist()) == ([0, 1, 10], [1, 2, 11])
    assert (log.terminated.tolist(), log.truncated.tolist()) == ([0, 0, 1], [0, 1, 0])
    assert (log.episodes.tolist(), log.steps.tolist()) == ([0, 0, 1], [0, 1, 0])
    with pytest.raises(ValueError, match="Episode 1: observations has 2 rows, expected 3"):
        Transitions.from_episodes([first, first | {"observations": [0, 1]}])
    with pytest.raises(ValueError, match="Episode 0: it ends at step 0"):
        Transitions.from_episodes([first | {"terminations": [1, 0]}])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "Taxi-v4", None])
def test_a_minari_data_set_matches_what_was_played(env_id, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    from slstd_agents.logs.nested import as_matrix, map_arrays

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gym.make(env_id) if env_id else Counter(4)
    played = [Transitions.collect(env, episodes=1, seed=seed) for seed in range(3)]
    buffers = [
        EpisodeBuffer(
            observations=map_arrays(
                lambda now, then: np.concatenate([now, then[-1:]]),
                log.observations,
                log.next_observations,
            ),
            actions=log.actions,
            rewards=list(log.rewards),
            terminations=list(log.terminated),
            truncations=list(log.truncated),
        )
        for log in played
    ]
    minari.create_dataset_from_buffers(
        "test/play-v0",
        buffers,
        observation_space=env.observation_space,
        action_space=env.action_space,
        data_format="arrow",
    )
    log = Transitions.from_episodes(minari.load_dataset("test/play-v0"))
    assert type(log.observations) is type(played[0].observations)
    for field in ("observations", "actions", "rewards", "next_observations", "terminated"):
        expected = np.concatenate([as_matrix(getattr(each, field)) for each in played])
        np.testing.assert_array_equal(as_matrix(getattr(log, field)), expected)


def test_collecting_from_an_env_that_reuses_its_observation():
    log = Transitions.collect(Counter(3), steps=5, seed=0)
    assert log.observations["count"][:, 0].tolist() == [0, 1, 2, 0, 1]
    assert log.next_observations["count"][:, 0].tolist() == [1, 2, 3, 1, 2]
    assert log.observations["parity"].tolist() == [0, 1, 0, 0, 1]
    assert log.terminated.tolist() == [0, 0, 1, 0, 0]
    assert log.rewards.tolist() == log.actions.tolist()
    assert (log.episodes.tolist(), log.steps.tolist()) == ([0, 0, 0, 1, 1], [0, 1, 2, 0, 1])


def test_collecting_needs_one_env():
    with pytest.raises(TypeError, match=r"one gymnasium\.Env"):
        Transitions.collect(gym.vector.SyncVectorEnv([Counter]), steps=1)


def test_an_endless_episode_is_truncated():
    log = Transitions.collect(Counter(), lambda _: 0, episodes=1)
    assert (len(log), log.truncated.sum(), log.truncated[-1]) == (10_000, 1, True)
    with pytest.raises(ValueError, match="steps=N or episodes=N"):
        Transitions.collect(Counter())


def test_collecting_with_predict():
    policy = SimpleNamespace(predict=lambda obs, deterministic: (np.array(obs["parity"]), None))
    assert Transitions.collect(Counter(3), policy, episodes=2).actions.tolist() == [0, 1, 0] * 2


def test_random_play_is_seeded_and_keeps_to_masks():
    env = gym.make("Taxi-v4")
    log, again, other = (Transitions.collect(env, steps=300, seed=np.int64(s)) for s in (1, 1, 2))
    assert log.actions.tolist() == again.actions.tolist() != other.actions.tolist()
    mask_of = env.unwrapped.action_mask
    assert all(mask_of(s)[a] for s, a in zip(log.observations, log.actions, strict=True))
    np.testing.assert_array_equal(log.next_masks, [mask_of(s) for s in log.next_observations])


def with_actions(actions, **extra):
    states = np.linspace(0, 1, len(actions))
    return Transitions(states, actions, states, states, np.zeros(len(actions)), **extra)


@pytest.mark.parametrize(
    ("actions", "space", "codes", "counts"),
    [
        ([1, -1, 0], spaces.Discrete(3, start=-1), [1, -1, 0], {-1: 4, 0: 4, 1: 4}),
        ([1, 2, 4], spaces.Discrete(4, start=1), [1, 2, 4], {1: 4, 2: 4, 3: 0, 4: 4}),
        ([50, -50, 0], spaces.Discrete(3), [2, 0, 1], {-50: 4, 0: 4, 50: 4}),
        ([0.5, 0.5, 0.0], spaces.Discrete(2), [1, 1, 0], {0: 4, 0.5: 8}),
        (["up", "down", "up"], spaces.Discrete(2), [1, 0, 1], {"down": 4, "up": 8}),
        ([[0, 1], [1, 3]], spaces.MultiDiscrete([2, 3], start=[0, 1]), [[0, 1], [1, 3]], {}),
    ],
)
def test_inferred_actions(actions, space, codes, counts):
    task = with_actions(actions * 4).infer_task()
    assert (task.action_space, task.action_counts) == (space, counts)
    assert task.transitions.actions.tolist() == codes * 4


def test_levels_are_reported_and_next_actions_follow_them():
    task = with_actions([50, -50, 0] * 2, next_actions=[0, 50, -50] * 2).infer_task()
    assert task.transitions.next_actions.tolist() == [1, 2, 0] * 2
    assert "0 = -50, 1 = 0, 2 = 50" in str(task)


def test_continuous_actions_get_a_box_and_masks_give_the_action_count():
    box = with_actions(np.linspace(-2, 2, 100)).infer_task().action_space
    assert box == spaces.Box(-2, 2, (1,), np.float64)
    masked = with_actions([1, 2], next_masks=np.ones((2, 5))).infer_task()
    assert masked.action_space == spaces.Discrete(5)


def test_state_codes_are_told_from_sensor_counts():
    cliff = Transitions.collect(gym.make("CliffWalking-v1"), steps=2_000, seed=0)
    assert isinstance(cliff.infer_task().observation_space, spaces.Discrete)
    assert cliff.infer_task("continuous").observation_space.shape == (1,)
    counts = np.random.default_rng(0).integers(4096, size=(2, 2_000))
    encoder = Transitions(counts[0], cliff.actions, cliff.rewards, counts[1], cliff.terminated)
    assert isinstance(encoder.infer_task().observation_space, spaces.Box)
    assert isinstance(encoder.infer_task("discrete").observation_space, spaces.Discrete)
    with pytest.raises(ValueError, match="whole numbers"):
        with_actions([0, 1, 0]).infer_task("discrete")


def test_pandas_is_not_imported_until_it_is_used():
    code = "import sys, slstd_agents.logs; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
