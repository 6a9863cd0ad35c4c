"""The arguments and options that several commands share."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from slstd_agents.harness.assignments import parse_assignments
from slstd_agents.harness.folders import safe_name

AGENT_NAMES = "fitted-q, lspi, slstd-q, neural-lstd, ktd-q, q-learning, or module:Class"
_WHOLE = re.compile(r"-?(\d{1,3}([,_]\d{3})+|\d+(\.\d+)?([eE]\d\d?)?)")


def option(metavar: str, help: str, default: str = "", **more: Any) -> Any:
    """`default` describes one that is worked out later."""
    return Option(metavar=metavar, help=help + f"  [default: {default}]" * bool(default), **more)


def number(
    help: str, default: str = "", *, least: int = 1, most: int = 2**63, metavar: str = "N"
) -> Any:
    def parse(text: str) -> int:
        match = _WHOLE.fullmatch(str(text).strip())
        if match is None or (value := Decimal(match[0].replace(",", ""))) != int(value):
            raise BadParameter(f"it must be a whole number, such as 20000 or 2e4; got {text!r}")
        if not least <= value <= most:
            bound = f"at least {least}" if value < least else f"at most {most:,}"
            raise BadParameter(f"it must be {bound}; got {text}")
        return int(value)

    return option(metavar, help, default, parser=parse)


def folder(default: str) -> Any:
    return option("DIR", "The folder for the results.", default)


def default_folder(*words: object) -> Path:
    return Path("runs", "_".join(map(safe_name, words)))


def keywords(context: Context, **changes: Any) -> dict[str, Any]:
    """A command's options, which have the names of its harness function's keywords."""
    assigned = context.params.keys() & {"settings", "env_args"}
    parsed = {key: parse_assignments(context.params[key] or ()) for key in assigned}
    return context.params | parsed | changes


EnvId = Annotated[
    str,
    Argument(
        metavar="ENV_ID",
        help="A Gymnasium id, or module:Env-v0 or module:EnvClass for an env of your own.",
    ),
]
Saved = Annotated[
    Path, Argument(metavar="AGENT", help="A saved agent or policy, or the folder of a run.")
]
OwnAgent = Annotated[
    str | None, Option(metavar="MODULE:CLASS", help="The agent's class, if it is your own.")
]
OtherEnv = Annotated[
    str | None,
    Option(metavar="ENV_ID", help="The env, if it is your own or not the one saved in the file."),
]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="An argument of the env. May be repeated."),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="An agent's setting, such as gamma=0.95 or model=Fourier. May be repeated. "
        "`slstd settings` lists them.",
    ),
]
Seed = Annotated[int, number("The same seed gives the same result.", least=0, metavar="S")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
Jobs = Annotated[int | None, number("Processes to use.", metavar="J", default="one a core")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]
