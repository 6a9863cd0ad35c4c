"""The fields of a log, from a table with one step in a row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents.logs.column_names import BOOKKEEPING, COSTS, stem_of
from slstd_agents.logs.column_roles import ORDER_ROLES, ColumnOptions, find_roles
from slstd_agents.logs.flattening import from_columns
from slstd_agents.logs.nested import map_arrays
from slstd_agents.logs.ordering import link_steps, number_steps
from slstd_agents.logs.table import LogTable, Needed


@dataclass(frozen=True)
class Origin:
    """How a table was read: the `columns` used for each role, those `ignored`, and `notes`."""

    columns: dict[str, tuple[str, ...]]
    ignored: tuple[str, ...]
    notes: tuple[str, ...]


def read_table(table: LogTable, options: ColumnOptions) -> tuple[dict[str, Any], Origin]:
    """The arguments of `Transitions`, and the columns that they came from."""
    reader = _Reader(table, options)
    log = reader.read()
    columns = {role: tuple(reader.names(role)) for role in reader.roles}
    ignored = tuple(table.names[i] or f"(column {i + 1})" for i in reader.ignored())
    return log, Origin(columns, ignored, tuple(reader.notes))


class _Reader:
    def __init__(self, table: LogTable, options: ColumnOptions) -> None:
        self.table, self.options = table, options
        self.roles = find_roles(table.names, options, table.is_numeric)
        if not len(table):
            raise ValueError("There is a header, but no rows.")
        (self.score,) = self.roles.get("reward") or self.roles["cost"]
        self.notes: list[str] = []

    def names(self, role: str) -> list[str]:
        return [self.table.names[column] for column in self.roles[role]]

    def ignored(self) -> list[int]:
        used = {column for columns in self.roles.values() for column in columns}
        return [column for column in range(len(self.table.names)) if column not in used]

    def read(self) -> dict[str, Any]:
        table, roles = self.table, self.roles
        if (
            not roles.keys() & {"terminated", "done"}
            and self.options.get("terminated") is not False
        ):
            self._refuse_unnamed_flags()
        observations = table.matrix(roles["observations"], True)
        rows: slice | np.ndarray = slice(None)
        # Observations and next observations share an array, to get the same structure and type.
        if "next_observations" in roles:
            terminated, truncated = self._ends(True)
            numbering = self._numbering(terminated | truncated)
            both = np.concatenate([observations, self._next_observations(observations, terminated)])
        else:
            acted = ~table.is_empty(roles["action"][0]) | ~table.is_empty(self.score)
            terminated, truncated = self._ends(acted)
            rows, successors, numbering, lost = link_steps(
                table, roles, acted, terminated, truncated
            )
            both = observations[np.concatenate([rows, successors])]
            self.notes.append("Each next state is the observation at the episode's next step.")
            if lost:
                self.notes.append(
                    f"Rows left out because their next step is not in the log: {lost:,}."
                )
        del observations

        count = len(both) // 2
        both = from_columns(both, self.names("observations"))
        used = np.zeros(len(table), bool)
        used[rows] = True
        log = {"terminated": terminated, "truncated": truncated, **self._choices(used, terminated)}
        log = {field: values[rows] for field, values in log.items()}
        for field in log.keys() & {"actions", "next_actions"}:
            if log[field].dtype != object:
                log[field] = from_columns(log[field], self.names("action"))
        log["observations"] = map_arrays(lambda array: array[:count], both)
        log["next_observations"] = map_arrays(lambda array: array[count:], both)
        return log | numbering

    def _refuse_unnamed_flags(self) -> None:
        """Missing the end of episodes would give wrong values with no other sign."""
        table, columns = self.table, self.ignored()
        if "next_observations" not in self.roles and self.options.get("observations") is None:
            columns += self.roles["observations"]
        for column in columns:
            try:
                flags = table.flags(column, False)
            except ValueError:
                continue
            if flags.any() and not flags.all() and stem_of(table.names[column]) not in BOOKKEEPING:
                raise ValueError(
                    f"There is no terminated column, but {table.names[column]!r} could be one. "
                    "Name it with the `terminated` option, or give `terminated=False` if no state "
                    "is terminal."
                )

    def _ends(self, needed: Needed) -> tuple[np.ndarray, np.ndarray]:
        """Which rows are terminated, and which truncated."""
        table, roles = self.table, self.roles
        terminated, truncated, done = (
            table.flags(roles[role][0], needed) if role in roles else np.zeros(len(table), bool)
            for role in ("terminated", "truncated", "done")
        )
        if "done" in roles and "terminated" not in roles:
            terminated = done & ~truncated
            remark = (
                ", except in truncated rows."
                if "truncated" in roles
                else ". If it also marks time limits, add a truncated column: "
                "a time limit is not a terminal state."
            )
            self.notes.append(f"{self.names('done')[0]!r} is read as terminated{remark}")
        elif "done" in roles and "truncated" not in roles:
            truncated = done & ~terminated
            self.notes.append("Rows that are done but not terminated are read as truncated.")
        elif "terminated" not in roles:
            self.notes.append("There is no terminated column, so no state is terminal.")
        return terminated, truncated

    def _numbering(self, ended: np.ndarray) -> dict[str, np.ndarray]:
        """Episodes and steps for rows that have next states. Unclear columns stay ignored."""
        has_order = all(
            role in self.roles or self.options.get(role) is False for role in ORDER_ROLES
        )
        if has_order and (numbering := number_steps(self.table, self.roles, ended)):
            return numbering
        for role in ORDER_ROLES:
            self.roles.pop(role, None)
        return {}

    def _next_observations(self, observations: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        columns = self.roles["next_observations"]
        # A terminal state has no value to learn, and many logs leave it out.
        left_out = terminated & np.all([self.table.is_empty(i) for i in columns], axis=0)
        if left_out.all():
            return observations
        following = self.table.matrix(columns, ~left_out)
        return self._filled("next_observations", following, left_out, observations)

    def _choices(self, used: np.ndarray, terminated: np.ndarray) -> dict[str, np.ndarray]:
        """The actions, and the rewards, next actions, masks and weights that go with them."""
        table, roles, goes_on = self.table, self.roles, used & ~terminated
        log = {"actions": self._actions("action", used), "rewards": self._rewards(used)}
        if "next_action" in roles:
            unset = table.is_empty(roles["next_action"][0])
            following = self._actions("next_action", goes_on)
            log["next_actions"] = self._filled("next_action", following, unset, log["actions"])
        if columns := roles.get("next_mask"):
            masks = np.nan_to_num(table.matrix(columns, goes_on).reshape(len(table), -1))
            is_bad = ((masks != 0) & (masks != 1)).any(axis=1) | (goes_on & ~masks.any(axis=1))
            if is_bad.any():
                cause = "a mask must be 1s and 0s, with a 1 unless the row is terminated."
                raise table.error(is_bad.argmax(), columns[0], cause)
            log["next_masks"] = masks
        if "weight" in roles:
            log["weights"] = weights = table.scalars(roles["weight"][0], used)
            table.require(~(weights < 0), roles["weight"][0], "a weight of zero or more")
        return log

    def _actions(self, role: str, needed: np.ndarray) -> np.ndarray:
        table, columns = self.table, self.roles[role]
        # As actions, N and Y may be North and Yield.
        is_numeric = table.is_numeric(columns[0], words=("true", "false"))
        if len(columns) == 1 and table.columns[columns[0]].dtype == object and not is_numeric:
            return table.labels(columns[0], needed)
        return table.matrix(columns, needed)

    def _rewards(self, needed: np.ndarray) -> np.ndarray:
        values, name = self.table.scalars(self.score, needed), self.table.names[self.score]
        if "cost" in self.roles:
            return 0.0 - values
        if stem_of(name) in COSTS and values[needed].min() >= 0 < values[needed].max():
            raise ValueError(
                f"A reward is maximised, but {name!r} looks like a cost. Give it as `cost` to "
                "minimise it, or rename it."
            )
        return values

    def _filled(
        self, role: str, following: np.ndarray, unset: np.ndarray, present: np.ndarray
    ) -> np.ndarray:
        """The `following` values, with the `present` ones in the rows that leave them `unset`."""
        is_same_kind = (following.dtype == object) == (present.dtype == object)
        if following.shape != present.shape or not is_same_kind:
            raise ValueError(
                f"Columns {self.names(role)} must have the same size and kind of value as the "
                f"columns that they follow: rows of shape {following.shape[1:]} and "
                f"{present.shape[1:]}."
            )
        return np.where(unset.reshape(-1, *[1] * (present.ndim - 1)), present, following)
