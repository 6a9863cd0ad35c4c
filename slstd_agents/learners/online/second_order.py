"""sLSTD and KTD as update rules: their priors, forgetting and uncertainty."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, one_blas_thread
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import Family
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.estimators import slstd
from slstd_agents.estimators.guards import GUARDS
from slstd_agents.estimators.interfaces import Transition, empty_images
from slstd_agents.estimators.ktd import KtdEstimator
from slstd_agents.estimators.sigma import TRANSFORMS, sigma_rule
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.online.priors import (
    PRIOR_RANGE,
    FeatureUnits,
    PriorSettings,
    measure_units,
    prior_covariance,
)
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.units import largest_reward
from slstd_agents.persistence.snapshots import SavedArrays
from slstd_agents.settings import setting


def upper_root(covariance: Floats) -> Floats:
    with one_blas_thread():
        return np.ascontiguousarray(np.linalg.cholesky(covariance, upper=True), np.float64)


def blend(matrix: Floats, prior: Floats, share: float) -> Floats:
    """Move `matrix`, in place, this share of the way to `prior`."""
    matrix *= 1 - share
    matrix += share * prior
    return matrix


class SecondOrderRule(UpdateRule, ABC):
    class Settings(PriorSettings, UpdateRule.Settings):
        forgetting: float = setting(0.0, "share of the way back to the prior, each step", 0, 1)
        hidden_drift: float = setting(
            0.0, "hidden weights forget toward this variance / (1 + ‖output weights‖²)", 0, 1e6
        )
        transform: str = setting("scaled", "how sigma points are sampled", choices=TRANSFORMS)
        alpha: float = setting(0.1, "spread of the scaled transform", 1e-6, 1)
        beta: float = setting(2.0, "the scaled transform's β", 0, 100)
        kappa: float = setting(0.0, "the unscented transforms' κ", 0, 1e6)

    estimator: slstd.SlstdEstimator | KtdEstimator

    def __init__(self, function: ValueFunction, settings: Any, gamma: float) -> None:
        limits.require_matrices(function.size, "FittedQ, which solves each action apart")
        limits.require_in_file(function.size**2)
        self._units = FeatureUnits.plain(function)
        self.prior = prior_covariance(function, settings, self._units)
        self._sigma = sigma_rule(
            settings.transform, function.size, settings.alpha, settings.beta, settings.kappa
        )
        super().__init__(function, settings, gamma)

    @abstractmethod
    def _take_prior(self) -> None:
        """Set every matrix from the prior."""

    @abstractmethod
    def _approach_prior(self, share: float) -> None:
        """Move this share of the way back. Dividing by a factor would wind up without data."""

    @abstractmethod
    def gain_matrix(self) -> tuple[Floats, bool]:
        """The matrix that turns a slope into a step, and whether it is given by its root."""

    @abstractmethod
    def _covariance_root(self) -> tuple[Floats, float]:
        """An upper Cholesky factor, and how many times θ's covariance it stands for."""

    @property
    def needs_data(self) -> bool:
        return self.function.needs_data or self.settings.scale_prior

    def _renew_prior(self) -> None:
        self.prior[...] = prior_covariance(self.function, self.settings, self._units)

    def calibrate(self, rows: Batch) -> None:
        # The prior depends on the features' units, and on the centres of a Nyström basis.
        if self.settings.scale_prior:
            self._units = measure_units(self.function, rows)
            if self.settings.scale_rewards and self.function.traits.family is Family.CUSTOM:
                # No weights can take up the rewards' unit, so the prior and the noise do. The gain
                # stays the same, and the sigma points come as close together as the values are.
                unit = min(max(largest_reward(rows.rewards) or 1.0, 1e-30), 1.0)
                self._units.gains[:] *= unit
                self.estimator.reward_noise[0] = unit**2
        self._renew_prior()
        self._take_prior()
        super().restart()

    def upkeep(self, age: int) -> None:
        function, settings = self.function, self.settings
        if settings.hidden_drift and function.head_rows:
            # The slopes in the hidden weights grow with the output weights, and so with the values.
            outputs = self.theta[function.head].reshape(function.head_rows, -1)[:, :-1]
            size = 1 + np.square(outputs).sum() / function.head_rows
            hidden = np.arange(function.head.start)
            # The first values are wild, and following them would saturate units for good.
            maturity = age / (age + tuned.DRIFT_DELAY)
            self.prior[hidden, hidden] = settings.hidden_drift / size * maturity
        if share := 1 - (1 - settings.forgetting) ** self.upkeep_steps:
            self._approach_prior(share)

    def restart(self) -> None:
        self._renew_prior()
        self._approach_prior(1.0)
        super().restart()

    def deviations(self, observations: Floats) -> Floats:
        root, factor = self._covariance_root()
        spread = self.function.deviations(self.theta, root, self._sigma, observations)
        return spread / np.sqrt(factor)

    def covariance(self) -> Floats:
        root, factor = self._covariance_root()
        return root.T @ root / factor

    def learned_arrays(self) -> dict[str, np.ndarray]:
        noise = {"reward_noise": self.estimator.reward_noise}
        return super().learned_arrays() | self._units.named() | noise

    def restore(self, saved: SavedArrays) -> None:
        super().restore(saved)
        self._renew_prior()


