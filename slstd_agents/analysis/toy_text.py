"""Exact answers for environments that list their transitions, as Gymnasium's toy-text ones do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from slstd_agents.analysis import inputs
from slstd_agents.analysis.markov import Process, reachable, true_values
from slstd_agents.analysis.projections import analyse
from slstd_agents.analysis.results import Analysis
from slstd_agents.rollout import as_function
from slstd_agents.settings import checked

# An action for each state, a (states, actions) matrix of probabilities, an agent, or a function
# from a state to either an action or the probabilities of the actions.
PolicyLike = ArrayLike | Callable[[int], Any]

MAX_SWEEPS = 100_000


class Table:
    """`env.unwrapped.P` as arrays with one entry for each outcome, counted from 0."""

    def __init__(self, env: gym.Env | str) -> None:
        env = gym.make(env) if isinstance(env, str) else env
        _require_unchanged_model(env)
        self.env: Any = env.unwrapped
        self.time_limit = getattr(env.spec, "max_episode_steps", None)
        observations: Any = self.env.observation_space
        actions: Any = self.env.action_space
        discrete = all(isinstance(space, gym.spaces.Discrete) for space in (observations, actions))
        if not (discrete and hasattr(self.env, "P")):
            raise ValueError(
                f"{type(self.env).__name__} does not give its model. Exact analysis needs Discrete "
                "spaces and env.unwrapped.P[state][action], a list of (probability, next state, "
                "reward, terminated), as FrozenLake, CliffWalking and Taxi have"
            )
        self.states, self.first_state = int(observations.n), int(observations.start)
        self.actions, self.first_action = int(actions.n), int(actions.start)
        listed = self.env.P
        outcomes = [
            (state, action, chance, to - self.first_state, reward, ends)
            for state in range(self.states)
            for action in range(self.actions)
            for chance, to, reward, ends in listed[state + self.first_state][
                action + self.first_action
            ]
        ]
        columns = inputs.finite("env.unwrapped.P", outcomes, (len(outcomes), 6)).T
        self.state, self.action, self.next_state = columns[[0, 1, 3]].astype(np.int32)
        self.chance, self.reward, self.ends = columns[2].copy(), columns[4].copy(), columns[5] != 0
        self._check_outcomes()
        start = getattr(self.env, "initial_state_distrib", np.ones(self.states))
        self.start = inputs.shares("initial_state_distrib", start, self.states)
        self._clear_terminal_states()

    def _check_outcomes(self) -> None:
        invalid = (self.chance < 0) | (self.next_state < 0) | (self.next_state >= self.states)
        totals = self.mean(np.ones(len(self.chance)))
        wrong = np.abs(totals - 1) > inputs.SUM_TOLERANCE
        wrong[self.state[invalid], self.action[invalid]] = True
        if wrong.any():
            state, action = np.argwhere(wrong)[0] + (self.first_state, self.first_action)
            raise ValueError(
                f"env.unwrapped.P[{state}][{action}] is not stochastic: expected probabilities "
                f"that sum to 1 over the environment's states, got {self.env.P[state][action]}"
            )
        self.chance /= totals[self.state, self.action]

    def _clear_terminal_states(self) -> None:
        """Some tables list moves out of states in which every episode has already ended."""
        from scipy.sparse import csr_array

        going = self.chance * ~self.ends
        edges = csr_array((going, (self.state, self.next_state)), (self.states, self.states))
        terminal = np.zeros(self.states, bool)
        terminal[self.next_state[self.ends & (self.chance > 0)]] = True
        terminal &= ~reachable(edges, self.start > 0)
        self.reward[terminal[self.state]] = 0
        self.ends[terminal[self.state]] = True

    def mean(self, per_outcome: np.ndarray) -> np.ndarray:
        """The expectation for each state and action."""
        pair = self.state * self.actions + self.action
        sums = np.bincount(pair, self.chance * per_outcome, self.states * self.actions)
        return sums.reshape(self.states, self.actions)

    def backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        return self.mean(self.reward + gamma * values[self.next_state] * ~self.ends)

    def tabulate(self, given: Any) -> Any:
        """A function's result at each state; anything else as it is."""
        if callable(given):
            return [given(self.first_state + state) for state in range(self.states)]
        return given

    def probabilities(self, policy: PolicyLike, name: str = "policy") -> np.ndarray:
        shape = self.states, self.actions
        if callable(policy) or hasattr(policy, "predict"):
            choose = as_function(policy, self.env.action_space)
            mask_at = getattr(self.env, "action_mask", lambda _: None)  # as Taxi has
            policy = self.tabulate(lambda state: choose(state, mask_at(state)))
        table = inputs.finite(name, policy, (self.states,), shape)
        if table.ndim == 2:
            return inputs.stochastic(name, table, shape)
        allowed = self.first_action + np.arange(self.actions)
        chosen = table[:, None] == allowed
        rule = f"must give actions from {allowed[0]} to {allowed[-1]}"
        inputs.refuse_entries(name, table, ~chosen.any(axis=1), rule)
        return chosen.astype(np.float64)

    def process(self, policy: PolicyLike) -> Process:
        inputs.check_size(self.states, inputs.MAX_STATES, "states")
        chance = self.chance * self.probabilities(policy)[self.state, self.action]

        def by_move(amounts: np.ndarray) -> np.ndarray:
            move = self.state * self.states + self.next_state
            return np.bincount(move, amounts * ~self.ends, self.states**2).reshape(self.states, -1)

        return Process(
            moves=by_move(chance),
            ends=np.bincount(self.state, chance * self.ends, self.states),
            rewards=np.bincount(self.state, chance * self.reward, self.states),
            move_rewards=by_move(chance * self.reward),
            start=self.start,
        )


