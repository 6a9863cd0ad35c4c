"""The interface that every estimator of state values shares."""

from typing import Any, Self

from gymnasium import Space

from slstd_agents.arrays import Floats
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.experience.intake import read_transitions
from slstd_agents.logs import Transitions
from slstd_agents.models import Model
from slstd_agents.prediction.predictor import Predictor


class ValueEstimator(Predictor):
    """Estimates the value of each state under a fixed policy.

    Args:
        model: By default a table for discrete states, and otherwise random features.
        theta: The starting parameters.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        *,
        model: Model | None = None,
        gamma: float = 0.99,
        theta: Any = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, 1, model, gamma, theta, seed, settings)

    def observe(
        self,
        obs: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        weight: Any = 1.0,
    ) -> None:
        """Learn from one transition. A time limit is `truncated`.

        Off policy, `weight` is the action's probability under the policy to evaluate, over its
        probability under the policy that chose it.
        """
        self._intake.write(obs, 0, reward, next_obs, terminated, truncated)
        is_plain = type(weight) is float and weight == 1.0
        self._observe(self._intake.row if is_plain else self._row_with(weight))

    def fit(self, transitions: Transitions, *, passes: int = 1) -> Self:
        """Learn from a data set, on top of whatever has been learned before.

        Its `weights` are importance weights, and its actions are ignored. The first-order
        methods get more out of a small data set in several `passes`.
        """
        self._fit(self._read(transitions), passes)
        return self

    def _read(self, transitions: Transitions) -> Batch:
        batch = read_transitions(transitions, self.observation_codec, None, self.notes)
        return with_fields(batch, 1, ["next_policy"])  # of the one action

    def value(self, obs: Any) -> float | Floats:
        """The value in reward units: a float for one observation, an array for a batch."""
        rows, single = self.observation_codec.read(obs, "obs")
        values = self._values(rows)[:, 0]
        return float(values[0]) if single else values
