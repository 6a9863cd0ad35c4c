"""A reward or cost may be arithmetic over columns, and nothing else."""

import numpy as np
import pandas as pd
import pytest

from slstd_agents.logs import Transitions

SP, PV, OP = np.array([[5.0, 5, 6, 6, 6], [1, 4, 8, 6.5, 2], [10, 13, 12, 20, 21]])
LOOP = {"time": range(5), "SP [degC]": SP, "PV [degC]": PV, "OP [%]": OP}
PAIRS = {"x": [1, 2, 4], "u": [0, 3, 5], "next_x": [2, 4, 7]}


def read(table=LOOP, **options):
    return Transitions.from_frame(table, action="OP", **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(SP - PV)**2", (SP - PV) ** 2),
        ("2*(sp-pv)^2 + 1", 2 * (SP - PV) ** 2 + 1),
        ("(SP − PV)² + OP²", (SP - PV) ** 2 + OP**2),
        ("-PV", -PV),
        ("abs(PV - 5)", abs(PV - 5)),
        ("PV*(SP + 1e-1)", PV * (SP + 0.1)),
        ("SQRT(PV) + exp(-PV) / log(OP)", PV**0.5 + np.exp(-PV) / np.log(OP)),
        ("max(0, PV - SP, 1) - min(OP, 12)", np.maximum(1, PV - SP) - np.minimum(OP, 12)),
        ("(PV > 3) + (PV >= 8) - (SP == 5)", [-1, 0, 2, 1, 0]),
        ("\"SP [degC]\" - `PV [degC]` + 'OP [%]' % 2", SP - PV + OP % 2),
    ],
)
def test_values(text, expected):
    assert read(reward=text).rewards == pytest.approx(np.array(expected[:-1]))
    log = read(cost=text)
    assert -log.rewards == pytest.approx(np.array(expected[:-1]))
    assert log.observation_names == ("SP [degC]", "PV [degC]")
    assert dict(log.reading)["cost"] == text


@pytest.mark.parametrize(
    ("text", "rewards"), [("diff(OP)", [3, -1, 8]), ("delta(2*OP) + SP", [11, 4, 22])]
)
def test_a_change_is_since_the_step_before_in_time(text, rewards):
    log = read(pd.DataFrame(LOOP)[::-1], reward=text)
    assert (log.rewards.tolist(), log.steps.tolist()) == (rewards, [0, 1, 2])
    assert log.actions.tolist() == [13, 12, 20]
    assert read(reward="diff(diff(OP))").rewards.tolist() == [-4, 9]


def test_no_change_reaches_into_another_episode():
    table = {"run": [0, 0, 0, 1, 1, 1], "k": [0, 1, 2] * 2, "x": 0, "OP": [1, 3, None, 50, 54, 0]}
    assert read(pd.DataFrame(table), reward="diff(OP)").rewards.tolist() == [2, 4]


def test_a_table_with_next_states():
    assert Transitions.from_frame(PAIRS, reward="next_x - x").rewards.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="`diff` needs the step before"):
        Transitions.from_frame(PAIRS, reward="diff(u)")
    counted = pd.DataFrame(PAIRS).assign(episode=0, step=range(3))[::-1]
    log = Transitions.from_frame(counted, reward="diff(u)")
    assert (log.rewards.tolist(), log.steps.tolist()) == ([2, 3], [1, 0])


def test_a_column_s_name_wins_and_is_still_matched_loosely():
    table = PAIRS | {"x - u": [7, 8, 9], "Net_gain ($/h)": [4, 5, 6], "x_2": [0, 0, 0]}
    options = {"observations": "x", "next_observations": "next_x"}
    for text, first in {"x - u": 7, "x-u": 1, "net-gain": 4, "net gain ($)": 4, "x**2": 1}.items():
        assert Transitions.from_frame(table, reward=text, **options).rewards[0] == first


def test_tags_with_dots_and_python_s_words_are_names():
    table = {"t": [0, 1], "TIC101.PV": [3, 4], "yield": [5, 6], "r": [1, 1], "reward": [2, 2]}
    log = read(table | {"OP": [0, 1]}, reward="TIC101.PV * yield - r + reward")
    assert (log.rewards.tolist(), log.observation_names) == ([16], ("TIC101.PV", "yield", "r"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(SP - PX)**2", "No column is called 'PX'.*'PV .degC.'"),
        ("PV*(typo)", "No column is called 'typo'"),
        ("PV.real + 1", "No column is called 'PV.real'"),
        ("(PV).real", "no arithmetic"),
        ("PV.sum()", "no arithmetic"),
        ("print(PV)", "no function 'print'"),
        ("1 + PV[0]", "no arithmetic"),
        ("[PV for PV in SP]", "no arithmetic"),
        ("SP - PV; 1", "no arithmetic"),
        ("SP - PV # + OP", "no arithmetic"),
        ("(SP - PV", "no arithmetic"),
        ("2(SP - PV)", "no arithmetic"),
        ("1j * PV", "no arithmetic"),
        ("PV << 2", "no arithmetic"),
        ("abs(SP, PV)", "abs takes one"),
        ("max(PV)", "two values or more"),
        ("1 < PV < 5", r"\(a < b\) \* \(b < c\)"),
        ("3", "names none"),
        ("PV + 9**9**9**9", "row 0: .* is inf"),
        ("PV + " + "9" * 400, "too large"),
        ("-" * 1_500 + "PV", "nested over"),
        ("(" * 300 + "PV" + ")" * 300, "nested over"),
        ("PV+" * 100_000, "characters"),
        ("1 / (PV - 8)", r"row 2: .* is inf, where PV \[degC\] is 8"),
        ("sqrt(SP - PV) > 1", "row 2: .* is nan"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        read(cost=text)
