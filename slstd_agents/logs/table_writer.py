"""The fields of a log as a table's columns, under names that are read back with no options."""

from collections import Counter

import numpy as np

from slstd_agents.logs.cells import escape, is_array, label_key, parse_cell
from slstd_agents.logs.column_roles import Roles, find_roles
from slstd_agents.logs.flattening import to_columns
from slstd_agents.logs.nested import NestedArrays
from slstd_agents.logs.ordering import RECORDED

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
    **RECORDED,
}


def write_table(
    log: dict[str, NestedArrays], labels: tuple[str, ...] | None, observation_names: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """The log's columns. Observations keep their names if those would be read back the same."""
    _require_readable(labels or ())
    groups = {}
    for field, values in log.items():
        if labels and field in ("actions", "next_actions"):
            values = np.array(labels, dtype=object)[values]
        groups[field] = to_columns(values, COLUMN_NAMES[field])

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
        is_text = parse_cell(escape(label)) == escape(label) and not is_array(label)
        if not is_text or keys[label_key(label)] > 1 or label.casefold() in ("true", "false"):
            raise ValueError(
                f"A table cannot keep the action name {label!r}: it would be read back as a "
                "number, an empty cell or another name. Rename it, or number the actions."
            )


def _roles(groups: dict[str, dict[str, np.ndarray]]) -> Roles | None:
    try:
        return find_roles([name for group in groups.values() for name in group], {})
    except ValueError:
        return None
