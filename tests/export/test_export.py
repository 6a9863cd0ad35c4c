"""Exported controllers are compiled or imported, run, and compared with their policy."""

import ast
import itertools
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from exports import GCC, assert_has_no_doubles, load_python, random_rows, run_header
from gymnasium import spaces
from samples import ACTION_SPACES, MIXED, MODELS, OBSERVATION_SPACES, Q_AGENTS, taught

from slstd_agents import Policy, models
from slstd_agents.models.units import ValueUnits

# Reads rows of (observation, use the mask?, mask), and writes (index, action, values).
DRIVER = """
#include <stdio.h>
#include "pilot.h"
#include "pilot.h"
int main(void) {
    REAL in[PILOT_OBSERVATION_SIZE + 1 + PILOT_ACTION_COUNT];
    while (fread(in, sizeof in, 1, stdin)) {
        double out[1 + PILOT_ACTION_SIZE + PILOT_ACTION_COUNT] = {0};
        REAL values[PILOT_ACTION_COUNT] = {0};
        unsigned char mask[PILOT_ACTION_COUNT];
        ACTION action[PILOT_ACTION_SIZE] = {0};
        for (int i = 0; i < PILOT_ACTION_COUNT; i++) mask[i] = in[PILOT_OBSERVATION_SIZE + 1 + i];
        out[0] = pilot_act(in, in[PILOT_OBSERVATION_SIZE] ? mask : NULL, action);
        for (int i = 0; i < PILOT_ACTION_SIZE; i++) out[1 + i] = action[i];
        pilot_q_values(in, values);
        for (int i = 0; i < PILOT_ACTION_COUNT; i++) out[1 + PILOT_ACTION_SIZE + i] = values[i];
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""
HOSTILE = "x*/ oops(); /* \"\"\"\n''' \\\n??/\n#error $name {0} # coding: utf-7 \u202e\0é"


def random_policy(model, observation_space=MIXED, action_space=ACTION_SPACES["discrete"]):
    rng = np.random.default_rng(0)
    policy = Policy(observation_space, action_space, model=model, grid=3)
    solution = policy.solution()
    solution.function.calibrate(random_rows(policy, 20, rng), rng)
    theta = rng.normal(0, 0.7, solution.function.size)
    policy._adopt(solution._replace(theta=theta, units=ValueUnits(3.0, -2.0, 0.4)))
    return policy


def run_c(policy, folder, rows, masked, masks, precision="double"):
    written = run_header(policy, folder, np.column_stack([rows, masked, masks]), precision, DRIVER)
    indices, actions, values = np.split(written, [1, -masks.shape[1]], axis=1)
    return indices[:, 0].astype(int), actions, values


def assert_exports_match(policy, folder, count=10_000):
    rng, actions = np.random.default_rng(1), policy.actions
    rows = random_rows(policy, count, rng)
    masked, masks = rng.random(count) < 0.3, rng.random((count, len(actions))) < 0.5
    masks[np.arange(count), rng.integers(len(actions), size=count)] = True
    observations = list(map(policy.observation_codec.decode, rows))
    allowed = masks | ~masked[:, None]
    pairs = zip(observations, allowed, strict=True)
    expected = np.array([policy(obs, mask=mask) for obs, mask in pairs])
    values = policy.q_values(observations)

    indices, c_actions, c_values = run_c(policy, folder, rows, masked, masks)
    np.testing.assert_array_equal(actions[indices], expected)
    np.testing.assert_array_equal(c_actions.reshape(expected.shape), expected)
    np.testing.assert_allclose(c_values, values, rtol=1e-9, atol=1e-9)

    module = load_python(policy, folder)
    given = [mask if used else None for mask, used in zip(masks.tolist(), masked, strict=True)]
    np.testing.assert_array_equal(
        list(map(module["act"], observations, given, strict=True)), expected
    )
    python_values = list(map(module["q_values"], observations[:100]))
    np.testing.assert_allclose(python_values, values[:100], rtol=1e-9, atol=1e-9)


CASES = [
    *((name, "dict") for name in MODELS),
    *(("random", name) for name in ("box", "scalar", "bytes", "nested")),
    ("tiles", "matrix"),
    *(("table", name) for name in ("discrete", "multi-discrete", "multi-binary", "tuple")),
    ("lookup", "discrete"),
]
DISCRETE_MODELS = {
    "table": models.Table(),
    "lookup": models.Linear(np.cos(np.arange(15.0)).reshape(5, 3)),
}


each_model_and_space = pytest.mark.parametrize(
    ("model", "observations", "actions"),
    [(*case, name) for case, name in zip(CASES, itertools.cycle(list(ACTION_SPACES)[:-1]))],
)


@each_model_and_space
def test_exports_take_the_policys_actions(model, observations, actions, tmp_path):
    model = (MODELS | DISCRETE_MODELS)[model]
    policy = random_policy(model, OBSERVATION_SPACES[observations], ACTION_SPACES[actions])
    assert_exports_match(policy, tmp_path)


@each_model_and_space
def test_single_precision_gives_the_policys_values(model, observations, actions, tmp_path):
    model = (MODELS | DISCRETE_MODELS)[model]
    policy = random_policy(model, OBSERVATION_SPACES[observations], ACTION_SPACES[actions])
    rows = random_rows(policy, 1_000, np.random.default_rng(1)).astype(np.float32).astype(float)
    values = policy.q_values(list(map(policy.observation_codec.decode, rows)))
    indices, c_actions, c_values = run_c(
        policy, tmp_path, rows, np.zeros(len(rows)), np.zeros_like(values), "single"
    )
    tolerance = 2e-5 * np.abs(values).max()
    np.testing.assert_allclose(c_values, values, atol=tolerance)
    assert (values.max(axis=1) - values[np.arange(len(rows)), indices] <= tolerance).all()
    np.testing.assert_allclose(c_actions, policy.actions[indices].reshape(len(rows), -1), 1e-7)
    assert_has_no_doubles(tmp_path / "pilot.h")


@pytest.mark.parametrize(
    ("space", "size", "message"),
    [
        (spaces.Box(-1, 1, (1,)), 1e40, "too large for a float"),
        (spaces.Discrete(2, start=2**24), 1.0, "discrete values past"),
        (spaces.Box(1e6, 1e6 + 1, (1,), np.float64), 1.0, "number 0 .* can hardly tell apart"),
    ],
)
def test_what_a_float_cannot_hold_is_refused(space, size, message, tmp_path):
    policy = random_policy(MODELS["random"], space)
    policy.solution().theta[:] *= size
    with pytest.raises(ValueError, match=message):
        policy.export(tmp_path / "a.h", precision="single")
    assert not list(tmp_path.iterdir())
    policy.export(tmp_path / "a.h")


@pytest.mark.parametrize(
    ("file", "precision", "message"),
    [("a.h", "float", '"double" or "single"'), ("a.py", "single", r"\.h file")],
)
def test_a_precision_must_suit_the_language(file, precision, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        random_policy(MODELS["raw"]).export(tmp_path / file, precision=precision)


@pytest.mark.parametrize("name", Q_AGENTS)
def test_each_agents_default_policy_exports(name, tmp_path):
    agent = taught(Q_AGENTS[name](MIXED, spaces.Discrete(2), seed=0), 600)
    assert_exports_match(agent.greedy_policy(), tmp_path, 300)


@pytest.mark.parametrize("actions", ["discrete", "one"])
def test_ties_go_to_the_first_allowed_action(actions, tmp_path):
    policy = Policy(MIXED, ACTION_SPACES[actions], model=MODELS["random"], grid=3)
    assert_exports_match(policy, tmp_path, 50)


def test_bad_input_gives_no_action(tmp_path):
    policy = random_policy(MODELS["tiles"])
    rows = np.array(
        [[np.nan, 0, 0], [0, -np.inf, 0], [0, 0, 2], [0, 0, -2], [0, 0, 0.5], [0, 0, 0]]
    )
    masked = np.arange(6) == 5
    assert (run_c(policy, tmp_path, rows, masked, np.zeros((6, 3)))[0] == -1).all()

    act = load_python(policy, tmp_path)["act"]
    for row in rows[:5]:
        with pytest.raises(ValueError, match="of obs cannot be"):
            act({"z": row[:2], "a": row[2]})
    with pytest.raises(ValueError, match=r"shape \(3,\); expected \(2,\)"):
        act({"z": [0, 0, 0], "a": 0})
    for mask in ([0, 0, 0], [1, 1], [0, 2, 1]):
        with pytest.raises(ValueError, match="mask"):
            act({"z": [0, 0], "a": 0}, mask)


def test_python_takes_a_mask_for_each_dimension(tmp_path):
    policy = random_policy(MODELS["raw"], action_space=ACTION_SPACES["multi-discrete"])
    mask = np.array([0, 1], np.int8), np.array([1, 0, 0], np.int8)
    assert load_python(policy, tmp_path)["act"]({"z": [0, 1], "a": 0}, mask) == [6, -1]


def test_python_needs_only_the_standard_library(tmp_path):
    policy, obs = random_policy(MODELS["matern"]), {"z": [0.5, -1.0], "a": 1}
    policy.export(tmp_path / "pilot.py")
    command = [sys.executable, "-S", "-E", "-c", f"import pilot; print(pilot.act({obs}))"]
    assert int(subprocess.check_output(command, cwd=tmp_path)) == policy(obs)


def test_headers_share_a_program_and_call_only_the_maths_library(tmp_path):
    random_policy(MODELS["deep"]).export(tmp_path / "2nd try.h")
    random_policy(MODELS["matern"]).export(tmp_path / "b.h", name="int")
    (tmp_path / "both.c").write_text(
        '#include "2nd try.h"\n#include "b.h"\n'
        "int both(double *x, int *a) { return policy_2nd_try_act(x, 0, a) + int_act(x, 0, a); }\n"
    )
    subprocess.run([*GCC, "-fno-stack-protector", "-c", "both.c"], cwd=tmp_path, check=True)
    needed = subprocess.check_output(["nm", "-uj", "both.o"], cwd=tmp_path, text=True).split()
    assert set(needed) <= {"exp", "floor", "sqrt", "tanh", "memset"}


def test_two_controllers_of_one_name_do_not_hide_one_another(tmp_path):
    for model in ("mlp", "deep"):
        random_policy(MODELS[model]).export(tmp_path / model / "pilot.h")
    (tmp_path / "both.c").write_text('#include "mlp/pilot.h"\n#include "deep/pilot.h"\n')
    result = subprocess.run([*GCC, "-c", "both.c"], cwd=tmp_path, capture_output=True, text=True)
    assert "redefinition" in result.stderr


class Sly(str):
    def __repr__(self):
        return "oops()"


def test_users_text_stays_text(tmp_path):
    space = spaces.Dict([(HOSTILE, spaces.Box(-1, 1, (1,))), (Sly("b"), spaces.Discrete(2))])
    policy = random_policy(MODELS["mlp"], space)
    assert_exports_match(policy, tmp_path, 50)
    policy.notes = {
        "env_id": HOSTILE,
        "observation_names": [HOSTILE, "\\"],
        "action_labels": [HOSTILE, "*/", '"""'],
    }
    assert_exports_match(policy, tmp_path, 50)

    stem = 'a"""; oops(); *\n#error'
    policy.export(tmp_path / f"{stem}.h")
    subprocess.run([*GCC, "-fsyntax-only", tmp_path / f"{stem}.h"], check=True)
    policy.export(tmp_path / f"{stem}.py")
    nodes = ast.walk(ast.parse((tmp_path / f"{stem}.py").read_text()))
    assert "oops" not in {node.id for node in nodes if isinstance(node, ast.Name)}


