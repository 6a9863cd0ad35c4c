"""sLSTD and KTD as one-pass learners: their priors, forgetting and uncertainty."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.estimators.ktd import KtdState, ktd_state
from slstd_agents.estimators.sigma import TRANSFORMS, SigmaRule, sigma_rule
from slstd_agents.estimators.slstd import GUARDS, SlstdState, slstd_state
from slstd_agents.exploration.bonus import choose_with_bonus, new_bonus
from slstd_agents.learners.learner import Batch
from slstd_agents.learners.online.loop import SINCE_START
from slstd_agents.learners.online.one_pass import OnePassLearner
from slstd_agents.learners.online.priors import (
    PRIOR_RANGE,
    FeatureUnits,
    PriorSettings,
    measure_units,
    prior_covariance,
)
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, nested
from slstd_agents.settings import setting

_YOUTH = 2_000  # steps after which hidden weights drift at half their final rate


@dataclass(frozen=True, kw_only=True)
class SecondOrderSettings(PriorSettings):
    forgetting: float = setting(0.0, "share of the way back to the prior, each step", 0, 1)
    hidden_drift: float = setting(
        0.0, "hidden weights forget toward this variance / (1 + ‖output weights‖²)", 0, 1e6
    )
    bonus: float = setting(0.0, "weight in `act` of how far a value could still move", 0, 1e6)
    transform: str = setting("scaled", "how sigma points are sampled", choices=TRANSFORMS)
    alpha: float = setting(0.1, "spread of the scaled transform", 1e-6, 1)
    beta: float = setting(2.0, "the scaled transform's β", 0, 100)
    kappa: float = setting(0.0, "the unscented transforms' κ", 0, 1e6)


@dataclass(frozen=True, kw_only=True)
class SlstdSettings(SecondOrderSettings):
    """`prior` gives M₀."""

    value_prior: float = setting(1.0, "P₀ relative to M₀", **PRIOR_RANGE)
    next_prior: float = setting(1.0, "Σ₀ relative to M₀", **PRIOR_RANGE)
    guard: str = setting("skip", "what an unsafe denominator of the gain does", choices=GUARDS)


def upper_root(covariance: Floats) -> Floats:
    with one_blas_thread():
        return np.asarray(np.linalg.cholesky(covariance, upper=True), np.float64)


class SecondOrderLearner(OnePassLearner):
    settings: SecondOrderSettings
    prior: Floats

    def __init__(self, function: ValueFunction, settings: Any, **options: Any) -> None:
        limits.require_within(
            "parameters of a model whose p × p matrices are kept",
            function.size,
            limits.SECOND_ORDER_PARAMETERS,
            "Use fewer features or actions, or FittedQ, which solves each action apart.",
        )
        limits.require_in_file(function.size**2)
        self._units = FeatureUnits.plain(function)
        super().__init__(function, settings, **options)
        if settings.bonus:
            bonus = new_bonus(function, *self.gain_matrix(), settings.bonus, self._running.counts)
            self.choose = function.chooser(self.estimator.theta, choose_with_bonus, bonus)

    @property
    def needs_data(self) -> bool:
        return self.function.needs_data or self.settings.scale_prior

    def rule(self) -> SigmaRule:
        settings, size = self.settings, self.function.size
        return sigma_rule(settings.transform, size, settings.alpha, settings.beta, settings.kappa)

    def renew_prior(self) -> None:
        self.prior = prior_covariance(self.function, self.settings, self._units)

    def calibrated(self, held: Batch) -> None:
        # The prior depends on the features' units, and on the centres of a Nyström basis.
        if self.settings.scale_prior:
            self._units = measure_units(self.function, held)
        for old, new in zip(self.estimator, self.new_estimator(), strict=True):
            if isinstance(old, np.ndarray):
                old[...] = new

    @abstractmethod
    def gain_matrix(self) -> tuple[Floats, bool]:
        """The matrix that turns a slope into a step, and whether it is given by its root."""

    @abstractmethod
    def approach_prior(self, share: float) -> None:
        """Move this share of the way back. Dividing by a factor would wind up without data."""

    def forget(self, steps: int) -> None:
        function, settings = self.function, self.settings
        if settings.hidden_drift and function.head_rows:
            # The slopes in the hidden weights grow with the output weights, and so with the values.
            outputs = self.estimator.theta[function.head].reshape(function.head_rows, -1)[:, :-1]
            size = 1 + np.square(outputs).sum() / function.head_rows
            hidden = np.arange(function.head.start)
            # The first values are wild, and following them would saturate units for good.
            age = self._running.counts[SINCE_START]
            self.prior[hidden, hidden] = settings.hidden_drift / size * age / (age + _YOUTH)
        if share := 1 - (1 - settings.forgetting) ** steps:
            self.approach_prior(share)

    def forget_all(self) -> None:
        self.renew_prior()
        self.approach_prior(1.0)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | nested("units", self._units._asdict())

    def restore(self, saved: SavedArrays) -> None:
        super().restore(saved)
        self.renew_prior()


class SlstdLearner(SecondOrderLearner):
    settings: SlstdSettings
    estimator: SlstdState

    def new_estimator(self) -> SlstdState:
        function, settings = self.function, self.settings
        self.renew_prior()
        root = upper_root(self.prior)
        return slstd_state(
            function.initial_theta,
            self.prior,
            np.sqrt(settings.value_prior) * root,
            np.sqrt(settings.next_prior) * root,
            self.rule(),
            actions=function.actions,
            guard=settings.guard,
            linear=function.linear,
        )

    def estimator_arrays(self) -> dict[str, Any]:
        names = ("theta", "inverse", "value_root", "next_root")
        return {name: getattr(self.estimator, name) for name in names}

    def gain_matrix(self) -> tuple[Floats, bool]:
        return self.estimator.inverse, False

    def approach_prior(self, share: float) -> None:
        inverse = self.estimator.inverse
        inverse *= 1 - share
        inverse += share * self.prior

    def estimator_deviations(self, observations: Floats) -> Floats:
        state = self.estimator
        spread = self.function.deviations(state.theta, state.value_root, state.rule, observations)
        return spread / np.sqrt(self.settings.value_prior)


class KtdLearner(SecondOrderLearner):
    estimator: KtdState

    def new_estimator(self) -> KtdState:
        function = self.function
        self.renew_prior()
        # Forgetting factorises afresh, in O(p³). Done this seldom, a step stays O(p²).
        self.upkeep_steps = max(OnePassLearner.upkeep_steps, function.size // 4)
        root = upper_root(self.prior)
        return ktd_state(function.initial_theta, root, self.rule(), actions=function.actions)

    def estimator_arrays(self) -> dict[str, Any]:
        return {"theta": self.estimator.theta, "root": self.estimator.root}

    def gain_matrix(self) -> tuple[Floats, bool]:
        return self.estimator.root, True

    def approach_prior(self, share: float) -> None:
        root = self.estimator.root
        with one_blas_thread():
            root[...] = upper_root((1 - share) * (root.T @ root) + share * self.prior)

    def estimator_deviations(self, observations: Floats) -> Floats:
        state = self.estimator
        return self.function.deviations(state.theta, state.root, state.rule, observations)
