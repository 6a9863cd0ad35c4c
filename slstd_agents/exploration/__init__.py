"""How an agent chooses actions while it learns."""

from slstd_agents.exploration.custom import Exploration, LinearDecay, Schedule

__all__ = ["Exploration", "LinearDecay", "Schedule"]
