import itertools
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
from threadpoolctl import threadpool_info

from slstd_agents import FittedQ
from slstd_agents.harness.parallel import Failure, run_all
from slstd_agents.harness.studies import compare
from slstd_agents.harness.studies.comparison import Comparison, estimate

SMALL = {"steps": 300, "eval_every": 125, "eval_episodes": 2, "progress": False}

# The env exists in this script alone, and two entrants in a module that only the script can import.
SCRIPT = """
import sys
import gymnasium as gym
from helpers import Base, myopic
from slstd_agents.harness.studies import compare

class Own(Base):
    pass

gym.register("Own-v0", "__main__:Own", max_episode_steps=20)
agents = {"fitted-q": "fitted-q", "myopic": myopic, "own": "helpers:Myopic(horizon=2)"}
options = dict(seeds=2, steps=300, eval_episodes=2, progress=False)
places = dict(one=dict(jobs=1), two=dict(jobs=2), dask=dict(scheduler=sys.argv[1]))
for out, where in places.items():
    results = compare("Own-v0", agents, out=out, **options, **where)
    assert not results.failures, results.failures
"""
HELPERS = """
from slstd_agents import FittedQ
Base = Tank

class MyopicSettings(FittedQ.settings_type):
    horizon: int = 100

class Myopic(FittedQ, kind="myopic"):
    settings_type = MyopicSettings

    def __init__(self, *spaces, horizon=100, **settings):
        super().__init__(*spaces, gamma=1 - 1 / horizon, horizon=horizon, **settings)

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
    assert len(results) == 3 * 2 * 10 and results.mean_return.nunique() > 4
    returns = results.groupby("agent").mean_return.apply(list)
    assert returns["own"] == returns["myopic"] != returns["fitted-q"]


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


@pytest.mark.parametrize("value", [np.zeros(2), [np.float64(1)], float("nan"), print])
def test_an_env_argument_that_the_record_would_change_is_refused(tmp_path, value):
    with pytest.raises(TypeError, match="the env argument mark_at cannot be saved"):
        compare("Tank-v0", ["fitted-q"], env_args={"mark_at": value}, out=tmp_path, **SMALL)


def test_peers_face_the_same_checks(tmp_path):
    options = SMALL | {"steps": 130, "eval_every": 50, "seeds": 1, "jobs": 1}
    first, second = (
        compare("CartPole-v1", ["dqn", "ppo"], out=tmp_path / name, **options) for name in "ab"
    )
    for peer in ("dqn", "ppo"):
        assert first.curves[peer][0, :, 0].tolist() == [50, 100, 130]
        assert np.array_equal(first.curves[peer][..., 1], second.curves[peer][..., 1])


def test_the_estimate_drops_whole_quarters_and_one_value_has_no_interval():
    assert estimate(np.array([100.0, 1, 2, 3, 4, 10, -50]))[0] == 4
    assert estimate(np.array([1.0, 2, 9]))[0] == 4
    assert estimate(np.array([3.0])) == pytest.approx((3, np.nan, np.nan), nan_ok=True)
    assert estimate(np.full(5, 3.0)) == (3, 3, 3)


def test_the_interval_holds_95_per_cent_of_all_possible_resamples():
    values = np.random.default_rng(0).normal(size=7)
    resamples = values[list(itertools.product(range(7), repeat=7))]
    means = np.sort(resamples)[:, 1:-1].mean(axis=1)
    _, low, high = estimate(values)
    assert (np.mean(means < low), np.mean(means > high)) == pytest.approx((0.025, 0.025), abs=0.01)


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
