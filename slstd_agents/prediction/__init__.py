"""Policy evaluation: the values of a fixed policy, online or from a data set."""

from slstd_agents.prediction.action_values import QFunction
from slstd_agents.prediction.first_order import GTD2, TD, TDC, ResidualGradient
from slstd_agents.prediction.second_order import KTDV, LSTD, SLSTD
from slstd_agents.prediction.state_values import ValueEstimator

__all__ = [
    "GTD2",
    "KTDV",
    "LSTD",
    "SLSTD",
    "TD",
    "TDC",
    "QFunction",
    "ResidualGradient",
    "ValueEstimator",
]
