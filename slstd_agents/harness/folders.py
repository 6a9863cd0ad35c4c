"""Where results go. Earlier results are replaced only on request."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slstd_agents.persistence.files import replacing

PathLike = str | os.PathLike[str]
AGENT, BEST_POLICY, SETTINGS = "agent.npz", "best_policy.npz", "settings.json"
CURVE, EPISODES, FIGURE = "curve.csv", "episodes.csv", "curve.png"
RESPONSE = "response.png"
RUN_FILES = (AGENT, BEST_POLICY, SETTINGS, CURVE, EPISODES, FIGURE, RESPONSE)


def safe_name(word: object) -> str:
    return re.sub(r"[^\w.-]+", "-", str(word)).strip("-.")[:80]


def default_folder(*words: object) -> Path:
    return Path("runs", "_".join(map(safe_name, words)))


def claim(
    folder: Path, patterns: Iterable[str], *, overwrite: bool, resumable: bool = False
) -> list[Path]:
    """The earlier results that match `patterns` in `folder`: an error without `overwrite`."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):  # known now, before the work
        raise PermissionError(f"cannot write in {nearest}: choose another folder with --out")
    found = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    if found and not overwrite:
        raise FileExistsError(
            f"{folder} already holds results ({found[0].name}). Choose another --out, "
            f"{'go on with --resume, ' * resumable}or replace them with --overwrite."
        )
    return found


@contextmanager
def warning_if_unwritable() -> Iterator[None]:
    """For a file that the work must outlive, such as a table that a spreadsheet holds open."""
    try:
        yield
    except OSError as error:
        warnings.warn(f"a file was not brought up to date: {error}", stacklevel=3)


def remove(earlier: Iterable[Path], *, but: Path) -> None:
    """Delete earlier results, now that the new result `but` is saved."""
    for path in set(earlier) - {but}:
        with warning_if_unwritable():
            path.unlink(missing_ok=True)


def refuse_existing(path: Path, *, overwrite: bool) -> None:
    if path.expanduser().exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def require_same(folder: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to add to results that were made in another way."""
    for key, value in now.items():
        if earlier.get(key) != value:
            raise ValueError(
                f"{folder} was run with {key} {earlier.get(key)!r}, not {value!r}. "
                "Give the same options, choose another --out, or start again with --overwrite."
            )
