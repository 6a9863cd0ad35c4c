"""Exact answers for a Markov chain that is given as matrices."""

import numpy as np
from numpy.typing import ArrayLike

from slstd_agents.analysis import inputs
from slstd_agents.analysis.markov import RewardProcess
from slstd_agents.analysis.projections import analyse
from slstd_agents.analysis.results import Analysis
from slstd_agents.arrays import Flags
from slstd_agents.settings import checked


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
    """Compute a Markov chain's true values, and where each linear method of evaluation ends.

    Args:
        P: `P[s, t]` is the chance of moving from state s to t. It may be sparse, and have up to
            5,000 states.
        R: The expected reward on leaving each state, or a matrix with one for each transition.
        features: One row for each state, of up to 5,000 features.
        gamma: The discount, from 0 to 1.
        distribution: How often each state is sampled, as shares or counts. The default is the
            stationary distribution that the chain settles into from `start`, to which it
            returns whenever an episode ends.
        start: The distribution of first states; by default uniform over those not terminal.
        terminal: The states at which episodes end, whose next value counts as 0. By default the
            absorbing states with no reward. With gamma < 1 and a given `distribution` there are
            none by default, so that the paper's equations apply to `P` as it stands.

    Returns:
        The true values, and the weights, values and errors of each method.

    Raises:
        ValueError: If the true values do not exist, or TD's equations have no solution.
    """
    gamma = checked("gamma", gamma, float, 0, 1)
    chain = inputs.transition_matrix(P)
    states = len(chain)
    given = inputs.dense("R", R, (states,), (states, states), (states, 1))
    paid = chain * given.reshape(states, -1)
    rewards = paid.sum(axis=1)

    absorbing = (np.count_nonzero(chain, axis=1) == 1) & (chain.diagonal() > 0) & (rewards == 0)
    if terminal is not None:
        is_terminal = _checked_terminal(terminal, absorbing)
    else:
        is_terminal = absorbing & (gamma == 1 or distribution is None)
    if start is None:
        start = is_terminal if is_terminal.all() else ~is_terminal
    process = RewardProcess(
        moves=chain * ~is_terminal,
        ends=chain @ is_terminal,
        rewards=rewards,
        move_rewards=paid * ~is_terminal,
        start=inputs.state_distribution("start", start, states),
    )
    return analyse(process, inputs.feature_matrix(features, states), gamma, distribution)


def _checked_terminal(terminal: ArrayLike, absorbing: Flags) -> Flags:
    is_terminal = np.zeros_like(absorbing)
    try:
        if np.size(terminal):
            is_terminal[np.asarray(terminal)] = True
    except IndexError as error:
        raise ValueError(f"terminal must list states below {len(is_terminal)}: {error}") from error
    if (is_terminal & ~absorbing).any():
        state = (is_terminal & ~absorbing).argmax()
        raise ValueError(f"terminal state {state} must lead only to itself, with no reward")
    return is_terminal
