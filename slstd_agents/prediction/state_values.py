"""The interface that every estimator of state values shares."""

from typing import TYPE_CHECKING, Any, Self

from gymnasium import Space

from slstd_agents.arrays import Floats
from slstd_agents.experience.episodes import Traces, continuing, is_in_order, trajectory_order
from slstd_agents.experience.intake import read_transitions
from slstd_agents.learners.learner import Batch
from slstd_agents.models import Model
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.prediction.predictor import Estimator
from slstd_agents.settings import checked

if TYPE_CHECKING:
    from slstd_agents.logs import Transitions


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
        self._traces = None
        if getattr(self.settings, "lam", 0):
            self._traces = Traces(self.learner.estimator.trace, self.observation_codec.size)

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
        if self._traces is None:
            self._learn_row(row)
        else:  # the warm-up holds its rows back, so it has no trace yet to pause
            self._traces.follow(row, self._learn_row, self.steps > self._last_held_step)

    def fit(self, transitions: "Transitions", *, passes: int = 1) -> Self:
        """Learn from a data set, on top of whatever has been learned before.

        Its `weights` are importance weights, and its actions are ignored. The first-order
        methods get more out of a small data set in several `passes`.
        """
        return self._fit(read_transitions(transitions, self.observation_codec, None), passes)

    def _fit(self, batch: Batch, passes: int) -> Self:
        passes = checked("passes", passes, int, 1)
        traces, in_order = self._traces, is_in_order(batch)
        if traces is None:
            # Rows that are sorted by anything but time would drag a step size along with them.
            self._learn_all(batch, passes, shuffle=not in_order)
            return self
        if not in_order:
            batch = batch.rows(trajectory_order(batch, self._new_rng()))
        follows = continuing(batch)
        follows[0] = passes == 1 and tuple(batch.observations[0]) == traces.resumes_at
        self._learn_all(batch._replace(truncated=~follows), passes)
        ends = batch.terminated[-1] or batch.truncated[-1]
        traces.resumes_at = () if ends else tuple(batch.next_observations[-1].tolist())
        return self

    def value(self, obs: Any) -> float | Floats:
        """The value in reward units: a float for one observation, an array for a batch."""
        rows, single = self.observation_codec.read(obs, "obs")
        values = self._values(rows)[:, 0]
        return float(values[0]) if single else values

    def _snapshot(self) -> Snapshot:
        traces = {} if self._traces is None else self._traces.snapshot()
        return super()._snapshot() | nested("traces", traces)

    def _restore(self, saved: SavedArrays) -> None:
        super()._restore(saved)
        if self._traces is not None:
            self._traces.restore(saved.within("traces"))
