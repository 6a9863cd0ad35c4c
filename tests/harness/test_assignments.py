import math
import re

import gymnasium as gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slstd_agents import AGENTS, models
from slstd_agents.harness.assignments import Call, parse_assignments, parse_value
from slstd_agents.harness.catalogue import build_agent, build_model

QUICK = settings(derandomize=True, deadline=None, max_examples=200)
SPACES = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-3", -3),
        ("10_000", 10_000),
        ("FALSE", False),
        ("none", None),
        ("-inf", -math.inf),
        ("4x4", "4x4"),
        ("a-b", "a-b"),
        ("1#2", "1#2"),
        ("maps/a.txt", "maps/a.txt"),
        ("'12'", "12"),
        ("[SF, FG]", ["SF", "FG"]),
        ("16,16", (16, 16)),
        ("{a: [1, true]}", {"a": [1, True]}),
        ("9**9**9**9", "9**9**9**9"),
        ("__import__('os').getcwd()", "__import__('os').getcwd()"),
        ("MLP((8, 8), tanh_output=true)", Call("MLP", ((8, 8),), {"tanh_output": True})),
    ],
)
def test_values(text, value):
    parsed = parse_value(text)
    assert parsed == value and type(parsed) is type(value)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a"], "expected KEY=VALUE"),
        (["=1"], "expected KEY=VALUE"),
        (["a="], "expected KEY=VALUE"),
        (["a=1", "a=2"], "a is given twice"),
        (["a=[1,"], "check its brackets"),
        (["a=" + "(" * 5000], "check its brackets"),
    ],
)
def test_malformed_assignments_are_refused(texts, message):
    with pytest.raises(ValueError, match=message):
        parse_assignments(texts)


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("Fourier", models.Linear(models.Fourier())),
        ("Linear(TileCoding(tiles=4))", models.Linear(models.TileCoding(tiles=4))),
        ("MLP(hidden=[8, 4])", models.MLP((8, 4))),
    ],
)
def test_models_by_name(text, model):
    assert build_model(parse_value(text)) == model


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("gamma=1.5", "gamma must be a number, at least 0 and at most 1; got 1.5"),
        ("warmup=soon", "warmup must be a whole number, not 'soon'"),
        ("seed=1", "QLearning has no setting 'seed'"),
        ("gama=1", "QLearning has no setting 'gama'. Did you mean 'gamma'?"),
        ("model=Fourier(ordr=2)", "Fourier has no setting 'ordr'. Did you mean 'order'?"),
        ("model=Fourier(MLP())", "order must be a whole number, not MLP("),
        ("model=Fourier(2", "there is no model 'Fourier(2'"),
        ("model=Table(size=2)", "Table has no setting 'size'. It has none."),
        ("model=Linear(MLP())", "features must be a basis"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        build_agent("q-learning", *SPACES, parse_assignments([assignment]), 0)


def test_only_models_can_be_called():
    for text in ("exec('1')", "Custom(print, [1])", "Linear(eval('1'))"):
        with pytest.raises(ValueError, match="there is no model"):
            build_model(parse_value(text))


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@QUICK
@given(PLAIN)
def test_plain_data_comes_back(value):
    assert parse_value(repr(value)) == value


UNREADABLE = "^expected KEY=VALUE|^cannot read"
NO_MODEL = r"^there is no model .*Choose from: .*Fourier"
PIECES = [*"()[]{},=-'\\#*.:013é\0", "1e999", "99999999999", "nan", "inf", "true", "lambda"]
PIECES += ["MLP", "Fourier", "RBFGrid", "Table", "Linear", "order", "hidden", "low", "width"]
TEXTS = st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
CALLS = st.builds(
    "{}({}{!r})".format,
    st.sampled_from(["MLP", "Fourier", "RBFGrid", "TileCoding", "Nystroem", "Linear"]),
    st.sampled_from(["", "low=", "high=", "width=", "hidden=", "order="]),
    PLAIN,
)


@QUICK
@given(st.sampled_from(["gamma", "learning_rate", "normalize", "warmup", "grid", "x"]), TEXTS)
def test_any_setting_gives_an_agent_or_a_message(key, text):
    builds_or_explains(key, text, rf"{key} (must|cannot) be|has no setting '{key}'|{NO_MODEL}")


@QUICK
@given(TEXTS | CALLS)
def test_any_model_gives_an_agent_or_a_message(text):
    setting = "(model|hidden|a hidden layer's width|low|high|width|order|points|tiles|count)"
    messages = [
        NO_MODEL,
        rf"^{setting} (must|has \d+ numbers; expected)",
        r"^\w+ has no setting '\w+'",
        r"^\w+\.__init__\(\) (takes|got multiple values|missing 1 required)",
        "is past the limit of",
        "^features must be a basis",
        "^a table needs discrete observations",
    ]
    builds_or_explains("model", text, "|".join(messages))


def builds_or_explains(key, text, message):
    try:
        agent = build_agent("q-learning", *SPACES, parse_assignments([f"{key}={text}"]), 0)
    except (ValueError, TypeError) as error:
        assert re.search(f"{UNREADABLE}|{message}", str(error), re.DOTALL)
    else:
        assert isinstance(agent, AGENTS["q-learning"])
