"""The fields of a log, from a data frame with one step in a row."""

import re
from typing import Any

import numpy as np
import pandas as pd

from slstd_agents.arrays import Floats
from slstd_agents.logs import columns, faults, recording
from slstd_agents.logs.clock import find_date, find_time
from slstd_agents.logs.columns import NAME_THE_STATE, ColumnOptions, Roles, key_of
from slstd_agents.logs.expression import Expression, column_or_expression
from slstd_agents.logs.faults import Lines
from slstd_agents.logs.flattening import from_columns
from slstd_agents.logs.hidden_state import MOST_ROWS, holds_state
from slstd_agents.logs.nested import as_matrix, map_arrays
from slstd_agents.logs.ordering import order_rows, recorded_steps
from slstd_agents.logs.table import actions, flags, is_numeric, matrix, numbers, refuse
from slstd_agents.logs.time_limits import sign_of_time_limits

Fields = dict[str, Any]
Score = str | Expression  # a column, or arithmetic over columns
SCORE_NAME = re.compile(r"^r$|\b(reward|rew|cost|score|penalty|loss|profit|payoff)s?\b")
ORDER, SCORES = {"episode", "step"}, {"reward", "cost"}


def read_table(table: pd.DataFrame, options: ColumnOptions) -> tuple[Fields, Fields]:
    """The arguments of `Transitions`, and its attributes that describe the table."""
    table = table.set_axis(faults.name_quality_columns(list(table)), axis=1)
    roles, score = _find_roles(list(table), options)
    if twice := list(table.columns[table.columns.duplicated()]):
        raise ValueError(f"More than one column is called {twice[0]!r}. Rename or remove one.")
    if table.empty:
        raise ValueError("There is a header, but no rows.")
    lines: Lines = []
    is_time_series = "next_observations" not in roles
    read = _read_time_series if is_time_series else _read_pairs
    log, table = read(table, roles, score, options, lines)
    sample_time = log.pop("sample_time", None)

    log["actions"] = from_columns(actions(table[roles["action"]]), roles["action"])
    if "next_action" in roles:
        following = _following(table, roles, "action", log["terminated"])
        log["next_actions"] = from_columns(actions(following), roles["action"])
    if "cost" in roles:
        log["rewards"] = 0.0 - log["rewards"]
    elif isinstance(score, str) and key_of(score) == "cost" and log["rewards"].min() >= 0:
        raise ValueError(f"A reward is maximised. To minimise {score!r}, give it as `cost`.")
    is_stated = any(options.get(role) is not None for role in ("terminated", "truncated"))
    if roles.keys() & {"done", "terminated", "truncated"} == {"done"} and not is_stated:
        _refuse_time_limits(log, roles)
    if "next_mask" in roles:
        log["next_masks"] = matrix(table[roles["next_mask"]]).reshape(len(table), -1)
    if "weight" in roles:
        log["weights"] = numbers(table[roles["weight"][0]])
    return log, {
        "observation_names": tuple(roles["observations"]),
        "action_names": tuple(roles["action"]),
        "reading": _describe(table, roles, score, lines),
        "is_time_series": is_time_series,
        "sample_time": sample_time,
    }


def _find_roles(names: list[str], options: ColumnOptions) -> tuple[Roles, Score]:
    if options.get("cost") and options.get("reward"):
        raise ValueError("Give `reward` or `cost`, not both.")
    role = "cost" if options.get("cost") else "reward"
    options, score = {**options, "mode": None}, None
    if isinstance(text := options.get(role), str):
        score = column_or_expression(text, names, role)
    if not isinstance(score, Expression):
        roles = columns.find_roles(names, {**options, role: score or options.get(role)})
        return roles, roles[role][0]
    roles = columns.find_roles(names, {**options, "reward": False, "cost": None}, needs_score=False)
    # What it reads may be part of the state, as a set point r is, but a reward is not.
    read = [name for name in columns.unused(score.columns, roles) if key_of(name) != "r"]
    return roles | {role: [name for name in read if SCORE_NAME.search(key_of(name))]}, score


