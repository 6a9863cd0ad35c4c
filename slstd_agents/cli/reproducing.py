"""`slstd reproduce`: the papers' experiments."""

from pathlib import Path
from typing import Annotated

import typer

from slstd_agents.cli import options
from slstd_agents.cli.options import folder, number
from slstd_agents.cli.output import say
from slstd_agents.harness import folders

app = typer.Typer(help="Run the papers' experiments.", no_args_is_help=True)

Trials = Annotated[int, number("Independent trials.", most=100_000)]
Out = Annotated[Path | None, folder("runs/EXPERIMENT")]


def _claim(out: Path | None, name: str, overwrite: bool) -> Path:
    out = (out or folders.default_folder(name)).expanduser()
    folders.claim(out, ("*.csv", "*.png", "*.gif"), overwrite=overwrite)
    out.mkdir(parents=True, exist_ok=True)
    return out


@app.command()
def pendulum(
    trials: Trials = 100,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    out: Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Geist and Pietquin's Figure 3 and Table I: balancing a pendulum."""
    from slstd_agents.papers.pendulum import reproduce

    out = _claim(out, "pendulum", overwrite)
    say(reproduce(out, trials=trials, seed=seed, jobs=jobs, scheduler=scheduler))
    say(f"Saved in {out}.")


@app.command()
def chain(
    trials: Trials = 100,
    seed: options.Seed = 0,
    out: Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Geist and Pietquin's Figure 2: the chain on which TD diverges."""
    from slstd_agents.papers.chain import reproduce

    out = _claim(out, "chain", overwrite)
    say(reproduce(out, trials=trials, seed=seed))
    say(f"Saved in {out}.")


@app.command()
def projections(
    seed: options.Seed = 0, out: Out = None, overwrite: options.Overwrite = False
) -> None:
    """Schoknecht's Table 1: each method's solution as a projection."""
    from slstd_agents.papers.projections import reproduce

    out = _claim(out, "projections", overwrite)
    say(reproduce(out, seed=seed))
    say(f"Saved in {out}.")
