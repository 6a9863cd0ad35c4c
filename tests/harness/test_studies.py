import os
import subprocess
import sys
import time
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import tank
from scipy import stats
from threadpoolctl import threadpool_info

from slstd_agents import FittedQ
from slstd_agents.harness.comparison import Comparison, estimate
from slstd_agents.harness.parallel import Failure, run_all
from slstd_agents.harness.studies import compare

SMALL = {"steps": 300, "eval_every": 125, "eval_episodes": 2, "progress": False}

# The env exists in this script alone, and one entrant in a module that only the script can import.
SCRIPT = """
import sys
import gymnasium as gym
from helpers import Base, myopic
from slstd_agents.harness.studies import compare

class Own(Base):
    pass

gym.register("Own-v0", "__main__:Own", max_episode_steps=20)
agents = {"fitted-q": "fitted-q", "myopic": myopic}
options = dict(seeds=2, steps=300, eval_episodes=2, progress=False)
places = dict(one=dict(jobs=1), two=dict(jobs=2), dask=dict(scheduler=sys.argv[1]))
for out, where in places.items():
    results = compare("Own-v0", agents, out=out, **options, **where)
    assert not results.failures, results.failures
"""
HELPERS = """
from slstd_agents import FittedQ
Base = Tank

def myopic(*spaces, seed):
    return FittedQ(*spaces, gamma=0.5, seed=seed)
"""


def test_same_results_in_one_process_in_workers_and_on_dask(tmp_path):
    from distributed import LocalCluster

    (tmp_path / "study.py").write_text(SCRIPT)
    (tmp_path / "helpers.py").write_text(Path(tank.__file__).read_text() + HELPERS)
    with LocalCluster(
        host="127.0.0.1", n_workers=1, threads_per_worker=2, dashboard_address=None
    ) as cluster:
        command = [sys.executable, "study.py", cluster.scheduler_address]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    for name in ("results.csv", "summary.csv"):
        assert len({(tmp_path / out / name).read_text() for out in ("one", "two", "dask")}) == 1
    results = pd.read_csv(tmp_path / "dask/results.csv")
    assert len(results) == 2 * 2 * 10 and results.mean_return.nunique() > 4


def test_a_crash_or_an_error_costs_only_its_own_task():
    def work(number):
        if number == 1:
            os._exit(1)
        return 6 // (number - 3), {pool["num_threads"] for pool in threadpool_info()}

    results = dict(run_all(work, range(5), jobs=2, keep_going=True, progress=False))
    assert "crashed" in results.pop(1).message
    assert "ZeroDivisionError" in results.pop(3).message
    assert results == {0: (-2, {1}), 2: (-6, {1}), 4: (6, {1})}
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        list(run_all(work, [3], progress=False))


def test_leaving_the_loop_early_is_quiet(recwarn):
    results = run_all(time.sleep, [0, 9, 9, 9], jobs=2, progress=False)
    assert next(results) == (0, None)
    results.close()
    assert not recwarn


def test_failed_runs_are_reported_and_tried_again(tmp_path):
    calls = []

    def flaky(*spaces, seed):
        calls.append(seed)
        if calls.count(1) == 1 and seed == 1:
            raise OSError("the rig is offline")
        return FittedQ(*spaces, seed=seed)

    options = {"out": tmp_path, "seeds": [1, 2], "jobs": 1, **SMALL}
    first = compare("Tank-v0", {"flaky": flaky}, **options)
    assert first.seeds == {"flaky": [2]} and isinstance(first.failures["flaky", 1], Failure)
    assert "offline" in str(first) and "offline" in (tmp_path / "failures.txt").read_text()

    second = compare("Tank-v0", {"flaky": flaky, "named": "fitted-q"}, **options)
    assert calls.count(2) == 1 and not (tmp_path / "failures.txt").exists()
    assert np.array_equal(second.curves["flaky"][..., :2], second.curves["named"][..., :2])
    assert second.curves["named"][0, :, 0].tolist() == [125, 250, 300]


def test_a_study_is_not_mixed_with_another(tmp_path):
    options = {"out": tmp_path, "seeds": 1, **SMALL}
    compare("Tank-v0", ["fitted-q"], **options)
    before = (tmp_path / "results.csv").read_text()
    for change in ({"steps": 200}, {"env_args": {"inflow": 1}}, {"settings": {"gamma": 0.5}}):
        with pytest.raises(ValueError, match="was run with"):
            compare("Tank-v0", ["fitted-q"], **options | change)
    assert (tmp_path / "results.csv").read_text() == before
    (tmp_path / "study.json").unlink()
    with pytest.raises(FileExistsError):
        compare("Tank-v0", ["fitted-q"], **options)
    again = compare("Tank-v0", ["fitted-q"], **options | {"steps": 200}, overwrite=True)
    assert again.curves["fitted-q"][0, -1, 0] == 200


def test_peers_face_the_same_checks(tmp_path):
    options = SMALL | {"steps": 130, "eval_every": 50, "seeds": 1, "jobs": 1}
    first, second = (
        compare("CartPole-v1", ["dqn", "ppo"], out=tmp_path / name, **options) for name in "ab"
    )
    for peer in ("dqn", "ppo"):
        assert first.curves[peer][0, :, 0].tolist() == [50, 100, 130]
        assert np.array_equal(first.curves[peer][..., 1], second.curves[peer][..., 1])


@pytest.mark.parametrize("count", [5, 12, 30])
def test_estimate_against_scipy(count):
    values = np.random.default_rng(count).normal(size=count)

    def trimmed(sample, axis=-1):
        return stats.trim_mean(sample, 0.25, axis=axis)

    interval = stats.bootstrap((values,), trimmed, method="percentile").confidence_interval
    middle, *ends = estimate(values)
    assert middle == pytest.approx(trimmed(values))
    assert ends == pytest.approx(interval, abs=0.1 * (interval.high - interval.low))


def test_summary_and_labels_that_stay_text(tmp_path):
    label = r"=SUM(A1) $\bad{$ [/b]"
    returns = [(0, 10), (10, 4), (2, 20), (0, 0), (10, 1000)]
    runs = [
        {"agent": label, "seed": seed, "curve": [[5, early, 0.1], [10, late, 0.2]]}
        for seed, (early, late) in enumerate(returns)
    ]
    comparison = Comparison(label, 10, [label], runs, {})
    comparison.write(tmp_path)
    row = pd.read_csv(tmp_path / "summary.csv").iloc[0]
    assert row.agent == "'" + label and label in str(comparison)
    assert (row.final_iqm, row.average_iqm) == pytest.approx((34 / 3, 23 / 3))
    assert (row.solved, row.median_steps_to_solve) == (4, 10)
    assert iio.imread(tmp_path / "curves.png").ndim == 3


@pytest.mark.parametrize("address", ["127.0.0.1", "tcp://127.0.0.1:port", "tpc://127.0.0.1:port"])
def test_a_malformed_scheduler_address_is_named(address):
    with pytest.raises(ConnectionError, match="cannot reach a Dask scheduler"):
        list(run_all(abs, [1], scheduler=address, progress=False))
