"""The estimators that take gradient steps, O(p) each."""

from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space

from slstd_agents.arrays import Floats
from slstd_agents.defaults import ModelTraits
from slstd_agents.defaults import prediction as tuned
from slstd_agents.experience.batch import with_fields
from slstd_agents.learners.online.first_order import GTD2Rule, ResidualRule, TDCRule, TDRule
from slstd_agents.logs import Transitions
from slstd_agents.prediction.state_values import ValueEstimator
from slstd_agents.spaces.numbers import as_flag


class FirstOrderEstimator(ValueEstimator):
    """A `learning_rate` gives the textbook update. Without one, steps are sized from the data."""

    automatic_rates: ClassVar[dict[str, float]] = tuned.TD_RATES
    curved_steps: ClassVar[dict[str, float]] = tuned.TD_CURVED

    def _default_settings(self, model: ModelTraits, given: dict[str, Any]) -> dict[str, Any]:
        if "learning_rate" in given:
            return dict.fromkeys(self.automatic_rates, given["learning_rate"])
        return self.automatic_rates | tuned.automatic_steps(model, self.curved_steps)

    def _values(self, rows: Floats) -> Floats:
        values, most = super()._values(rows), tuned.DIVERGED * self.learner.largest_return()
        if (size := np.abs(values).max(initial=0)) > most:
            function = self.learner.solution().function
            start = np.append(function.values(function.initial_theta, rows), function.initial_theta)
            growth = tuned.AUTOMATIC_DIVERGED if self.settings.normalize else tuned.DIVERGED
            if size > growth * np.abs(start).max():
                raise FloatingPointError(
                    f"learning has diverged: a value of {size:.3g} is far beyond any return that "
                    "the rewards allow. Try a smaller learning rate, TDC or LSTD."
                )
        return values


class TD(FirstOrderEstimator, kind="prediction.td"):
    """TD(λ). It can diverge off policy, or on a nonlinear model."""

    rule = TDRule


class TDC(FirstOrderEstimator, kind="prediction.tdc"):
    """TD with a gradient correction, which keeps it stable off policy and on smooth models."""

    rule = TDCRule
    automatic_rates: ClassVar = tuned.TDC_RATES
    curved_steps: ClassVar = tuned.TDC_CURVED


class GTD2(FirstOrderEstimator, kind="prediction.gtd2"):
    """Gradient descent on the projected Bellman error. It ends where TDC does, more slowly."""

    rule = GTD2Rule
    automatic_rates: ClassVar = tuned.GTD2_RATES
    curved_steps: ClassVar = tuned.GTD2_CURVED


class ResidualGradient(FirstOrderEstimator, kind="prediction.residual-gradient"):
    """Gradient descent on the Bellman error.

    Where transitions are random it is biased, unless each comes with a second next state, drawn
    independently from the same state under the policy to evaluate.
    """

    rule = ResidualRule

    def __init__(self, observation_space: Space[Any], **arguments: Any) -> None:
        super().__init__(observation_space, **arguments)
        fields = "second_next_observations", "second_terminated"
        self._double_row = with_fields(self._weighted_row, 1, fields)
        second = self._double_row.second_next_observations[0]
        self._write_second = self.observation_codec.writer(second, "second_next_obs")
        self._mark_built()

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
        row = self._row_with(weight)
        if second_next_obs is not None:
            self._write_second(second_next_obs)
            self._double_row.second_terminated[0] = as_flag(second_terminated, "second_terminated")
            row = self._double_row._replace(weights=row.weights)
        self._observe(row)

    def fit(
        self, transitions: Transitions, *, passes: int = 1, second: Transitions | None = None
    ) -> Self:
        """Learn from a data set. `second` repeats its rows' states, with next states drawn anew."""
        batch = self._read(transitions)
        if second is not None:
            again = self._read(second)
            if not np.array_equal(again.observations, batch.observations):
                raise ValueError(
                    "second must have the same observations as transitions, row by row"
                )
            batch = batch._replace(
                second_next_observations=again.next_observations, second_terminated=again.terminated
            )
        self._fit(batch, passes)
        return self
