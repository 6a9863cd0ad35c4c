"""A user's policy as probabilities over the actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.models.action_values import ActionValued
from slstd_agents.rollout.policies import as_memoryless
from slstd_agents.spaces import ActionCodec, ObservationCodec
from slstd_agents.spaces.numbers import as_floats, as_probabilities

_OUTPUT = "the policy's output"


class PolicyReader:
    def __init__(self, observations: ObservationCodec, actions: ActionCodec) -> None:
        self._observations, self._actions = observations, actions
        self._latest: tuple[Any, Callable[[Any, Any], Any]] | None = None

    def probabilities(self, policy: Any, rows: Floats, masks: Floats | None = None) -> Floats:
        """Rows × actions. `masks` reach a policy that takes them."""
        actions = self._actions
        if not len(rows):
            return np.zeros((0, actions.n))
        outputs = as_floats(self._outputs(policy, rows, masks), _OUTPUT)
        if outputs[0].size == actions.table[0].size:
            chosen = actions.indices(outputs, _OUTPUT)
            return (chosen[:, None] == np.arange(actions.n)).astype(np.float64)
        if outputs.shape[1:] != (actions.n,):
            raise ValueError(
                f"{_OUTPUT} has shape {outputs.shape[1:]}; expected an action in {actions.space}, "
                f"or {actions.n} probabilities"
            )
        return as_probabilities(outputs, "the policy's probabilities")

    def _outputs(self, policy: Any, rows: Floats, masks: Floats | None) -> Any:
        codec = self._observations
        if isinstance(policy, np.ndarray | list | tuple):
            if codec.size != 1 or len(policy) != codec.states:
                raise ValueError(
                    "a policy that is a table needs Discrete observations and one row for each; "
                    f"got {len(policy)} rows for {codec.space}"
                )
            return [policy[state] for state in (rows[:, 0] - codec.low[0]).astype(int).tolist()]
        if isinstance(policy, ActionValued):
            return policy._greedy_actions(list(map(codec.decode, rows)), masks)
        if policy is None:
            raise TypeError("policy must be a function, a table or an agent; got None")
        if self._latest is None or self._latest[0] is not policy:
            self._latest = policy, as_memoryless(policy, self._actions.space)
        choose = self._latest[1]
        allowed = [None] * len(rows) if masks is None else masks.astype(np.int8)
        # Copied at once, since a function may reuse its result.
        return [
            np.array(choose(codec.decode(row), mask))
            for row, mask in zip(rows, allowed, strict=True)
        ]
