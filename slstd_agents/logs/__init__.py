"""Logged transitions: from arrays, tables, episodes or an env."""

from .transitions import Transitions

__all__ = ["Transitions"]
