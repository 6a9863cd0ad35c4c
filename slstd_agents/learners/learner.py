"""What agents and value estimators ask of a learner."""

from abc import ABC, abstractmethod
from typing import Any

from slstd_agents.arrays import Floats
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.support import FromLog
from slstd_agents.models.model import ChooseAction, ValueFunction
from slstd_agents.models.solution import Solution
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot

NO_COVARIANCE = "this method keeps no covariance, so it has no uncertainty"


class Learner(ABC):
    choose: ChooseAction  # an exploring action, usually from `ValueFunction.chooser`
    follows_episodes = False  # so single rows must carry their episode and step
    caps_rewards = False  # wild ones
    needs_trajectories = False  # so a data set must too, and lie in order
    from_log: FromLog | None = None  # if it has had a log, and can keep to a log's law

    @abstractmethod
    def learn(self, batch: Batch) -> None:
        """Learn from the rows as if they came one at a time. A row that fails changes nothing."""

    @abstractmethod
    def fit(self, batch: Batch) -> None:
        """Learn to act from a whole data set."""

    @abstractmethod
    def solution(self) -> Solution:
        """The present estimate. It may share arrays with the learner; asking changes nothing."""

    @abstractmethod
    def deviations(self, observations: Floats) -> Floats:
        """Rows × actions: the uncertainty of the values, in reward units."""

    @abstractmethod
    def covariance(self) -> Floats:
        """Of the solution's θ. It is what `deviations` come from."""

    def drop_action_gap(self) -> None:  # noqa: B027
        """Called when a mask has been seen."""

    @abstractmethod
    def diagnostics(self) -> dict[str, Any]: ...

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def restore(self, saved: SavedArrays) -> None: ...


def try_user_function(function: ValueFunction, theta: Floats, batch: Batch) -> None:
    """Fail now, before anything changes, if the user's function fails on these rows."""
    if function.callback is not None:
        for observations in (batch.observations, batch.next_observations[~batch.terminated]):
            function.values(theta, observations)
