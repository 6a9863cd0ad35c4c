"""The arguments and options that several commands share."""

import re
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from slstd_agents.harness.assignments import parse_assignments

AGENT_NAMES = (
    "fitted-q, planner, actor-critic, lspi, slstd-q, ktd-q, neural-lstd, q-learning, "
    "or module:Class"
)
_WHOLE = re.compile(r"-?(\d{1,3}([,_]\d{3})+|\d+(\.\d+)?([eE]\d\d?)?)")


def option(metavar: str, help: str, default: str = "", **more: Any) -> Any:
    """`default` describes one that is worked out later."""
    return Option(metavar=metavar, help=help, show_default=default or True, **more)


def number(help: str, default: str = "", *, min: int = 1, max: int = 2**63) -> Any:
    def parse(text: str) -> int:
        match = _WHOLE.fullmatch(str(text).strip())
        if match is None or (value := Decimal(match[0].replace(",", ""))) != int(value):
            raise BadParameter(f"it must be a whole number, such as 20000 or 2e4; got {text!r}")
        if not min <= value <= max:
            bound = f"at least {min}" if value < min else f"at most {max:,}"
            raise BadParameter(f"it must be {bound}; got {text}")
        return int(value)

    return option("N", help, default, parser=parse)


folder = partial(option, "DIR", "The folder for the results.")


def keywords(context: Context, **changes: Any) -> dict[str, Any]:
    """A command's options, which have the names of its harness function's keywords."""
    assigned = context.params.keys() & {"settings", "env_args"}
    parsed = {key: parse_assignments(context.params[key] or ()) for key in assigned}
    return context.params | parsed | changes


EnvId = Annotated[
    str, Argument(metavar="ENV_ID", help="A Gymnasium id, or your own module:Env-v0 or module:Env.")
]
Saved = Annotated[
    Path, Argument(metavar="AGENT", help="A saved agent or policy, or the folder of a run.")
]
OwnAgent = Annotated[str | None, option("MODULE:CLASS", "The agent's class, if it is your own.")]
OtherEnv = Annotated[str | None, option("ENV_ID", "The env, if it is your own or another one.")]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="An argument of the env. May be repeated."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting from `slstd settings`. May be repeated."),
]
Seed = Annotated[int, number("The same seed gives the same result.", min=0)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
Jobs = Annotated[int | None, number("Processes to use.", "one a core")]
Scheduler = Annotated[str | None, option("ADDRESS", "Run on the Dask cluster at this address.")]
