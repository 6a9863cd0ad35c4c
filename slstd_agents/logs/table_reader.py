"""The fields of a log, from a data frame with one step in a row."""

import re
from typing import Any

import numpy as np
import pandas as pd

from slstd_agents.logs import columns
from slstd_agents.logs.columns import (
    NAME_THE_STATE,
    ColumnOptions,
    Roles,
    key_of,
)
from slstd_agents.logs.flattening import from_columns
from slstd_agents.logs.hidden_state import MOST_ROWS, holds_state
from slstd_agents.logs.nested import as_matrix, map_arrays
from slstd_agents.logs.ordering import pair_rows, recorded_steps
from slstd_agents.logs.table import actions, flags, is_numeric, matrix, numbers
from slstd_agents.logs.time_limits import sign_of_time_limits

Fields = dict[str, Any]
SCORE_NAME = re.compile(r"^r$|\b(reward|rew|cost|score|penalty|loss|profit|payoff)s?\b")
ORDER, SCORES = {"episode", "step"}, {"reward", "cost"}


def read_table(table: pd.DataFrame, options: ColumnOptions) -> tuple[Fields, Fields]:
    """The arguments of `Transitions`, and its attributes that describe the table."""
    roles, notes = columns.find_roles(list(table), options), list[str]()
    if twice := list(table.columns[table.columns.duplicated()]):
        raise ValueError(f"More than one column is called {twice[0]!r}. Rename or remove one.")
    if table.empty:
        raise ValueError("There is a header, but no rows.")
    if not roles.keys() & {"terminated", "done"} and options.get("terminated") is not False:
        _refuse_unnamed_flags(table[columns.sensors(table, roles)])
    (score,) = roles.get("reward") or roles["cost"]

    if "next_observations" in roles:
        log = _ends(table, roles, True, notes)
        log |= recorded_steps(table, roles, log["terminated"] | log["truncated"])
        roles = {role: roles[role] for role in roles if "steps" in log or role not in ORDER}
        names = roles["observations"]
        log["observations"] = from_columns(matrix(table[names]), names)
        following = _following(table, roles, "observations", log["terminated"])
        log["next_observations"] = from_columns(matrix(following), names)
    else:
        _require_order(table, roles, options)
        acted = table[[roles["action"][0], score]].notna().any(axis=1).to_numpy()
        ends = pd.DataFrame({"acted": acted, **_ends(table, roles, acted, notes)})
        rows, left_out = pair_rows(table, roles, ends)
        log = {name: rows[name].to_numpy() for name in [*ends.columns[1:], "episodes", "steps"]}
        if "observations" not in roles:
            roles["observations"] = _unpaired_observations(table, roles, rows)
            if score not in roles["observations"] and not SCORE_NAME.search(key_of(score)):
                _refuse_lost_sensor(table, roles, score, rows)
        states = from_columns(matrix(table[roles["observations"]]), roles["observations"])
        log["observations"] = map_arrays(lambda array: array[rows.index], states)
        log["next_observations"] = map_arrays(lambda array: array[rows.successor], states)
        table = table.iloc[rows.index]
        notes.append("Each next state is the observation at the episode's next step.")
        if left_out:
            notes.append(f"Rows left out because their next step is not in the log: {left_out:,}.")

    log["actions"] = from_columns(actions(table[roles["action"]]), roles["action"])
    if "next_action" in roles:
        following = _following(table, roles, "action", log["terminated"])
        log["next_actions"] = from_columns(actions(following), roles["action"])
    log["rewards"] = numbers(table[score]) if "reward" in roles else 0.0 - numbers(table[score])
    if key_of(score) == "cost" and "reward" in roles and log["rewards"].min() >= 0:
        raise ValueError(f"A reward is maximised. To minimise {score!r}, give it as `cost`.")
    is_stated = any(options.get(role) is not None for role in ("terminated", "truncated"))
    if roles.keys() & {"done", "terminated", "truncated"} == {"done"} and not is_stated:
        _refuse_time_limits(log, roles)
    if "next_mask" in roles:
        log["next_masks"] = matrix(table[roles["next_mask"]]).reshape(len(table), -1)
    if "weight" in roles:
        log["weights"] = numbers(table[roles["weight"][0]])
    used = {**roles, "ignored columns": columns.unused(table, roles)}
    lines = [(role.replace("_", " "), ", ".join(names)) for role, names in used.items() if names]
    reading = (*lines, *(("note", note) for note in notes))
    headers = {"observation_names": roles["observations"], "action_names": roles["action"]}
    return log, {key: tuple(names) for key, names in headers.items()} | {"reading": reading}


def _refuse_unnamed_flags(table: pd.DataFrame) -> None:
    """Missing the end of episodes would give wrong values with no other sign."""
    for name, column in table.items():
        try:
            values = flags(column, False)
        except ValueError:
            continue
        if values.any() and not values.all():
            raise ValueError(
                f"There is no terminated column, but {name!r} could be one. Name it with the "
                "`terminated` option, or give `terminated=False` if no state is terminal."
            )


