"""Table 1 of Schoknecht (2002) worked on examples, and sampled learners beside its solutions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from slstd_agents import analysis, prediction
from slstd_agents.arrays import Floats
from slstd_agents.harness.figures import drawing
from slstd_agents.harness.tables import aligned
from slstd_agents.logs import Transitions
from slstd_agents.models import Linear
from slstd_agents.papers.report import Report
from slstd_agents.settings import checked
from slstd_envs.chains import BairdStar, BoyanChain, Chain, ChainModel

TWO_SAMPLES = "Residual gradient, two next states"
ONE_SAMPLE = "Residual gradient, one next state"
# Each with its default settings, and the solution of `analysis.solve` that it tends to.
METHODS: dict[str, tuple[Callable[..., prediction.ValueEstimator], str]] = {
    "TD(1)": (partial(prediction.TD, lam=1.0), "supervised"),
    "TD(0)": (prediction.TD, "td"),
    "LSTD": (prediction.LSTD, "td"),
    "sLSTD": (prediction.SLSTD, "td"),
    "TDC": (prediction.TDC, "td"),
    "GTD2": (prediction.GTD2, "td"),
    TWO_SAMPLES: (prediction.ResidualGradient, "residual"),
    ONE_SAMPLE: (prediction.ResidualGradient, "single_sample"),
    "KTD": (prediction.KTDV, "single_sample"),
}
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


class Run(NamedTuple):
    """Sampled learners on one chain."""

    exact: analysis.Analysis
    features: Floats
    transitions: list[int]
    weights: dict[str, Floats]  # checkpoints × features, for each method

    def errors(self, method: str, *, from_limit: bool = False) -> Floats:
        """The root mean square distance from the true values, or from the method's own limit."""
        target = getattr(self.exact, METHODS[method][1]).values if from_limit else self.exact.exact
        return np.sqrt(
            (self.weights[method] @ self.features.T - target) ** 2 @ self.exact.distribution
        )


def run(*, seed: int = 0) -> Report:
    rng = np.random.default_rng(checked("seed", seed, int))
    runs = {
        "ring": sample(ring(), list(METHODS), 100_000, rng),
        "boyan": sample(BoyanChain(), ["LSTD", TWO_SAMPLES, ONE_SAMPLE, "KTD"], 30_000, rng),
        "baird": sample(BairdStar(), ["TD(0)", "LSTD", "TDC", TWO_SAMPLES], 10_000, rng),
    }
    rows = [
        (example, method, *row)
        for example, run in runs.items()
        for method in run.weights
        for row in zip(
            run.transitions, run.errors(method), run.errors(method, from_limit=True), strict=True
        )
    ]
    header = ("example", "method", "transitions", "value_error", "distance_to_limit")

    model = ring().model
    examples = {
        "A ring of 3 states with 2 features, sampled as it is visited": model,
        "The ring, sampled 80, 10 and 10 % of the time": model._replace(
            distribution=np.array([0.8, 0.1, 0.1])
        ),
        "The ring, with a table": model._replace(features=np.eye(3)),
        "Boyan's chain": BoyanChain().model,
        "Baird's star, off policy": BairdStar().model,
    }
    tables = [f"{title}\n{table_one(example)}" for title, example in examples.items()]
    text = "\n\n".join([_KEY, *tables, final_errors(runs)])
    return Report(text, header, rows, {"projections.png": partial(draw, runs)})


def ring() -> Chain:
    """Three states, each kept or left for the next, on which the four solutions lie far apart."""
    return Chain(
        np.array([[0.25, 0.75, 0.0], [0.0, 0.25, 0.75], [0.5, 0.0, 0.5]])[:, None],
        rewards=np.array([1.0, 1.0, -1.0]),
        start=np.full(3, 1 / 3),
        features=np.array([[0.0, 1.0], [0.0, 2.0], [2.0, 2.0]]),
        gamma=0.8,
        render_mode=None,
    )


