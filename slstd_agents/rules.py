"""What you need to write an update rule of your own."""

from slstd_agents.estimators.interfaces import Transition
from slstd_agents.learners.online.first_order import QLearningRule
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.learners.online.second_order import KTDRule, SLSTDRule

__all__ = ["KTDRule", "QLearningRule", "SLSTDRule", "Transition", "UpdateRule"]
