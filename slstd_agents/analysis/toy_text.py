"""Exact answers for environments that list their transitions, as Gymnasium's toy-text ones do."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from slstd_agents.analysis import inputs
from slstd_agents.analysis.markov import reachable, true_values
from slstd_agents.analysis.projections import analyse
from slstd_agents.analysis.results import Analysis, Optimum
from slstd_agents.analysis.transition_table import TransitionTable
from slstd_agents.arrays import Floats, Integers
from slstd_agents.settings import checked
from slstd_envs.chains import Chain

MAX_SWEEPS = 100_000


def solve_env(
    env: gym.Env | str,
    policy: object = None,
    features: ArrayLike | Callable[[int], ArrayLike] | None = None,
    gamma: float | None = None,
    distribution: ArrayLike | None = None,
) -> Analysis:
    """Run `solve` on the chain that a policy makes of an environment. Time limits are ignored.

    The `slstd/` chains have defaults of their own: their target policy, features and discount.
    Under that policy, states are weighted as their behaviour policy visits them.

    Args:
        env: An Env, or its id, that lists its transitions in `env.unwrapped.P`, as FrozenLake,
            CliffWalking and Taxi do. A wrapper that changes rewards or actions is refused.
        policy: An action for each state, a (states, actions) matrix of probabilities, a function
            from a state to either, an agent, or an object with SB3's `predict`. By default random.
        features: One row for each state, or a function from a state to its row. By default a table.
        gamma: The discount, from 0 to 1. By default 0.99.
        distribution: How often each state is sampled, as shares or counts. By default, as often
            as the policy visits it.
    """
    table = TransitionTable(env)
    inputs.require_small("states", table.states)
    if isinstance(chain := table.env, Chain):
        features = chain.features if features is None else features
        gamma = chain.gamma if gamma is None else gamma
        if policy is None:
            policy = chain.target_policy
            distribution = chain.model.distribution if distribution is None else distribution
    if policy is None:
        policy = np.full((table.states, table.actions), 1 / table.actions)
    if features is None:
        features = np.eye(table.states)
    elif callable(features):
        features = table.tabulate(features)
    gamma = checked("gamma", 0.99 if gamma is None else gamma, float, 0, 1)
    process = table.process(policy)
    return analyse(process, inputs.feature_matrix(features, table.states), gamma, distribution)


def expected_return(env: gym.Env | str, policy: object, *, max_steps: int | None = None) -> float:
    """Compute the mean undiscounted return that `evaluate` would measure with no sampling error.

    Args:
        env: An Env or its id, as for `solve_env`.
        policy: Any policy that `solve_env` takes.
        max_steps: The length at which episodes stop. By default the env's time limit, if any.

    Raises:
        ValueError: If there is no limit, and some episodes collect rewards for ever.
    """
    table = TransitionTable(env)
    max_steps = table.time_limit if max_steps is None else max_steps
    if max_steps is None:
        process = table.process(policy)
        # A loop that no episode enters does not count.
        visited = reachable(process.moves, process.start > 0)
        process = process._replace(rewards=process.rewards * visited)
        try:
            return float(table.start @ true_values(process, 1.0))
        except ValueError as error:
            raise ValueError(
                "under this policy some episodes collect rewards for ever; pass max_steps"
            ) from error
    probabilities, values = table.probabilities(policy), np.zeros(table.states)
    for _ in range(checked("max_steps", max_steps, int, 1)):
        values = (probabilities * table.backup(values, 1.0)).sum(axis=1)
    return float(table.start @ values)


def optimal(env: gym.Env | str, gamma: float = 0.99) -> Optimum:
    """Find an environment's optimal values and policy by value iteration. Time limits are ignored.

    Args:
        env: An Env or its id, as for `solve_env`.
        gamma: The discount, from 0 to 1.

    Raises:
        ValueError: If the values do not converge, as when gamma is 1 and a loop pays a reward.
    """
    gamma = checked("gamma", gamma, float, 0, 1)
    table = TransitionTable(env)
    values = np.zeros(table.states)
    for sweep in range(1, MAX_SWEEPS + 1):
        q_values = table.backup(values, gamma)
        previous, values = values, q_values.max(axis=1)
        if np.abs(values - previous).max() <= 1e-14 * np.abs(values).max():
            policy = table.first_action + _best_actions(table, q_values)
            return Optimum(values, q_values, policy, float(table.start @ values), sweep)
    raise ValueError(
        f"value iteration did not converge in {MAX_SWEEPS:,} sweeps with gamma = {gamma}: some "
        "state collects rewards for ever, or nearly so. Use a smaller gamma"
    )


def _best_actions(table: TransitionTable, q_values: Floats) -> Integers:
    """Greedy actions, with ties broken toward the episode's end.

    With γ = 1, walking into a wall for ever ties with walking to the goal.
    """
    values = q_values.max(axis=1, keepdims=True)
    tied = q_values >= values - 1e-12 * np.abs(values)
    actions, settled = q_values.argmax(axis=1), np.zeros(table.states, bool)
    while True:
        progress = tied * table.mean(table.ends | settled[table.next_state])
        newly = progress.any(axis=1) & ~settled
        if not newly.any():
            return actions
        actions[newly] = progress[newly].argmax(axis=1)
        settled |= newly
