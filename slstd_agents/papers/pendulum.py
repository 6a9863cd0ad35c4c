"""Figure 3 and Table I of Geist and Pietquin (2010), reproduced."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import pandas as pd

from slstd_agents import presets
from slstd_agents.harness.balancing import EPISODES, TEST_STEPS, random_episodes, run_protocol
from slstd_agents.harness.figures import draw_band, drawing
from slstd_agents.harness.folders import warning_if_unwritable
from slstd_agents.harness.tables import write_rows
from slstd_agents.harness.video import record

# Per cent of successes, by the number of random episodes. NFQ's are from Riedmiller (2005).
TABLE_I_EPISODES = (50, 100, 150, 200, 300, 400)
TABLE_I = {"neural LSTD": (43, 87, 92, 93, 94, 95), "NFQ": (46, 88, 96, 100, 100, 100)}
FILM_STEPS = 150


def run(
    out: Path,
    trials: int = 100,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> str:
    agents = {name: partial(presets.pendulum, name) for name in presets.PENDULUM_NAMES}
    rows = run_protocol(agents, trials=trials, seed=seed, jobs=jobs, scheduler=scheduler)
    results = pd.DataFrame(rows)
    with warning_if_unwritable():
        write_rows(out / "results.csv", results.columns, rows)
    with warning_if_unwritable():
        draw(results, out / "pendulum.png")
    agent = agents["slstd-q"](seed=seed).fit(random_episodes(EPISODES, seed=seed))
    with warning_if_unwritable(), gym.make(presets.PENDULUM_ID, render_mode="rgb_array") as env:
        record(agent.greedy_policy(), env, out / "pendulum.gif", steps=FILM_STEPS, seed=seed)
    return (
        f"Inverted pendulum, {trials} trials, by the number of random episodes{tabulate(results)}"
    )


def tabulate(results: pd.DataFrame) -> str:
    means = results.pivot_table(index="agent", columns="episodes", sort=False)
    paper = pd.DataFrame(TABLE_I, TABLE_I_EPISODES).T.add_prefix("Table I, ", axis=0)
    successes = pd.concat([paper, 100 * means.success_rate])
    layout = {"columns": [*TABLE_I_EPISODES, EPISODES], "float_format": "%.0f", "na_rep": ""}
    return (
        f"\n\nPer cent of tests that last {TEST_STEPS:,} steps\n{successes.to_string(**layout)}"
        f"\n\nMean steps balanced\n{means.mean_steps.to_string(index_names=False, **layout)}"
    )


def draw(results: pd.DataFrame, path: Path) -> None:
    """Figure 3: each agent's mean over trials, in a band that holds the middle 80 % of them."""
    with drawing(path, (7.5, 4.4)) as figure:
        axes = figure.subplots()
        for name, runs in results.groupby("agent", sort=False):
            steps = runs.groupby("episodes").mean_steps
            band = steps.mean(), steps.quantile(0.1), steps.quantile(0.9)
            draw_band(axes, band[0].index, *band, label=name)
        axes.set_title(f"Mean of {results.trial.nunique()} trials, with 10th to 90th percentiles")
        axes.set(xlabel="Random training episodes", ylabel=f"Steps balanced, of {TEST_STEPS:,}")
        axes.set_yscale("log")
        axes.legend(loc="center right")
