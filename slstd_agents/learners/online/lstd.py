"""LSTD(λ) as an update rule: it adds to its sums, and solves them when values are wanted."""

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.estimators.lstd import LstdEstimator, solve_lstd
from slstd_agents.learners.online.first_order import TraceSettings
from slstd_agents.learners.online.priors import PRIOR_RANGE
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.models.linear import LinearFunction
from slstd_agents.persistence.snapshots import SavedArrays
from slstd_agents.settings import setting


class LSTDRule(UpdateRule):
    """It also takes sLSTD's settings, which have a `prior` and no `lam`."""

    class Settings(TraceSettings):
        prior: float | None = setting(
            None, "prior variance of a weight; None for no prior", kind=float, **PRIOR_RANGE
        )

    estimator: LstdEstimator

    def build_estimator(self) -> LstdEstimator:
        size, lam = self.function.size, getattr(self.settings, "lam", 0.0)
        limits.require_matrices(size, "TD, which keeps no matrix")
        limits.require_in_file(size**2)
        target, squares, trace, *buffers = np.zeros((7, size))
        if lam:
            self.trace = trace
        return LstdEstimator(
            self.theta, np.zeros((size, size)), target, squares, trace, lam, *buffers
        )

    def estimate(self, average: Floats) -> Floats:
        function, prior = self.function, self.settings.prior
        precision: Floats | float = 0.0 if prior is None else 1 / prior
        if prior is not None and isinstance(function, LinearFunction):
            precision = np.kron(np.eye(function.actions), function.head_precision() / prior)
        return solve_lstd(self.estimator, precision)

    def learned_arrays(self) -> dict[str, np.ndarray]:
        sums = self.estimator
        return {"matrix": sums.matrix, "target": sums.target, "squares": sums.squares}

    def restore(self, saved: SavedArrays) -> None:
        super().restore(saved)
        if (self.estimator.squares < 0).any():
            raise ValueError("a saved sum of squares is negative")
