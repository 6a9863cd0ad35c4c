"""A data set of transitions, and the same with its spaces."""

import copy
import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Env, spaces
lazy import pandas as pd

from slstd_agents.logs import validation
from slstd_agents.logs.columns import ColumnChoice, ColumnOptions, places_of
from slstd_agents.logs.csvfile import read_csv, write_csv
from slstd_agents.logs.episodes import join_episodes, run_env
from slstd_agents.logs.flattening import log_columns
from slstd_agents.logs.nested import NestedArrays, arrange, as_matrix, map_arrays, row_shapes
from slstd_agents.logs.task import MAX_ACTION_CODES, States, infer_actions, infer_observation_space
lazy from slstd_agents.logs.table import as_table
lazy from slstd_agents.logs.table_reader import read_table


class Transitions:
    """N transitions in any order: neighbouring rows need not be consecutive steps.

    The data is checked and copied, and cannot be changed afterwards. A slice, an array of row
    numbers or a boolean array selects rows.

    Attributes:
        observations, next_observations: An array of N rows, each in the observation's shape. For
            Dict and Tuple observations, a dict or tuple of such arrays; a list of N dicts or
            tuples is accepted too.
        actions: N numbers, or N × k. Text is stored as positions in `action_labels`.
        rewards: N float64.
        terminated: N bools: the next state is terminal, and nothing follows it.
        truncated: N bools: the episode was cut short, as by a time limit.
        next_masks: N × A bools, the actions allowed in the next state; or None.
        next_actions: The action taken in the next state; or None.
        weights: N importance weights; or None.
        episodes, steps: N int64 each, or both None if the source does not tell. The row with
            the same episode and step + 1 is the very next step of that episode, and step 0 is
            the first step that was recorded of it.
        action_labels: The sorted names of actions that were given as text; or None.
        observation_names, action_names: The columns of each, if the log was read from a table.
        reading: How that table was read, as labelled lines for the summary. It counts
            the gaps, manual stretches and bad cells that broke a recording.
        is_time_series: Whether the table had no next states, so that they came from the next row.
        sample_time: The seconds from one step of a time series to the next, if its times tell.
    """

    next_masks: np.ndarray | None = None
    next_actions: np.ndarray | None = None
    weights: np.ndarray | None = None
    episodes: np.ndarray | None = None
    steps: np.ndarray | None = None
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    reading: tuple[tuple[str, str], ...] = ()
    is_time_series: bool = False
    sample_time: float | None = None

    def __init__(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any,
        truncated: Any = None,
        *,
        next_masks: Any = None,
        next_actions: Any = None,
        weights: Any = None,
        episodes: Any = None,
        steps: Any = None,
    ) -> None:
        self.rewards = validation.scalars(rewards, "rewards")
        if not (rows := len(self.rewards)):
            raise ValueError("There are no transitions: rewards is empty.")
        if isinstance(rewards, tuple) and isinstance(observations, tuple):  # as from zip(*steps)
            observations, next_observations = list(observations), list(next_observations)
        names = validation.text_labels(actions) | validation.text_labels(next_actions)
        labels = sorted(names, key=lambda name: (name.casefold(), name))
        self.action_labels = tuple(labels) or None

        self.observations = validation.nested(observations, "observations", rows)
        self.next_observations = validation.nested(next_observations, "next_observations", rows)
        validation.require_alike(self.next_observations, self.observations, "observations")
        self.actions = validation.actions(actions, "actions", rows, labels)
        truncated = np.zeros(rows) if truncated is None else truncated
        self.terminated = validation.flags(terminated, "terminated", rows)
        self.truncated = validation.flags(truncated, "truncated", rows)
        if next_actions is not None:
            self.next_actions = validation.actions(next_actions, "next_actions", rows, labels)
            validation.require_alike(self.next_actions, self.actions, "actions")
        if next_masks is not None:
            self.next_masks = validation.masks(next_masks, self.terminated)
        if weights is not None:
            self.weights = weights = validation.scalars(weights, "weights", rows)
            validation.require(weights >= 0, weights, "weights", "zero or more")
        if episodes is not None or steps is not None:
            self.episodes = validation.counts(episodes, "episodes", rows)
            self.steps = validation.counts(steps, "steps", rows)
        self.__setstate__({})

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        *,
        decimal: str | None = None,
        encoding: str = "utf-8-sig",
        **columns: ColumnChoice,
    ) -> Transitions:
        """From a CSV file with a header and one step in a row.

        Args:
            decimal: "." or ",". Needed only if the numbers leave it open, as 1,234 does.
            columns: The names of columns that do not follow a convention: `observations`,
                `next_observations`, `action`, `reward` or `cost`, `terminated`, `truncated`,
                `done`, `episode`, `step`, `next_action`, `next_mask`, `weight`, `mode`. False says
                that there is no such column. `reward` and `cost` may be arithmetic over columns,
                as in "(SP - PV)**2 + 0.02 * diff(OP)**2". `mode` may list the values that are
                automatic, as in "Mode=1,2".
        """
        file = Path(path).expanduser()
        try:
            return cls._from_table(read_csv(file, columns, decimal, encoding), columns)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def from_frame(cls, frame: Any, **columns: ColumnChoice) -> Transitions:
        """From a data frame or dict of columns, chosen as in `from_csv`. Cells may be arrays."""
        return cls._from_table(as_table(frame), columns)

    @classmethod
    def _from_table(cls, table: pd.DataFrame, columns: ColumnOptions) -> Transitions:
        log, description = read_table(table, columns)
        del table  # frees its memory before the log is copied
        return cls(**log)._with(**description)

    @classmethod
    def from_episodes(cls, episodes: Any) -> Transitions:
        """From a Minari data set, or any episodes of that shape, as objects or dicts.

        Each has `observations` (T+1 rows), and `actions`, `rewards`, `terminations` and optionally
        `truncations` (T rows). Masks are read from `infos["action_mask"]`.
        """
        return cls(**join_episodes(episodes))

    @classmethod
    def collect(
        cls,
        env: Env,
        policy: Any = None,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> Transitions:
        """Run `env` for so many `steps` or `episodes`, whichever comes first.

        Args:
            policy: A function of the observation, an agent, or an object with SB3's `predict`.
                None plays at random. Random play, and a function with a `mask` argument, keep
                to the env's mask, which the log keeps with a flag for each action.
            seed: Seeds the env and random play.
            max_steps: Truncates each episode. When only `episodes` is given and the env has no
                time limit, the default is 10,000.
        """
        return cls(**run_env(env, policy, steps, episodes, seed, max_steps))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a file from which `from_csv` gives back the same values and shapes.

        `episodes` and `steps` come back too, unless an episode lacks some of its earlier steps.
        """
        write_csv(Path(path), self._columns())

    def to_frame(self) -> pd.DataFrame:
        """A pandas data frame with the columns of `to_csv`."""
        return pd.DataFrame(self._columns())

    def infer_task(
        self, states: States = "auto", *, max_actions: int = MAX_ACTION_CODES
    ) -> LoggedTask:
        """Spaces that suit this log, and a summary of it.

        Args:
            states: Whether observations are "discrete" codes of states or "continuous" readings.
                "auto" takes whole numbers as codes if they fit a small table and recur.
            max_actions: Numbers that would make more discrete actions than this are taken as
                continuous, in a `Box`. With 0 they always are.
        """
        if not len(self):
            raise ValueError("There are no transitions to infer spaces from.")
        both = self.observations, self.next_observations
        seen = map_arrays(lambda *arrays: np.concatenate(arrays), *both)
        observation_space = infer_observation_space(seen, states)
        taken = self.actions
        if self.next_actions is not None:  # a terminal state's next action means nothing
            taken = np.concatenate([taken, self.next_actions[~self.terminated]])
        masked = 0 if self.next_masks is None else self.next_masks.shape[1]
        action_space, levels, coded = infer_actions(taken, self.action_labels, masked, max_actions)
        if masked and (self.action_labels or getattr(action_space, "n", 0) != masked):
            raise ValueError(f"To match the masks, number the actions from 0 to {masked - 1}.")
        changes = {"actions": coded[: len(self)]}
        if self.next_actions is not None:
            changes["next_actions"] = changes["actions"].copy()
            changes["next_actions"][~self.terminated] = coded[len(self) :]
        log = self._with(**changes).arranged_for(observation_space, action_space)

        counts = {}
        if isinstance(action_space, spaces.Discrete):
            start, n = int(action_space.start), int(action_space.n)
            rows = np.bincount(log.actions.astype(np.int64) - start, minlength=n).tolist()
            counts = dict(zip(levels or range(start, start + n), rows, strict=True))
        return LoggedTask(log, observation_space, action_space, levels, counts)

    def arranged_for(
        self, observation_space: spaces.Space, action_space: spaces.Space | None = None
    ) -> Transitions:
        """The same data in the structure and shapes of these spaces.

        A table's columns are flat, and a list of tuples may be points of a Box: this settles
        what they are. It does not check that the values lie in the spaces.
        """
        targets = {"observations": observation_space, "actions": action_space}
        changes = {
            field: arrange(values, space, field)
            for field, values in self._fields().items()
            if (space := targets.get(field.removeprefix("next_"))) is not None
        }
        return self._with(**changes)

    def ordered_as(self, names: Sequence[str], part: str = "observation") -> Transitions:
        """The same data, with the columns of the "observation" or "action" ordered as `names`."""
        places = places_of(names, getattr(self, f"{part}_names"))
        if places == sorted(places):
            return self
        fields = self._fields().keys() & {f"{part}s", f"next_{part}s"}
        both = {field: as_matrix(vars(self)[field]) for field in fields}
        if both[f"{part}s"].shape[1] != len(places):  # a cell holds several numbers
            raise ValueError(f"Read the log with its {part} columns in the order {list(names)}.")
        moved = {field: matrix[:, places] for field, matrix in both.items()}
        return self._with(**moved, **{f"{part}_names": tuple(names)})

    def labelled_as(self, labels: Sequence[str]) -> Transitions:
        """The same data, with text actions numbered as in `labels`, if those are related."""
        own = self.action_labels or ()
        if set(own).isdisjoint(labels) or own[: len(labels)] == tuple(labels):
            return self
        if not set(own) <= set(labels):
            raise ValueError(
                f"The log's actions are {list(own)}, but the earlier ones were {list(labels)}. "
                "Give the actions numbers, the same in every log."
            )
        places = np.array([labels.index(label) for label in own])
        fields = self._fields().keys() & {"actions", "next_actions"}
        moved = {field: places[vars(self)[field]] for field in fields}
        return self._with(**moved, action_labels=tuple(labels))

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Any) -> Transitions:
        if not isinstance(rows, slice):
            rows = np.arange(len(self))[rows].reshape(-1)
        return self._with(**map_arrays(lambda array: array[rows], self._fields()))

    def __repr__(self) -> str:
        shape = row_shapes(self.observations) or "scalar"
        ends = f"{self.terminated.sum():,} terminated, {self.truncated.sum():,} truncated"
        return f"Transitions({len(self):,} rows, observations: {shape}, {ends})"

    def __setattr__(self, name: str, value: Any) -> None:
        if "_is_frozen" in vars(self):
            raise AttributeError(f"Transitions cannot be changed: build a new one to set {name}.")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_frozen=True)
        map_arrays(lambda array: array.setflags(write=False), self._fields())

    def _fields(self) -> dict[str, NestedArrays]:
        """The constructor's arguments that this log has."""
        return {name: vars(self)[name] for name in FIELDS if name in vars(self)}

    def _columns(self) -> dict[str, np.ndarray]:
        return log_columns(self._fields(), self.action_labels or (), self.observation_names)

    def _with(self, **changes: Any) -> Transitions:
        other = copy.copy(self)
        other.__setstate__(changes)
        return other


FIELDS = tuple(inspect.signature(Transitions).parameters)


@dataclass(frozen=True)
class LoggedTask:
    """A log with the spaces inferred from it. Prints as a summary of what was read.

    Attributes:
        transitions: The log, with its actions as members of `action_space`. Fit on these.
        action_levels: What each action of a Discrete space stands for, if the log had names or
            levels such as −50, 0 and 50; None if the log's actions are used as they are.
        action_counts: The number of rows for each action of a Discrete space, by its logged value.
    """

    transitions: Transitions
    observation_space: spaces.Space
    action_space: spaces.Space
    action_levels: tuple[Any, ...] | None
    action_counts: dict[Any, int]

    def __str__(self) -> str:
        log = self.transitions
        ends = f"{log.terminated.sum():,} terminated, {log.truncated.sum():,} truncated"
        lines = [("rows", f"{len(log):,} ({ends})"), *log.reading]
        lines.append(("observation space", str(self.observation_space)))
        lines.append(("action space", str(self.action_space)))
        if self.action_levels is not None:
            meanings = (f"{code} = {level}" for code, level in enumerate(self.action_levels))
            lines.append(("action meanings", ", ".join(meanings)))
        if self.action_counts:
            counts = (f"{action}: {rows:,}" for action, rows in self.action_counts.items())
            lines.append(("rows per action", "; ".join(counts)))
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in lines)
