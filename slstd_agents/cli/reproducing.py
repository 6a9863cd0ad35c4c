"""`slstd reproduce`: the papers' experiments."""

import importlib
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Typer

from slstd_agents.cli import options
from slstd_agents.cli.output import say

app = Typer(help="Run the papers' experiments.", no_args_is_help=True)

Trials = Annotated[int, options.number("Independent trials.", most=100_000)]
Out = Annotated[Path | None, options.folder("runs/EXPERIMENT")]


def _reproduce(context: Context) -> None:
    """Run the module of `papers` that has the command's name, with the command's options."""
    from slstd_agents.papers.report import reproduce

    name, given = context.command.name, options.keywords(context)
    out, overwrite = Path(given.pop("out") or options.default_folder(name)), given.pop("overwrite")
    experiment = importlib.import_module(f"slstd_agents.papers.{name}")
    say(reproduce(partial(experiment.run, **given), out, overwrite=overwrite))
    say(f"Saved in {out}.")


@app.command()
def pendulum(
    context: Context,
    trials: Trials = 100,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    out: Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Geist and Pietquin's Figure 3 and Table I: balancing a pendulum."""
    _reproduce(context)


@app.command()
def chain(
    context: Context,
    trials: Trials = 100,
    seed: options.Seed = 0,
    out: Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Geist and Pietquin's Figure 2: the chain on which TD diverges."""
    _reproduce(context)


@app.command()
def projections(
    context: Context, seed: options.Seed = 0, out: Out = None, overwrite: options.Overwrite = False
) -> None:
    """Schoknecht's Table 1: each method's solution as a projection."""
    _reproduce(context)
