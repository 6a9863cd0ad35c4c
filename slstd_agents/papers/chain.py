"""Figure 2 of Geist and Pietquin (2010): four methods on the Tsitsiklis chain's spiral."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents import limits, prediction
from slstd_agents.arrays import Floats
from slstd_agents.harness.figures import draw_band, drawing
from slstd_agents.harness.folders import warning_if_unwritable
from slstd_agents.harness.tables import aligned, write_rows
from slstd_agents.logs import Transitions
from slstd_agents.models import Spiral
from slstd_agents.rollout.progress import progress_bar

CHAIN_ID = "slstd/TsitsiklisChain-v0"
# Soon after 200 transitions TD's steps span whole turns of the spiral, and throw θ at random to
# where V underflows or overflows. Its error says nothing of the method from then on.
CHECKPOINTS = (0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200)
CONVERGED = 0.1
OVERFLOW = limits.MAGNITUDE  # the error of a run whose values are no longer finite

Method = Callable[..., prediction.ValueEstimator]
# The paper's settings. It gives none for GTD2, which takes TDC's, and leaves the guard open.
_SLSTD = partial(prediction.SLSTD, prior=1e4, value_prior=1.0, next_prior=1.0, guard="floor")
METHODS: dict[str, Method] = {
    "slstd": partial(_SLSTD, transform="scaled"),
    "tdc": partial(prediction.TDC, learning_rate=0.1, helper_rate=0.01),
    "gtd2": partial(prediction.GTD2, learning_rate=0.1, helper_rate=0.01),
    "td": partial(prediction.TD, learning_rate=2e-3),
}
VARIANTS = {f"slstd, {name}": partial(_SLSTD, transform=name) for name in ("plain", "stirling")}


def run(out: Path, *, trials: int = 100, seed: int = 0) -> str:
    errors = run_trials({**METHODS, **VARIANTS}, trials, seed)
    rows = [
        (name, trial, CHECKPOINTS[place], error)
        for name in METHODS
        for (trial, place), error in np.ndenumerate(errors[name])
    ]
    with warning_if_unwritable():
        write_rows(out / "results.csv", ("agent", "trial", "transitions", "error"), rows)
    with warning_if_unwritable():
        draw(errors, out / "chain.png")
    title = f"Tsitsiklis chain, {trials} trials: median error after so many transitions"
    return f"{title}\n{tabulate(errors)}\nThe last two rows change sLSTD's scaled transform."


def run_trials(methods: dict[str, Method], trials: int, seed: int) -> dict[str, Floats]:
    """Trials × checkpoints of each method's error. In a trial, all see the same transitions."""
    errors = {name: np.empty((trials, len(CHECKPOINTS))) for name in methods}
    with gym.make(CHAIN_ID) as env, progress_bar("Trials", trials) as update:
        chain: Any = env.unwrapped
        for trial in range(trials):
            trial_seed = int(np.random.SeedSequence([seed, trial]).generate_state(1)[0])
            walk = Transitions.collect(chain, lambda _: 0, steps=CHECKPOINTS[-1], seed=trial_seed)
            for name, method in methods.items():
                estimator = method(env.observation_space, model=Spiral(), gamma=chain.gamma)
                errors[name][trial] = error_curve(estimator, walk)
            update(trial + 1, "")
    return errors


def error_curve(estimator: prediction.ValueEstimator, walk: Transitions) -> list[float]:
    """‖V − V*‖ at each checkpoint. The true values are zero."""
    curve = []
    steps = zip(walk.observations, walk.next_observations, strict=True)
    with suppress(FloatingPointError):
        for count in CHECKPOINTS:
            for state, next_state in islice(steps, count - estimator.steps):
                estimator.observe(state, 0.0, next_state, False)
            # The figure shows TD diverging, which `value` would refuse to report.
            values = estimator.learner.solution().values(np.arange(3.0)[:, None])
            curve.append(np.fmin(math.hypot(*values[:, 0]), OVERFLOW))
    return curve + [OVERFLOW] * (len(CHECKPOINTS) - len(curve))


def tabulate(errors: dict[str, Floats]) -> str:
    shown = (0, 10, 100, CHECKPOINTS[-1])
    rows = [["", *shown, f"trials that end under {CONVERGED}", "above their start"]]
    for name, curves in errors.items():
        medians = np.median(curves, axis=0)[np.isin(CHECKPOINTS, shown)]
        shares = 100 * np.mean([curves[:, -1] < CONVERGED, curves[:, -1] > curves[:, 0]], axis=1)
        rows.append([name, *(f"{x:.3g}" for x in medians), *(f"{x:.0f} %" for x in shares)])
    return aligned(rows)


def draw(errors: dict[str, Floats], path: Path) -> None:
    with drawing(path, (9.5, 4)) as figure:
        sizes, shares = figure.subplots(1, 2, width_ratios=(3, 2), sharex=True)
        for name in METHODS:
            # An error can underflow to 0, which a logarithmic axis cannot show.
            band = np.quantile(errors[name], [0.5, 0.25, 0.75], axis=0).clip(1e-12)
            draw_band(sizes, CHECKPOINTS, *band, label=name)
            shares.plot(CHECKPOINTS, 100 * np.mean(errors[name] < CONVERGED, axis=0))
        sizes.set_title(f"Median of {len(errors['td'])} trials, with their quartiles")
        sizes.set(yscale="log", ylim=(1e-3, 1e2), xlabel="Transitions", ylabel="Error ‖V − V*‖")
        sizes.set_xscale("symlog", linthresh=1, linscale=0.3)
        sizes.legend(loc="lower left")
        shares.set_title(f"Trials with an error under {CONVERGED}")
        shares.set(xlim=(0, None), ylim=(-2, 100), xlabel="Transitions", ylabel="Per cent")
