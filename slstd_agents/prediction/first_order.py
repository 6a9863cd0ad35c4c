"""The estimators that take gradient steps, O(p) each."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from gymnasium import Space

from slstd_agents.estimators.first_order import HAS_SECOND, SECOND_OBSERVATION, SECOND_TERMINATED
from slstd_agents.experience.intake import read_transitions
from slstd_agents.learners.online.first_order import (
    GradientTdSettings,
    Gtd2Learner,
    RateSettings,
    ResidualLearner,
    TdcLearner,
    TdLearner,
    TdSettings,
)
from slstd_agents.models.model import ValueFunction
from slstd_agents.prediction.predictor import AVERAGING
from slstd_agents.prediction.state_values import ValueEstimator
from slstd_agents.spaces.numbers import as_flag

if TYPE_CHECKING:
    from slstd_agents.logs import Transitions


class FirstOrderEstimator(ValueEstimator):
    """A `learning_rate` gives the textbook update. Without one, steps are sized from the data."""

    automatic_rates: ClassVar[dict[str, float]] = {"learning_rate": 0.5}

    def _default_settings(self, function: ValueFunction, given: dict[str, Any]) -> dict[str, Any]:
        if "learning_rate" in given:
            return dict.fromkeys(self.automatic_rates, given["learning_rate"])
        return self.automatic_rates | {
            "normalize": True,
            "rate_delay": max(1_000.0, 100.0 * function.size),
            "rate_power": 0.7,
            **AVERAGING,
        }


class TD(FirstOrderEstimator, kind="prediction.td"):
    """TD(λ). It can diverge off policy, or on a nonlinear model."""

    settings_type, learner_type = TdSettings, TdLearner


class TDC(FirstOrderEstimator, kind="prediction.tdc"):
    """TD with a gradient correction, which keeps it stable off policy and on smooth models."""

    settings_type, learner_type = GradientTdSettings, TdcLearner
    automatic_rates: ClassVar = {"learning_rate": 0.5, "helper_rate": 0.25}


class GTD2(FirstOrderEstimator, kind="prediction.gtd2"):
    """Gradient descent on the projected Bellman error. It ends where TDC does, more slowly."""

    settings_type, learner_type = GradientTdSettings, Gtd2Learner
    automatic_rates: ClassVar = {"learning_rate": 0.35, "helper_rate": 0.15}


class ResidualGradient(FirstOrderEstimator, kind="prediction.residual-gradient"):
    """Gradient descent on the Bellman error.

    Where transitions are random it is biased, unless each comes with a second next state, drawn
    independently from the same state under the policy to evaluate.
    """

    settings_type, learner_type = RateSettings, ResidualLearner
    learner: ResidualLearner

    def __init__(self, observation_space: Space[Any], **arguments: Any) -> None:
        super().__init__(observation_space, **arguments)
        self._row = self._intake.full._replace(next_choices=self.learner.blank_seconds(1))
        self._second = self._row.next_choices[0]
        self._write_second = self.observation_codec.writer(
            self._second[SECOND_OBSERVATION:], "second_next_obs"
        )

    def observe(
        self,
        obs: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        weight: Any = 1.0,
        second_next_obs: Any = None,
        second_terminated: Any = False,
    ) -> None:
        """Learn from one transition, and perhaps a second draw of what follows `obs`."""
        self._intake.write(obs, 0, reward, next_obs, terminated, truncated)
        self._weigh(weight)
        self._second[HAS_SECOND] = second_next_obs is not None
        if second_next_obs is not None:
            self._write_second(second_next_obs)
            self._second[SECOND_TERMINATED] = as_flag(second_terminated, "second_terminated")
        self._learn_row(self._row)

    def fit(
        self, transitions: "Transitions", *, passes: int = 1, second: "Transitions | None" = None
    ) -> Self:
        """Learn from a data set. `second` repeats its rows' states, with next states drawn anew."""
        batch = read_transitions(transitions, self.observation_codec, None)
        if second is not None:
            again = read_transitions(second, self.observation_codec, None)
            if not np.array_equal(again.observations, batch.observations):
                raise ValueError(
                    "second must have the same observations as transitions, row by row"
                )
            choices = self.learner.blank_seconds(len(batch.rewards))
            choices[:, HAS_SECOND], choices[:, SECOND_TERMINATED] = 1.0, again.terminated
            choices[:, SECOND_OBSERVATION:] = again.next_observations
            batch = batch._replace(next_choices=choices)
        return self._fit(batch, passes)
