"""The interface that every estimator of state values shares."""

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from slstd_agents.arrays import Floats
from slstd_agents.learners.base import Batch
from slstd_agents.learners.intake import read_transitions
from slstd_agents.models import Model
from slstd_agents.prediction.base import Estimator
from slstd_agents.prediction.trajectories import continuing, is_in_order
from slstd_agents.settings import checked
from slstd_agents.snapshots import SavedArrays, Snapshot

if TYPE_CHECKING:
    from slstd_agents.logs import Transitions

_BREAKS_BEFORE_WARNING = 100
_NO_TRACES = "these steps do not follow one another, so lam has little or no effect. "


class ValueEstimator(Estimator):
    """`(observation_space, *, model=None, gamma=0.99, theta=None, seed=None, **settings)`.

    `theta` gives the starting parameters. The class's `settings_type` lists its settings.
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
        self._has_traces = getattr(self.settings, "lam", 0) > 0
        self._resumes_at: list[float] = []  # the state that would continue the trace, if any
        self._breaks = 0  # in trajectories, with no flag to announce them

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
        intake = self._intake
        intake.write(obs, 0, reward, next_obs, terminated, truncated)
        row = intake.plain
        if type(weight) is not float or weight != 1.0:
            self._weigh(weight)
            row = intake.full
        if self._has_traces:
            self._learn_traced_row(row, bool(terminated or truncated))
        else:
            self._learn_row(row)

    def _learn_traced_row(self, row: Batch, ends: bool) -> None:
        # The learner reads `truncated` as a cut before the step: see `slopes.next_trace`.
        is_cut = row.truncated[0] = row.observations.tolist()[0] != self._resumes_at
        self._learn_row(row)
        is_break = is_cut and bool(self._resumes_at)
        self._resumes_at = [] if ends else row.next_observations.tolist()[0]
        self._breaks += is_break
        if is_break and self._breaks == _BREAKS_BEFORE_WARNING and 2 * self._breaks > self.steps:
            warnings.warn(_NO_TRACES + "Pass one episode at a time.", stacklevel=3)

    def fit(self, transitions: "Transitions", *, passes: int = 1) -> Self:
        """Learn from a data set, on top of whatever has been learned before.

        Its `weights` are importance weights, and its actions are ignored. The first-order
        methods get more out of a small data set in several `passes`.
        """
        return self._fit(read_transitions(transitions, self.observation_codec, None), passes)

    def _fit(self, batch: Batch, passes: int) -> Self:
        passes = checked("passes", passes, int, 1)
        follows = continuing(batch)
        in_order = is_in_order(batch, follows)
        if self._has_traces and not in_order:
            warnings.warn(_NO_TRACES + "Sort the rows by episode and step.", stacklevel=3)
        follows[0] = passes == 1 and batch.observations[0].tolist() == self._resumes_at
        # Rows that are sorted by anything but time would drag a step size along with them.
        self._learn_all(
            batch._replace(truncated=~(follows & in_order)), passes, shuffle=not in_order
        )
        is_open = self._has_traces and in_order and not (batch.terminated | batch.truncated)[-1]
        self._resumes_at = batch.next_observations[-1].tolist() if is_open else []
        return self

    def value(self, obs: Any) -> float | Floats:
        """The value in reward units: a float for one observation, an array for a batch."""
        rows, single = self.observation_codec.read(obs, "obs")
        values = self._values(rows)[:, 0]
        return float(values[0]) if single else values

    def _snapshot(self) -> Snapshot:
        resumes_at = np.array(self._resumes_at, np.float64)
        return {"resumes_at": resumes_at, "breaks": self._breaks, **super()._snapshot()}

    def _restore(self, saved: SavedArrays) -> None:
        super()._restore(saved)
        self._resumes_at = saved.take("resumes_at", np.float64, (None,)).tolist()
        self._breaks = saved.count("breaks")
