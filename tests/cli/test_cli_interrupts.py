"""Real signals, sent to the whole process group as a terminal sends them."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import pytest
import tank

from slstd_agents import load
from slstd_agents.harness.studies import compare
from slstd_agents.harness.training import train

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


def stopped(folder, line, is_ready, number):
    """Start a command, signal it once `is_ready()`, and return its status and what it printed."""
    shutil.copy(tank.__file__, folder)
    process = subprocess.Popen(
        [sys.executable, "-m", "slstd_agents", *line.split()],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A background job, as CI may be, inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + 300
        while not is_ready():
            assert process.poll() is None, process.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        os.killpg(process.pid, number)
        printed = process.communicate(timeout=120)[0]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, printed


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_its_work_and_goes_on(tmp_path, number):
    line = "train tank:Tank-v0 --steps 1e9 --eval-every 250 --eval-episodes 1 --out run"
    line += " --env-arg mark_at=700"
    status, printed = stopped(tmp_path, line, lambda: any(tmp_path.glob("running-*")), number)
    assert status == 130 and "--resume" in printed and "Traceback" not in printed
    out = tmp_path / "run"
    reached = load(out / "agent.npz").steps
    assert reached >= 699 and (out / "curve.png").exists() and (out / "best_policy.npz").exists()

    before = pd.read_csv(out / "curve.csv")
    run = train("tank:Tank-v0", steps=reached + 300, out=out, resume=True, progress=False)
    after = pd.read_csv(out / "curve.csv")
    assert run.agent.steps == after.steps.iloc[-1] == reached + 300
    assert after[: len(before)].equals(before) and after.steps.is_unique


def test_a_stopped_study_keeps_its_runs_and_goes_on(tmp_path):
    line = "compare tank:Tank-v0 fitted-q --seeds 5000 --steps 300 --jobs 2 --out study"
    runs = tmp_path / "study/runs"
    status, printed = stopped(
        tmp_path, line, lambda: len(list(runs.glob("[!.]*"))) >= 20, signal.SIGINT
    )
    assert status == 130 and "Stopped" in printed
    assert "Traceback" not in printed and "Warning" not in printed
    finished = {path: path.stat().st_mtime_ns for path in runs.iterdir()}
    seeds = set(pd.read_csv(tmp_path / "study/results.csv").seed)
    assert len(seeds) == len(finished) >= 20

    wanted = [min(seeds), 4999]
    again = compare("tank:Tank-v0", ["fitted-q"], seeds=wanted, steps=300, out=tmp_path / "study")
    assert again.seeds["fitted-q"] == sorted({*seeds, 4999})
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())


def test_workers_that_are_still_starting_stop_quietly(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\n"
        "if 'popen_loky' in ' '.join(sys.orig_argv):\n"
        "    open('starting', 'w').close()\n"
        "    time.sleep(60)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    line = "compare tank:Tank-v0 fitted-q --steps 10 --jobs 2"
    status, printed = stopped(tmp_path, line, (tmp_path / "starting").exists, signal.SIGINT)
    assert status == 130 and "Stopped" in printed and "Traceback" not in printed
