"""A log as a table's columns, whose names spell out its structure so that it reads back exactly.

obs             a scalar            obs[1][2]       an element of a matrix
obs_0, obs_1    a vector            obs{goal}[0]    in a Dict;  obs(1)  in a Tuple
"""

import re
from collections import defaultdict
from contextlib import suppress
from urllib.parse import quote, unquote

import numpy as np

from slstd_agents.logs.cells import escape, is_text, parse_cell, respell
from slstd_agents.logs.columns import find_roles
from slstd_agents.logs.nested import NestedArrays, map_arrays
from slstd_agents.logs.task import is_whole

COLUMN_NAMES = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "next_observations": "next_obs",
    "next_masks": "next_mask",
    "next_actions": "next_action",
    "weights": "importance_weight",
    "episodes": "episode",
    "steps": "step",
}


def log_columns(
    log: dict[str, NestedArrays], labels: tuple[str, ...], names: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """The columns of a log's fields. Observations keep their `names` if those read back."""
    written = np.array(list(map(escape, labels)), object)
    for label, cell, read in zip(labels, written, respell(written), strict=True):
        if read != label or parse_cell(cell) != cell or not is_text(cell):
            raise ValueError(
                f"A table cannot keep the action name {label!r}: it would be read back as a "
                "number, an empty cell or another name. Rename it, or number the actions."
            )
    groups = {}
    for field, values in log.items():
        if labels and field in ("actions", "next_actions"):
            values = np.array(labels, dtype=object)[values]
        groups[field] = to_columns(values, COLUMN_NAMES.get(field, field))
    table = {name: column for group in groups.values() for name, column in group.items()}

    with suppress(ValueError):
        plain = [*groups["observations"], *groups["next_observations"]]
        renames = dict(zip(plain, [*names, *(f"next_{name}" for name in names)], strict=True))
        named = {renames.get(name, name): column for name, column in table.items()}
        if len(named) == len(table) and find_roles(named, {}).get("observations") == list(names):
            return named
    return table


def to_columns(batch: NestedArrays, name: str, *, nested: bool = False) -> dict[str, np.ndarray]:
    if isinstance(batch, dict):
        parts = {f"{name}{{{quote(str(key))}}}": part for key, part in batch.items()}
    elif isinstance(batch, tuple):
        parts = {f"{name}({index})": part for index, part in enumerate(batch)}
    elif batch.ndim == 1:
        return {name: batch}
    else:
        label = "{}[{}]" if nested or batch.ndim > 2 else "{}_{}"
        parts = {label.format(name, index): batch[:, index] for index in range(batch.shape[1])}
    return {
        column: values
        for label, part in parts.items()
        for column, values in to_columns(part, label, nested=True).items()
    }


def from_columns(values: np.ndarray, names: list[str]) -> NestedArrays:
    """Undo `to_columns`. Under names that it would not give, the values stay one array."""
    if stem := re.match(r"(obs|action)(?=[{(\[])", names[0]):
        with suppress(ValueError):
            paths = [name.removeprefix(stem[0]) for name in names]
            batch = _rebuild(dict(zip(paths, values.reshape(len(values), -1).T, strict=True)))
            if list(to_columns(batch, stem[0], nested=True)) == names:
                return map_arrays(_whole_if_possible, batch)
    is_vector = values.ndim == 1 and names[0].endswith("_0")
    return _whole_if_possible(values[:, None] if is_vector else values)


def _rebuild(columns: dict[str, np.ndarray]) -> NestedArrays:
    if "" in columns:
        return columns[""]
    groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for path, column in columns.items():
        head, bracket, rest = re.split(r"([})\]])", path, maxsplit=1)
        groups[head][rest] = column
    parts = {unquote(head[1:]): _rebuild(group) for head, group in groups.items()}
    if bracket == "]":
        return np.stack(list(parts.values()), axis=1)
    return parts if bracket == "}" else tuple(parts.values())


def _whole_if_possible(values: np.ndarray) -> np.ndarray:
    if values.dtype == object or (values[:100] % 1).any():  # the top often settles it
        return values
    return values.astype(np.int64) if is_whole(values) else values
