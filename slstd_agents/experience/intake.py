"""Users' transitions as a checked `Batch`. Every way in passes through here."""

from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.experience.batch import Batch, blank_batch
from slstd_agents.logs import Transitions
from slstd_agents.spaces import ActionCodec, ControlCodec, ObservationCodec
from slstd_agents.spaces.controls import refuse_mask
from slstd_agents.spaces.numbers import as_flag, as_floats, as_number

_NUMPY_NUMBERS = (np.floating, np.integer)


class Intake:
    """Reads single transitions into one reused row."""

    def __init__(self, observations: ObservationCodec, actions: int, *optional: str) -> None:
        """`row` also has these `optional` fields of a `Batch`, for the caller to write."""
        row = self.row = blank_batch(1, observations.size, actions, *optional)
        self._write_obs = observations.writer(row.observations[0], "obs")
        self._write_next_obs = observations.writer(row.next_observations[0], "next_obs")
        # A memoryview takes one number in half the time that an array does.
        self._action, self._reward = row.actions.data, row.rewards.data
        self._terminated, self._truncated = row.terminated.data, row.truncated.data

    def write(
        self, obs: Any, action: int, reward: Any, next_obs: Any, terminated: Any, truncated: Any
    ) -> None:
        self._write_obs(obs)
        self._write_next_obs(next_obs)
        if type(reward) is not float and isinstance(reward, _NUMPY_NUMBERS):
            reward = float(reward)
        if not (isinstance(reward, (float, int)) and abs(reward) < limits.MAGNITUDE):
            reward = as_number(reward, "reward")
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = as_flag(terminated, "terminated")
            truncated = as_flag(truncated, "truncated")
        self._action[0], self._reward[0] = action, reward
        self._terminated[0], self._truncated[0] = terminated, truncated


def read_transitions(
    transitions: Transitions,
    observations: ObservationCodec,
    actions: ActionCodec | ControlCodec | None,
    notes: dict[str, Any] | None = None,
) -> Batch:
    """A data set in the given spaces. Without `actions`, the logged ones are ignored.

    The learner's `notes` keep the names in its first log, by which later logs are matched.
    """
    if not isinstance(transitions, Transitions):
        raise TypeError(
            f"fit takes a Transitions; got {type(transitions).__name__}. "
            "See Transitions.from_csv, from_frame, from_episodes and collect."
        )
    rows = len(transitions)
    if not rows:
        raise ValueError("there are no transitions to learn from")
    notes = {} if notes is None else notes
    names = _names_in(transitions, with_actions=actions is not None)
    for key in names:
        if isinstance(notes.get(key), list | tuple):
            earlier = list(map(str, notes[key]))
            if key == "action_labels":
                transitions = transitions.labelled_as(earlier)
            else:
                transitions = transitions.ordered_as(earlier, key.removesuffix("_names"))
    data = transitions.arranged_for(observations.space, actions.space if actions else None)
    optional: dict[str, Any] = {
        name: np.array(getattr(data, name), dtype)
        for name, dtype in (("weights", np.float64), ("episodes", np.int64), ("steps", np.int64))
        if getattr(data, name) is not None
    }
    indices = np.zeros(rows, np.int64)
    if isinstance(actions, ControlCodec):
        refuse_mask(data.next_masks, "next_masks")
        optional["controls"] = actions.rows(data.actions, "actions")
    elif actions:
        indices = actions.indices(data.actions, "actions")
        if data.next_masks is not None:
            masks = actions.masks(data.next_masks, "next_masks", may_be_empty=data.terminated)
            optional["next_masks"] = masks
    batch = Batch(
        observations=observations.read(data.observations, "observations", rows)[0],
        actions=indices,
        rewards=as_floats(data.rewards, "rewards").copy(),
        next_observations=observations.read(data.next_observations, "next_observations", rows)[0],
        terminated=np.array(data.terminated),
        truncated=np.array(data.truncated),
        logged=np.ones(rows, np.bool_),
        **optional,
    )
    for key, found in names.items():
        notes.setdefault(key, list(found))
    return batch


def _names_in(log: Transitions, *, with_actions: bool) -> dict[str, tuple[str, ...]]:
    """Those on which the meaning of its numbers rests. The keys of a Dict name their own parts."""
    names = {}
    if log.observation_names and not isinstance(log.observations, dict):
        names["observation_names"] = log.observation_names
    if with_actions and len(log.action_names) > 1:
        names["action_names"] = log.action_names
    if with_actions and log.action_labels:
        names["action_labels"] = log.action_labels
    return names
