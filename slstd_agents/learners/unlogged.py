"""Actions that a log lacks: their starting values must sway neither targets nor the policy."""

from collections.abc import Iterator

import numpy as np

from slstd_agents.arrays import Flags, Floats, one_blas_thread
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot

_PART_ROWS = 10_000  # a mask for every row of a long log could outweigh the log
_SAMPLE_ROWS = 300


def logged_actions(rows: Batch, actions: int) -> Flags:
    """The actions that have data, or all if none has."""
    logged = np.bincount(rows.actions, rows.weights if len(rows.weights) else None, actions) > 0
    return logged if logged.any() else ~logged


def barely_tried(visits: np.ndarray, log: Batch) -> Flags:
    """The actions that the log lacks, and that earlier steps tried too seldom to rate beside it."""
    return (visits > 0) & (visits <= _few_visits(log)) & ~logged_actions(log, len(visits))


def _few_visits(log: Batch) -> float:
    return min(tuned.FEW_VISITS, tuned.FEW_VISITS_SHARE * len(log.rewards))


def without_unlogged(rows: Batch, logged: Flags) -> Batch:
    """The rows, with only logged actions allowed next wherever one of them is allowed at all."""
    if logged.all():
        return rows
    masks = with_fields(rows, len(logged), ["next_masks"]).next_masks
    kept = masks * logged
    return rows._replace(next_masks=np.where(kept.any(axis=1, keepdims=True), kept, masks))


def parts_without_unlogged(log: Batch, logged: Flags) -> Iterator[Batch]:
    for start in range(0, len(log.rewards), _PART_ROWS):
        yield without_unlogged(log.rows(slice(start, start + _PART_ROWS)), logged)


def rank_last(weights: Floats, logged: Flags, one_reward: Floats) -> None:
    """Put the other actions' weights just below the mean of the `logged` ones', in place.

    `one_reward` holds the weights that raise a value by the largest reward.
    """
    weights[~logged] = (weights - tuned.UNLOGGED_MARGIN * one_reward)[logged].mean(axis=0)


def has_own_outputs(function: ValueFunction) -> bool:
    return function.head_rows == function.actions


def rank_outputs_last(
    function: ValueFunction, theta: Floats, logged: Flags, observations: Floats
) -> None:
    """`rank_last`, for any model in which each action has output weights of its own."""
    if logged.all() or not has_own_outputs(function):
        return
    if function.linear:
        features = function.features(observations[:_SAMPLE_ROWS])
        sizes = np.maximum(np.abs(features).max(axis=0), 1.0)
        with one_blas_thread():
            one = np.linalg.lstsq(features / sizes, np.ones(len(features)), rcond=1e-3)[0] / sizes
    else:
        one = np.eye(function.head_width)[-1]  # the output's bias
    rank_last(theta[function.head].reshape(function.actions, -1), logged, one)


class UnloggedActions:
    """Keeps track of them for a model whose weights cannot lower one action's values alone.

    An action is unlogged from the first log on, until a log holds it or it has been tried enough.
    """

    def __init__(self, actions: int, *, tracks: bool) -> None:
        self._actions, self._has_log = actions, False
        self.visits = dict.fromkeys(
            range(actions if tracks else 0), 0
        )  # of those that have too few

    @property
    def indices(self) -> list[int]:
        return list(self.visits) if self._has_log else []

    def count_step(self, action: int) -> None:
        self.visits[action] += 1
        if self.visits[action] > tuned.FEW_VISITS:
            del self.visits[action]

    def count_log(self, log: Batch) -> None:
        logged, few = logged_actions(log, self._actions), _few_visits(log)
        self.visits = {
            a: count for a, count in self.visits.items() if count <= few and not logged[a]
        }
        self._has_log = True

    def snapshot(self) -> Snapshot:
        actions, visits = np.array([list(self.visits), list(self.visits.values())], np.int64)
        return {"actions": actions, "visits": visits, "has_log": self._has_log}

    def restore(self, saved: SavedArrays) -> None:
        actions = saved.indices("actions", (None,), 0, self._actions - 1)
        visits = saved.indices("visits", actions.shape, 0, 2**62)
        self.visits = dict(zip(actions.tolist(), visits.tolist(), strict=True))
        self._has_log = saved.flag("has_log")
