"""The limits of linear policy evaluation, each a projection of the true values (Table 1)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from slstd_agents.analysis import inputs
from slstd_agents.analysis.markov import Process, long_run_distribution, true_values
from slstd_agents.analysis.results import Analysis, Solution
from slstd_agents.analysis.span import Span, column_sizes


def solve(
    P: ArrayLike,
    R: ArrayLike,
    features: ArrayLike,
    gamma: float,
    distribution: ArrayLike | None = None,
    *,
    start: ArrayLike | None = None,
    terminal: ArrayLike | None = None,
) -> Analysis:
    """The true values of a Markov chain, and what each linear method makes of them.

    Args:
        P: `P[s, t]` is the chance of moving from state s to t.
        R: The expected reward on leaving each state, or a matrix with one for each transition.
        features: One row for each state.
        gamma: The discount, from 0 to 1.
        distribution: How often each state is sampled, as shares or counts. The default is the
            stationary distribution that the chain settles into from `start`, to which it
            returns whenever an episode ends.
        start: The distribution of first states; by default uniform over those not terminal.
        terminal: The states at which episodes end, whose next value counts as 0. By default the
            absorbing states with no reward. With gamma < 1 and a given `distribution` there are
            none by default, so that the paper's equations apply to `P` as it stands.
    """
    gamma = inputs.checked_gamma(gamma)
    chain = inputs.transition_matrix(P)
    states = len(chain)
    given = inputs.finite("R", R, (states,), (states, states), (states, 1))
    paid = chain * given.reshape(states, -1)
    rewards = paid.sum(axis=1)

    absorbing = (np.count_nonzero(chain, axis=1) == 1) & (chain.diagonal() > 0) & (rewards == 0)
    if terminal is not None:
        final = checked_terminal(terminal, absorbing)
    else:
        final = absorbing & (gamma == 1 or distribution is None)
    if start is None:
        start = final if final.all() else ~final
    process = Process(
        moves=chain * ~final,
        ends=chain @ final,
        rewards=rewards,
        move_rewards=paid * ~final,
        start=inputs.shares("start", start, states),
    )
    return analyse(process, inputs.feature_matrix(features, states), gamma, distribution)


def checked_terminal(terminal: ArrayLike, absorbing: np.ndarray) -> np.ndarray:
    final = np.zeros_like(absorbing)
    try:
        if np.size(terminal):
            final[np.asarray(terminal)] = True
    except IndexError as error:
        raise ValueError(f"terminal must list states below {len(final)}: {error}") from error
    if (final & ~absorbing).any():
        state = (final & ~absorbing).argmax()
        raise ValueError(f"terminal state {state} must lead only to itself, with no reward")
    return final


def analyse(
    process: Process, features: np.ndarray, gamma: float, distribution: ArrayLike | None
) -> Analysis:
    exact = true_values(process, gamma)
    if distribution is None:
        distribution = long_run_distribution(process)
    shares = inputs.shares("distribution", distribution, len(exact))
    span = Span(features, shares)
    differences = features - gamma * process.moves @ features  # (I − γP)Φ
    magnitude = np.abs(features) + gamma * process.moves @ np.abs(features)

    td = span.fixed_point(differences, process.rewards)  # (12)
    if td is None:
        raise ValueError(
            "TD and LSTD have no solution: their matrix A = -Φ'D(I - gamma P)Φ is singular, and "
            "no weights that they can reach solve Aw + b = 0. Change the features or gamma, or "
            "leave out `distribution` to sample the states as the chain visits them"
        )
    nullity = td[1].shape[1] - span.unseen.shape[1]
    eigenvalues, converges = td_stability(
        process, features, differences, gamma, shares, span, nullity
    )

    biased = single_sample_limit(process, features, gamma, shares)

    def size(errors: np.ndarray) -> float:
        return float(np.sqrt(shares @ errors**2))

    def solution(
        weights: np.ndarray, free: np.ndarray, weighting: Callable[[], np.ndarray] | None
    ) -> Solution:
        values = features @ weights
        residuals = differences @ weights - process.rewards
        return Solution(
            weights=weights,
            values=values,
            determined=unmoved_states(features, free),
            value_error=size(values - exact),
            bellman_error=size(residuals),
            projected_bellman_error=size(features @ span.least_squares(residuals)[0]),
            max_error=float(np.abs(values - exact).max()),
            _weighting=weighting,
        )

    return Analysis(
        exact=exact,
        supervised=solution(*span.least_squares(exact), partial(np.diag, shares)),  # (4)
        td=solution(*td, partial(td_weighting, process.moves, gamma, shares, features)),
        residual=solution(
            *Span(differences, shares, magnitude).least_squares(process.rewards),  # (18)
            partial(residual_weighting, process.moves, gamma, shares),
        ),
        _single_sample=None if biased is None else solution(*biased, None),
        eigenvalues=eigenvalues,
        td_converges=converges,
        distribution=shares,
        rank=span.rank,
        gamma=gamma,
    )


def td_weighting(
    moves: np.ndarray, gamma: float, shares: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """(I − γP)ᵀDΦΦᵀD(I − γP), from (13)."""
    root = (features.T * shares) @ (np.eye(len(moves)) - gamma * moves)
    return root.T @ root


def residual_weighting(moves: np.ndarray, gamma: float, shares: np.ndarray) -> np.ndarray:
    """(I − γP)ᵀD(I − γP), from Lemma 2."""
    bellman = np.eye(len(moves)) - gamma * moves
    return (bellman.T * shares) @ bellman


def single_sample_limit(
    process: Process, features: np.ndarray, gamma: float, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The minimum of E[(r + γV(s′) − V(s))²]: the Bellman error plus the variance of its target.

    The gradient is Φᵀ(HΦw − g). Each state's row is divided by how often that state takes part
    in a transition, which makes the condition a projection with rows of like size. None if
    rounding hides the minimum: H is conditioned as (1 − γ)⁻² where transitions are certain.
    """
    flow = shares[:, None] * process.moves
    presence = shares + gamma**2 * flow.sum(axis=0)
    images = presence[:, None] * features - gamma * (flow + flow.T) @ features
    target = shares * process.rewards - gamma * shares @ process.move_rewards
    divisor = np.where(presence > 0, presence, 1)
    return Span(features, presence).fixed_point(images / divisor[:, None], target / divisor)


