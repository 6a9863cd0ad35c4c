"""Logged transitions: from arrays, tables, episodes or an env."""

from slstd_agents.logs.column_roles import ColumnOptions
from slstd_agents.logs.table_reader import Origin
from slstd_agents.logs.transitions import LoggedTask, Transitions

__all__ = ["ColumnOptions", "LoggedTask", "Origin", "Transitions"]
