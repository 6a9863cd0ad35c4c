"""What the commands print."""

import re
import shlex
import traceback
from typing import Any

import gymnasium as gym
import typer

from slstd_agents.harness.user_code import is_users_code

_MISTAKES = (ValueError, TypeError, OSError, ImportError, NotImplementedError, gym.error.Error)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: object, *, err: bool = False) -> None:
    """Print plain text. Names from a log or a saved file cannot steer the terminal."""
    text = _CONTROL.sub("?", _COLOUR.sub("", str(text)))
    encoding = typer.get_text_stream("stderr" if err else "stdout").encoding or "utf-8"
    typer.echo(text.encode(encoding, "replace").decode(encoding), err=err)


def command(*words: object, **modules: str | None) -> str:
    """An indented command to paste into a shell.

    Of the options in `modules`, it has those that name a user's code, which no file may import.
    """
    own = [f"--{name}={value}" for name, value in modules.items() if value and ":" in value]
    return "  " + shlex.join(["slstd", *map(str, words), *own])


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    text = _COLOUR.sub("", str(message)).removeprefix("WARN: ")  # Gymnasium's own heading
    say(f"Warning: {text}", err=True)


def explain(error: Exception) -> str:
    """An error as a message, with its place if it was unforeseen or lies in the user's code."""
    # Gymnasium raises an env's TypeError again, without its place.
    frames = [
        frame
        for raised in (error, error.__cause__)
        if raised is not None
        for frame in traceback.extract_tb(raised.__traceback__)[1:]
        if is_users_code(frame.filename)
    ]
    if isinstance(error, OSError) and error.filename and not frames:
        return f"Error: {error.filename}: {error.strerror}"
    # A plain LookupError is an unknown encoding; a KeyError would be a fault of ours.
    if (isinstance(error, _MISTAKES) or type(error) is LookupError) and not frames:
        return f"Error: {error}"
    last = (frames or traceback.extract_tb(error.__traceback__))[-1]
    place = f"\n  at {last.filename}, line {last.lineno}: {last.line}"
    return f"Error: {type(error).__name__}: {error}{place}\nSLSTD_TRACEBACK=1 shows the traceback."
