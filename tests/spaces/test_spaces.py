"""Properties over random spaces, priors, units and save points, and the limits of size."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import MODELS, Q_AGENTS, random_steps, state

from slstd_agents import AGENTS, QLearning, load, models
from slstd_agents.spaces import ActionCodec, ObservationCodec, describe_space, rebuild_space
from slstd_agents.testing.case import Case, sample

seeded = settings(derandomize=True, deadline=None, database=None)
shapes = st.sampled_from([(), (1,), (2,), (2, 1)])
starts, counts = st.integers(-5, 5), st.integers(1, 3)
bounded_boxes = st.builds(
    lambda low, width, shape, dtype: spaces.Box(low, low + width, shape, dtype),
    starts,
    st.integers(0, 100),
    shapes,
    st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64]),
)
action_spaces = st.one_of(
    bounded_boxes,
    st.builds(spaces.Discrete, counts, start=starts),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 2, (1, 2)])),
    st.builds(lambda a, b, s: spaces.MultiDiscrete([a, b], start=[s, 0]), counts, counts, starts),
)
open_boxes = st.builds(spaces.Box, st.sampled_from([-np.inf, 0.0]), st.just(np.inf), shapes)
keys = st.one_of(st.text(max_size=2), st.integers(), st.tuples(st.integers(), st.just("a")))
observation_spaces = st.recursive(
    action_spaces | open_boxes | st.just(spaces.Box(0, 1, (2,), bool)),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(keys, parts, min_size=1, max_size=3).map(
            lambda d: spaces.Dict([*d.items()])
        )
    ),
    max_leaves=4,
)


@seeded
@given(observation_spaces)
def test_every_way_of_giving_observations_gives_the_same_rows(space):
    codec, seen = ObservationCodec(space), sample(space, 3)
    rows = np.zeros((3, codec.size))
    for row, obs in zip(rows, seen, strict=True):
        codec.writer(row, "obs")(obs)
        assert np.array_equal(codec.read(obs, "obs")[0], [row])
        assert np.array_equal(spaces.flatten(space, codec.decode(row)), spaces.flatten(space, obs))
    for batch in (seen, Case(None, space, None).batch(seen)):
        assert np.array_equal(codec.read(batch, "obs")[0], rows)


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"b": (0, 0)}, "obs must be a dict with keys ['a']; got ['b']"),
        ({"a": (0,)}, "obs['a'] must be a tuple of 2 parts; got 1 parts"),
        ({"a": 0}, "obs['a'] must be a tuple of 2 parts; got int"),
        ({"a": (0, 2)}, "obs['a'][1] must be in Discrete(2); got 2"),
    ],
)
def test_an_error_names_the_part_of_a_nested_observation(obs, message):
    codec = ObservationCodec(spaces.Dict(a=spaces.Tuple([spaces.Discrete(2)] * 2)))
    for take in (codec.writer(np.zeros(2), "obs"), lambda obs: codec.read(obs, "obs")):
        with pytest.raises(ValueError) as error:
            take(obs)
        assert str(error.value) == message


@seeded
@given(observation_spaces)
def test_a_space_comes_back_from_json(space):
    text = json.dumps(describe_space(space), allow_nan=False)
    rebuilt = rebuild_space(json.loads(text))
    assert rebuilt == space and repr(rebuilt) == repr(space)


@seeded
@given(action_spaces, st.sampled_from([None, 2, 7]))
def test_actions_are_distinct_in_the_space_and_nearest(space, grid):
    codec = ActionCodec(space, grid)
    actions = [codec.action(index) for index in range(codec.n)]
    assert all(map(space.contains, actions))
    assert list(map(codec.index, actions)) == list(range(codec.n))
    assert codec.indices(actions, "actions").tolist() == list(range(codec.n))
    for action in sample(space, 5):
        distances = np.abs(codec.table.astype(float) - action).reshape(codec.n, -1).sum(axis=1)
        assert distances[codec.index(action)] <= distances.min() + 0.2
        assert codec.index(action) == codec.indices([action], "actions")[0]


@settings(seeded, max_examples=60)
@given(
    name=st.sampled_from(list(Q_AGENTS)),
    observations=observation_spaces,
    actions=action_spaces,
    model=st.sampled_from([None, "random", "matern", "raw", "mlp"]),
    prior=st.sampled_from([1e-8, 1e-2, 1.0, 1e4]),
    unit=st.sampled_from([1e-9, -1.0, 1e9]),
    saves=st.sets(st.integers(0, 139), min_size=1, max_size=3),
)
def test_saving_anywhere_changes_nothing(
    name, observations, actions, model, prior, unit, saves, tmp_path_factory
):
    options = {"warmup": 25, "prior": prior, "ridge": 1 / prior, "capacity": 100}
    options = {k: v for k, v in options.items() if hasattr(AGENTS[name].settings_type, k)}
    small = None if ObservationCodec(observations).states else MODELS["gaussian"]
    if MODELS.get(model, small) is None:
        options = {}  # a table has no use for them
    options |= {"model": MODELS.get(model, small), "grid": 2, "seed": 3}
    agent, unbroken = (AGENTS[name](observations, actions, **options) for _ in range(2))
    path, rng = tmp_path_factory.getbasetemp() / "anywhere", np.random.default_rng(0)
    for step, (obs, action, reward, *rest) in enumerate(random_steps(agent, 140)):
        if step in saves:
            agent.save(path)
            agent = load(path)
        mask = None if step < 70 else np.maximum(rng.permutation(len(agent.actions)) < 1, step % 2)
        assert np.array_equal(agent.act(obs, mask=mask), unbroken.act(obs, mask=mask))
        for each in (agent, unbroken):
            each.observe(obs, action, unit * reward, *rest, next_mask=mask)
    assert state(agent) == state(unbroken)
    assert np.isfinite(agent.q_values(obs)).all()


@settings(seeded, max_examples=30)
@given(
    name=st.sampled_from(list(Q_AGENTS)),
    model=st.sampled_from(["random", "gaussian", "mlp", "fourier"]),
    powers=st.tuples(*[st.integers(-30, 30)] * 3),
)
def test_units_change_only_the_units_of_values(name, model, powers):
    """Powers of two round as 1 does, so nothing but a hidden constant can make a difference."""
    *scales, reward_unit = 2.0 ** np.array(powers)
    pair = spaces.Box(-np.inf, np.inf, (2,), np.float64), spaces.Discrete(2)
    plain, scaled = (AGENTS[name](*pair, model=MODELS[model], seed=0, warmup=40) for _ in range(2))
    for obs, action, reward, next_obs, *ends in random_steps(plain, 150):
        plain.observe(obs, action, reward, next_obs, *ends)
        scaled.observe(obs * scales, action, reward * reward_unit, next_obs * scales, *ends)
    values = scaled.q_values(obs * scales) / reward_unit
    assert values == pytest.approx(plain.q_values(obs), rel=1e-4)


def test_a_users_function_gets_whole_numbers_from_a_box_of_them():
    model = models.Linear(lambda obs: np.eye(3)[obs[0]])
    agent = QLearning(spaces.Box(0, 2, (1,), np.int64), spaces.Discrete(2), model=model)
    assert agent.q_values([2]).shape == (2,)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Text(5), spaces.Discrete(2), "TransformObservation"),
        (spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), spaces.Discrete(2), "not supported"),
        (spaces.Tuple([]), spaces.Discrete(2), "nothing in it"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), "TransformAction"),
        (spaces.Discrete(2), spaces.Box(-np.inf, np.inf), "finite bounds"),
        (4, 2, "Pass env.observation_space"),
    ],
)
def test_an_unsupported_space_is_refused_with_what_to_do(observations, actions, message):
    for agent_type in Q_AGENTS.values():
        with pytest.raises((TypeError, ValueError), match=message):
            agent_type(observations, actions)


def test_each_limit_is_stated_and_refused_under_a_memory_cap():
    script = Path(__file__).parents[2] / "scripts" / "benchmarks" / "limits.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
