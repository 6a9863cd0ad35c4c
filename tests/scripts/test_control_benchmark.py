"""The control benchmark runs, and its report gives the right figures."""

import json

import gymnasium as gym
import numpy as np
import pytest
from benchmarks import control
from shared.dm_control_tasks import make_dm_control
from shared.results import read_results


def test_a_short_run_is_checked_against_the_reference(tmp_path, capsys):
    chosen = f"--out {tmp_path} --agents fitted-q --tasks plant/Servo-v0 --seeds 0 --steps 300"
    for mode in ("run", "report"):
        control.main([mode, *chosen.split()])
    (result,) = read_results(tmp_path / "runs.jsonl").values()
    assert [check["steps"] for check in result["curve"]] == [250, 300]
    assert result["goal"] == 1.05 * result["reference"]
    assert "| `fitted-q` | 0 of 1 | over 300 |" in capsys.readouterr().out


def test_the_report_counts_from_the_first_check_that_reaches_the_goal(tmp_path, capsys):
    returns = {"planner": [-900, -150, -250, -150, -150, -150], "sac": [-900] * 5 + [-100]}
    with (tmp_path / "runs.jsonl").open("w") as file:
        for name, scores in returns.items():
            curve = [{"steps": 200 * k, "cpu_s": k, "return": x} for k, x in enumerate(scores, 1)]
            run = {"goal": -200, "curve": curve, "final_return": -140, "action_us": 30}
            print(json.dumps([100, "Pendulum-v1", name, None, run]), file=file)
    control.main(["report", "--out", str(tmp_path)])
    row = "`planner` | 1 of 1 | 400 (400 to 400) | 2 (2 to 2) | 3.0× | 75 % | -250 | -140 | 30 µs"
    assert row in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore")
def test_an_action_is_held_for_two_simulator_steps(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    pytest.importorskip("dm_control")
    pytest.importorskip("shimmy")
    env_id, action = "dm_control/cartpole-swingup-v0", np.array([0.7])
    held, plain = make_dm_control(env_id), gym.make(env_id)
    held.reset(seed=3), plain.reset(seed=3)
    first, second, both = plain.step(action), plain.step(action), held.step(action)
    np.testing.assert_array_equal(both[0], np.r_[second[0]["position"], second[0]["velocity"]])
    assert both[1] == first[1] + second[1]
