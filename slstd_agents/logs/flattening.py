"""Column names that spell out a batch's structure, so that a table can be read back exactly.

obs             a scalar            obs[1][2]       an element of a matrix
obs_0, obs_1    a vector            obs{goal}[0]    in a Dict;  obs(1)  in a Tuple
"""

import math
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

import numpy as np

from slstd_agents.logs.nested import NestedArrays

_STEP = re.compile(r"\{([^{}]*)\}|\((\d{1,9})\)")
# Only obs has parts: a user's x(1) and x(2) are one vector, and x_{k} is no Dict.
_NAME = re.compile(r"(obs(\{[^{}]*\}|\(\d{1,9}\)){1,20}|[a-z_]+)(\[\d{1,9}\]){0,20}")


def to_columns(batch: NestedArrays, name: str, *, nested: bool = False) -> dict[str, np.ndarray]:
    if isinstance(batch, dict):
        parts = {f"{name}{{{quote(str(key))}}}": part for key, part in batch.items()}
    elif isinstance(batch, tuple):
        parts = {f"{name}({index})": part for index, part in enumerate(batch)}
    elif batch.ndim == 2 and not nested:
        return {f"{name}_{index}": column for index, column in enumerate(batch.T)}
    else:
        return {
            name + "".join(f"[{i}]" for i in index): batch[:, *index]
            for index in np.ndindex(batch.shape[1:])
        }
    return {
        column: values
        for label, part in parts.items()
        for column, values in to_columns(part, label, nested=True).items()
    }


def from_columns(values: np.ndarray, names: Sequence[str]) -> NestedArrays:
    """Undo `to_columns`. Under other names, the values stay one array."""
    if values.ndim == 1 and (names[0].endswith("_0") or _NAME.fullmatch(names[0])):
        values = values[:, None]
    if values.shape[1:] == (len(names),) and all(map(_NAME.fullmatch, names)):
        stem = re.split(r"[{(\[]", names[0])[0]
        batch = _rebuild(values, [name.removeprefix(stem) for name in names])
        if batch is not None:
            return batch
    return _whole_if_possible(values)


def _rebuild(values: np.ndarray, paths: list[str]) -> NestedArrays | None:
    steps = [step for path in paths if (step := _STEP.match(path))]
    if not steps:
        shape = tuple(int(i) + 1 for i in re.findall(r"\d+", paths[-1]))
        if math.prod(shape) != len(paths):
            return None
        in_order = ["".join(f"[{i}]" for i in index) for index in np.ndindex(shape)]
        return _whole_if_possible(values.reshape(-1, *shape)) if paths == in_order else None
    if len(steps) != len(paths) or len({step[0][0] for step in steps}) > 1:
        return None
    groups: dict[str, list[int]] = {}
    for position, step in enumerate(steps):
        groups.setdefault(step[0], []).append(position)
    parts = {
        unquote(head[1:-1]): _rebuild(values[:, at], [paths[i].removeprefix(head) for i in at])
        for head, at in groups.items()
    }
    if any(part is None for part in parts.values()):
        return None
    return parts if steps[0][0][0] == "{" else tuple(parts.values())


def _whole_if_possible(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f" or (values[:100] % 1).any():  # spares most logs a copy
        return values
    is_whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**53
    return values.astype(np.int64) if is_whole else values
