"""What all figures share. They need no display, and Matplotlib loads when one is drawn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from slstd_agents.harness.folders import PathLike
from slstd_agents.persistence.files import replacing

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
CURVES = {
    "axes.prop_cycle": f"cycler(linestyle=['-', '--', ':', '-.']) * cycler(color={COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.2,
    "legend.frameon": False,
}
# A $ in a user's label is text. Not for logarithmic axes, whose ticks are formulas.
PLAIN_TEXT = {"text.parse_math": False}


@contextmanager
def drawing(
    path: PathLike | None, size: tuple[float, float], style: dict[Any, Any] = CURVES
) -> Iterator[Figure]:
    """Give a figure of this size in inches, and then save it in the format of `path`'s suffix."""
    with rc_context(style):
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        if path is not None:
            with replacing(path) as temporary:
                figure.savefig(temporary, format=temporary.suffix[1:] or "png", dpi=120)


@contextmanager
def learning_curves(
    path: PathLike, title: str, measure: str, threshold: float | None
) -> Iterator[Axes]:
    """Give axes of returns against steps, and then add the threshold and the legend."""
    with drawing(path, (7.5, 4.6), CURVES | PLAIN_TEXT) as figure:
        axes = figure.subplots()
        yield axes
        if threshold is not None:
            axes.axhline(threshold, color="black", ls=":", lw=1, label="Threshold")
        axes.set(title=title, xlabel="Environment steps", ylabel=measure, xlim=(0, None))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        longest = max(map(len, axes.get_legend_handles_labels()[1]))
        figure.legend(loc="outside lower center", ncols=min(max(75 // (longest + 1), 1), 5))


def draw_band(axes: Axes, x: Any, middle: Any, low: Any, high: Any, **style: Any) -> None:
    """A line in a shaded band of its colour."""
    (line,) = axes.plot(x, middle, marker="o", ms=3, **style)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.14, linewidth=0)
