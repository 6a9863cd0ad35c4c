"""The commands that read a log: fit and assess."""

import csv
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from slstd_agents.cli import options
from slstd_agents.cli.options import AGENT_NAMES, folder, keywords, option
from slstd_agents.cli.output import command, say
from slstd_agents.harness import folders
from slstd_agents.harness.folders import default_folder
lazy from slstd_agents.harness import assessing, fitting, saved_agents

_ONE_OR_NONE = ("terminated", "truncated", "done", "episode", "step", "weight", "mode")
_NO_COLUMN = ("none", "False")  # the log reader's messages say False
_MANY = ("observations", "next_observations", "action", "next_mask")

_column, _columns = partial(option, "COLUMN"), partial(option, "A,B,...")
_score = partial(option, "EXPRESSION")
Observations = Annotated[list[str] | None, _columns("The state's columns.")]
NextObservations = Annotated[list[str] | None, _columns("The next state's.")]
Action = Annotated[list[str] | None, _columns("The action's column, or columns.")]
Reward = Annotated[str | None, _score("A column, or arithmetic over columns.")]
Cost = Annotated[str | None, _score("Or what to minimise, as '(SP - PV)**2 + diff(OP)**2'.")]
Terminated = Annotated[str | None, _column("Marks terminal states; `none` for no such.")]
Truncated = Annotated[str | None, _column("Marks time limits.")]
Done = Annotated[str | None, _column("Marks either; a doubtful one is refused.")]
Episode = Annotated[str | None, _column("Each row's episode; `none` for one recording.")]
Step = Annotated[str | None, _column("The step or time; `none` for the file's order.")]
Mode = Annotated[str | None, _column("Auto or manual; Mode=1,2 lists auto; or `none`.")]
NextMask = Annotated[list[str] | None, _columns("The actions allowed next.")]
Weight = Annotated[str | None, _column("Importance weights.")]
Decimal = Annotated[str | None, option("MARK", "A point or a comma, if that is open.")]
Encoding = Annotated[str | None, option("NAME", "Such as cp1252.", "utf-8")]
Log = Annotated[Path, Argument(metavar="LOG.csv", help="A table with one step in each row.")]


def fit(
    context: Context,
    path: Log,
    agent: Annotated[str | None, option("NAME", f"{AGENT_NAMES}.", "by the spaces")] = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    env_id: Annotated[
        str | None,
        Option("--env", metavar="ENV_ID", help="Take the spaces from this env, and test on it."),
    ] = None,
    env_args: options.EnvArgs = None,
    out: Annotated[Path | None, folder("runs/LOG_AGENT_SEED")] = None,
    overwrite: options.Overwrite = False,
    observations: Observations = None,
    next_observations: NextObservations = None,
    action: Action = None,
    reward: Reward = None,
    cost: Cost = None,
    terminated: Terminated = None,
    truncated: Truncated = None,
    done: Done = None,
    episode: Episode = None,
    step: Step = None,
    mode: Mode = None,
    next_mask: NextMask = None,
    weight: Weight = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    states: Annotated[
        Literal["auto", "discrete", "continuous"],
        Option(help="Whether whole numbers are codes of states, or readings."),
    ] = "auto",
) -> None:
    """Learn a controller from a log, with no simulator.

    Columns with usual names, such as x, next_x, action, reward and terminated, are found by
    themselves. A log with no next state is ordered by its time. The last quarter of the rows judges
    the controller. Leaves agent.npz, settings.json and response.png.

    \b
      slstd fit log.csv
      slstd fit loop.csv --observations SP,PV --action OP --cost '(SP - PV)**2'
    """
    fitted = fitting.fit_log(**_given(context, report=say))
    out = out or default_folder(path.stem, fitted.kind, seed)
    if fitted.notes.get("verdict") == "better":
        say(f"Saved in {out}. To deploy it:\n{command('export', out, 'controller.h', agent=agent)}")
    else:
        say(f"Saved in {out}. The log does not show it to be better than the logged controller.")


def assess(
    context: Context,
    saved: options.Saved,
    path: Log,
    gamma: Annotated[float | None, option("X", "The discount.", "the agent's")] = None,
    picture: Annotated[Path | None, option("FILE", "Draw the predicted response here.")] = None,
    agent: options.OwnAgent = None,
    overwrite: options.Overwrite = False,
    observations: Observations = None,
    next_observations: NextObservations = None,
    action: Action = None,
    reward: Reward = None,
    cost: Cost = None,
    terminated: Terminated = None,
    truncated: Truncated = None,
    done: Done = None,
    episode: Episode = None,
    step: Step = None,
    mode: Mode = None,
    next_mask: NextMask = None,
    weight: Weight = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Judge a saved agent by a log, beside the controller that made the log.

    The log is read as `slstd fit` read the agent's own, unless options say otherwise. Use rows that
    the agent did not learn from.
    """
    if picture is not None:
        folders.refuse_existing(picture, overwrite=overwrite)
    policy, given = saved_agents.open_to_use(saved, agent, partial(say, err=True)), _given(context)
    for name in ("saved", "picture", "agent", "overwrite"):
        given.pop(name, None)
    log, found = assessing.assess_log(policy, **given)
    say(found)
    if picture is not None:
        if found.response is None:
            raise ValueError(
                "there is no response to draw, for a table of states or so short a log"
            )
        assessing.draw_response(found.response, policy, log.sample_time, picture)
        say(f"Wrote {picture}")


def _given(context: Context, **changes: Any) -> dict[str, Any]:
    given = keywords(context, **changes)
    given |= {role: _names(given[role] or []) or None for role in _MANY}
    given |= {role: False for role in _ONE_OR_NONE if given[role] in _NO_COLUMN}
    return {name: value for name, value in given.items() if value is not None}


def _names(given: list[str]) -> list[str]:
    """Names between commas, as in a CSV header: quotes keep one that has a comma whole."""
    return [name.strip() for row in csv.reader(given, skipinitialspace=True) for name in row]
