"""The picture of `projections.reproduce`."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slstd_agents.harness.projections import METHODS, ONE_SAMPLE, TWO_SAMPLES, Run

# Methods that share a limit share a colour.
_LIMITS = {
    "supervised": ("Supervised", "#009e73"),
    "td": ("TD fixed point", "#0072b2"),
    "residual": ("Least Bellman error", "#cc79a7"),
    "single_sample": ("One-sample limit", "#d55e00"),
}
_DASHES = {"LSTD": "--", "sLSTD": (0, (6, 6)), "TDC": ":", "GTD2": "-.", "KTD": "--"}


def draw(runs: dict[str, Run]) -> Figure:
    figure = Figure(figsize=(10, 7.6), layout="constrained")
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


def _look(method: str) -> dict[str, Any]:
    return {"color": _LIMITS[METHODS[method][1]][1], "linestyle": _DASHES.get(method, "-")}


def _draw_plane(axes: Axes, run: Run) -> None:
    late = [count >= 10 for count in run.transitions]
    for method in ("TD(1)", "TD(0)", TWO_SAMPLES, ONE_SAMPLE):
        axes.plot(*run.weights[method][late].T, marker=".", ms=3, lw=0.9, **_look(method))
    for name, (label, colour) in _LIMITS.items():
        weights = getattr(run.exact, name).weights
        axes.plot(*weights, "*", color=colour, ms=15, markeredgecolor="black", label=label)
    axes.legend(frameon=False, fontsize=9)
    axes.set(
        title="A ring of three states: paths to four exact solutions",
        xlabel="First weight",
        ylabel="Second weight",
    )


def _draw_errors(axes: Axes, run: Run, title: str, *, from_limit: bool = False) -> None:
    for method in run.weights:
        errors = run.errors(method, from_limit=from_limit)
        axes.plot(run.transitions, errors, label=method, **_look(method))
    target = "the exact solution" if from_limit else "the true values"
    axes.set(title=title, xlabel="Transitions", ylabel=f"Distance from {target}")
    axes.set(xscale="log", yscale="log")
