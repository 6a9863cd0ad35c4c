"""Every script loads, the quick examples run, and what the studies share gives the right values."""

import json
import pkgutil
import runpy
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import pytest
from scipy import stats
from shared.results import complete_results
from shared.variants import PATCHES, paired_difference, patched

SCRIPTS = Path(__file__).parents[2] / "scripts"
PROGRAMS = sorted([*SCRIPTS.glob("benchmarks/*.py"), *SCRIPTS.glob("studies/*.py")])
# Each script must find its imports with only its own folder on the path, as when it is run.
LOAD_EACH = """
import os, runpy, sys
path = sys.path[:]
for script in sys.argv[1:]:
    sys.path[:] = [os.path.dirname(script), *path]
    sys.modules.pop("shared", None)
    runpy.run_path(script)
"""


def test_every_benchmark_and_study_loads():
    pytest.importorskip("stable_baselines3")
    pytest.importorskip("distributed")
    guarded = [SCRIPTS / "examples" / name for name in ("dask_cluster.py", "study.py")]
    command = [sys.executable, "-P", "-c", LOAD_EACH, *PROGRAMS, *guarded]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["dqn_pendulum", "sb3_callbacks"])
def test_a_slow_examples_imports_exist(name):
    pytest.importorskip("stable_baselines3")
    lines = (SCRIPTS / "examples" / f"{name}.py").read_text().splitlines()
    exec("\n".join(line for line in lines if line.startswith(("import ", "from "))), {})


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("export", "Its export:"),
        ("prediction", "Measured:"),
        ("saving", "The same values: True"),
        ("training", "On fresh episodes:"),
    ],
)
def test_a_quick_example_runs(name, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(SCRIPTS / "examples" / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("variant", PATCHES)
def test_a_variant_changes_a_constant_that_exists(variant):
    name, value = PATCHES[variant]
    assert pkgutil.resolve_name(name) != value
    with patched(variant):
        assert pkgutil.resolve_name(name) == value


def test_finished_runs_are_kept_and_not_repeated(tmp_path):
    path, measured = tmp_path / "new" / "runs.jsonl", []

    def measure(run):
        measured.append(run)
        return 10 * run[1]

    complete_results(path, measure, [("a", 1)])
    assert complete_results(path, measure, [("a", 1), ("b", 2)]) == {("a", 1): 10, ("b", 2): 20}
    assert measured == [("a", 1), ("b", 2)]


def test_a_paired_difference_has_the_t_tests_interval():
    scores, baseline = [3, 9, 4, 20], [1, 10, 0, 13]
    mean, half_width = paired_difference(scores, baseline)
    interval = stats.ttest_rel(scores, baseline).confidence_interval()
    assert (mean - half_width, mean + half_width) == pytest.approx(tuple(interval))


def test_the_learning_report_censors_unsolved_runs(tmp_path, capsys):
    report = runpy.run_path(str(SCRIPTS / "benchmarks" / "learning.py"))["report"]
    solved_at = {"fitted-q": [1, 2, 3], "dqn": [10, 20, None], "ppo": [5, None, None]}
    with (tmp_path / "runs.jsonl").open("w") as file:
        for name, thousands in solved_at.items():
            for seed, when in enumerate(thousands):
                last = {"steps": 1_000 * (when or 50), "cpu_s": when or 50, "return": 0}
                run = {"solved": when and last, "curve": [last], "final_return": 500 if when else 9}
                print(json.dumps([seed, "CartPole-v1", name, run]), file=file)
    plot = tmp_path / "plot.png"
    report(
        Namespace(out=tmp_path, agents=solved_at, tasks=["CartPole-v1"], seeds=range(5), plot=plot)
    )
    table = capsys.readouterr().out
    assert "`fitted-q` | 3 of 3 | 2,000 (1,000 to 3,000) | 10.0× |" in table
    assert "`dqn` | 2 of 3 | 20,000 (10,000 to unsolved) |" in table
    assert "`ppo` | 1 of 3 | over 50,000 |" in table
    assert plot.read_bytes().startswith(b"\x89PNG")
