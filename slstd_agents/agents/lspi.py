"""Policy iteration on stored transitions."""

from dataclasses import dataclass
from typing import Any

from slstd_agents.agents.agent import Agent, AgentSettings
from slstd_agents.learners.batch.lspi import LspiLearner, PolicyIterationSettings
from slstd_agents.learners.batch.neural_lspi import NeuralLspiLearner
from slstd_agents.learners.batch.store import default_capacity
from slstd_agents.learners.learner import Learner
from slstd_agents.models import Linear, Model, Nystroem, RandomFeatures
from slstd_agents.models.model import ValueFunction

# The default model's parameters: a solve costs their cube.
_PARAMETERS = 1200


@dataclass(frozen=True, kw_only=True)
class LSPISettings(PolicyIterationSettings, AgentSettings):
    pass


class LSPI(Agent, kind="lspi"):
    """Least-squares policy iteration. On a nonlinear model, sLSTD evaluates each policy."""

    settings_type = LSPISettings

    def default_model(self) -> Model:
        count = min(max(_PARAMETERS // self.action_codec.n, 8), 128)
        # In more dimensions the centres lie further apart.
        return Linear(Nystroem(count, length_scale=min(0.15 * self._dimensions(), 1.0)))

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        capacity = default_capacity(self.observation_codec, self.action_codec.n)
        return {"capacity": capacity} | self._solver_settings(function)

    def _solver_settings(self, function: ValueFunction) -> dict[str, Any]:
        if not function.linear:
            ridge = NeuralLspiLearner.default_ridge(function)
            return {"ridge": ridge, "shared_prior": 1.0, "lookahead": 10.0, "iterations": 50}
        # A basis that the user laid out gets the textbook's equation.
        if isinstance(getattr(function.model, "features", None), Nystroem | RandomFeatures):
            # In few dimensions the data is dense, and a heavy ridge only drags the values down.
            ridge = min(0.6 + 3.9 * (self._dimensions() - 2), 8.0)
            return {"ridge": ridge, "action_gap": 0.8}
        return {}

    def new_learner(self, function: ValueFunction, seed: int) -> Learner:
        learner = LspiLearner if function.linear else NeuralLspiLearner
        return learner(function, self.settings, gamma=self.gamma, seed=seed)

    def _dimensions(self) -> int:
        return max(self.observation_codec.size, 2)
