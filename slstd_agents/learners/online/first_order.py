"""One-pass learners for the values of a fixed policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.estimators.conditioning import Conditioning
from slstd_agents.estimators.first_order import (
    HAS_SECOND,
    SECOND_OBSERVATION,
    GradientTdState,
    ResidualState,
    TdState,
)
from slstd_agents.estimators.lstd import LstdState, solve_lstd
from slstd_agents.estimators.step_size import Schedule
from slstd_agents.learners.learner import Batch, Solution
from slstd_agents.learners.online.one_pass import OnePassLearner, OnePassSettings
from slstd_agents.models.bases import Lookup
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays
from slstd_agents.settings import setting


@dataclass(frozen=True, kw_only=True)
class TraceSettings(OnePassSettings):
    lam: float = setting(0.0, "λ, from one-step targets at 0 to whole returns at 1", 0, 1)


@dataclass(frozen=True, kw_only=True)
class LstdSettings(TraceSettings):
    prior: float | None = setting(
        None, "prior variance of a weight; None for no prior", 1e-12, 1e12, kind=float
    )


@dataclass(frozen=True, kw_only=True)
class RateSettings(OnePassSettings):
    learning_rate: float = setting(0.1, "α, the first step's size", positive=True)
    rate_delay: float = setting(0.0, "n₀ of the decay (n₀ + 1) / (n₀ + t); 0 for none")
    rate_power: float = setting(1.0, "the decay is raised to this power", 0, 1)
    normalize: bool = setting(False, "divide rates by the typical ‖∇V‖², so they have no units")


@dataclass(frozen=True, kw_only=True)
class TdSettings(RateSettings, TraceSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class GradientTdSettings(RateSettings):
    helper_rate: float = setting(0.1, "β, the first step's size for the weights w", positive=True)


class LstdLearner(OnePassLearner):
    settings: Any  # with `prior`; sLSTD's serve too
    estimator: LstdState
    _solved: Solution | None = None

    def new_estimator(self) -> LstdState:
        size = self.function.size
        limits.require_within(
            "parameters of a model whose p × p matrices are kept",
            size,
            limits.SECOND_ORDER_PARAMETERS,
            "Use fewer features, or TD, which keeps no matrix.",
        )
        limits.require_in_file(size**2)
        return LstdState(
            theta=self.function.initial_theta.copy(),
            matrix=np.zeros((size, size)),
            target=np.zeros(size),
            squares=np.zeros(size),
            trace=np.zeros(size),
            lam=getattr(self.settings, "lam", 0.0),
            scratch=np.zeros((3, size)),
        )

    def estimator_arrays(self) -> dict[str, Any]:
        names = ("matrix", "target", "squares", "trace")
        return {name: getattr(self.estimator, name) for name in names}

    def learn(self, batch: Batch) -> None:
        self._solved = None
        super().learn(batch)

    def solution(self) -> Solution:
        if self._solved is None:
            settled: Any = self._settled()
            theta = solve_lstd(settled.estimator, settled.precision())
            self._solved = replace(super().solution(), theta=theta)
        return self._solved

    def precision(self) -> Floats | float:
        function, prior = self.function, self.settings.prior
        if prior is None:
            return 0.0
        if isinstance(function, LinearFunction):
            return np.kron(np.eye(function.actions), function.head_precision() / prior)
        return 1 / prior

    def restore(self, saved: SavedArrays) -> None:
        super().restore(saved)
        self._solved = None
        if (self.estimator.squares < 0).any():
            raise ValueError("a saved sum of squares is negative")


class FirstOrderLearner(OnePassLearner):
    settings: Any
    kept: tuple[str, ...] = ()  # the estimator's vectors, besides θ, that last between steps
    descends = True  # a squared error, which TD does not

    def shared_fields(self) -> dict[str, Any]:
        function, settings = self.function, self.settings
        decay = settings.rate_delay, settings.rate_power
        return {
            "theta": function.initial_theta.copy(),
            "rate": settings.learning_rate,
            "schedule": Schedule(*decay, settings.normalize, np.zeros(3)),
            "conditioning": self._new_conditioning(),
            "value": np.zeros(1),
            "scratch": np.zeros((6, function.size)),
            **{name: np.zeros(function.size) for name in self.kept},
        }

    def estimator_arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self.estimator, name) for name in ("theta", *self.kept)}
        conditioning = self.estimator.conditioning._asdict()
        return arrays | conditioning | {"schedule": self.estimator.schedule.seen}

    def _new_conditioning(self) -> Conditioning:
        function, sizes = self.function, np.zeros(0)
        applies = self.settings.normalize and function.linear
        if applies and isinstance(function, LinearFunction):
            if isinstance(function.basis, Lookup):
                sizes = np.abs(function.basis.matrix).max(axis=0)
                sizes[sizes == 0] = 1.0
            elif function.callback is not None:
                # From 1, not 0: a feature that has been tiny so far may be the tail of a bump.
                sizes = np.ones(function.size)
        return Conditioning(
            sizes, np.zeros(function.size * (applies and self.descends)), np.ones(1)
        )


class TdLearner(FirstOrderLearner):
    kept, descends = ("trace",), False

    def new_estimator(self) -> TdState:
        return TdState(lam=self.settings.lam, **self.shared_fields())


class ResidualLearner(FirstOrderLearner):
    """Its rows' `next_choices` are widened to hold a second next state: see `blank_seconds`."""

    def __init__(self, function: ValueFunction, settings: Any, **options: Any) -> None:
        super().__init__(function, settings, **options)
        self._held = self._held._replace(next_choices=self.blank_seconds(len(self._held.rewards)))

    def new_estimator(self) -> ResidualState:
        inputs = np.zeros_like(self.function.inputs)
        return ResidualState(second_inputs=inputs, **self.shared_fields())

    def blank_seconds(self, rows: int) -> Floats:
        """`next_choices` for rows that have no second next state yet."""
        choices = np.zeros((rows, SECOND_OBSERVATION + self.function.observations.size))
        choices[:, 0] = 1.0  # the one action's probability
        return choices

    def restore(self, saved: SavedArrays) -> None:
        super().restore(saved)
        choices = self._held.next_choices
        seconds = choices[choices[:, HAS_SECOND] != 0, SECOND_OBSERVATION:]
        self.function.observations.require_rows(seconds)


class Gtd2Learner(FirstOrderLearner):
    kept, corrected = ("helper",), False

    def new_estimator(self) -> GradientTdState:
        return GradientTdState(
            helper_rate=self.settings.helper_rate,
            corrected=self.corrected,
            linear=self.function.linear,
            **self.shared_fields(),
        )


class TdcLearner(Gtd2Learner):
    corrected = True