def sample(chain: Chain, methods: list[str], steps: int, rng: np.random.Generator) -> Run:
    """Run the methods on one trajectory of the chain's behaviour policy."""
    model = chain.model
    # In every chain here, the behaviour policy is the same at all states.
    chances = chain.behaviour_policy[0]
    actions = iter(rng.choice(len(chances), steps, p=chances).tolist())
    walk = Transitions.collect(
        chain, lambda _: next(actions), steps=steps, seed=int(rng.integers(2**62))
    )
    states = np.asarray(walk.observations)
    ratios = (chain.target_policy / chain.behaviour_policy)[states, walk.actions]
    steps_taken = states, walk.actions, walk.rewards
    first = Transitions(*steps_taken, walk.next_observations, walk.terminated, weights=ratios)
    redrawn = (model.P.cumsum(axis=1)[states, :-1] <= rng.random((steps, 1))).sum(axis=1)
    second = Transitions(*steps_taken, redrawn, np.isin(redrawn, chain.terminal))

    checkpoints = np.unique(np.geomspace(10, steps, 40).round().astype(int)).tolist()
    start = {"model": Linear(chain.features), "gamma": chain.gamma, "theta": chain.initial_weights}
    weights = {}
    for method in methods:
        estimator = METHODS[method][0](chain.observation_space, seed=0, **start)
        path = []
        for rows in map(slice, [0, *checkpoints], checkpoints):
            extra: Any = {"second": second[rows]} if method == TWO_SAMPLES else {}
            path.append(estimator.fit(first[rows], **extra).theta)
        weights[method] = np.array(path)
    return Run(analysis.solve(*model), chain.features, checkpoints, weights)


_KEY = """\
Schoknecht's Table 1. Each solution is the projection of the true values under its own weighting,
with D the sampling distribution, B = I - gamma P and F the features. "gap" is its largest
difference from that projection. Of the value error, the projected Bellman error and the Bellman
error, it minimises the one marked *."""


def table_one(model: ChainModel) -> str:
    result = analysis.solve(*model)
    largest = _shown(result.eigenvalues[0].real)
    verdict = "yes" if result.td_converges else "no"
    lines = {
        "supervised": (result.supervised, "always", "D", 0),
        "TD(0)": (result.td, f"{verdict} (max Re eig {largest})", "B'DFF'DB", 1),
        "LSTD": (result.td, "yes", "B'DFF'DB", 1),
        "residual gradient": (result.residual, "always", "B'DB", 2),
        "  with one next state": (result.single_sample, "always", "none", None),
    }
    rows = [["", "converges", "weighting", "value", "projected", "Bellman", "gap", "weights"]]
    for name, (solution, converges, weighting, own) in lines.items():
        errors = solution.value_error, solution.projected_bellman_error, solution.bellman_error
        marked = [_shown(error) + "*" * (place == own) for place, error in enumerate(errors)]
        gap = ""
        if solution.weighting is not None:
            projected = projection(result.exact, model.features, solution.weighting)
            gap = f"{np.abs(projected - solution.values).max():.0e}"
        weights = " ".join(map(_shown, solution.weights))
        rows.append([name, converges, weighting, *marked, gap, weights])
    return aligned(rows)


def projection(values: Floats, features: Floats, weighting: Floats) -> Floats:
    """Π_W·V = Φ(ΦᵀWΦ)⁻¹ΦᵀW·V."""
    weighted = features.T @ weighting
    return features @ np.linalg.lstsq(weighted @ features, weighted @ values)[0]


def final_errors(runs: dict[str, Run]) -> str:
    rows = [["", "method", "transitions", "from the true values", "from its exact solution"]]
    for example, run in runs.items():
        for method in run.weights:
            errors = run.errors(method)[-1], run.errors(method, from_limit=True)[-1]
            rows.append([example, method, f"{run.transitions[-1]:,}", *map(_shown, errors)])
    return f"Sampled learners with default settings: root mean square distances\n{aligned(rows)}"


def _shown(number: float) -> str:
    return f"{round(number, 8) + 0.0:.4g}"


def draw(runs: dict[str, Run], path: Path) -> None:
    with drawing(path, (10, 7.6)) as figure:
        (plane, distances), (bias, star) = figure.subplots(2, 2)
        _draw_plane(plane, runs["ring"])
        title = "The ring: each nears its own solution"
        _draw_errors(distances, runs["ring"], title, from_limit=True)
        boyan = runs["boyan"]
        _draw_errors(bias, boyan, "Boyan's chain: one next state leaves a bias")
        level = boyan.exact.single_sample.value_error
        bias.axhline(level, color="black", linewidth=0.8, zorder=0)
        bias.text(boyan.transitions[-1], 1.15 * level, f"exact bias {level:.2f}", ha="right")
        _draw_errors(star, runs["baird"], "Baird's star: off policy, TD diverges")
        star.set_yscale("symlog", linthresh=1)  # LSTD's error is zero
        star.set_ylim(-0.1, None)
        figure.legend(*distances.get_legend_handles_labels(), loc="outside lower center", ncols=5)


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
