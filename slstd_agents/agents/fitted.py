"""The agent for fewest samples."""

from dataclasses import dataclass
from typing import Any

from slstd_agents.agents.base import Agent, AgentSettings
from slstd_agents.learners.base import Learner
from slstd_agents.learners.fitted import FittedLearner, FittedSettings
from slstd_agents.learners.nfq import NfqLearner
from slstd_agents.models import Linear, Model, Nystroem
from slstd_agents.models.base import ValueFunction
from slstd_agents.models.linear import LinearFunction


@dataclass(frozen=True, kw_only=True)
class FittedQSettings(FittedSettings, AgentSettings):
    pass


class FittedQ(Agent, kind="fitted-q"):
    """Keeps its transitions, and solves the least-squares fixed point again as they grow."""

    settings_type = FittedQSettings

    def default_model(self) -> Model:
        return Linear(Nystroem(96, length_scale=0.5))

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        if not function.linear:
            ridge = NfqLearner.default_ridge(function)
            return {"ridge": ridge, "shared_prior": 30.0, "action_gap": 0.5, "iterations": 500}
        return {}

    def new_learner(self, function: ValueFunction, seed: int) -> Learner:
        if not isinstance(function, LinearFunction):
            return NfqLearner(function, self.settings, gamma=self.gamma, seed=seed)
        return FittedLearner(function, self.settings, gamma=self.gamma, seed=seed)
