"""The fields of a log, from a table with one step in a row, and back."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cells import NumberFormat, escape, is_vector, label_key
from .columns import ColumnOptions, find_columns
from .layout import from_columns, to_columns
from .names import BOOKKEEPING, COSTS, key_of, stem_of
from .nested import Batch, map_arrays
from .ordering import link_steps
from .table import Table

COLUMN_NAMES = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "next_observations": "next_obs",
    "terminated": "terminated",
    "truncated": "truncated",
    "next_masks": "next_mask",
    "next_actions": "next_action",
    "weights": "importance_weight",
}


@dataclass(frozen=True)
class Origin:
    """How a table was read: the `columns` used for each role, those `ignored`, and `notes`."""

    columns: dict[str, tuple[str, ...]]
    ignored: tuple[str, ...]
    notes: tuple[str, ...]


def read_table(table: Table, options: ColumnOptions) -> tuple[dict[str, Any], Origin]:
    numeric = [table.looks_numeric(column) for column in range(len(table.names))]
    roles = find_columns(table.names, options, numeric)
    if not len(table):
        raise ValueError("There is a header, but no rows.")
    used = {column for columns in roles.values() for column in columns}
    ignored = [column for column in range(len(table.names)) if column not in used]
    if not roles.keys() & {"terminated", "done"} and options.get("terminated") is not False:
        is_guess = "next_observations" not in roles and options.get("observations") is None
        _refuse_unnamed_flags(table, ignored + (roles["observations"] if is_guess else []))

    reader = _Reader(table, roles)
    log = reader.read()
    columns = {role: tuple(table.names[i] for i in at) for role, at in roles.items()}
    names = tuple(table.names[i] or f"(column {i + 1})" for i in ignored)
    return log, Origin(columns, names, tuple(reader.notes))


def write_table(
    log: dict[str, Batch], labels: tuple[str, ...] | None, observation_names: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """The log's columns, under names that `read_table` finds with no options."""
    _require_readable(labels or ())
    groups = {}
    for field, batch in log.items():
        if labels and field in ("actions", "next_actions"):
            batch = np.array(labels, dtype=object)[batch]
        groups[field] = to_columns(batch, COLUMN_NAMES[field])

    named = dict(groups)
    if len(observation_names) == len(groups["observations"]):
        for field, prefix in ("observations", ""), ("next_observations", "next_"):
            names = [prefix + name for name in observation_names]
            named[field] = dict(zip(names, groups[field].values(), strict=True))
    chosen = named if _roles(named) == _roles(groups) else groups
    return {name: column for group in chosen.values() for name, column in group.items()}


def _require_readable(labels: tuple[str, ...]) -> None:
    keys = Counter(map(label_key, labels))
    for label in labels:
        is_text = NumberFormat().value(escape(label)) == escape(label) and not is_vector(label)
        if not is_text or keys[label_key(label)] > 1 or label.casefold() in ("true", "false"):
            raise ValueError(
                f"A table cannot keep the action name {label!r}: it would be read back as a "
                "number, an empty cell or another name. Rename it, or number the actions."
            )


def _roles(groups: dict[str, dict[str, np.ndarray]]) -> dict[str, list[int]] | None:
    try:
        return find_columns([name for group in groups.values() for name in group], {})
    except ValueError:
        return None


def _refuse_unnamed_flags(table: Table, columns: list[int]) -> None:
    """Missing the end of episodes would give wrong values with no other sign."""
    unknown = [i for i in columns if stem_of(key_of(table.names[i])) not in BOOKKEEPING]
    for column in filter(table.is_flag, unknown):
        raise ValueError(
            f"There is no terminated column, but {table.names[column]!r} could be one. Name it "
            "with the `terminated` option, or give `terminated=False` if no state is terminal."
        )