class SLSTDRule(SecondOrderRule):
    """Algorithm 1 of Geist and Pietquin. Its steps are methods, from which to build a variant.

    Attributes:
        M: The paper's M, which starts at `prior` and forgets toward it.
        prior: The prior covariance of θ.
    """

    class Settings(SecondOrderRule.Settings):
        value_prior: float = setting(1.0, "P₀ relative to M₀, which is the prior", **PRIOR_RANGE)
        next_prior: float = setting(1.0, "Σ₀ relative to M₀", **PRIOR_RANGE)
        guard: str = setting("skip", "what an unsafe denominator of the gain does", choices=GUARDS)

    estimator: slstd.SlstdEstimator
    shared = (*UpdateRule.shared, "M")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        steps = {
            "linearize_value",
            "linearize_next_value",
            "noise_variance",
            "downdate_covariances",
        }
        if cls.is_compiled() and steps & vars(cls).keys():
            raise TypeError("the compiled update would not call your steps, so define update too")

    def linearize_value(self, transition: Transition) -> tuple[float, Floats]:
        """The mean q̄ (26) and the slope A (29) of Q(s, a)."""
        mean = self._step(_linearize_value, transition)
        return mean, self.estimator.value.slope.copy()

    def linearize_next_value(self, transition: Transition) -> tuple[float, Floats]:
        """The mean p̄ (35) and the slope C (38) of the next value, with the action gap taken off."""
        mean = self._step(_linearize_next_value, transition)
        return mean, self.estimator.next_value.slope.copy()

    def noise_variance(self) -> float:
        """P_u (43), once both sides have been linearised."""
        return _noise_variance(self.estimator, self.gamma)

    def downdate_covariances(self) -> None:
        """Update P (30) and Σ (39), from which the next sigma points are drawn. Call it last."""
        _downdate_covariances(self.estimator)

    def build_estimator(self) -> slstd.SlstdEstimator:
        function = self.function
        self.M, self._value_root, self._next_root = (np.empty_like(self.prior) for _ in range(3))
        self._take_prior()
        return slstd.slstd_estimator(
            self.theta,
            self.M,
            self._value_root,
            self._next_root,
            self._sigma,
            actions=function.actions,
            guard=self.settings.guard,
            linear=function.linear,
        )

    def _take_prior(self) -> None:
        self.M[...], root = self.prior, upper_root(self.prior)
        self._value_root[...] = np.sqrt(self.settings.value_prior) * root
        self._next_root[...] = np.sqrt(self.settings.next_prior) * root

    def _approach_prior(self, share: float) -> None:
        blend(self.M, self.prior, share)

    def gain_matrix(self) -> tuple[Floats, bool]:
        return self.M, False

    def _covariance_root(self) -> tuple[Floats, float]:
        return self._value_root, self.settings.value_prior

    def learned_arrays(self) -> dict[str, np.ndarray]:
        matrices = {"M": self.M, "value_root": self._value_root, "next_root": self._next_root}
        return super().learned_arrays() | matrices


_linearize_value = Kernel(slstd.linearize_value)
_linearize_next_value = Kernel(slstd.linearize_next_value)
_noise_variance = Kernel(slstd.noise_variance)
_downdate_covariances = Kernel(slstd.downdate_covariances)


class KTDRule(SecondOrderRule):
    """Unscented Kalman temporal differences.

    The paper's gain correlates θ with the whole Bellman residual, and so with the noise of the next
    state. The fixed-point form correlates it with Q(s, a) alone. That is sLSTD's gain, with one
    set of sigma points for both sides of the Bellman equation.
    """

    class Settings(SecondOrderRule.Settings):
        fixed_point: bool = setting(True, "seek the TD fixed point, and not the least residual")

    def build_estimator(self) -> slstd.SlstdEstimator | KtdEstimator:
        function, size = self.function, self.function.size
        self._root = root = upper_root(self.prior)
        if self.settings.fixed_point:
            self._M = self.prior.copy()
            # Only forgetting can repair M after an update that nearly divides by zero.
            is_exact = function.linear and not self.settings.forgetting
            return slstd.slstd_estimator(
                self.theta,
                self._M,
                root,
                root,
                self._sigma,
                actions=function.actions,
                guard="singular" if is_exact else "skip",
                linear=function.linear,
            )
        # Forgetting factorises afresh, in O(p³). Done this seldom, a step stays O(p²).
        self.upkeep_steps = max(tuned.UPKEEP_STEPS, size // 4)
        images = empty_images(size, function.actions)
        buffers = np.zeros((3, size))
        return KtdEstimator(self.theta, root, np.ones(1), self._sigma, images, *buffers)

    def _take_prior(self) -> None:
        self._root[...] = upper_root(self.prior)
        if self.settings.fixed_point:
            self._M[...] = self.prior

    def _approach_prior(self, share: float) -> None:
        if self.settings.fixed_point:
            blend(self._M, self.prior, share)
            return
        with one_blas_thread():
            covariance = self._root.T @ self._root
        self._root[...] = upper_root(blend(covariance, self.prior, share))

    def gain_matrix(self) -> tuple[Floats, bool]:
        return (self._M, False) if self.settings.fixed_point else (self._root, True)

    def _covariance_root(self) -> tuple[Floats, float]:
        return self._root, 1.0

    def learned_arrays(self) -> dict[str, np.ndarray]:
        gain = {"M": self._M} if self.settings.fixed_point else {}
        return super().learned_arrays() | {"root": self._root} | gain
