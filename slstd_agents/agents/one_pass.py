"""The agents that use each transition once, and their defaults for ordinary tasks."""

from dataclasses import dataclass
from typing import Any, ClassVar

from slstd_agents.agents.agent import Agent, AgentSettings
from slstd_agents.learners.learner import Learner
from slstd_agents.learners.online.one_pass import OnePassLearner
from slstd_agents.learners.online.q_learning import QLearningLearner, QLearningSettings
from slstd_agents.learners.online.second_order import (
    KtdLearner,
    SecondOrderSettings,
    SlstdLearner,
    SlstdSettings,
)
from slstd_agents.learners.tabular.learner import TableLearner
from slstd_agents.models import MLP, Linear, Model, Nystroem, RandomFeatures
from slstd_agents.models.model import ValueFunction
from slstd_agents.spaces import ObservationCodec

_COMMON = {
    "warmup": 300,
    "scale_rewards": True,
    "optimistic": True,
    "average_steps": 5000,
    "average_share": 0.08,
    "restart": True,
    "shuffle": True,
}
# An output that saturates cannot run away, but must keep moving: so no update is skipped.
_SQUASHED = {
    "scale_prior": False,
    "prior": 3.0,
    "value_prior": 0.01,
    "next_prior": 0.01,
    "forgetting": 1e-3,
    "guard": "floor",
}
# A step costs p², so default models aim at the first size. Many actions or inputs can take them
# to the second, past which each action gets only the fewest features that still mean something.
_USUAL_PARAMETERS, _MANY_PARAMETERS = 300, 1000


def kernel_model(observations: ObservationCodec, actions: int, most: int, reach: float) -> Model:
    """Up to `most` Matérn bumps, wider where there are more sensors to cover."""
    inputs = observations.input_size
    length_scale = round(reach * min(observations.size, 16) ** 0.5, 2)
    width = max(_MANY_PARAMETERS // actions, 8)
    room = width - inputs - 1
    if room < min(inputs, 16):
        # With no room for a weight on each input, the centres must lie where the data does.
        return Linear(Nystroem(min(width - 1, 128), length_scale, 0.0, "matern"))
    count = min(max(_USUAL_PARAMETERS // actions - inputs - 1, 24), most, room)
    return Linear(Nystroem(count, length_scale, kernel="matern", centers="even"))


def network_model(observations: ObservationCodec, actions: int) -> Model:
    """One hidden layer, as wide as the spaces leave room for."""
    per_unit = observations.input_size + 1 + actions
    units = min(max((_USUAL_PARAMETERS - actions) // per_unit, 16), 32)
    room = (_MANY_PARAMETERS - actions) // per_unit
    return MLP((max(min(units, room), 3),), hidden_scale=2.5)


def _is_coarse(function: ValueFunction) -> bool:
    """Whether a model needs all of its few weights, so that a firm prior would only bias it."""
    few_features = function.head_width <= 32 and function.scaler.mode != "standard"
    return not function.head_rows or (function.linear and few_features)


def _second_order(function: ValueFunction, tuned: dict[str, Any], bonus: float) -> dict[str, Any]:
    # A model without output weights would need 2p calls for each action's bonus.
    settings = _COMMON | {"scale_prior": True, "bonus": bonus * bool(function.head_rows)}
    if _is_coarse(function):
        prior = 100.0 if function.linear else 400.0
        return settings | {"prior": prior, "shared_prior": 20.0, "forgetting": 1e-5}
    if not function.linear:
        settings |= {"hidden_prior": 2e-5 / tuned["prior"], "hidden_drift": 6.0}
    return settings | tuned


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
        return kernel_model(self.observation_codec, self.action_codec.n, most=64, reach=0.65)

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        if isinstance(function.model, MLP) and function.model.tanh_output:
            return _second_order(function, {}, bonus=0.0) | _SQUASHED
        prior, shared = (0.33, 150.0) if function.linear else (0.05, 600.0)
        tuned = {"prior": prior, "shared_prior": shared, "forgetting": 2.5e-4, "action_gap": 0.4}
        # Sigma points must not straddle the max's kink, and a custom model's units may be small.
        next_prior = 1e-8 if function.head_rows else 1e-12
        always = {"epsilon": 0.15, "next_prior": next_prior}
        return _second_order(function, tuned, bonus=1.5) | always


class NeuralLSTD(SLSTDQ, kind="neural-lstd"):
    """The same estimator on a tanh network."""

    def default_model(self) -> Model:
        return network_model(self.observation_codec, self.action_codec.n)


class KTDQ(OnePassAgent, kind="ktd-q"):
    """Unscented Kalman temporal differences. Biased where transitions are random."""

    settings_type, learner_type = KTDQSettings, KtdLearner

    def default_model(self) -> Model:
        # The residual's minimum smooths the values, which narrow bumps offset where they suffice.
        reach = 0.225 * min(self.observation_codec.size, 4) ** 0.5
        return kernel_model(self.observation_codec, self.action_codec.n, most=96, reach=reach)

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        # Sigma points that straddle the max's kink all but cancel an update, so they lie close.
        alpha = 1e-6 if function.linear else 1e-4
        if not function.head_rows:
            # A user's function may round coarsely, which the mean (26) magnifies by 1 / α², and a
            # squashed output needs points far enough out to see past its flat parts.
            alpha = 0.1 if isinstance(function.model, MLP) else 0.01
        tuned = {"prior": 20.0, "shared_prior": 350.0, "forgetting": 7e-5}
        return _second_order(function, tuned, bonus=0.5) | {"epsilon": 0.02, "alpha": alpha}


class QLearning(OnePassAgent, kind="q-learning"):
    """The first-order baseline."""

    settings_type, learner_type = QLearningAgentSettings, QLearningLearner
    table_settings: ClassVar[dict[str, Any]] = {"learning_rate": 1.0, "rate_delay": 50.0}

    def new_table(self, function: ValueFunction) -> Learner:
        rate, delay = self.settings.learning_rate, self.settings.rate_delay
        return TableLearner(function, self.gamma, rate=rate, rate_delay=delay)

    def default_model(self) -> Model:
        inputs = self.observation_codec.input_size
        return Linear(RandomFeatures(96, linear_gain=0.3 if inputs <= 96 else 0.0))

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        # A wider gap leaves small networks stuck with one action everywhere.
        return _COMMON | {"learning_rate": 0.25, "action_gap": 0.5 * function.linear}
