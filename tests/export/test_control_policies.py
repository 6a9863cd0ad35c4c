"""Exports of `ActorPolicy` and `PlannedPolicy` take the policy's own actions."""

import subprocess

import numpy as np
import pytest
from exports import GCC, assert_has_no_doubles, load_python, random_rows, run_header
from gymnasium import spaces
from samples import MIXED, MODELS, taught

from slstd_agents import ActorCritic, Planner
from slstd_agents.agents import ActorPolicy, PlannedPolicy
from slstd_agents.export import export_policy
from slstd_agents.learners.planning.identities import find_identities
from slstd_agents.learners.planning.network import Network, new_law
from slstd_agents.learners.planning.search import Plan, search_offsets
from slstd_agents.learners.planning.solving import unsolved

READINGS = spaces.Box(-1, 1, (2,), np.float64)
VOLTS = spaces.Box(-12, 12, (1,), np.float64)
ACTION_SPACES = {
    "one": VOLTS,
    "scalar": spaces.Box(0, 1, (), np.float32),
    "uneven": spaces.Box(np.array([[900, 0, 3.0]]), np.array([[1500, 0.5, 3.0]]), dtype=np.float64),
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([2, 2]),
}


def random_actor(model, action_space):
    policy, rng = ActorPolicy(MIXED, action_space, model=model), np.random.default_rng(0)
    policy.function.calibrate(random_rows(policy, 20, rng), rng)
    policy._theta[:] = rng.normal(0, 0.3, policy.function.size)
    return policy


def random_plan(kind, action_space, observation_space=READINGS):
    """`kind` is "law", "network", "search" or "search with endings"."""
    policy, rng = PlannedPolicy(observation_space, action_space), np.random.default_rng(0)
    sensors, outputs = policy.observation_codec.size, policy.outputs

    def filled(part):
        if not isinstance(part, Network):
            return part
        for array, size in ((part.center, 0.2), (part.readout, 0.04), (part.readout_bias, 0.1)):
            array[:] = rng.normal(0, size, array.shape)
        part.gain[:], part.low[:], part.high[:] = rng.uniform(0.5, 2, len(part.gain)), -1.5, 1.2
        return part

    blank = unsolved(sensors, outputs.size, outputs.is_discrete, rng)
    world = blank.world._make(map(filled, blank.world))
    world = world._replace(can_end="endings" in kind, unknown_reward=-0.7)
    world.low[:], world.high[:] = -2, 3
    actor, offsets = filled(blank.actor), search_offsets(outputs.size, outputs.is_discrete, rng)[:3]
    if kind == "law":
        gains, bias = rng.normal(0, 0.4, (outputs.size, sensors)), rng.normal(0, 0.1, outputs.size)
        actor = new_law(gains, bias)
    if "search" not in kind:
        offsets = offsets[:0]
    center, gain = rng.normal(0, 0.3, sensors), rng.uniform(0.5, 2, sensors)
    plan = Plan(center, gain, actor, offsets, world, filled(blank.critic), 0.9, margin=0.01)
    policy._adopt(plan, (-np.ones(sensors), np.ones(sensors)))
    return policy


def assert_exports_match(policy, folder, *, has_networks=False, searches=False):
    """A planner's networks run in single precision, so a search may break a near tie otherwise."""
    rows = random_rows(policy, 300, np.random.default_rng(1))
    observations = list(map(policy.observation_codec.decode, rows))
    expected = np.array(list(map(policy, observations)), float)
    flat, size = expected.reshape(len(rows), -1), np.abs(expected).max(axis=0).ravel()
    assert len(np.unique(flat, axis=0)) > 1
    tolerances = {"double": 1e-4 if has_networks or searches else 1e-7, "single": 1e-4}
    for precision, tolerance in tolerances.items():
        _, status, actions = np.split(run_header(policy, folder, rows, precision), [1, 2], axis=1)
        assert (status >= 0).all()
        agree = (np.abs(actions - flat) <= tolerance * size).all(axis=1)
        assert agree.mean() >= (0.99 if searches else 1.0)
    assert_has_no_doubles(folder / "pilot.h")

    some = 5 if searches else len(rows)
    actions = np.array(list(map(load_python(policy, folder)["act"], observations[:some])))
    assert actions.shape == expected[:some].shape
    assert (np.abs(actions.reshape(some, -1) - flat[:some]) <= tolerances["double"] * size).all()


