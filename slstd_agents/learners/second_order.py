"""sLSTD and KTD as one-pass learners: their priors, forgetting and uncertainty."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.estimators.ktd import KtdState, ktd_state
from slstd_agents.estimators.sigma import TRANSFORMS, SigmaRule, sigma_rule
from slstd_agents.estimators.slstd import GUARDS, SlstdState, slstd_state
from slstd_agents.learners.one_pass import OnePassLearner, OnePassSettings
from slstd_agents.models.base import ValueFunction
from slstd_agents.settings import setting

_PRIOR_RANGE = {"low": 1e-12, "high": 1e12}


@dataclass(frozen=True, kw_only=True)
class SecondOrderSettings(OnePassSettings):
    prior: float = setting(100.0, "prior variance of a parameter", **_PRIOR_RANGE)
    hidden_prior: float = setting(1.0, "of a hidden weight, relative to `prior`", **_PRIOR_RANGE)
    shared_prior: float = setting(0.0, "of what all actions share, relative to `prior`", 0, 1e6)
    forgetting: float = setting(0.0, "share of the way back to the prior, each step", 0, 1)
    transform: str = setting("scaled", "how sigma points are sampled", choices=TRANSFORMS)
    alpha: float = setting(0.1, "spread of the scaled transform", 1e-4, 1)
    beta: float = setting(2.0, "the scaled transform's β", 0, 100)
    kappa: float = setting(0.0, "the unscented transforms' κ", 0, 1e6)


@dataclass(frozen=True, kw_only=True)
class SlstdSettings(SecondOrderSettings):
    """`prior` gives M₀."""

    value_prior: float = setting(1.0, "P₀ relative to M₀", **_PRIOR_RANGE)
    next_prior: float = setting(1.0, "Σ₀ relative to M₀", **_PRIOR_RANGE)
    guard: str = setting("skip", "what an unsafe denominator of the gain does", choices=GUARDS)


def prior_covariance(function: ValueFunction, settings: SecondOrderSettings) -> Floats:
    limits.require_within(
        "parameters of a model whose p × p matrices are kept",
        function.size,
        limits.SECOND_ORDER_PARAMETERS,
        "Use fewer features or actions, or FittedQ, which solves each action apart.",
    )
    limits.require_in_file(function.size**2)
    if not function.head_rows:
        return settings.prior * np.eye(function.size)
    covariance = settings.hidden_prior * np.eye(function.size)
    # What actions share lets one action's data move the others' values.
    between_actions = np.eye(function.head_rows) + settings.shared_prior
    covariance[function.head, function.head] = np.kron(between_actions, function.head_covariance())
    return settings.prior * covariance


def upper_root(covariance: Floats) -> Floats:
    with one_blas_thread():
        return np.linalg.cholesky(covariance, upper=True)


class SecondOrderLearner(OnePassLearner):
    settings: SecondOrderSettings
    prior: Floats

    def rule(self) -> SigmaRule:
        settings, size = self.settings, self.function.size
        return sigma_rule(settings.transform, size, settings.alpha, settings.beta, settings.kappa)

    def forgotten_share(self, steps: int) -> float:
        return 1 - (1 - self.settings.forgetting) ** steps

    def calibrated(self) -> None:
        # The prior of a Nyström basis depends on its centres.
        for old, new in zip(self.estimator, self.new_estimator(), strict=True):
            if isinstance(old, np.ndarray):
                old[...] = new


class SlstdLearner(SecondOrderLearner):
    settings: SlstdSettings
    estimator: SlstdState

    def new_estimator(self) -> SlstdState:
        function, settings = self.function, self.settings
        self.prior = prior_covariance(function, settings)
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

    def forget(self, steps: int) -> None:
        # Toward the prior, because dividing by a factor winds up where there is no data.
        if share := self.forgotten_share(steps):
            inverse = self.estimator.inverse
            inverse -= self.prior
            inverse *= 1 - share
            inverse += self.prior

    def estimator_deviations(self, observations: Floats) -> Floats:
        state = self.estimator
        spread = self.function.deviations(state.theta, state.value_root, state.rule, observations)
        return spread / np.sqrt(self.settings.value_prior)


class KtdLearner(SecondOrderLearner):
    estimator: KtdState

    def new_estimator(self) -> KtdState:
        function = self.function
        self.prior = prior_covariance(function, self.settings)
        # Forgetting factorises afresh, in O(p³). Done this seldom, a step stays O(p²).
        self.upkeep_steps = max(OnePassLearner.upkeep_steps, function.size // 4)
        root = upper_root(self.prior)
        return ktd_state(function.initial_theta, root, self.rule(), actions=function.actions)

    def estimator_arrays(self) -> dict[str, Any]:
        return {"theta": self.estimator.theta, "root": self.estimator.root}

    def forget(self, steps: int) -> None:
        if share := self.forgotten_share(steps):
            root = self.estimator.root
            with one_blas_thread():
                root[...] = upper_root((1 - share) * (root.T @ root) + share * self.prior)

    def estimator_deviations(self, observations: Floats) -> Floats:
        state = self.estimator
        return self.function.deviations(state.theta, state.root, state.rule, observations)
