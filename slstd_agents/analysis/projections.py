"""The limits of linear policy evaluation, each a projection of the true values (Table 1)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slstd_agents.analysis import inputs
from slstd_agents.analysis.markov import RewardProcess, long_run_distribution, true_values
from slstd_agents.analysis.results import Analysis, Solution
from slstd_agents.analysis.span import Fit, Span, column_sizes
from slstd_agents.arrays import Flags, Floats


def analyse(
    process: RewardProcess, features: Floats, gamma: float, distribution: ArrayLike | None
) -> Analysis:
    problem = _Problem(process, features, gamma, distribution)
    td = problem.td_fit()
    eigenvalues, converges = problem.td_stability(td)
    return Analysis(
        exact=problem.exact,
        supervised=problem.supervised(),
        td=problem.td(td),
        residual=problem.residual(),
        _single_sample=problem.single_sample(),
        eigenvalues=eigenvalues,
        td_converges=converges,
        distribution=problem.distribution,
        rank=problem.span.rank,
        gamma=gamma,
    )


class _Problem:
    """A process with features Φ and a sampling distribution D. Each method finds one limit."""

    def __init__(
        self, process: RewardProcess, features: Floats, gamma: float, distribution: ArrayLike | None
    ) -> None:
        self.process, self.features, self.gamma = process, features, gamma
        self.exact = true_values(process, gamma)
        if distribution is None:
            distribution = long_run_distribution(process)
        self.distribution = inputs.state_distribution("distribution", distribution, len(features))
        self.span = Span(features, self.distribution)
        self.differences = features - gamma * process.moves @ features  # (I − γP)Φ

    def supervised(self) -> Solution:
        fit = self.span.least_squares(self.exact)  # (4)
        return self._solution(fit, partial(np.diag, self.distribution))

    def td_fit(self) -> Fit:
        fit = self.span.fixed_point(self.differences, self.process.rewards)  # (12)
        if fit is None:
            raise ValueError(
                "TD and LSTD have no solution: their matrix A = -Φ'D(I - gamma P)Φ is singular, "
                "and no weights that they can reach solve Aw + b = 0. Change the features or "
                "gamma, or leave out `distribution` to sample the states as the chain visits them"
            )
        return fit

    def td(self, fit: Fit) -> Solution:
        arguments = self.process.moves, self.gamma, self.distribution, self.features
        return self._solution(fit, partial(_td_weighting, *arguments))

    def residual(self) -> Solution:
        moves, sizes = self.process.moves, np.abs(self.features)
        span = Span(self.differences, self.distribution, sizes + self.gamma * moves @ sizes)
        fit = span.least_squares(self.process.rewards)  # (18)
        weighting = partial(_residual_weighting, moves, self.gamma, self.distribution)
        return self._solution(fit, weighting)

    def single_sample(self) -> Solution | None:
        """The minimum of E[(r + γV(s′) − V(s))²]: the Bellman error plus its target's variance.

        The gradient is Φᵀ(HΦw − g). Each state's row is divided by how often that state takes
        part in a transition, which makes the condition a projection with rows of like size. None
        if rounding hides the minimum: H is conditioned as (1 − γ)⁻² where transitions are certain.
        """
        process, features, gamma = self.process, self.features, self.gamma
        joint = self.distribution[:, None] * process.moves  # of a state and the next
        frequency = self.distribution + gamma**2 * joint.sum(axis=0)
        matrix = frequency[:, None] * features - gamma * (joint + joint.T) @ features  # HΦ
        arrivals = gamma * self.distribution @ process.move_rewards
        target = self.distribution * process.rewards - arrivals  # g
        divisor = np.where(frequency > 0, frequency, 1)
        fit = Span(features, frequency).fixed_point(matrix / divisor[:, None], target / divisor)
        return None if fit is None else self._solution(fit, None)

    def td_stability(self, fit: Fit) -> tuple[NDArray[np.complex128], bool]:
        """The eigenvalues of A (10), and whether TD(0) converges with a decaying step size.

        A weight that no visited state uses never moves. Its zero eigenvalue is no divergence, and
        nor are the zeros of a system with many solutions.
        """
        features, distribution, basis = self.features, self.distribution, self.span.row_space
        matrix = -((features @ basis).T * distribution) @ (self.differences @ basis)
        eigenvalues = np.linalg.eigvals(matrix)
        nullity = fit.free.shape[1] - self.span.null_space.shape[1]
        nonzero = eigenvalues[np.argsort(np.abs(eigenvalues))][nullity:]
        # Where no state is entered more often than it is sampled, A is negative definite, however
        # small its eigenvalues. The stationary distribution is such a case.
        entered = self.gamma * distribution @ self.process.moves
        on_policy = np.all(entered <= distribution * (1 + 1e-12))
        # With a table, −A is an M-matrix under any distribution.
        is_table = np.count_nonzero(features, axis=0).max() <= 1
        converges = bool(on_policy or is_table or np.all(nonzero.real < -1e-12 * np.abs(nonzero)))
        zeros = np.zeros(features.shape[1] - len(nonzero))
        return np.sort_complex(np.r_[nonzero, zeros].astype(np.complex128))[::-1], converges

    def _solution(self, fit: Fit, weighting: Callable[[], Floats] | None) -> Solution:
        values = self.features @ fit.weights
        residuals = self.differences @ fit.weights - self.process.rewards
        projected_residuals = self.features @ self.span.least_squares(residuals).weights
        return Solution(
            weights=fit.weights,
            values=values,
            determined=_unmoved_states(self.features, fit.free),
            value_error=self._root_mean_square(values - self.exact),
            bellman_error=self._root_mean_square(residuals),
            projected_bellman_error=self._root_mean_square(projected_residuals),
            max_error=float(np.abs(values - self.exact).max()),
            _weighting=weighting,
        )

    def _root_mean_square(self, errors: Floats) -> float:
        return float(np.sqrt(self.distribution @ errors**2))


def _td_weighting(moves: Floats, gamma: float, distribution: Floats, features: Floats) -> Floats:
    """(I − γP)ᵀDΦΦᵀD(I − γP), from (13)."""
    root = (features.T * distribution) @ (np.eye(len(moves)) - gamma * moves)
    return root.T @ root


def _residual_weighting(moves: Floats, gamma: float, distribution: Floats) -> Floats:
    """(I − γP)ᵀD(I − γP), from Lemma 2."""
    bellman = np.eye(len(moves)) - gamma * moves
    return (bellman.T * distribution) @ bellman


def _unmoved_states(features: Floats, directions: Floats) -> Flags:
    """The states whose values stay as they are when the weights move along `directions`."""
    sizes = column_sizes(features)
    bound = np.outer(
        np.linalg.norm(features / sizes, axis=1),
        np.linalg.norm(directions * sizes[:, None], axis=0),
    )
    return np.all(np.abs(features @ directions) <= 1e-8 * bound, axis=1)
