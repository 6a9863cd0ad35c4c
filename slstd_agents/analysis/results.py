"""What `solve`, `solve_env` and `optimal` return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from slstd_agents.arrays import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class Solution:
    """The limit of one method of policy evaluation.

    Errors other than `max_error` are root mean squares under the sampling distribution.

    Attributes:
        weights: One for each feature. Where many are equally good, the shortest of those that a
            learner can reach from zero.
        values: The value that `weights` give to each state.
        determined: False at each state whose value depends on the weights that learning starts
            from, as that of an unvisited state can.
        value_error: The error against the true values (equation 5).
        bellman_error: The error in the Bellman equation (equation 15).
        projected_bellman_error: The part of the Bellman error that the features can express.
        max_error: The largest gap to the true values at any state, visited or not.
    """

    weights: Floats
    values: Floats
    determined: Flags
    value_error: float
    bellman_error: float
    projected_bellman_error: float
    max_error: float
    _weighting: Callable[[], Floats] | None = field(repr=False)

    @cached_property
    def weighting(self) -> Floats | None:
        """The matrix W for which `values` minimises (V − V*)ᵀW(V − V*), as in Table 1.

        None for the single-sample limit, which is no projection of the true values.
        """
        return None if self._weighting is None else self._weighting()


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The true values of a chain, and the limit of each linear method. It prints as a table.

    Attributes:
        exact: The true value of each state.
        supervised: The best fit to the true values, which is also the limit of TD(1).
        td: The limit of LSTD, and that of TD(0) if it converges.
        residual: The limit of the residual gradient with two independent next states.
        eigenvalues: Those of TD's matrix −ΦᵀD(I − γP)Φ (equation 10), the largest real part first.
        td_converges: Whether TD(0) converges with a decaying step size.
        distribution: The share of the samples in each state, which is the diagonal of D.
        rank: The rank of the features Φ on the visited states.
        gamma: The discount.
    """

    exact: Floats
    supervised: Solution
    td: Solution
    residual: Solution
    eigenvalues: NDArray[np.complex128]
    td_converges: bool
    distribution: Floats
    rank: int
    gamma: float
    _single_sample: Solution | None

    @property
    def single_sample(self) -> Solution:
        """The limit of the residual gradient with one next state, and of KTD.

        It is biased where transitions are random, even with a table.
        """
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


@dataclass(frozen=True, eq=False)
class Optimum:
    """The best that any policy can do in an environment.

    Attributes:
        values: The optimal value of each state.
        q_values: The optimal action values, of shape (states, actions).
        policy: A best action for each state. Ties are broken toward the episode's end.
        start_value: The mean of `values` over the first states of episodes.
        sweeps: How many sweeps value iteration took.
    """

    values: Floats
    q_values: Floats
    policy: Integers
    start_value: float
    sweeps: int
