"""The progress bar of training runs and studies."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def progress_bar(
    description: str, total: int, *, done: int = 0, show: bool = True
) -> Iterator[Callable[[int, str], None]]:
    """Give a function `update(done, note)` that moves a bar on standard error."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.completed:,}/{task.total:,}"),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=4,
        redirect_stdout=Console().is_terminal,  # or piped output would go to standard error
        disable=not show,
    )
    task = bar.add_task(description, total=total, completed=done, note="")
    # A file or a pipe would otherwise get the bar only at the end.
    in_lines = show and not (bar.console.is_interactive or bar.console.is_jupyter)
    due = time.monotonic() + SECONDS_BETWEEN_LINES

    def update(done: int, note: str) -> None:
        nonlocal due
        bar.update(task, completed=done, note=note)
        if in_lines and done < total and time.monotonic() >= due:
            due = time.monotonic() + SECONDS_BETWEEN_LINES
            bar.console.print(bar.get_renderable())

    with bar:
        yield update