def _read_pairs(
    table: pd.DataFrame, roles: Roles, score: Score, options: ColumnOptions, lines: Lines
) -> tuple[Fields, pd.DataFrame]:
    """The states, ends and scores of a table with next states, and its rows that are used."""
    is_manual = faults.find_manual(table, roles, options.get("mode") or False, False, lines)
    _refuse_unnamed_flags(table, roles, options)
    log = _ends(table, roles, True, lines)
    log |= recorded_steps(table, roles, log["terminated"] | log["truncated"])
    for role in ORDER if "steps" not in log else ():
        roles.pop(role, None)
    names = roles["observations"]
    log["observations"] = from_columns(matrix(table[names]), names)
    following = _following(table, roles, "observations", log["terminated"])
    log["next_observations"] = from_columns(matrix(following), names)

    order, is_kept = np.arange(len(table)), ~is_manual
    if is_manual.any():
        lines.append(("manual mode", faults.counted(is_manual.sum(), "row")))
    if isinstance(score, Expression) and score.lag:
        if "steps" not in log or log["steps"].max() < score.lag:
            raise ValueError(
                "`diff` needs the step before, which this log does not show. Write a change as "
                "next_x - x, or add episode and step columns that count 0, 1, 2, …"
            )
        order, is_early = np.lexsort((log["steps"], log["episodes"])), log["steps"] < score.lag
        log["steps"], is_kept = log["steps"] - score.lag, is_kept & ~is_early
        lines += recording.describe_early(is_early.sum())
    if not is_kept.all():
        log = map_arrays(lambda array: array[is_kept], log)
    log["rewards"] = _scores(table, score, order, np.flatnonzero(is_kept))
    return log, table if is_kept.all() else table[is_kept]


def _read_time_series(
    table: pd.DataFrame, roles: Roles, score: Score, options: ColumnOptions, lines: Lines
) -> tuple[Fields, pd.DataFrame]:
    """The same of a table in which the next state is a later row."""
    is_export = _find_order(table, roles, options, lines)
    is_manual = faults.find_manual(table, roles, options.get("mode"), is_export, lines)
    quality = faults.find_quality(table, roles | {"read": _read_by(score)}, is_export, lines)
    roles["quality"] = list(quality)
    _refuse_unnamed_flags(table, roles, options, is_export)
    if are_guessed := "observations" not in roles:
        roles["observations"] = _unpaired_observations(table, roles)
    used = {*roles["observations"], *roles["action"], *_read_by(score)}
    roles["quality"] = [name for name, owners in quality.items() if used.intersection(owners)]

    in_use = ~is_manual & ~faults.find_doubtful(table[roles["quality"]], lines)
    acted = recording.find_acted(table, roles, score)
    bad = recording.find_bad_cells(table, roles, _read_by(score), acted, in_use)
    is_sound = in_use & ~np.any(list(bad.values()), axis=0)
    marks = {name: table[name].mask(bad[name]) for name in table if _is_end(name, roles)}
    ends = _ends(pd.DataFrame(marks, table.index), roles, acted & is_sound, lines)
    rows = pd.DataFrame({"acted": acted, "is_sound": is_sound, "is_manual": is_manual, **ends})
    for name in roles.get("step", []):  # a row with no time has no place, and leaves a gap
        rows = rows[~bad[name][rows.index]]
    if rows.empty:
        raise ValueError("No row has both a time and a reading.")
    rows, sample_time = order_rows(table, roles, rows, is_export, lines)
    lines += recording.describe_faults(table, roles, rows, bad)
    sound = rows[rows.is_sound]
    rows = recording.find_steps(sound, 0 if isinstance(score, str) else score.lag, lines)
    if are_guessed:
        _refuse_next_states(table, roles["observations"], rows)
        is_lost = isinstance(score, str) and score not in roles["observations"]
        if is_lost and not SCORE_NAME.search(key_of(str(score))):
            _refuse_lost_sensor(table, roles, str(score), rows)

    log = {name: rows[name].to_numpy() for name in [*ends, "episodes", "steps"]}
    names, places = roles["observations"], np.cumsum(is_sound) - 1
    states = from_columns(matrix(table[names][is_sound]), names)
    log["observations"] = map_arrays(lambda array: array[places[rows.index]], states)
    log["next_observations"] = map_arrays(lambda array: array[places[rows.successor]], states)
    log["rewards"] = _scores(table, score, sound.index[sound.acted], rows.index)
    return log | {"sample_time": sample_time}, table.iloc[rows.index]


def _is_end(name: str, roles: Roles) -> bool:
    return any(name in roles.get(role, ()) for role in recording.ENDS)


def _read_by(score: Score) -> list[str]:
    return [score] if isinstance(score, str) else list(dict.fromkeys(score.columns))


def _scores(table: pd.DataFrame, score: Score, order: Any, kept: Any) -> Floats:
    """The score in the `kept` rows. Its changes are between neighbours in `order`."""
    if isinstance(score, str):
        return numbers(table[score].iloc[kept])
    operands = {}
    for name in _read_by(score):
        values = numbers(column := table[name].iloc[order])
        refuse(values.size > len(values), column, "an expression needs one number in a cell")
        operands[name] = values.reshape(-1)
    scores = np.zeros(len(table))
    scores[order] = score.evaluate(operands)
    if not (is_finite := np.isfinite(scores[kept])).all():
        row = np.min(kept[~is_finite])
        cells = ", ".join(f"{name} is {table[name].iloc[row]}" for name in operands)
        raise ValueError(
            f"{table.index.name} {table.index[row]}: {score.text!r} is {scores[row]}, where "
            f"{cells}. It must be a finite number in every row."
        )
    return scores[kept]


