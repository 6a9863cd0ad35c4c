"""The estimators that keep p × p matrices. They need no step size, and the fewest samples."""

from typing import Any

from slstd_agents.learners.online.first_order import LstdLearner, LstdSettings
from slstd_agents.learners.online.one_pass import OnePassLearner
from slstd_agents.learners.online.second_order import (
    KtdLearner,
    SecondOrderSettings,
    SlstdLearner,
    SlstdSettings,
)
from slstd_agents.models import MLP, Spiral, Table
from slstd_agents.models.model import ValueFunction
from slstd_agents.prediction.predictor import AVERAGING, Estimator
from slstd_agents.prediction.state_values import ValueEstimator

# Features that we scale are many and alike, so a prior steadies them. The user's own have
# unknown units, in which any prior that counts would be a bias.
_SCALED_FEATURES_PRIOR = 30.0
_VAGUE_PRIOR = 1e8


def _priors(function: ValueFunction, gamma: float) -> dict[str, Any]:
    if function.linear:
        return {"prior": _SCALED_FEATURES_PRIOR if function.needs_data else _VAGUE_PRIOR}
    if isinstance(function.model, MLP):
        # The slopes in the hidden weights grow with the values, and so as 1 / (1 − γ). Forgetting
        # lets go of the slopes that were taken at early weights.
        hidden_prior = max(1 - gamma, 0.003) ** 2
        return {"prior": 1.0, "hidden_prior": hidden_prior, "forgetting": 1e-4, **AVERAGING}
    # The paper's for its spiral. Elsewhere, a first step that large leaves the region where the
    # linearisation holds.
    return {"prior": 1e4 if isinstance(function.model, Spiral) else 1.0}


class SlstdEstimator(Estimator):
    """Algorithm 1 of Geist and Pietquin with the evaluation operator."""

    settings_type = SlstdSettings

    def _learner_type(self) -> type[OnePassLearner]:
        # By Theorem 1 the estimates are the same, and on a table LSTD's sums cost O(p) a step.
        is_plain_table = isinstance(self.model, Table) and not self.settings.forgetting
        return LstdLearner if is_plain_table else SlstdLearner

    def _default_settings(self, function: ValueFunction, given: dict[str, Any]) -> dict[str, Any]:
        priors = _priors(function, self.gamma)
        if isinstance(function.model, MLP):
            return priors | {"value_prior": 0.01, "next_prior": 0.01}
        return priors | {"guard": "singular" if function.linear else "skip"}


class SLSTD(SlstdEstimator, ValueEstimator, kind="prediction.slstd"):
    """Statistically linearized LSTD, on any model and with no derivative."""


class LSTD(ValueEstimator, kind="prediction.lstd"):
    """Least-squares temporal differences, LSTD(λ), on a linear model or a table."""

    settings_type, learner_type = LstdSettings, LstdLearner

    def _default_settings(self, function: ValueFunction, given: dict[str, Any]) -> dict[str, Any]:
        if not function.linear:
            raise TypeError(
                f"LSTD needs a Linear model or a Table; got {type(function.model).__name__}. "
                "SLSTD is the same method for any model."
            )
        return {"prior": _SCALED_FEATURES_PRIOR} if function.needs_data else {}


class KTDV(ValueEstimator, kind="prediction.ktd-v"):
    """Unscented Kalman temporal differences. Biased where transitions are random."""

    settings_type, learner_type = SecondOrderSettings, KtdLearner

    def _default_settings(self, function: ValueFunction, given: dict[str, Any]) -> dict[str, Any]:
        return _priors(function, self.gamma)
