"""The rows of a time series that cannot be learned from: manual mode, bad cells, bad quality."""

import re
from collections import Counter
from collections.abc import Callable
from math import isinf
from typing import Any

import numpy as np
import pandas as pd

from slstd_agents.arrays import Flags
from slstd_agents.logs import cells
from slstd_agents.logs.columns import ColumnChoice, Roles, chosen_columns, key_of, unused
from slstd_agents.logs.table import is_numeric, place_of, refuse

Lines = list[tuple[str, str]]  # of the summary, each with its label

AUTOMATIC = re.compile(
    r"a|aut|auto|automatic|c|[rb]?cas|casc|cascade|rem|remote|rsp|ratio|closed loop"
)
MANUAL = re.compile(r"m|i?man|manual|hand|lo|rout|oos|o s|trk|track|tracking|open loop")
_MODE_NAME = re.compile(r"(.*?) ?\b(mode( blk)?( actual)?|auto man(ual)?|a m)")
_ANY_LOOP = {"", "control", "controller", "ctrl", "loop", "pid"}
_AUTO_FLAG = re.compile(r"(.* )?(auto|automatic)( mode)?")
_MANUAL_FLAG = re.compile(r"((?!auto\b).* )?(man|manual)( mode)?")

_QUALITY_WORD = re.compile(r"(quality|qual|status|(?<=[ ._])q)(?=\W*$)", re.IGNORECASE)
_GOOD = re.compile(r"good|ok", re.IGNORECASE)
_DOUBTFUL = re.compile(r"bad|uncertain|questionable|suspect|invalid|stale|substitut", re.IGNORECASE)
OPC_GOOD = 192  # codes below it are bad or uncertain
SHOWN_VALUES = 5


def find_manual(
    table: pd.DataFrame, roles: Roles, option: ColumnChoice, is_export: bool, lines: Lines
) -> Flags:
    """The rows in manual mode. Adds the columns that tell to `roles`.

    In a log of episodes, a column called `mode` may be anything, so one with other values than a
    controller's is read as any other column is. In an export it is asked about.
    """
    is_manual = np.zeros(len(table), bool)
    if option is False:
        return is_manual
    listed: list[str] = []
    if isinstance(option, str) and option not in table and "=" in option:
        option, _, values = option.partition("=")
        listed = values.lstrip("=").split(",")
    if option is None:
        names, is_sure = _mode_columns(unused(table, roles), roles["action"], is_export)
    else:
        names, is_sure = chosen_columns(list(table), "mode", option), True
    for name in names:
        manual, unknown = _read_mode(table[name], listed)
        if unknown.any():
            advice = f'List its automatic values, as in `mode="{name}=A,B"`'
            if option is not None or (is_sure and is_export):
                cause = f"cannot tell whether this mode is manual. {advice}, or give `mode=False`"
                refuse(unknown, table[name], cause)
            if is_sure:
                lines.append(("note", f"{name} is not read as a controller's mode. {advice}."))
        elif option is None and (manual | _each(table[name], _is_blank)).all():
            lines.append(("note", f"{name} is never automatic, so its manual rows are kept."))
        else:
            roles.setdefault("mode", []).append(name)
            is_manual |= manual
    if is_manual.all():
        raise ValueError(f"No row of {names[0]!r} is automatic. `mode=False` keeps manual rows.")
    return is_manual


def _mode_columns(free: list[str], actions: list[str], is_export: bool) -> tuple[list[str], bool]:
    """The columns that may hold the mode, and whether their names say that it is this loop's."""
    tags = {name: match[1] for name in free if (match := _MODE_NAME.fullmatch(key_of(name)))}
    own = [
        name
        for name, tag in tags.items()
        if tag in _ANY_LOOP or any(f"{key_of(each)} ".startswith(f"{tag} ") for each in actions)
    ]
    flags = [name for name in free if is_export and _flag_for_manual(name) is not None]
    return own or list(dict.fromkeys([*tags, *flags])), bool(own)


def _flag_for_manual(name: str) -> float | None:
    """The value that means manual, if the name tells, as `In auto` and `Manual` do."""
    key = key_of(name)
    return 0.0 if _AUTO_FLAG.fullmatch(key) else 1.0 if _MANUAL_FLAG.fullmatch(key) else None


