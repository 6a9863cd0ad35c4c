"""The agents that keep their transitions, and solve over them again."""

from typing import Any

from slstd_agents.agents.q_agent import QAgent, QSettings
from slstd_agents.defaults import ModelTraits, Sizes, fitted_q, lspi
from slstd_agents.learners.batch.fitted_q import FittedLearner, FittedSettings
from slstd_agents.learners.batch.lspi import LspiLearner, PolicyIterationSettings
from slstd_agents.learners.batch.neural_lspi import NeuralLspiLearner
from slstd_agents.learners.batch.nfq import NfqLearner
from slstd_agents.learners.learner import Learner
from slstd_agents.models import Linear, Model, Nystroem
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.model import ValueFunction


class FittedQSettings(FittedSettings, QSettings):
    pass


class FittedQ(QAgent, kind="fitted-q"):
    """Keeps its transitions, and solves the least-squares fixed point again as they grow.

    It needs few samples, and suits logs. With a network it is neural fitted Q-iteration.
    """

    settings_type = FittedQSettings

    def default_model(self, sizes: Sizes) -> Model:
        return Linear(Nystroem(**fitted_q.kernel(sizes)))

    def default_settings(self, model: ModelTraits) -> dict[str, Any]:
        return fitted_q.settings(model, self._sizes)

    def new_learner(self, function: ValueFunction, seed: int) -> Learner:
        if isinstance(function, LinearFunction):
            return FittedLearner(function, self.settings, gamma=self.gamma, seed=seed)
        return NfqLearner(function, self.settings, gamma=self.gamma, seed=seed)


class LSPISettings(PolicyIterationSettings, QSettings):
    pass


class LSPI(QAgent, kind="lspi"):
    """Least-squares policy iteration. On a nonlinear model, sLSTD evaluates each policy."""

    settings_type = LSPISettings

    def default_model(self, sizes: Sizes) -> Model:
        return Linear(Nystroem(**lspi.kernel(sizes)))

    def default_settings(self, model: ModelTraits) -> dict[str, Any]:
        return lspi.settings(model, self._sizes)

    def new_learner(self, function: ValueFunction, seed: int) -> Learner:
        if isinstance(function, LinearFunction):
            return LspiLearner(function, self.settings, gamma=self.gamma, seed=seed)
        return NeuralLspiLearner(function, self.settings, gamma=self.gamma, seed=seed)