def _describe(
    table: pd.DataFrame, roles: Roles, score: Score, lines: Lines
) -> tuple[tuple[str, str], ...]:
    """Each role's columns, then what was counted, then the notes."""
    used = {**roles, "ignored columns": columns.unused(table, roles | {"read": _read_by(score)})}
    if isinstance(score, Expression):
        used["cost" if "cost" in roles else "reward"] = [score.text]
    named = [(role.replace("_", " "), ", ".join(names)) for role, names in used.items() if names]
    return (*named, *sorted(lines, key=lambda line: line[0] == "note"))


def _refuse_unnamed_flags(
    table: pd.DataFrame, roles: Roles, options: ColumnOptions, is_export: bool = False
) -> None:
    """Missing the end of episodes would give wrong values with no other sign."""
    if roles.keys() & {"terminated", "done"} or options.get("terminated") is False:
        return
    for name in columns.sensors(table, roles):
        try:
            flags(table[name].iloc[:100], False)  # most columns fail at once
            values = flags(table[name], False)
        except ValueError:
            continue
        # A plant has many switches, and they stay on for longer than one row.
        is_switch = is_export and 2 * (values[1:] & values[:-1]).sum() >= values.sum()
        if values.any() and not values.all() and not is_switch:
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


def _ends(table: pd.DataFrame, roles: Roles, needed: Any, lines: Lines) -> Fields:
    """Which rows are terminated, and which truncated."""
    terminated, truncated, done = (
        flags(table[roles[role][0]], needed) if role in roles else np.zeros(len(table), bool)
        for role in ("terminated", "truncated", "done")
    )
    if "terminated" not in roles:
        terminated = done & ~truncated
        if "done" not in roles:
            lines.append(("note", "There is no terminated column, so no state is terminal."))
        elif "truncated" not in roles:
            lines.append(("note", "Done is read as terminated."))
    if "truncated" not in roles:
        truncated = done & ~terminated
    return {"terminated": terminated, "truncated": truncated}


def _find_order(table: pd.DataFrame, roles: Roles, options: ColumnOptions, lines: Lines) -> bool:
    """Complete the roles that give the order. True for an export, which has no episodes."""
    free = table[columns.unused(table, roles)]
    if "step" not in roles and options.get("step") is None and (found := find_time(free)):
        roles["step"] = found
    missing = sorted(role for role in ORDER - set(roles) if options.get(role) is None)
    if missing and "step" in roles:
        roles["step"] = find_date(free, table[roles["step"][0]]) + roles["step"]
        lines.append(("note", "There is no episode column, so the log is one recording."))
        return True
    if missing:
        raise columns.header_error(
            table,
            "There are no next-state columns, such as next_x, and rows may be in any order. Name "
            f"the column for `{missing[-1]}`. Or give `episode=False` if the log is one recording "
            "in which flags mark every reset, and `step=False` if the rows are consecutive steps. "
            "Next states with other names need `observations` and `next_observations`.",
        )
    return False


def _unpaired_observations(table: pd.DataFrame, roles: Roles) -> list[str]:
    names = columns.sensors(table, roles)
    named = columns.sensors(table, {role: roles[role] for role in roles.keys() - SCORES})
    found = [name for name in named if re.match(r"(obs|observation|state)s?\b", key_of(name))]
    found = found if set(found) & set(names) else []  # a lone state_cost is no state
    found = found or [name for name in names if name != "t" and is_numeric(table[name])]
    if not found:
        raise columns.header_error(table, f"There are no observations. {NAME_THE_STATE}")
    return columns.by_number(found)


def _refuse_next_states(table: pd.DataFrame, found: list[str], rows: pd.DataFrame) -> None:
    """Whatever its name, a column that foretells another is a next state, as s2 beside s is."""
    going_on = rows[rows.successor != rows.index].iloc[:100]
    now, later = (table[found].iloc[at].astype(str) for at in (going_on.index, going_on.successor))
    foretold = {tuple(column): name for name, column in later.items() if column.nunique() > 2}
    for name, column in now.items():
        if (other := foretold.get(tuple(column))) and column.tolist() != later[name].tolist():
            raise ValueError(f"Column {name!r} holds the next value of {other!r}. {NAME_THE_STATE}")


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