def _require_unchanged_model(env: Any) -> None:
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium Env, or its id; got {env!r}")
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.RewardWrapper | gym.ActionWrapper):
            raise ValueError(
                f"{type(env).__name__} changes the task, which env.unwrapped.P does not show. "
                "Pass env.unwrapped to analyse the task without it"
            )
        env = env.env


def solve_env(
    env: gym.Env | str,
    policy: PolicyLike | None = None,
    features: ArrayLike | Callable[[int], ArrayLike] | None = None,
    gamma: float | None = None,
    distribution: ArrayLike | None = None,
) -> Analysis:
    """`solve` for a toy-text environment under `policy`. Time limits are not part of the model.

    The defaults are a random policy, a table for `features`, γ = 0.99, and the states as the
    policy visits them. This project's chains bring their own target policy, features and γ; with
    that policy, states are weighted as their behaviour policy visits them.
    """
    from slstd_envs.chains import Chain

    table = Table(env)
    inputs.check_size(table.states, inputs.MAX_STATES, "states")
    if isinstance(chain := table.env, Chain):
        features = chain.features if features is None else features
        gamma = chain.gamma if gamma is None else gamma
        if policy is None:
            policy = chain.target_policy
            distribution = chain.model.distribution if distribution is None else distribution
    if policy is None:
        policy = np.full((table.states, table.actions), 1 / table.actions)
    rows = np.eye(table.states) if features is None else table.tabulate(features)
    gamma = inputs.checked_gamma(0.99 if gamma is None else gamma)
    return analyse(
        table.process(policy), inputs.feature_matrix(rows, table.states), gamma, distribution
    )


def expected_return(
    env: gym.Env | str, policy: PolicyLike, *, max_steps: int | None = None
) -> float:
    """The mean undiscounted return that endless evaluation would measure.

    Episodes stop at `max_steps`, by default the environment's own time limit.
    """
    table = Table(env)
    max_steps = table.time_limit if max_steps is None else max_steps
    if max_steps is None:
        process = table.process(policy)
        # A loop that no episode enters does not count.
        met = reachable(process.moves, process.start > 0)
        process = process._replace(rewards=process.rewards * met)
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


@dataclass(frozen=True, eq=False)
class Optimum:
    """The best that any policy can do."""

    values: np.ndarray  # (states,)
    q_values: np.ndarray  # (states, actions)
    policy: np.ndarray  # (states,) a best action
    start_value: float  # the mean of `values` over first states
    sweeps: int


def optimal(env: gym.Env | str, gamma: float = 0.99) -> Optimum:
    """The optimal values and policy of a toy-text environment, by value iteration."""
    gamma = inputs.checked_gamma(gamma)
    table = Table(env)
    values = np.zeros(table.states)
    for sweep in range(1, MAX_SWEEPS + 1):
        q_values = table.backup(values, gamma)
        previous, values = values, q_values.max(axis=1)
        if np.abs(values - previous).max() <= 1e-14 * np.abs(values).max():
            policy = table.first_action + best_actions(table, q_values)
            return Optimum(values, q_values, policy, float(table.start @ values), sweep)
    raise ValueError(
        f"value iteration did not converge in {MAX_SWEEPS:,} sweeps with gamma = {gamma}: some "
        "state collects rewards for ever, or nearly so. Use a smaller gamma"
    )


def best_actions(table: Table, q_values: np.ndarray) -> np.ndarray:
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