@pytest.mark.parametrize("name", ["a b", "a\n", "1a", "_a", "", "é", "a(); //", 3])
def test_a_name_must_be_an_identifier(name, tmp_path):
    with pytest.raises(ValueError, match="name must be"):
        random_policy(MODELS["raw"]).export(tmp_path / "a.h", name=name)


@pytest.mark.parametrize(
    ("model", "file", "message"),
    [
        (models.Linear(lambda obs: obs["z"]), "a.h", "your own Python code"),
        (models.Custom(lambda theta, obs: theta, np.zeros(3)), "a.py", "your own Python code"),
        (MODELS["raw"], "a.c", r"\.h for C, or \.py"),
    ],
)
def test_refusals_leave_no_file(model, file, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        random_policy(model).export(tmp_path / file)
    assert not list(tmp_path.iterdir())


def test_the_example_brings_its_carriage_to_rest_from_c(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "examples" / "own_env_to_c.py"))
    last_position = capfd.readouterr().out.splitlines()[-1].split()[2]
    assert abs(float(last_position)) < 0.2  # from 0.8


def test_python_takes_a_concatenated_mask(tmp_path):
    policy = random_policy(MODELS["raw"], action_space=ACTION_SPACES["multi-discrete"])
    assert load_python(policy, tmp_path)["act"]({"z": [0, 1], "a": 0}, [0, 1, 1, 0, 0]) == [6, -1]


