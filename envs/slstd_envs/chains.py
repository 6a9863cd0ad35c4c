"""Three small Markov chains for policy evaluation, each with its exact model."""

from bisect import bisect_right
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from slstd_envs.checks import checked_action


class ChainModel(NamedTuple):
    """A chain under the policy to evaluate, in the order of `analysis.solve(*model)`.

    Attributes:
        P: The chance of moving from each state to each other. A terminal state leads to itself.
        R: The expected reward on leaving each state.
        features: The chain's standard features, with one row for each state.
        gamma: The discount.
        distribution: The share of the sampled transitions that leave each state.
    """

    P: np.ndarray
    R: np.ndarray
    features: np.ndarray
    gamma: float
    distribution: np.ndarray


class Chain(gym.Env[Any, Any]):
    """A finite process that samples the arrays that describe it.

    Attributes:
        transitions: The chance of each `[state, action, next_state]`.
        start: The chance that an episode starts in each state.
        rewards: What leaving each state pays.
        terminal: The states that end an episode when they are entered.
        behaviour_policy: The chance of each `[state, action]` while data is gathered.
        target_policy: The same for the policy that is evaluated.
        features: The standard features, with one row for each state.
        initial_weights: The weights from which the published experiment starts.
        gamma: The discount.
    """

    def __init__(
        self,
        transitions: np.ndarray,
        *,
        rewards: np.ndarray,
        start: np.ndarray,
        features: np.ndarray,
        gamma: float,
        render_mode: str | None,
        terminal: tuple[int, ...] = (),
    ) -> None:
        if render_mode is not None:
            raise ValueError(f"the chains have no picture; got render_mode={render_mode!r}")
        states, actions, _ = transitions.shape
        self.observation_space = spaces.Discrete(states)
        self.action_space = spaces.Discrete(actions)
        self.transitions, self.rewards, self.terminal = transitions, rewards, terminal
        self.start, self.features, self.gamma = start, features, gamma
        self.behaviour_policy = np.full((states, actions), 1 / actions)
        self.target_policy = self.behaviour_policy
        self.initial_weights = np.zeros(features.shape[1])
        self.state: int | None = None
        cumulative = transitions.cumsum(axis=2)
        self._thresholds = (cumulative / cumulative[..., -1:]).tolist()

    @property
    def model(self) -> ChainModel:
        """The target policy's chain, with states weighted as the behaviour policy visits them."""
        target, behaviour = (
            np.einsum("sa,san->sn", policy, self.transitions)
            for policy in (self.target_policy, self.behaviour_policy)
        )
        behaviour[list(self.terminal)] = self.start
        # The solution x of x(I − P + 11ᵀ) = 1ᵀ is P's stationary distribution.
        states = len(self.start)
        visits = np.linalg.solve((np.eye(states) - behaviour + 1).T, np.ones(states))
        visits[list(self.terminal)] = 0
        return ChainModel(target, self.rewards, self.features, self.gamma, visits / visits.sum())

    @property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """Gymnasium's toy-text table: (probability, next state, reward, terminated) tuples."""
        return {
            state: {
                action: [
                    (p, to, float(self.rewards[state]), to in self.terminal)
                    for to, p in enumerate(row)
                    if p > 0
                ]
                for action, row in enumerate(rows)
            }
            for state, rows in enumerate(self.transitions.tolist())
        }

    @property
    def initial_state_distrib(self) -> np.ndarray:
        """`start`, under the name that Gymnasium's toy-text environments give it."""
        return self.start

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(len(self.start), p=self.start))
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        rows = self._thresholds[self.state]
        thresholds = rows[checked_action(action, len(rows))]
        reward = float(self.rewards[self.state])
        self.state = bisect_right(thresholds, self.np_random.random())
        return self.state, reward, self.state in self.terminal, False, {}


class TsitsiklisChain(Chain):
    """Tsitsiklis and Van Roy's ring, on which TD diverges with a spiral value model.

    Three states and one action. State i stays or moves to i − 1 (0 to 2) with equal chance.
    Rewards are 0, γ = 0.9, the start is uniform and there is no end. `features` is a table.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        stay = np.eye(3)
        super().__init__(
            (stay + np.roll(stay, -1, axis=1))[:, None] / 2,
            rewards=np.zeros(3),
            start=np.full(3, 1 / 3),
            features=stay,
            gamma=0.9,
            render_mode=render_mode,
        )


class BoyanChain(Chain):
    """Boyan's 13 states, walked from 12 down to the terminal state 0, with one action and γ = 1.

    State i ≥ 2 moves to i − 1 or i − 2 with equal chance and pays −3; state 1 moves to 0 and pays
    −2. So V(i) = −2i. Four features interpolate between states 12, 8, 4 and 0, and give V exactly
    with the weights −24, −16, −8, 0.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        moves = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
        moves[:2, 0] = 1
        distance = np.abs(np.arange(13)[:, None] - np.array([12, 8, 4, 0]))
        super().__init__(
            moves[:, None],
            rewards=np.array([0.0, -2.0] + [-3.0] * 11),
            start=np.eye(13)[12],
            features=np.maximum(0, 1 - distance / 4),
            gamma=1.0,
            terminal=(0,),
            render_mode=render_mode,
        )


class BairdStar(Chain):
    """Baird's star, on which off-policy linear TD diverges from `initial_weights`.

    Action 0 leads to one of states 0 to 5 at random, and action 1 to state 6. The behaviour policy
    takes action 1 one time in seven; the target policy always does. Rewards are 0, γ = 0.99, the
    start is uniform and there is no end. V(i) = 2wᵢ + w₇ for i < 6, and V(6) = w₆ + 2w₇.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        transitions = np.zeros((7, 2, 7))
        transitions[:, 0, :6] = 1 / 6
        transitions[:, 1, 6] = 1
        super().__init__(
            transitions,
            rewards=np.zeros(7),
            start=np.full(7, 1 / 7),
            features=np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]]),
            gamma=0.99,
            render_mode=render_mode,
        )
        self.behaviour_policy = np.tile([6 / 7, 1 / 7], (7, 1))
        self.target_policy = np.tile([0.0, 1.0], (7, 1))
        self.initial_weights = np.array([1.0] * 6 + [10.0, 1.0])