def td_stability(
    process: Process,
    features: np.ndarray,
    differences: np.ndarray,
    gamma: float,
    shares: np.ndarray,
    span: Span,
    nullity: int,
) -> tuple[np.ndarray, bool]:
    """The eigenvalues of A (10), and whether TD(0) converges with a decaying step size.

    A weight that no visited state uses never moves. Its zero eigenvalue is no divergence, and nor
    are the `nullity` zeros of a system with many solutions.
    """
    moving = np.linalg.eigvals(-((features @ span.seen).T * shares) @ (differences @ span.seen))
    moving = moving[np.argsort(np.abs(moving))][nullity:]
    # Where no state is entered more often than it is sampled, A is negative definite, however
    # small its eigenvalues. The stationary distribution is such a case.
    on_policy = np.all(gamma * shares @ process.moves <= shares * (1 + 1e-12))
    # With a table, −A is an M-matrix under any distribution.
    table = np.count_nonzero(features, axis=0).max() <= 1
    converges = bool(on_policy or table or np.all(moving.real < -1e-12 * np.abs(moving)))
    zeros = np.zeros(features.shape[1] - len(moving))
    return np.sort_complex(np.concatenate([moving, zeros]))[::-1], converges


def unmoved_states(features: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The states whose values stay as they are when the weights move along `directions`."""
    sizes = column_sizes(features)
    bound = np.outer(
        np.linalg.norm(features / sizes, axis=1),
        np.linalg.norm(directions * sizes[:, None], axis=0),
    )
    return np.all(np.abs(features @ directions) <= 1e-8 * bound, axis=1)
