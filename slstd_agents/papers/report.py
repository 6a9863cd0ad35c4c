"""What an experiment gives, and the folder that keeps it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slstd_agents.harness import folders
from slstd_agents.harness.tables import write_rows


class Report(NamedTuple):
    text: str  # the tables to print
    header: Sequence[str]  # of results.csv
    rows: Sequence[Sequence[Any]]
    pictures: Mapping[str, Callable[[Path], object]]  # by file name, the function that draws it


def reproduce(experiment: Callable[[], Report], out: Path, *, overwrite: bool = False) -> str:
    """Run an experiment, write its results and pictures into `out`, and return its tables."""
    out = out.expanduser()
    folders.claim(out, ("*.csv", "*.png", "*.gif"), overwrite=overwrite)
    report = experiment()
    write_rows(out / "results.csv", report.header, report.rows)
    for name, draw in report.pictures.items():
        draw(out / name)
    return report.text
