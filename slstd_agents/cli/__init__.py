"""The `slstd` command: parsing and printing only.

The commands import the harness lazily, so that `--help` answers at once.
"""

import os
import signal
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from slstd_agents.cli import learning, logs, reproducing, using
from slstd_agents.cli.output import explain, say, show_warning

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    learning.train,
    logs.fit,
    logs.assess,
    learning.compare,
    learning.settings,
    using.play,
    using.evaluate,
    using.plot,
    using.export,
    reproducing.reproduce,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"slstd {version('slstd')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Learn a controller for a small Gymnasium task, from few samples and with no tuning.

    \b
      slstd train CartPole-v1 --steps 10000 --out cartpole
      slstd play cartpole
      slstd export cartpole controller.h
    """


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    # A batch system's request to stop keeps the work, as Ctrl-C does.
    signal.signal(signal.SIGTERM, _as_interrupt)
    warnings.showwarning = show_warning
    try:
        app(arguments, prog_name="slstd")
    except Exception as error:
        if os.environ.get("SLSTD_TRACEBACK"):
            raise
        say(explain(error), err=True)
        raise SystemExit(1) from None


def _as_interrupt(number: int, _: object) -> None:
    if not callable(signal.getsignal(signal.SIGINT)):  # a script's background job ignores it
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    signal.raise_signal(signal.SIGINT)
