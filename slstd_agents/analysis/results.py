"""What `solve` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Solution:
    """Where one method ends. Errors are root mean squares under the sampling distribution.

    Where many weights are equally good, `weights` is the shortest of those that a learner can
    reach from zero, and `determined` is False at each state whose value depends on that choice.
    """

    weights: np.ndarray
    values: np.ndarray
    determined: np.ndarray
    value_error: float  # against the true values (5)
    bellman_error: float  # (15)
    projected_bellman_error: float  # the part of the Bellman error that the features can express
    max_error: float  # the largest gap to the true values, at any state
    _weighting: Callable[[], np.ndarray] | None = field(repr=False)

    @cached_property
    def weighting(self) -> np.ndarray | None:
        """The matrix W for which `values` minimises (V − V*)ᵀW(V − V*), as in Table 1.

        None for the single-sample limit, which is no projection of the true values.
        """
        return None if self._weighting is None else self._weighting()


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The true values of a chain, and the limit of each linear method."""

    exact: np.ndarray
    supervised: Solution  # the best fit to the true values; also TD(1)
    td: Solution  # LSTD, and TD(0) if it converges
    residual: Solution  # the residual gradient with two independent next states
    eigenvalues: np.ndarray  # of A = −ΦᵀD(I − γP)Φ (10), the largest real part first
    td_converges: bool
    distribution: np.ndarray
    rank: int  # of the features, on the visited states
    gamma: float
    _single_sample: Solution | None

    @property
    def single_sample(self) -> Solution:
        """The residual gradient with one next state; also KTD. Biased if transitions are random."""
        if self._single_sample is None:
            raise ValueError(
                "the one-sample limit is lost in rounding error; use a gamma further from 1"
            )
        return self._single_sample

    def __repr__(self) -> str:
        solutions = {
            "supervised, TD(1)": self.supervised,
            "TD(0), LSTD": self.td,
            "residual gradient": self.residual,
        }
        if self._single_sample is not None:
            solutions["one-sample residual"] = self._single_sample
        lines = [
            f"{len(self.exact)} states ({np.count_nonzero(self.distribution)} visited), "
            f"{len(self.td.weights)} features (rank {self.rank}), gamma {self.gamma:.12g}",
            f"{'':20}{'value error':>13}{'Bellman error':>15}  weights",
        ]
        for name, solution in solutions.items():
            shown = " ".join(f"{weight:.4g}" for weight in solution.weights[:6])
            more = " ..." if len(solution.weights) > 6 else ""
            errors = f"{solution.value_error:13.4g}{solution.bellman_error:15.4g}"
            lines.append(f"{name:20}{errors}  {shown}{more}")
        verdict = "converges" if self.td_converges else "does not converge"
        lines.append(
            f"TD(0) {verdict}; the eigenvalues' largest real part is {self.eigenvalues[0].real:.4g}"
        )
        free = np.flatnonzero(~np.all([each.determined for each in solutions.values()], axis=0))
        if free.size:
            lines.append(
                f"The values of {free.size} of the states, such as state {free[0]}, depend on the "
                "starting weights: see .determined"
            )
        return "\n".join(lines)
