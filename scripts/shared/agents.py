"""The built-in agents that learn a value for each of a finite set of actions."""

from slstd_agents import AGENTS, QAgent

Q_AGENTS = {name: kind for name, kind in AGENTS.items() if issubclass(kind, QAgent)}
