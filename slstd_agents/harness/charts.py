"""Learning curves. They are drawn with no display, and a $ in a label stays text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from slstd_agents.persistence.files import replacing

MOST_DOTS = 3_000
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_DASHES = ("-", "--", ":", "-.")


def draw_run(
    path: Path,
    title: str,
    threshold: float | None,
    curve: Sequence[Sequence[float]],
    episodes: Sequence[Sequence[float]],
) -> None:
    """`curve` and `episodes` are those of a `training.Run`."""
    with _chart(path, title, "Return", threshold) as axes:
        if episodes:
            steps, returns, _ = np.array(episodes[:: len(episodes) // MOST_DOTS + 1]).T
            axes.plot(steps, returns, ".", color="#9aa5b1", ms=4, label="Training episode")
        if curve:
            steps, mean, spread, _ = np.array(curve).T
            axes.plot(steps, mean, "o-", color=_COLOURS[0], ms=4, label="Greedy policy, mean ± sd")
            axes.fill_between(steps, mean - spread, mean + spread, color=_COLOURS[0], alpha=0.15)


def draw_study(path: Path, title: str, threshold: float | None, curves: Mapping[str, Any]) -> None:
    """`curves` gives each agent's (steps, estimate, low, high)."""
    with _chart(path, title, "Greedy return (IQM, 95 % interval)", threshold) as axes:
        for place, (label, (steps, middle, low, high)) in enumerate(curves.items()):
            dashes, colour = divmod(place % (len(_COLOURS) * len(_DASHES)), len(_COLOURS))
            # Matplotlib leaves out of the legend a label that starts with an underscore.
            name, style = f" {label[:60]}", f"o{_DASHES[dashes]}"
            axes.plot(steps, middle, style, color=_COLOURS[colour], ms=3, label=name)
            axes.fill_between(steps, low, high, color=_COLOURS[colour], alpha=0.15, lw=0)


@contextmanager
def _chart(path: Path, title: str, measure: str, threshold: float | None) -> Iterator[Axes]:
    with mpl.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(7.5, 4.6), layout="constrained")
        axes = figure.subplots()
        yield axes
        if threshold is not None:
            axes.axhline(threshold, color="black", ls=":", lw=1, label="Threshold")
        axes.set(title=title, xlabel="Environment steps", ylabel=measure, xlim=(0, None))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
        if labels := axes.get_legend_handles_labels()[1]:
            columns = max(1, 75 // (max(map(len, labels)) + 1))
            figure.legend(loc="outside lower center", ncols=min(columns, 5), frameon=False)
        with replacing(path) as temporary:
            figure.savefig(temporary, dpi=120)