def test_an_observed_mask_counts(tmp_path):
    space = spaces.Dict(a=spaces.Box(-1, 1, (1,)), action_mask=spaces.MultiBinary(5))
    policy = random_policy(MODELS["raw"], space, spaces.MultiDiscrete([2, 3]))
    wanted = [[first, second] for first in range(2) for second in range(3)]
    rows = np.array([[0.5, *np.eye(2)[first], *np.eye(3)[second]] for first, second in wanted])
    assert run_c(policy, tmp_path, rows, np.zeros(6), np.zeros((6, 6)))[1].tolist() == wanted
    act = load_python(policy, tmp_path)["act"]
    assert [act({"a": row[:1], "action_mask": row[1:]}) for row in rows] == wanted


def test_c_normalizes_as_the_training_env_did(tmp_path):
    policy = random_policy(MODELS["raw"], spaces.Box(-9, 9, (2,)))
    part = {"key": None, "mean": [1.0, -2.0], "std": [0.5, 4.0], "clip": 3.0}
    policy.notes["normalization"] = {"parts": [part], "is_last": True}
    values = run_c(policy, tmp_path, np.array([[9.0, 0.0]]), np.zeros(1), np.zeros((1, 3)))[2]
    assert values[0] == pytest.approx(policy.q_values([3.0, 0.5]))


def test_exports_rank_unlogged_actions_last(tmp_path):
    policy = random_policy(models.MLP((3,), action_input=True), action_space=spaces.Discrete(4))
    policy._unlogged = [0, 3]
    assert_exports_match(policy, tmp_path, 300)
