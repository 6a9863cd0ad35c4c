"""Table 1 of Schoknecht (2002) worked on examples, and sampled learners beside its solutions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from slstd_agents import analysis, prediction
from slstd_agents.harness.figures import drawing
from slstd_agents.harness.folders import warning_if_unwritable
from slstd_agents.harness.tables import aligned, write_rows
from slstd_agents.logs import Transitions
from slstd_agents.models import Linear
from slstd_envs.chains import BairdStar, BoyanChain, Chain, ChainModel

TWO_SAMPLES = "Residual gradient, two next states"
ONE_SAMPLE = "Residual gradient, one next state"
# Each in its published form, with the solution of `analysis.solve` that it tends to.
METHODS: dict[str, tuple[Callable[..., prediction.ValueEstimator], str]] = {
    "TD(1)": (partial(prediction.TD, lam=1.0), "supervised"),
    "TD(0)": (prediction.TD, "td"),
    "LSTD": (prediction.LSTD, "td"),
    "sLSTD": (prediction.SLSTD, "td"),
    "TDC": (prediction.TDC, "td"),
    "GTD2": (prediction.GTD2, "td"),
    TWO_SAMPLES: (prediction.ResidualGradient, "residual"),
    ONE_SAMPLE: (prediction.ResidualGradient, "single_sample"),
    "KTD": (partial(prediction.KTDV, fixed_point=False), "single_sample"),
}
COLUMNS = ["example", "method", "transitions", "value_error", "distance_to_limit"]


def run(out: Path, *, seed: int = 0) -> str:
    rng = np.random.default_rng(seed)
    runs = {
        "ring": sample(ring(), list(METHODS), 100_000, rng),
        "boyan": sample(BoyanChain(), ["LSTD", TWO_SAMPLES, ONE_SAMPLE, "KTD"], 30_000, rng),
        "baird": sample(BairdStar(), ["TD(0)", "LSTD", "TDC", TWO_SAMPLES], 10_000, rng),
    }
    results = pd.concat(runs, names=["example"]).reset_index()[COLUMNS]
    with warning_if_unwritable():
        write_rows(out / "results.csv", COLUMNS, results.to_numpy().tolist())
    with warning_if_unwritable():
        draw(runs, out / "projections.png")

    model, skewed = ring().model, np.array([0.8, 0.1, 0.1])
    examples = {
        "A ring of 3 states with 2 features, sampled as it is visited": model,
        "The ring, sampled 80, 10 and 10 % of the time": model._replace(distribution=skewed),
        "The ring, with a table": model._replace(features=np.eye(3)),
        "Boyan's chain": BoyanChain().model,
        "Baird's star, off policy": BairdStar().model,
    }
    tables = [f"{title}\n{table_one(example)}" for title, example in examples.items()]
    sampled = results.groupby(COLUMNS[:2], sort=False).last().to_string(float_format=_shown)
    return "\n\n".join([_KEY, *tables, f"Sampled learners with default settings\n{sampled}"])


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


def sample(chain: Chain, methods: list[str], steps: int, rng: np.random.Generator) -> pd.DataFrame:
    """Each method's weights and errors along one trajectory of the chain's behaviour policy."""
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
    exact, points = analysis.solve(*model), []
    for method in methods:
        make, solution = METHODS[method]
        estimator, limit = make(chain.observation_space, seed=0, **start), getattr(exact, solution)
        for rows in map(slice, [0, *checkpoints], checkpoints, strict=False):
            extra: Any = {"second": second[rows]} if method == TWO_SAMPLES else {}
            weights = estimator.fit(first[rows], **extra).theta
            differences = chain.features @ weights - [exact.exact, limit.values]
            errors = np.sqrt(differences**2 @ exact.distribution)
            points.append((method, rows.stop, *errors, weights, limit.weights))
    return pd.DataFrame(points, columns=[*COLUMNS[1:], "weights", "limit"])


_KEY = """\
Schoknecht's Table 1. Each solution is the projection of the true values under its own weighting,
with D the sampling distribution, B = I - gamma P and F the features. Of the value error, the
projected Bellman error and the Bellman error, it minimises the one marked *."""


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
    rows = [["", "converges", "weighting", "value", "projected", "Bellman", "weights"]]
    for name, (solution, converges, weighting, own) in lines.items():
        errors = solution.value_error, solution.projected_bellman_error, solution.bellman_error
        marked = [_shown(error) + "*" * (place == own) for place, error in enumerate(errors)]
        weights = " ".join(map(_shown, solution.weights))
        rows.append([name, converges, weighting, *marked, weights])
    return aligned(rows)


def _shown(number: float) -> str:
    return f"{round(number, 8) + 0.0:.4g}"


def draw(runs: dict[str, pd.DataFrame], path: Path) -> None:
    with drawing(path, (10, 7.6)) as figure:
        (plane, distances), (bias, star) = figure.subplots(2, 2)
        for method, points in runs["ring"].groupby("method", sort=False):
            plane.plot(*np.stack(points.weights).T, linewidth=0.9, **_style(method))
            plane.plot(*points.limit.iloc[0], "k*", ms=12, zorder=3)
        plane.set_title("A ring of three states: paths to four exact solutions")
        plane.set(xlabel="First weight", ylabel="Second weight")
        _draw_errors(distances, runs["ring"], "The ring: each nears its own limit", COLUMNS[-1])
        _draw_errors(bias, runs["boyan"], "Boyan's chain: one next state leaves a bias")
        _draw_errors(star, runs["baird"], "Baird's star: off policy, TD diverges")
        star.set_yscale("symlog", linthresh=1)  # LSTD's error is zero
        star.set_ylim(-0.1, None)
        figure.legend(*plane.get_legend_handles_labels(), loc="outside lower center", ncols=5)


def _draw_errors(axes: Axes, run: pd.DataFrame, title: str, column: str = "value_error") -> None:
    for method, points in run.groupby("method"):
        axes.loglog(points.transitions, points[column], **_style(method))
    axes.set(title=title, xlabel="Transitions", ylabel=column.replace("_", " ").capitalize())


def _style(method: str) -> dict[str, Any]:
    """The same in every panel. sLSTD lies on LSTD, so every other line is dashed."""
    place = list(METHODS).index(method)
    return {"label": method, "color": f"C{place}", "linestyle": "--" if place % 2 else "-"}
