"""Checked transitions as rows of numbers: the only form in which learners see them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.spaces import ObservationCodec

UNKNOWN = -1  # the episode and step of a row that has none, among rows that do


class Batch(NamedTuple):
    """C-ordered arrays, with a row for each transition. A learner copies what it keeps.

    The fields after `truncated` are optional: one with no rows is absent.
    """

    observations: Floats
    actions: Integers  # indices from 0
    rewards: Floats
    next_observations: Floats
    terminated: Flags  # nothing follows the next state
    truncated: Flags  # the episode was cut off there
    next_masks: Floats = np.ones((0, 0))  # 1 for each action allowed in the next state
    next_policy: Floats = np.ones((0, 0))  # each action's probability there, to evaluate a policy
    weights: Floats = np.ones(0)  # importance weights
    episodes: Integers = np.zeros(0, np.int64)
    steps: Integers = np.zeros(0, np.int64)  # within the episode, from 0
    logged: Flags = np.zeros(0, np.bool_)  # it came in a data set, so has no time of its own
    second_next_observations: Floats = np.ones((0, 0))  # another draw of the next state
    second_terminated: Flags = np.zeros(0, np.bool_)
    controls: Floats = np.ones((0, 0))  # continuous actions, from −1 to 1; `actions` are then 0

    def rows(self, which: Any) -> Batch:
        """The rows picked by a slice or an index array."""
        return Batch._make([field[which] if len(field) else field for field in self])

    def snapshot(self) -> Snapshot:
        return {key: array for key, array in zip(_KEYS, self, strict=True) if len(array)}


# Each field's name in a saved file.
_KEYS = (
    *("observations", "actions", "rewards", "next_observations", "terminated", "truncated"),
    *("next_masks", "next_policy", "weights", "episodes", "steps", "logged"),
    *("second_next_observations", "second_terminated", "controls"),
)


def blank_batch(rows: int, observation_size: int, actions: int = 0, *optional: str) -> Batch:
    """Zeros, and for each `optional` field the values that stand for its absence.

    With "controls", here and below, `actions` is the number of actuators.
    """
    obs, next_obs = np.zeros((2, rows, observation_size))
    flags = np.zeros((2, rows), np.bool_)
    batch = Batch(obs, np.zeros(rows, np.int64), np.zeros(rows), next_obs, *flags)
    return with_fields(batch, actions, optional)


def with_fields(batch: Batch, actions: int, names: Sequence[str]) -> Batch:
    """The same transitions, with these optional fields written out."""
    rows = len(batch.rewards)
    stand_ins: dict[str, Any] = {
        "next_masks": lambda: np.ones((rows, actions)),
        "next_policy": lambda: np.full((rows, actions), 1 / actions),
        "weights": lambda: np.ones(rows),
        "episodes": lambda: np.full(rows, UNKNOWN),
        "steps": lambda: np.full(rows, UNKNOWN),
        "logged": lambda: np.zeros(rows, np.bool_),
        "second_next_observations": batch.next_observations.copy,
        "second_terminated": batch.terminated.copy,
        "controls": lambda: np.zeros((rows, actions)),
    }
    absent = [name for name in names if not len(getattr(batch, name))]
    return batch._replace(**{name: stand_ins[name]() for name in absent})


def join(batches: Sequence[Batch], actions: int) -> Batch:
    """A copy of the batches' rows in turn, with every field that any of them has."""
    columns = zip(Batch._fields, *batches, strict=True)
    names = [name for name, *arrays in columns if any(map(len, arrays))]
    whole = [with_fields(batch, actions, names) for batch in batches]
    return Batch._make(np.concatenate(arrays) for arrays in zip(*whole, strict=True))


def restored_batch(saved: SavedArrays, codec: ObservationCodec, actions: int) -> Batch:
    """Saved rows, checked so that compiled code can trust them."""
    if "actions" not in saved:
        return blank_batch(0, codec.size)
    rows = len(saved.indices("actions", (None,), 0, actions - 1))
    present = [name for name, key in zip(Batch._fields, _KEYS, strict=True) if key in saved]
    batch = blank_batch(rows, codec.size, actions, *Batch._field_defaults.keys() & present)
    saved.fill(batch.snapshot())
    if (batch.weights < 0).any():
        raise ValueError("it holds a transition with a negative weight")
    seconds = batch.second_next_observations
    if len(batch.episodes) != len(batch.steps) or len(seconds) != len(batch.second_terminated):
        raise ValueError("its transitions lack a field")
    for observations in filter(len, (batch.observations, batch.next_observations, seconds)):
        codec.require_rows(observations)
    return batch