def _refuse_time_limits(log: Fields, roles: Roles) -> None:
    """Read as terminal states, they would cut every value short with no other sign."""
    states, taken, following = (
        as_matrix(part).astype(float)
        for part in (log["observations"], _numbered(log["actions"]), log["next_observations"])
    )
    recorded = following if "next_observations" in roles else None
    done, steps = log["terminated"], log.get("steps")
    if sign := sign_of_time_limits(states, taken, log["rewards"], recorded, done, steps):
        raise ValueError(
            f"Does {roles['done'][0]!r} mark terminal states or time limits? In this log, {sign}. "
            "Name it with the `truncated` option if it marks time limits, or with `terminated` if "
            "it marks terminal states. If it marks both, add a truncated column beside it."
        )


def _ends(table: pd.DataFrame, roles: Roles, needed: Any, notes: list[str]) -> Fields:
    """Which rows are terminated, and which truncated."""
    terminated, truncated, done = (
        flags(table[roles[role][0]], needed) if role in roles else np.zeros(len(table), bool)
        for role in ("terminated", "truncated", "done")
    )
    if "terminated" not in roles:
        terminated = done & ~truncated
        if "done" not in roles:
            notes.append("There is no terminated column, so no state is terminal.")
        elif "truncated" not in roles:
            notes.append("Done is read as terminated.")
    if "truncated" not in roles:
        truncated = done & ~terminated
    return {"terminated": terminated, "truncated": truncated}


def _require_order(table: pd.DataFrame, roles: Roles, options: ColumnOptions) -> None:
    if missing := sorted(role for role in ORDER - set(roles) if options.get(role) is None):
        raise columns.header_error(
            table,
            "There are no next-state columns, such as next_x, and rows may be in any order. Name "
            f"the column for `{missing[0]}`. Or give `episode=False` if the log is one recording "
            "in which flags mark every reset, and `step=False` if the rows are consecutive steps. "
            "Next states with other names need `observations` and `next_observations`.",
        )


def _unpaired_observations(table: pd.DataFrame, roles: Roles, rows: pd.DataFrame) -> list[str]:
    names = columns.sensors(table, roles)
    named = columns.sensors(table, {role: roles[role] for role in roles.keys() - SCORES})
    found = [name for name in named if re.match(r"(obs|observation|state)s?\b", key_of(name))]
    found = found if set(found) & set(names) else []  # a lone state_cost is no state
    found = found or [name for name in names if name != "t" and is_numeric(table[name])]
    if not found:
        raise columns.header_error(table, f"There are no observations. {NAME_THE_STATE}")
    # Whatever its name, a column that foretells another is a next state, as s2 beside s is.
    going_on = rows[rows.successor != rows.index].iloc[:100]
    now, later = (table[found].iloc[at].astype(str) for at in (going_on.index, going_on.successor))
    foretold = {tuple(column): name for name, column in later.items() if column.nunique() > 2}
    for name, column in now.items():
        if (other := foretold.get(tuple(column))) and column.tolist() != later[name].tolist():
            raise ValueError(f"Column {name!r} holds the next value of {other!r}. {NAME_THE_STATE}")
    return columns.by_number(found)


def _refuse_lost_sensor(table: pd.DataFrame, roles: Roles, score: str, rows: pd.DataFrame) -> None:
    """Such a score cannot just join the state, since it may have been read after the action."""
    going_on = rows[(rows.successor != rows.index) & rows.successor.isin(rows.index)]
    going_on = going_on.iloc[:: len(going_on) // MOST_ROWS + 1]
    if going_on.empty:
        return
    both = table.iloc[np.concatenate([going_on.index, going_on.successor])]
    parts = matrix(both[roles["observations"]]), _numbered(actions(both[roles["action"]]))
    others = np.hstack(np.split(as_matrix(parts).astype(float), 2))
    before, after = np.split(numbers(both[score]), 2)
    if holds_state(before, after, others):
        raise ValueError(
            f"Is {score!r} also a sensor? It carries over from step to step as one does. Name the "
            f"state's columns with `observations`: {', '.join(roles['observations'])}, and "
            f"{score} too if it is read before the row's action."
        )


def _numbered(taken: Any) -> Any:
    return map_arrays(lambda a: pd.factorize(a)[0] if a.dtype == object else a, taken)


def _following(table: pd.DataFrame, roles: Roles, role: str, terminated: Any) -> pd.DataFrame:
    """A role's next values. A terminated row may leave them out, and keeps its present ones."""
    following = table[roles[f"next_{role}"]].copy()
    if (left_out := terminated & following.isna().all(axis=1)).any():
        for name, present in zip(following, roles[role], strict=False):
            following[name] = np.where(left_out, table[present], following[name])
    return following
