"""The Q-function of a given policy."""

from typing import Any, Self

import numpy as np
from gymnasium import Space

from slstd_agents.arrays import Floats
from slstd_agents.experience.intake import read_transitions
from slstd_agents.logs import Transitions
from slstd_agents.models import Model
from slstd_agents.prediction.policies import PolicyReader
from slstd_agents.prediction.second_order import SlstdPredictor
from slstd_agents.spaces import ActionCodec


class QFunction(SlstdPredictor, kind="prediction.q-function"):
    """A policy's action values, by sLSTD with the evaluation operator.

    Give the `policy` to evaluate, and the data may come from any other with no importance
    weights. Or give each `next_action` that was taken, to evaluate whoever took it. A policy is a
    function from an observation to an action or to one probability for each action, an agent, or
    an object with `predict`; for Discrete states, also a table of actions or of probabilities.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        model: Model | None = None,
        gamma: float = 0.99,
        theta: Any = None,
        seed: int | None = None,
        grid: int | None = None,
        **settings: Any,
    ) -> None:
        codec = ActionCodec(action_space, grid)
        super().__init__(observation_space, codec.n, model, gamma, theta, seed, settings)
        self.action_space, self.action_codec = action_space, codec
        self._probabilities = PolicyReader(self.observation_codec, codec).probabilities
        self._mark_built()

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        policy: Any = None,
        next_action: Any = None,
        next_mask: Any = None,
        weight: Any = 1.0,
    ) -> None:
        """Learn from one transition, with either `policy` or `next_action`."""
        codec = self.action_codec
        self._intake.write(obs, codec.index(action), reward, next_obs, terminated, truncated)
        row = self._row_with(weight)
        row.next_policy[0] = 0.0
        if not row.terminated[0]:
            if (policy is None) == (next_action is None):
                raise TypeError("give either the policy to evaluate or the next_action taken")
            if policy is None:
                row.next_policy[0, codec.index(next_action)] = 1.0
            else:
                mask = None if next_mask is None else codec.mask(next_mask, "next_mask")[None]
                row.next_policy[:] = self._probabilities(policy, row.next_observations, mask)
        self._observe(row)

    def fit(self, transitions: Transitions, policy: Any = None) -> Self:
        """Learn the values of `policy` or, with none, of the data set's `next_actions`."""
        codec = self.action_codec
        batch = read_transitions(transitions, self.observation_codec, codec, self.notes)
        live = ~batch.terminated
        probabilities = np.zeros((len(live), codec.n))
        if policy is not None:
            masks = batch.next_masks[live] if len(batch.next_masks) else None
            probabilities[live] = self._probabilities(policy, batch.next_observations[live], masks)
        elif transitions.next_actions is not None:
            data: Any = transitions.arranged_for(self.observation_space, self.action_space)
            probabilities[live, codec.indices(data.next_actions[live], "next_actions")] = 1.0
        else:
            raise ValueError(
                "give the policy to evaluate, as fit(transitions, policy), or transitions that "
                "have next_actions"
            )
        self._fit(batch._replace(next_policy=probabilities))
        return self

    @property
    def actions(self) -> np.ndarray:
        """The action that each column of `q_values` stands for."""
        return self.action_codec.table.copy()

    def q_values(self, obs: Any) -> Floats:
        """The value of each action in reward units, for one observation or a batch."""
        rows, single = self.observation_codec.read(obs, "obs")
        values = self._values(rows)
        return values[0] if single else values

    def value(self, obs: Any, policy: Any) -> float | Floats:
        """The action values' mean under `policy`, for one observation or a batch."""
        rows, single = self.observation_codec.read(obs, "obs")
        values = (self._values(rows) * self._probabilities(policy, rows)).sum(axis=1)
        return float(values[0]) if single else values

    def _arguments(self) -> dict[str, Any]:
        actions = {"action_space": self.action_space, "grid": self.action_codec.grid}
        return super()._arguments() | actions
