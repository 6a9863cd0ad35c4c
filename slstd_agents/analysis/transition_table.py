"""The model of an environment that lists its transitions, as Gymnasium's toy-text ones do."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from scipy.sparse import csr_array

from slstd_agents.analysis import inputs
from slstd_agents.analysis.markov import RewardProcess, reachable
from slstd_agents.arrays import Flags, Floats
from slstd_agents.rollout import snapshot
from slstd_agents.rollout.policies import as_memoryless
from slstd_agents.spaces.numbers import SUM_TOLERANCE, as_probabilities, first_outside


class TransitionTable:
    """`env.unwrapped.P` as arrays with one entry for each listed outcome.

    The arrays are `state`, `action`, `chance`, `next_state`, `reward` and `ends`. They count
    states and actions from 0, where the environment counts from `first_state` and `first_action`.
    """

    def __init__(self, env: gym.Env | str) -> None:
        env = gym.make(env) if isinstance(env, str) else env
        _require_unchanged_model(env)
        self.env: Any = env.unwrapped
        self.time_limit = getattr(env.spec, "max_episode_steps", None)
        observations, actions = self.env.observation_space, self.env.action_space
        has_table = hasattr(self.env, "P")
        if not (has_table and isinstance(observations, Discrete) and isinstance(actions, Discrete)):
            raise ValueError(
                f"{type(self.env).__name__} does not give its model. Exact analysis needs Discrete "
                "spaces and env.unwrapped.P[state][action], a list of (probability, next state, "
                "reward, terminated), as FrozenLake, CliffWalking and Taxi have"
            )
        self.states, self.first_state = int(observations.n), int(observations.start)
        self.actions, self.first_action = int(actions.n), int(actions.start)
        self._read_outcomes()
        self._normalise_chances()
        start = getattr(self.env, "initial_state_distrib", np.ones(self.states))
        self.start = inputs.state_distribution("initial_state_distrib", start, self.states)
        self._clear_terminal_states()

    def _read_outcomes(self) -> None:
        listed, outcomes = self.env.P, []
        for state, action in product(range(self.states), range(self.actions)):
            entries = listed[state + self.first_state][action + self.first_action]
            outcomes += [(state, action, *entry) for entry in entries]
        columns = inputs.dense("env.unwrapped.P", outcomes, (len(outcomes), 6)).T
        state, action, chance, next_state, reward, ends = columns
        self.state, self.action = state.astype(np.int32), action.astype(np.int32)
        self.next_state = (next_state - self.first_state).astype(np.int32)
        self.chance, self.reward, self.ends = chance.copy(), reward.copy(), ends != 0

    def _normalise_chances(self) -> None:
        invalid = (self.chance < 0) | (self.next_state < 0) | (self.next_state >= self.states)
        totals = self.mean(np.ones(len(self.chance)))
        wrong = np.abs(totals - 1) > SUM_TOLERANCE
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
        going = self.chance * ~self.ends
        edges = csr_array((going, (self.state, self.next_state)), (self.states, self.states))
        terminal = np.zeros(self.states, bool)
        terminal[self.next_state[self.ends & (self.chance > 0)]] = True
        terminal &= ~reachable(edges, self.start > 0)
        self.reward[terminal[self.state]] = 0
        self.ends[terminal[self.state]] = True

    def mean(self, per_outcome: Floats | Flags) -> Floats:
        """The expectation for each state and action."""
        pair = self.state * self.actions + self.action
        return _sums(pair, self.chance * per_outcome, self.states, self.actions)

    def backup(self, values: Floats, gamma: float) -> Floats:
        """The action values that follow from the next states' `values`."""
        return self.mean(self.reward + gamma * values[self.next_state] * ~self.ends)

    def tabulate(self, function: Callable[[int], Any]) -> list[Any]:
        """The result at each state, copied at once since a function may reuse its array."""
        return [snapshot(function(self.first_state + state)) for state in range(self.states)]

    def probabilities(self, policy: Any) -> Floats:
        """The chance that `policy` takes each action in each state."""
        if callable(policy) or hasattr(policy, "predict"):
            choose = as_memoryless(policy, self.env.action_space)
            mask_at = getattr(self.env, "action_mask", lambda _: None)  # as Taxi has
            policy = self.tabulate(lambda state: choose(state, mask_at(state)))
        table = inputs.dense("policy", policy, (self.states,), (self.states, self.actions))
        if table.ndim == 2:
            return as_probabilities(table, "policy")
        actions = self.first_action + np.arange(self.actions)
        chosen = table[:, None] == actions
        if not chosen.any(axis=1).all():
            raise ValueError(
                f"policy must give actions from {actions[0]} to {actions[-1]}; "
                f"got {first_outside(table, chosen.any(axis=1))}"
            )
        return chosen.astype(np.float64)

    def process(self, policy: object) -> RewardProcess:
        """The chain that `policy` makes of the environment."""
        inputs.require_small("states", self.states)
        chance = self.chance * self.probabilities(policy)[self.state, self.action]
        move = self.state * self.states + self.next_state
        going = chance * ~self.ends
        return RewardProcess(
            moves=_sums(move, going, self.states, self.states),
            ends=_sums(self.state, chance * self.ends, self.states),
            rewards=_sums(self.state, chance * self.reward, self.states),
            move_rewards=_sums(move, going * self.reward, self.states, self.states),
            start=self.start,
        )


def _sums(flat_indices: np.ndarray, amounts: Floats, *shape: int) -> Floats:
    """An array of `shape` that holds the total of the `amounts` at each index."""
    return np.asarray(np.bincount(flat_indices, amounts, math.prod(shape)), float).reshape(shape)


def _require_unchanged_model(env: object) -> None:
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium Env, or its id; got {env!r}")
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.RewardWrapper | gym.ActionWrapper):
            raise ValueError(
                f"{type(env).__name__} changes the task, which env.unwrapped.P does not show. "
                "Pass env.unwrapped to analyse the task without it"
            )
        env = env.env
