"""The estimators that keep p × p matrices. They need no step size, and the fewest samples."""

from typing import Any

from slstd_agents.defaults import ModelTraits
from slstd_agents.defaults import prediction as tuned
from slstd_agents.learners.online.lstd import LSTDRule
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.learners.online.second_order import KTDRule, SLSTDRule
from slstd_agents.models import Table
from slstd_agents.prediction.predictor import Predictor
from slstd_agents.prediction.state_values import ValueEstimator


class SlstdPredictor(Predictor):
    """Algorithm 1 of Geist and Pietquin with the evaluation operator."""

    rule = SLSTDRule

    def _rule(self) -> type[UpdateRule]:
        # By Theorem 1 the estimates are the same, and on a table LSTD's sums cost O(p) a step.
        is_plain_table = isinstance(self.model, Table) and not self.settings.forgetting
        return LSTDRule if is_plain_table else self.rule

    def _default_settings(self, model: ModelTraits, given: dict[str, Any]) -> dict[str, Any]:
        return tuned.slstd(model, self.gamma) | tuned.prior_units(model, given)


class SLSTD(SlstdPredictor, ValueEstimator, kind="prediction.slstd"):
    """Statistically linearized LSTD, on any model and with no derivative."""


class LSTD(ValueEstimator, kind="prediction.lstd"):
    """Least-squares temporal differences, LSTD(λ), on a linear model or a table."""

    rule = LSTDRule

    def _default_settings(self, model: ModelTraits, given: dict[str, Any]) -> dict[str, Any]:
        if not model.family.is_linear:
            raise TypeError(
                f"LSTD needs a Linear model or a Table; got {type(self.model).__name__}. "
                "SLSTD is the same method for any model."
            )
        return tuned.lstd(model)


class KTDV(ValueEstimator, kind="prediction.ktd-v"):
    """Unscented Kalman temporal differences, in a form that random transitions do not bias."""

    rule = KTDRule

    def _default_settings(self, model: ModelTraits, given: dict[str, Any]) -> dict[str, Any]:
        return tuned.ktd(model, self.gamma) | tuned.prior_units(model, given)
