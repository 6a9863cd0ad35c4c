"""The agents that use each transition once, and their defaults for ordinary tasks."""

from dataclasses import dataclass
from typing import Any, ClassVar

from slstd_agents.agents.base import Agent, AgentSettings
from slstd_agents.learners.base import Learner
from slstd_agents.learners.one_pass import OnePassLearner
from slstd_agents.learners.q_learning import QLearningLearner, QLearningSettings
from slstd_agents.learners.second_order import (
    KtdLearner,
    SecondOrderSettings,
    SlstdLearner,
    SlstdSettings,
)
from slstd_agents.learners.table import TableLearner
from slstd_agents.models import MLP, Linear, Model, RandomFeatures
from slstd_agents.models.base import ValueFunction

_COMMON = {
    "warmup": 200,
    "scale_rewards": True,
    "optimistic": True,
    "action_gap": 0.5,
    "average_steps": 300,
}


@dataclass(frozen=True, kw_only=True)
class SLSTDQSettings(SlstdSettings, AgentSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class KTDQSettings(SecondOrderSettings, AgentSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class QLearningAgentSettings(QLearningSettings, AgentSettings):
    pass


class OnePassAgent(Agent):
    learner_type: ClassVar[type[OnePassLearner]]

    def new_learner(self, function: ValueFunction, seed: int) -> Learner:
        return self.learner_type(
            function, self.settings, gamma=self.gamma, maximize=True, seed=seed
        )


class SLSTDQ(OnePassAgent, kind="slstd-q"):
    """Algorithm 1 of Geist and Pietquin with the optimality operator, on any model."""

    settings_type, learner_type = SLSTDQSettings, SlstdLearner

    def default_model(self) -> Model:
        return Linear(RandomFeatures(96))

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        if isinstance(function.model, MLP):
            prior = 0.2 / function.model.hidden[-1]
            return _COMMON | {
                "prior": prior,
                "hidden_prior": 1e-4 / prior,
                "shared_prior": 100.0,
                "value_prior": 0.01,
                "next_prior": 0.01,
                "forgetting": 3e-3,
            }
        return _COMMON | {
            "warmup": 500,
            "prior": 1.0 if function.linear else 100.0,
            "shared_prior": 100.0,
            "next_prior": 1e-4,
            "forgetting": 1e-3,
        }


class NeuralLSTD(SLSTDQ, kind="neural-lstd"):
    """The same estimator on a tanh network."""

    def default_model(self) -> Model:
        return MLP((24,))


class KTDQ(OnePassAgent, kind="ktd-q"):
    """Unscented Kalman temporal differences. Biased where transitions are random."""

    settings_type, learner_type = KTDQSettings, KtdLearner

    def default_model(self) -> Model:
        return Linear(RandomFeatures(48, length_scale=1.0))

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        return _COMMON | {"prior": 1.0, "shared_prior": 100.0, "alpha": 0.01, "forgetting": 1e-3}


class QLearning(OnePassAgent, kind="q-learning"):
    """The first-order baseline."""

    settings_type, learner_type = QLearningAgentSettings, QLearningLearner
    table_settings: ClassVar[dict[str, Any]] = {"learning_rate": 1.0, "rate_delay": 50.0}

    def new_table(self, function: ValueFunction) -> Learner:
        rate, delay = self.settings.learning_rate, self.settings.rate_delay
        return TableLearner(function, self.gamma, rate=rate, rate_delay=delay)

    def default_model(self) -> Model:
        return Linear(RandomFeatures(96))

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        return dict(_COMMON)
