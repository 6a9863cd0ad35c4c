"""A study's results: the interquartile mean over seeds, with bootstrap intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.harness import figures
from slstd_agents.harness.folders import warning_if_unwritable
from slstd_agents.harness.parallel import Failure
from slstd_agents.harness.tables import aligned, rounded, write_rows

RESULTS, SUMMARY, TIMINGS, FIGURE = "results.csv", "summary.csv", "timings.csv", "curves.png"
FAILURES = "failures.txt"
REPORT_FILES = (RESULTS, SUMMARY, TIMINGS, FIGURE)
RESAMPLES = 2_000
_PARTS = ("iqm", "low", "high")  # of an estimate
_KEY = "Interquartile means over seeds, with 95 % intervals. With few seeds those are too narrow."


def estimate(values: Floats) -> tuple[float, float, float]:
    """The interquartile mean and its 95 % percentile bootstrap interval; none for one value."""
    # Plain NumPy, since importing scipy.stats takes as long as a short study's runs.
    count, cut = len(values), len(values) // 4
    resamples = np.random.default_rng(0).choice(values, (RESAMPLES, count))
    means = np.sort(np.vstack([values, resamples]))[:, cut : count - cut].mean(axis=1)
    low, high = np.quantile(means[1:], [0.025, 0.975]) if count > 1 else (np.nan, np.nan)
    return float(means[0]), float(low), float(high)


class Comparison:
    """The results of a study. Prints as a table.

    Attributes:
        curves: For each agent, an array of seeds × checks × (steps, mean return, CPU seconds).
        seeds: For each agent, the seed of each row.
        failures: By (agent, seed), the runs that failed in this call.
    """

    def __init__(
        self,
        title: str,
        threshold: float | None,
        labels: Sequence[str],
        runs: Sequence[Mapping[str, Any]],
        failures: Mapping[tuple[str, int], Failure],
    ) -> None:
        self.title, self.threshold, self.failures = title, threshold, dict(sorted(failures.items()))
        self.curves: dict[str, Floats] = {}
        self.seeds: dict[str, list[int]] = {}
        self.notes: list[str] = []
        for label in labels:
            if own := sorted((r["seed"], r["curve"]) for r in runs if r["agent"] == label):
                self.seeds[label] = [seed for seed, _ in own]
                self.curves[label] = np.array([curve for _, curve in own], np.float64)

    def summary(self) -> list[dict[str, Any]]:
        """For each agent: the return at the end, and averaged over the checks, with intervals."""
        rows = []
        for label, curves in self.curves.items():
            steps, returns = curves[0, :, 0], curves[:, :, 1]
            row: dict[str, Any] = {"agent": label, "seeds": len(curves)}
            for name, values in (("final", returns[:, -1]), ("average", returns.mean(axis=1))):
                row |= zip([f"{name}_{part}" for part in _PARTS], estimate(values), strict=True)
            if self.threshold is not None:
                first = np.where(returns >= self.threshold, steps, np.inf).min(axis=1)
                row["solved"] = int(np.isfinite(first).sum())
                row["median_steps_to_solve"] = float(np.median(first))
            rows.append(row)
        return rows

    def write(self, folder: Path) -> None:
        """CPU times have a file of their own, so that the others depend on the seeds alone."""
        with warning_if_unwritable():
            self._write_failures(folder / FAILURES)
        if not self.curves:
            return
        points = [
            (label, seed, int(steps), mean, seconds)
            for label, curves in self.curves.items()
            for seed, curve in zip(self.seeds[label], curves.tolist(), strict=True)
            for steps, mean, seconds in curve
        ]
        keys = ("agent", "seed", "steps")
        summary = self.summary()
        for name, header, rows in (
            (RESULTS, (*keys, "mean_return"), [p[:4] for p in points]),
            (TIMINGS, (*keys, "cpu_seconds"), [(*p[:3], p[4]) for p in points]),
            (SUMMARY, tuple(summary[0]), [tuple(row.values()) for row in summary]),
        ):
            with warning_if_unwritable():
                write_rows(folder / name, header, rows)
        with warning_if_unwritable():
            self._draw(folder / FIGURE)

    def _write_failures(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        if self.failures:
            with path.open("w", encoding="utf-8") as file:
                for (label, seed), failure in self.failures.items():
                    file.write(f"{label}, seed {seed}: {failure.message}\n{failure.details}\n")

    def _draw(self, path: Path) -> None:
        measure = "Greedy return (IQM, 95 % interval)"
        with figures.learning_curves(path, self.title, measure, self.threshold) as axes:
            for label, curves in self.curves.items():
                band = np.transpose([estimate(returns) for returns in curves[:, :, 1].T])
                # Matplotlib leaves out of the legend a label that starts with an underscore.
                figures.draw_band(axes, curves[0, :, 0], *band, label=f" {label[:60]}")

    def __str__(self) -> str:
        lines = [self._table(), "", _KEY] if self.curves else []
        failed = [f"{a}, seed {s}, failed: {f.message}" for (a, s), f in self.failures.items()]
        return "\n".join([*lines, *self.notes, *failed])

    def _table(self) -> str:
        goal = [] if self.threshold is None else [f"reached {rounded(self.threshold)}"]
        table = [["agent", "seeds", "final return", "average return", *goal, "CPU s"]]
        for row in self.summary():
            cells = [row["agent"], row["seeds"]]
            for name in ("final", "average"):
                middle, low, high = (rounded(row[f"{name}_{part}"]) for part in _PARTS)
                cells.append(f"{middle} ({low} to {high})" if row["seeds"] > 1 else middle)
            if goal:
                steps = row["median_steps_to_solve"]
                cells.append(f"{row['solved']}" + f", median step {steps:,.0f}" * (steps < np.inf))
            seconds = np.median(self.curves[row["agent"]][:, -1, 2])
            table.append([*cells, f"{seconds:.2f}" if seconds < 10 else f"{seconds:,.0f}"])
        return aligned(table)
