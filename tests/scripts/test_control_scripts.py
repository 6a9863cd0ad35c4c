"""The Cortex-M4 benchmark and the step response."""

import runpy
import shutil
from pathlib import Path

import pytest
from benchmarks import cortex_m4
from shared.plants import Servo

from slstd_agents import Planner

FRAMES = """\
00000010 00000040 00000000 FDE cie=00000000 pc=00008000..00008238
   LOC   CFA      r4    ra
00008004 r13+24   c-8   c-4
00008014 r13+840  c-8   c-4
000081f8 r13+24   c-8   c-4

00000054 0000001c 00000000 FDE cie=00000000 pc=00000000..00000070
   LOC   CFA      r4    ra
00000002 r13+64   c-8   c-4

00000104 0000000c 000000f4 FDE cie=000000f4 pc=00008374..00008550

00000184 00000018 00000174 FDE cie=00000174 pc=00008578..0000861a
   LOC   CFA      r4    ra
0000857a r13+8    c-8   c-4
"""


def test_the_stack_is_the_sum_of_the_linked_functions_deepest_frames():
    assert cortex_m4.stack_bound(FRAMES) == 840 + 8


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs gcc-arm-none-eabi")
def test_a_law_fits_in_four_kilobytes_and_emulates_doubles_only_if_it_has_them():
    policy = Planner(Servo().observation_space, Servo.action_space).greedy_policy()
    for precision in ("single", "double"):
        flash, _, _, emulates = cortex_m4.measure(policy, precision)
        assert flash < 4_000
        assert emulates == (precision == "double")


@pytest.mark.usefixtures("short_fits")
def test_planners_step_response_costs_no_more_than_the_classical_ones(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "examples" / "step_response.py"))
    lines = capsys.readouterr().out.splitlines()
    servo, lqr, heater, pi = (float(line.split()[-1]) for line in lines)
    assert servo < 1.05 * lqr
    assert heater < pi
    assert (tmp_path / "step_response.png").read_bytes().startswith(b"\x89PNG")
