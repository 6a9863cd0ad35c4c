"""Logged transitions: from arrays, tables, episodes or an env."""

from .columns import ColumnOptions
from .tabular import Origin
from .task import LoggedTask
from .transitions import Transitions

__all__ = ["ColumnOptions", "LoggedTask", "Origin", "Transitions"]
