"""The steps in a time series: a table in which each next state is a later row."""

import numpy as np
import pandas as pd

from slstd_agents.arrays import Flags
from slstd_agents.logs.columns import Roles
from slstd_agents.logs.expression import Expression
from slstd_agents.logs.faults import Lines, bad_cells, counted, describe_bad_cells
from slstd_agents.logs.ordering import pair_rows, preceding
from slstd_agents.logs.table import is_numeric, refuse

ENDS = ("terminated", "truncated", "done")
SUMMARIES = ("Total", "Sum", "Average", "Avg", "Mean", "Min", "Minimum", "Max", "Maximum")


def find_acted(table: pd.DataFrame, roles: Roles, score: str | Expression) -> Flags:
    """All rows but those that close an episode, with an observation and no action or reward."""
    acted = table[roles["action"][0]].notna().to_numpy()
    if isinstance(score, str):
        return acted | table[score].notna().to_numpy()
    return acted | roles.keys().isdisjoint({"episode", *ENDS})


def find_bad_cells(
    table: pd.DataFrame, roles: Roles, scored: list[str], acted: Flags, in_use: Flags
) -> dict[str, Flags]:
    """The cells with no value in each column that is used. `in_use` are the rows still in play."""
    actions = roles["action"]
    worded = [name for role in (*ENDS, "mode", "step") for name in roles.get(role, [])]
    if len(actions) == 1 and not is_numeric(table[actions[0]], words=()):
        worded += actions
    always = [*roles["observations"], *roles.get("step", [])]
    others = [*actions, *scored, *worded, *roles.get("weight", []), *roles.get("next_mask", [])]
    bad = {
        name: bad_cells(table[name], name in worded) & (acted | (name in always))
        for name in dict.fromkeys([*always, *others])
    }
    # An empty cell may stand for zero, false or no change, if it is the rule and not a fault.
    is_live = (
        acted & in_use & ~np.all([bad[name] for name in [*roles["observations"], *actions]], 0)
    )
    for name, is_bad in bad.items():
        column = table[name]
        if is_bad.all():
            refuse(is_bad, column, "no cell in this column holds a value")
        if 2 * (is_empty := column.isna().to_numpy() & is_live).sum() > max(is_live.sum(), 2):
            refuse(is_empty, column, "most cells in this column are empty, so fill them in")
    # A footer or a second row of units has words for a time, and sums or no numbers.
    is_wordy = np.all([bad[name] for name in roles["observations"]], axis=0)
    for name in roles.get("step", []):
        bad[name] |= table[name].isin(SUMMARIES).to_numpy()
        if is_wordy.any():
            has_digit = table[name][is_wordy].map(str).str.contains(r"^\W*\d|\d:\d").to_numpy(bool)
            bad[name][np.flatnonzero(is_wordy)[~has_digit]] = True
    return bad


def describe_faults(
    table: pd.DataFrame, roles: Roles, rows: pd.DataFrame, bad: dict[str, Flags]
) -> Lines:
    """The stretches in manual mode and the bad cells, given the rows in order."""
    lines = []
    if rows.is_manual.any():
        stretches = counted((rows.is_manual & ~preceding(rows.is_manual)).sum(), "stretch")
        lines.append(("manual mode", f"{stretches}, {counted(rows.is_manual.sum(), 'row')}"))
    # A row with no action in the midst of an episode closes nothing.
    ended = rows.terminated | rows.truncated
    goes_on = rows.episode == rows.episode.shift(-1)
    is_lapse = np.zeros(len(table), bool)
    is_lapse[rows.index[~rows.acted & goes_on & ~ended & ~preceding(ended)]] = True
    action = roles["action"][0]
    return lines + describe_bad_cells(table, bad | {action: bad[action] | is_lapse})


def find_steps(rows: pd.DataFrame, lag: int, lines: Lines) -> pd.DataFrame:
    """Those of the ordered, sound rows that have a next state, and `lag` steps before them."""
    stretch = (~preceding(rows.is_followed & rows.acted)).cumsum()
    is_early = rows.groupby(stretch).cumcount() < lag
    paired = pair_rows(rows[~is_early])
    if not paired.is_kept.any():
        found = "".join(f" {label.capitalize()}: {text.rstrip('.')}." for label, text in lines)
        raise ValueError(f"No row is followed by the next step of its episode.{found}")
    lines.append(("note", "Each next state is the observation at the episode's next step."))
    if left_out := (paired.acted & ~paired.is_kept).sum():
        lines.append(
            ("note", f"Rows left out because their next step is not in the log: {left_out:,}.")
        )
    lines += describe_early(int((is_early & rows.acted).sum()))
    return paired[paired.is_kept]


def describe_early(count: int) -> Lines:
    note = f"Rows left out because `diff` has no step before them: {count:,}."
    return [("note", note)] if count else []
