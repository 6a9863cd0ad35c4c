"""Wall time of one study on one worker and on two, with joblib and with Dask.

    python scripts/benchmarks/workers.py

Run it with two idle cores. Each time covers the whole `compare` call: the warm-up, the start of
joblib's workers, every worker's imports, and the report. A Dask cluster is already running.
"""

import sys
import tempfile
import time
from pathlib import Path

from distributed import LocalCluster

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import new_parser

from slstd_agents.harness.studies import compare


def timed_study(seeds, steps, **workers):
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        study = compare(
            "Acrobot-v1", ["fitted-q", "slstd-q"], seeds=seeds, steps=steps, out=out, **workers
        )
        seconds = time.perf_counter() - started
        if study.failures:
            raise SystemExit(str(study))
        return seconds, Path(out, "results.csv").read_text()


def on_joblib(workers, seeds, steps):
    return timed_study(seeds, steps, jobs=workers)


def on_dask(workers, seeds, steps):
    with LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address=None) as cluster:
        return timed_study(seeds, steps, scheduler=cluster.scheduler_address)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()

    timed_study(1, 1_000, jobs=1, progress=False)  # takes the cost of compiling
    results = set()
    print_header("Workers", "One", "Two", "Speed-up")
    for name, run in (("joblib", on_joblib), ("Dask", on_dask)):
        (one, first), (two, second) = (run(workers, args.seeds, args.steps) for workers in (1, 2))
        print_row(name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}×")
        results |= {first, second}
    if len(results) > 1:
        raise SystemExit("The four studies gave different results.")
    print("The four studies gave the same results.")


if __name__ == "__main__":
    main()
