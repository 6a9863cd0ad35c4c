"""`slstd reproduce`: the papers' experiments."""

import importlib
import inspect
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from slstd_agents.cli import options
from slstd_agents.cli.output import say
from slstd_agents.harness import folders
from slstd_agents.harness.assignments import require_known


def reproduce(
    name: Annotated[Literal["pendulum", "chain", "projections"], Argument(help="The experiment.")],
    trials: Annotated[int | None, options.number("Independent trials.", "100")] = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    out: Annotated[Path | None, options.folder("runs/NAME")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run one of the papers' experiments.

    \b
      pendulum     Geist and Pietquin's Figure 3 and Table I
      chain        Their Figure 2. It takes no --jobs or --scheduler
      projections  Schoknecht's Table 1. It takes neither those nor --trials
    """
    run = importlib.import_module(f"slstd_agents.papers.{name}").run
    asked = {"trials": trials, "seed": seed, "jobs": jobs, "scheduler": scheduler}
    given = {key: value for key, value in asked.items() if value is not None}
    require_known(given, inspect.signature(run).parameters, f"{name} has no option")
    out = (out or folders.default_folder(name)).expanduser()
    folders.claim(out, ("*.csv", "*.png", "*.gif"), overwrite=overwrite)
    say(f"{run(out, **given)}\nSaved in {out}.")