class _Reader:
    def __init__(self, table: Table, roles: dict[str, list[int]]) -> None:
        self.table = table
        self.roles = roles
        (self.score,) = roles.get("reward") or roles["cost"]
        self.notes: list[str] = []

    def read(self) -> dict[str, Any]:
        table, roles = self.table, self.roles
        every_row = np.ones(len(table), bool)
        observations = table.matrix(roles["observations"], every_row)
        if "next_observations" in roles:
            rows: Any = slice(None)
            used = every_row
            terminated, truncated = self._ends(used)
            following = self._next_observations(observations, terminated)
        else:
            acted = ~table.is_empty(roles["action"][0]) | ~table.is_empty(self.score)
            terminated, truncated = self._ends(acted)
            rows, successors, lost = link_steps(table, roles, acted, terminated, truncated)
            self.notes.append("Each next state is the observation at the episode's next step.")
            if lost:
                self.notes.append(
                    f"Rows left out because their next step is not in the log: {lost:,}."
                )
            used = np.zeros(len(table), bool)
            used[rows] = True
            following = observations[successors]

        # One array for both, so that they get the same structure and type.
        both = np.concatenate([observations[rows], following])
        del observations, following
        both = from_columns(both, self._names("observations"))
        count = int(used.sum())
        actions = self._actions("action", used)
        log = {
            "observations": map_arrays(lambda array: array[:count], both),
            "actions": self._shaped(actions[rows]),
            "rewards": self._rewards(used)[rows],
            "next_observations": map_arrays(lambda array: array[count:], both),
            "terminated": terminated[rows],
            "truncated": truncated[rows],
        }
        goes_on = used & ~terminated
        if "next_action" in roles:
            next_actions = self._actions("next_action", goes_on)
            self._require_alike(next_actions, actions, "next_action")
            unset = table.is_empty(roles["next_action"][0])
            next_actions = np.where(_by_row(unset, actions), actions, next_actions)
            log["next_actions"] = self._shaped(next_actions[rows])
        if "next_mask" in roles:
            log["next_masks"] = self._masks(goes_on)[rows]
        if "weight" in roles:
            weights = table.scalars(roles["weight"][0], used)
            if (negative := weights < 0).any():
                raise table.error(negative.argmax(), roles["weight"][0], "a weight is negative.")
            log["weights"] = weights[rows]
        return log

    def _names(self, role: str) -> list[str]:
        return [self.table.names[column] for column in self.roles[role]]

    def _rewards(self, needed: np.ndarray) -> np.ndarray:
        values, name = self.table.scalars(self.score, needed), self.table.names[self.score]
        if "cost" in self.roles:
            return 0.0 - values
        if stem_of(key_of(name)) in COSTS and values[needed].min() >= 0 < values[needed].max():
            raise ValueError(
                f"A reward is maximised, but {name!r} looks like a cost. Give it as `cost` to "
                "minimise it, or rename it."
            )
        return values

    def _ends(self, needed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terminated, truncated, done = (
            self.table.flags(self.roles[role][0], needed) if role in self.roles else None
            for role in ("terminated", "truncated", "done")
        )
        never = np.zeros(len(self.table), bool)
        if done is not None and terminated is None:
            name = self._names("done")[0]
            if truncated is None:
                self.notes.append(
                    f"{name!r} is read as terminated. If it also marks time limits, add a "
                    "truncated column: a time limit is not a terminal state."
                )
            else:
                self.notes.append(f"{name!r} is read as terminated, except in truncated rows.")
            terminated = done if truncated is None else done & ~truncated
        elif done is not None and terminated is not None and truncated is None:
            self.notes.append("Rows that are done but not terminated are read as truncated.")
            truncated = done & ~terminated
        elif terminated is None:
            self.notes.append("There is no terminated column, so no state is terminal.")
        return (
            never.copy() if terminated is None else terminated,
            never if truncated is None else truncated,
        )

    def _next_observations(self, observations: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        columns = self.roles["next_observations"]
        # A terminal state has no value to learn, and many logs leave it out.
        left_out = terminated & np.all([self.table.is_empty(i) for i in columns], axis=0)
        if left_out.all():
            return observations
        following = self.table.matrix(columns, ~left_out)
        self._require_alike(following, observations, "next_observations")
        return np.where(_by_row(left_out, following), observations, following)

    def _require_alike(self, values: np.ndarray, model: np.ndarray, role: str) -> None:
        if values.shape != model.shape or (values.dtype == object) != (model.dtype == object):
            raise ValueError(
                f"Columns {self._names(role)} must have the same size and kind of value as the "
                f"columns that they follow: rows of shape {values.shape[1:]} and {model.shape[1:]}."
            )

    def _actions(self, role: str, needed: np.ndarray) -> np.ndarray:
        table, columns = self.table, self.roles[role]
        # As actions, N and Y may be North and Yield.
        is_numeric = table.looks_numeric(columns[0], words=("true", "false"))
        if len(columns) == 1 and table.columns[columns[0]].dtype == object and not is_numeric:
            return table.labels(columns[0], needed)
        return table.matrix(columns, needed)

    def _shaped(self, actions: np.ndarray) -> np.ndarray:
        return actions if actions.dtype == object else from_columns(actions, self._names("action"))

    def _masks(self, needed: np.ndarray) -> np.ndarray:
        columns = self.roles["next_mask"]
        masks = self.table.matrix(columns, needed).reshape(len(needed), -1)
        masks = np.where(np.isnan(masks), 0, masks)
        is_bad = ((masks != 0) & (masks != 1)).any(axis=1) | (needed & ~masks.any(axis=1))
        if is_bad.any():
            cause = "a mask must be 1s and 0s, and allow an action unless the row is terminated."
            raise self.table.error(is_bad.argmax(), columns[0], cause)
        return masks


def _by_row(flags: np.ndarray, like: np.ndarray) -> np.ndarray:
    return flags.reshape(-1, *[1] * (like.ndim - 1))