@pytest.mark.parametrize(
    ("model", "actions"), [("gaussian", "one"), ("raw", "uneven"), ("mlp", "scalar")]
)
def test_an_actor_exports(model, actions, tmp_path):
    assert_exports_match(random_actor(MODELS[model], ACTION_SPACES[actions]), tmp_path)


@pytest.mark.parametrize("actions", ACTION_SPACES)
def test_a_law_exports(actions, tmp_path):
    assert_exports_match(random_plan("law", ACTION_SPACES[actions], MIXED), tmp_path)


@pytest.mark.parametrize("actions", ["uneven", "discrete"])
def test_a_planners_network_exports(actions, tmp_path):
    assert_exports_match(
        random_plan("network", ACTION_SPACES[actions]), tmp_path, has_networks=True
    )


@pytest.mark.parametrize("kind", ["search", "search with endings"])
@pytest.mark.parametrize("actions", ["uneven", "discrete"])
def test_a_search_exports(kind, actions, tmp_path):
    assert_exports_match(random_plan(kind, ACTION_SPACES[actions]), tmp_path, searches=True)


def test_a_search_that_keeps_identities_exports(tmp_path):
    policy = random_plan("search", VOLTS)
    plan, angles = policy.plan, np.linspace(0, 6, 100)
    circle = np.array([np.cos(angles), np.sin(angles)], np.float32)
    rows = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    before = policy.predict(rows)[0]
    world = plan.world._replace(identities=find_identities(circle, np.ones((2, 1))))
    policy._adopt(plan._replace(world=world), policy.reading_range)
    assert (policy.predict(rows)[0] != before).mean() > 0.05
    assert_exports_match(policy, tmp_path, searches=True)


@pytest.mark.parametrize(("agent_class", "steps"), [(ActorCritic, 400), (Planner, 60)])
@pytest.mark.usefixtures("short_fits")
def test_an_agents_policy_exports_with_its_training_range(agent_class, steps, tmp_path):
    policy = taught(agent_class(READINGS, VOLTS, seed=0), steps).greedy_policy()
    assert_exports_match(policy, tmp_path, searches=agent_class is Planner)
    assert run_header(policy, tmp_path, [[1.5, -1.5], [2.1, 0], [-3, 3]])[:, 0].tolist() == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("agent_class", [ActorCritic, Planner])
def test_an_untrained_policy_knows_no_range(agent_class, tmp_path):
    policy = agent_class(READINGS, VOLTS, seed=0).greedy_policy()
    assert run_header(policy, tmp_path, [[0.5, 0.5]]).tolist() == [[-1, 0, 0]]


@pytest.mark.parametrize("precision", ["double", "single"])
def test_a_regulators_whole_header_is_under_four_kilobytes(precision, tmp_path):
    random_plan("law", VOLTS).export(tmp_path / "servo.h", precision=precision)
    assert (tmp_path / "servo.h").stat().st_size < 4_000


@pytest.mark.parametrize(("actions", "c_type"), [("one", "double"), ("discrete", "int")])
def test_a_mask_or_a_bad_reading_gives_no_action(actions, c_type, tmp_path):
    policy = random_plan("law", ACTION_SPACES[actions])
    assert run_header(policy, tmp_path, [[np.nan, 0], [0, np.inf]])[:, 1:].tolist() == [[-1, 0]] * 2
    (tmp_path / "masked.c").write_text(
        '#include "pilot.h"\nint main(void) {\n'
        f"double obs[2] = {{0}}; unsigned char mask[3] = {{1, 1, 1}}; {c_type} action[1];\n"
        "return pilot_act(obs, mask, action) != -1; }\n"
    )
    subprocess.run([*GCC, "masked.c", "-o", "masked", "-lm"], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "masked", check=True)

    act = load_python(policy, tmp_path)["act"]
    with pytest.raises(ValueError, match="takes no mask"):
        act([0, 0], [1, 1, 1])
    with pytest.raises(ValueError, match="of obs cannot be"):
        act([0, np.nan])


def test_a_law_normalizes_as_the_training_env_did(tmp_path):
    policy = random_plan("law", VOLTS)
    part = {"key": None, "mean": [1.0, -2.0], "std": [0.5, 4.0], "clip": 1.0}
    policy.notes["normalization"] = {"parts": [part], "is_last": True}
    assert run_header(policy, tmp_path, [[9.0, 0.0]])[0, 2] == pytest.approx(policy([1.0, 0.5])[0])


def test_a_planner_must_be_frozen_first(tmp_path):
    with pytest.raises(TypeError, match=r"greedy_policy\(\)"):
        export_policy(Planner(READINGS, VOLTS), tmp_path / "a.h")