def _read_mode(column: pd.Series, listed: list[str]) -> tuple[Flags, Flags]:
    """Which rows are manual, and which have a mode that we do not know."""

    def spelling(cell: Any) -> Any:
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, int | float) else str(cell)
        return cells.TRUTH.get(cell.casefold(), " ".join(re.findall(r"\w+", cell.casefold())))

    automatic = {spelling(cells.parse_cell(value)) for value in listed}
    flag = _flag_for_manual(str(column.name))

    def is_manual(cell: Any) -> bool | None:
        if _is_blank(cell):
            return False  # it is counted as a bad cell
        mode = spelling(cell)
        if listed:
            return mode not in automatic
        if isinstance(mode, str):
            return True if MANUAL.fullmatch(mode) else False if AUTOMATIC.fullmatch(mode) else None
        return mode == flag if flag is not None and mode in (0, 1) else None

    return _each(column, is_manual), _each(column, lambda cell: is_manual(cell) is None)


def name_quality_columns(names: list[str]) -> list[str]:
    """A bare `Quality` that comes again and again belongs to the column before it."""
    repeated = {name for name, count in Counter(names).items() if count > 1}
    bare = {name for name in repeated if _QUALITY_WORD.match(name)}
    before = ["", *names]
    return [f"{before[at]} {name}" if name in bare else name for at, name in enumerate(names)]


def find_quality(
    table: pd.DataFrame, roles: Roles, is_export: bool, lines: Lines
) -> dict[str, list[str]]:
    """Each column of quality marks, with the columns that it speaks for."""
    found = {}
    for name in filter(_QUALITY_WORD.search, unused(table, roles)):
        tag = key_of(_QUALITY_WORD.sub("", name))
        owners = [each for each in table if key_of(each) in (tag, f"{tag} value") and each != name]
        if not (owners := owners if tag else list(table) * is_export):
            continue
        if _are_marks(table[name]):
            found[name] = owners
        elif "qual" in name.casefold():
            lines.append(("note", f"{name} holds neither Good and Bad nor OPC's codes of quality."))
    return found


def _are_marks(column: pd.Series) -> bool:
    def is_mark(cell: Any) -> bool:
        return isinstance(cell, str) and bool(_GOOD.match(cell) or _DOUBTFUL.match(cell))

    if not is_numeric(column):
        return bool(_each(column, is_mark).any())
    codes = pd.to_numeric(column, errors="coerce").dropna()
    return bool((codes == OPC_GOOD).any() and codes.isin(range(256)).all())


def find_doubtful(marks: pd.DataFrame, lines: Lines) -> Flags:
    """The rows that a quality column does not vouch for."""

    def is_doubtful(cell: Any) -> bool:
        if isinstance(cell, str):
            return bool(_DOUBTFUL.match(cell)) or cells.is_status(cell)
        return isinstance(cell, int | float) and cell < OPC_GOOD

    doubtful = np.zeros(len(marks), bool)
    for _, column in marks.items():
        doubtful |= _each(column, is_doubtful)
    if doubtful.any():
        lines.append(("bad quality", counted(doubtful.sum(), "row")))
    return doubtful


def bad_cells(column: pd.Series, holds_words: bool) -> Flags:
    """Which cells hold no value. Among flags, names or times, only a known status says so."""
    if column.dtype.kind in "biuf":
        return ~np.isfinite(column.to_numpy(float, na_value=np.nan))
    # An action may be called "bad", if another is called "good".
    if holds_words and column.isin(["good", "Good", "GOOD"]).any():
        return column.isna().to_numpy()
    is_fault = cells.is_status if holds_words else cells.is_no_number

    def is_bad(cell: Any) -> bool:
        return is_fault(cell) if isinstance(cell, str) else isinstance(cell, float) and isinf(cell)

    return column.isna().to_numpy() | (column.dtype.kind == "O" and _each(column, is_bad))


def describe_bad_cells(table: pd.DataFrame, bad: dict[str, Flags]) -> Lines:
    """How many there are of each kind, and where the first is."""
    if not (bad := {name: rows for name, rows in bad.items() if rows.any()}):
        return []
    kinds = Counter(
        "empty or N/A" if pd.isna(cell) else str(cell)[:40]
        for name, rows in bad.items()
        for cell in table[name][rows].tolist()
    )
    shown = ", ".join(f"{kind}: {count:,}" for kind, count in kinds.most_common(SHOWN_VALUES))
    shown += ", …" * (len(kinds) > SHOWN_VALUES)
    first = min(bad, key=lambda name: bad[name].argmax())
    place = place_of(table[first], bad[first])
    return [("bad cells", f"{kinds.total():,} ({shown}), the first at {place}")]


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def _is_blank(cell: Any) -> bool:
    return cells.is_status(cell) if isinstance(cell, str) else pd.isna(cell) is True


def _each(column: pd.Series, test: Callable[[Any], Any]) -> Flags:
    """`test` of every cell, made once for each value."""
    try:
        codes, distinct = column.factorize(use_na_sentinel=False)
    except TypeError:  # the cells are arrays
        codes, distinct = np.arange(len(column)), column
    return np.array([bool(test(cell)) for cell in distinct.tolist()], bool)[codes]
