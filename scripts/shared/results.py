"""A file with one line of JSON for each finished run, so that a long job can be resumed."""

import json

from slstd_agents.harness.parallel import run_all


def read_results(path):
    """Each finished run's result, by the tuple of values that describes the run."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {tuple(run): result for *run, result in map(json.loads, lines)}


def complete_results(path, measure, runs, jobs=1):
    """Add `measure(run)` to the file for each run that it lacks, and return all its results."""
    path.parent.mkdir(parents=True, exist_ok=True)
    done = read_results(path)
    for run, result in run_all(measure, [run for run in runs if run not in done], jobs=jobs):
        with path.open("a") as file:
            print(json.dumps([*run, result]), file=file)
    return read_results(path)
