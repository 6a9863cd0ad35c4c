"""The agent for fewest samples."""

import math
from dataclasses import dataclass
from typing import Any

from slstd_agents.agents.agent import Agent, AgentSettings
from slstd_agents.learners.batch.fitted_q import FittedLearner, FittedSettings
from slstd_agents.learners.batch.nfq import NfqLearner
from slstd_agents.learners.batch.store import default_capacity
from slstd_agents.learners.learner import Learner
from slstd_agents.models import Linear, Model, Nystroem
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.model import ValueFunction

_GRAM_NUMBERS = 10_000_000


@dataclass(frozen=True, kw_only=True)
class FittedQSettings(FittedSettings, AgentSettings):
    pass


class FittedQ(Agent, kind="fitted-q"):
    """Keeps its transitions, and solves the least-squares fixed point again as they grow."""

    settings_type = FittedQSettings

    def default_model(self) -> Model:
        codec = self.observation_codec
        count = min(320, math.isqrt(_GRAM_NUMBERS // self.action_codec.n))
        linear_gain = 0.1 if codec.input_size <= count / 2 else 0.0
        # More dimensions leave the data sparser, so they need a smoother kernel.
        return Linear(Nystroem(count, 0.7 * math.sqrt(codec.size), linear_gain, "matern"))

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        capacity = {"capacity": default_capacity(self.observation_codec, self.action_codec.n)}
        if not isinstance(function, LinearFunction):
            ridge = NfqLearner.default_ridge(function)
            nfq = {"shared_prior": 30.0, "action_gap": 0.5, "iterations": 500, "warmup": 200}
            return capacity | nfq | {"ridge": ridge}
        # The more dimensions, the more room the max over actions has to find errors in.
        ridge = min(max((self.observation_codec.size / 7) ** 2, 0.1), 1.5)
        # A widened gap puts kinks in the values, which a basis of fixed shape may not follow.
        gap = FittedSettings.action_gap if isinstance(function.basis, Nystroem) else 0.0
        return capacity | {"epsilon": 0.15, "ridge": ridge, "action_gap": gap}

    def new_learner(self, function: ValueFunction, seed: int) -> Learner:
        if not isinstance(function, LinearFunction):
            return NfqLearner(function, self.settings, gamma=self.gamma, seed=seed)
        return FittedLearner(function, self.settings, gamma=self.gamma, seed=seed)
