"""Logged transitions: from arrays, tables, episodes or an env."""

from slstd_agents.logs.transitions import LoggedTask, Transitions

__all__ = ["LoggedTask", "Transitions"]
