"""The progress bar of training runs and studies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn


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
    with bar:
        yield lambda done, note: bar.update(task, completed=done, note=note)
