"""Figure 3 and Table I of Geist and Pietquin (2010), reproduced."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import pandas as pd

from slstd_agents import presets
from slstd_agents.harness import balancing
from slstd_agents.harness.figures import draw_band, drawing
from slstd_agents.harness.tables import aligned
from slstd_agents.harness.video import record
from slstd_agents.papers.report import Report

# Per cent of successes, by the number of random episodes. NFQ's are from Riedmiller (2005).
TABLE_I_EPISODES = (50, 100, 150, 200, 300, 400)
TABLE_I = {"neural LSTD": (43, 87, 92, 93, 94, 95), "NFQ": (46, 88, 96, 100, 100, 100)}
FILM_STEPS = 150
_COLOURS = ("#0072b2", "#009e73", "#777777", "#cc79a7", "#d55e00")


def run(
    *, trials: int = 100, seed: int = 0, jobs: int | None = None, scheduler: str | None = None
) -> Report:
    agents = {name: partial(presets.pendulum, name) for name in presets.PENDULUM_NAMES}
    rows = balancing.run_protocol(agents, trials=trials, seed=seed, jobs=jobs, scheduler=scheduler)
    results = pd.DataFrame(rows)
    pictures = {"pendulum.png": partial(draw, results), "pendulum.gif": partial(film, seed)}
    return Report(tabulate(results), balancing.Result._fields, rows, pictures)


def film(seed: int, path: Path) -> None:
    """What `slstd-q` has learned at the end of the first trial."""
    agent_seed, rounds = balancing.trial_plan(seed, 0)
    agent = presets.pendulum("slstd-q", seed=agent_seed)
    for _, episodes, _ in rounds:
        agent.fit(episodes)
    with gym.make(presets.PENDULUM_ID, render_mode="rgb_array") as env:
        record(agent.greedy_policy(), env, path, steps=FILM_STEPS, seed=seed)


def tabulate(results: pd.DataFrame) -> str:
    def averaged(values: pd.Series) -> pd.DataFrame:
        means = values.groupby([results.agent, results.episodes], sort=False).mean()
        return means.unstack(sort=False)[[*TABLE_I_EPISODES, balancing.EPISODES]]

    paper = pd.DataFrame(TABLE_I, TABLE_I_EPISODES).T.add_prefix("Table I, ", axis=0)
    tables = {
        f"Per cent of tests that last {balancing.TEST_STEPS:,} steps": pd.concat(
            [paper, averaged(100 * results.success_rate)]
        ),
        f"Per cent of trials in which all {balancing.TESTS} tests do": averaged(
            100 * (results.success_rate == 1)
        ),
        "Mean steps balanced": averaged(results.mean_steps),
    }
    blocks = [f"Inverted pendulum, {results.trial.nunique()} trials"]
    for title, table in tables.items():
        cells = table.map(lambda value: f"{'' if pd.isna(value) else round(value):>5}")
        header = ["after random episodes", *(f"{episodes:>5}" for episodes in table.columns)]
        blocks.append(f"{title}\n{aligned([header, *cells.itertuples()])}")
    return "\n\n".join(blocks)


def draw(results: pd.DataFrame, path: Path) -> None:
    """Figure 3: each agent's mean over trials, in a band that holds the middle 80 % of them."""
    with drawing(path, (7.5, 4.4)) as figure:
        axes = figure.subplots()
        for colour, (name, runs) in zip(
            _COLOURS, results.groupby("agent", sort=False), strict=True
        ):
            steps = runs.groupby("episodes").mean_steps
            band = steps.mean(), steps.quantile(0.1), steps.quantile(0.9)
            draw_band(axes, band[0].index, *band, color=colour, label=name, marker="o", ms=4)
        axes.set(
            xlabel="Random training episodes",
            ylabel=f"Steps balanced, of {balancing.TEST_STEPS:,}",
            yscale="log",
            title=f"Mean of {results.trial.nunique()} trials, with their 10th to 90th percentiles",
        )
        ticks = (10, 30, 100, 300, 1000, 3000)
        axes.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.legend(loc="center right")
