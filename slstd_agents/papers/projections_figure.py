"""The picture of `projections.reproduce`."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from slstd_agents.papers.projections import METHODS, ONE_SAMPLE, TWO_SAMPLES, Run

_LOOKS: dict[str, dict[str, Any]] = {
    "TD(1)": {"color": "#009e73"},
    "TD(0)": {"color": "#0072b2"},
    "LSTD": {"color": "black", "linestyle": "--"},
    "sLSTD": {"color": "#bbbbbb", "linewidth": 4, "zorder": 1},  # it lies under LSTD
    "TDC": {"color": "#56b4e9"},
    "GTD2": {"color": "#e69f00"},
    TWO_SAMPLES: {"color": "#cc79a7"},
    ONE_SAMPLE: {"color": "#d55e00"},
    "KTD": {"color": "#d55e00", "linestyle": "--"},
}
# A method for each exact solution, its name, and where to write that, in points.
_SOLUTIONS = {
    "TD(1)": ("supervised", (0, 22)),
    "TD(0)": ("TD fixed point", (15, -40)),
    TWO_SAMPLES: ("least Bellman error", (-20, -15)),
    ONE_SAMPLE: ("one-sample limit", (80, 0)),
}


def draw(runs: dict[str, Run]) -> Figure:
    figure = Figure(figsize=(10, 7.6), layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.1))
    (plane, distances), (bias, star) = figure.subplots(2, 2)

    _draw_plane(plane, runs["ring"])
    _draw_errors(distances, runs["ring"], "The ring: each nears its own solution", from_limit=True)
    _draw_errors(bias, runs["boyan"], "Boyan's chain: one next state leaves a bias")
    level = runs["boyan"].exact.single_sample.value_error
    bias.axhline(level, color="black", linewidth=0.8, zorder=0)
    bias.text(runs["boyan"].transitions[-1], 1.15 * level, f"exact bias {level:.2f}", ha="right")
    _draw_errors(star, runs["baird"], "Baird's star: off policy, TD diverges")
    star.set_yscale("symlog", linthresh=1)  # LSTD's error is zero
    star.set_ylim(-0.1, None)

    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    handles, labels = distances.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw_plane(axes: Axes, run: Run) -> None:
    for method, (name, offset) in _SOLUTIONS.items():
        axes.plot(*run.weights[method].T, marker=".", ms=3, lw=0.9, **_LOOKS[method])
        weights = getattr(run.exact, METHODS[method][1]).weights
        axes.plot(*weights, "*", ms=15, markeredgecolor="black", zorder=3, **_LOOKS[method])
        axes.annotate(name, weights, offset, textcoords="offset points", ha="center", va="center")
    axes.margins(0.12)
    axes.set(
        title="A ring of three states: paths to four solutions",
        xlabel="First weight",
        ylabel="Second weight",
    )


def _draw_errors(axes: Axes, run: Run, title: str, *, from_limit: bool = False) -> None:
    for method in run.weights:
        errors = run.errors(method, from_limit=from_limit)
        axes.plot(run.transitions, errors, label=method, **_LOOKS[method])
    target = "the exact solution" if from_limit else "the true values"
    axes.set(title=title, xlabel="Transitions", ylabel=f"Distance from {target}")
    axes.set(xscale="log", yscale="log")
