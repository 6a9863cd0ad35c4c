"""A data set of transitions, and the same with its spaces."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from gymnasium import spaces

from slstd_agents.logs import validation
from slstd_agents.logs.collecting import run_env
from slstd_agents.logs.column_roles import ColumnOptions
from slstd_agents.logs.csvfile import read_csv, write_csv
from slstd_agents.logs.episodes import join_episodes
from slstd_agents.logs.nested import NestedArrays, arrange, map_arrays, row_shapes
from slstd_agents.logs.table import LogTable
from slstd_agents.logs.table_reader import Origin, read_table
from slstd_agents.logs.table_writer import write_table
from slstd_agents.logs.task import States, infer_actions, infer_observation_space

if TYPE_CHECKING:
    import pandas as pd

FIELDS = (
    "observations",
    "actions",
    "rewards",
    "next_observations",
    "terminated",
    "truncated",
    "next_masks",
    "next_actions",
    "weights",
    "episodes",
    "steps",
)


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
        origin: The columns used and ignored, if the log was read from a table; or None.
    """

    observations: NestedArrays
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: NestedArrays
    terminated: np.ndarray
    truncated: np.ndarray
    next_masks: np.ndarray | None = None
    next_actions: np.ndarray | None = None
    weights: np.ndarray | None = None
    episodes: np.ndarray | None = None
    steps: np.ndarray | None = None
    action_labels: tuple[str, ...] | None = None
    origin: Origin | None = None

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
        zipped = isinstance(rewards, tuple)
        data = vars(self)
        data["rewards"] = validation.scalars(rewards, "rewards")
        if not (rows := len(self.rewards)):
            raise ValueError("There are no transitions: rewards is empty.")

        for field, values in (
            ("observations", observations),
            ("next_observations", next_observations),
        ):
            data[field] = validation.observation_batch(values, field, rows, zipped=zipped)
        self._require_same_shape("next_observations", "observations")
        data["next_observations"] = map_arrays(  # in the same order of keys
            lambda _, array: array, self.observations, self.next_observations
        )

        names = {*validation.text_labels(actions), *validation.text_labels(next_actions)}
        labels = sorted(names, key=lambda name: (name.casefold(), name))
        data["action_labels"] = tuple(labels) or None
        data["actions"] = validation.action_rows(actions, "actions", rows, labels)
        if next_actions is not None:
            data["next_actions"] = validation.action_rows(
                next_actions, "next_actions", rows, labels
            )
            self._require_same_shape("next_actions", "actions")

        truncated = np.zeros(rows, bool) if truncated is None else truncated
        for field, values in ("terminated", terminated), ("truncated", truncated):
            data[field] = validation.flags(validation.scalars(values, field, rows), field)
        if next_masks is not None:
            data["next_masks"] = validation.action_masks(next_masks, self.terminated)
        if weights is not None:
            data["weights"] = weights = validation.scalars(weights, "weights", rows)
            validation.require(weights >= 0, weights, "weights", "zero or more")
        if (episodes is None) != (steps is None):
            raise ValueError("Give both episodes and steps, or neither.")
        if episodes is not None:
            data["episodes"] = validation.counts(episodes, "episodes", rows)
            data["steps"] = validation.counts(steps, "steps", rows)

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        *,
        decimal: str | None = None,
        encoding: str = "utf-8-sig",
        **columns: Unpack[ColumnOptions],
    ) -> Transitions:
        """From a CSV file with a header and one step in a row.

        Args:
            decimal: "." or ",". Needed only if the numbers leave it open, as 1,234 does.
            columns: The names of columns that do not follow a convention: `observations`,
                `next_observations`, `action`, `reward` or `cost`, `terminated`, `truncated`,
                `done`, `episode`, `step`, `next_action`, `next_mask`, `weight`.
        """
        try:
            return cls._from_table(read_csv(Path(path), columns, decimal, encoding), columns)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def from_frame(cls, frame: Any, **columns: Unpack[ColumnOptions]) -> Transitions:
        """From a data frame or dict of columns, chosen as in `from_csv`. Cells may be arrays."""
        return cls._from_table(LogTable.of_frame(frame), columns)

    @classmethod
    def _from_table(cls, table: LogTable, columns: ColumnOptions) -> Transitions:
        log, origin = read_table(table, columns)
        del table  # frees its memory before the log is copied
        return cls(**log)._with(origin=origin)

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
        env: Any,
        policy: Any = None,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> Transitions:
        """Run `env` for so many `steps` or `episodes`, whichever comes first.

        Args:
            env: An Env, a Gymnasium vector env or an SB3 VecEnv. The envs of a vector env start
                their episodes together, and the limits count over all of them.
            policy: A function of the observation, an agent, or an object with SB3's `predict`.
                None plays at random. Random play, and a function with a `mask` argument, keep
                to `info["action_mask"]`.
            seed: Seeds the env and random play.
            max_steps: Truncates each episode. When only `episodes` is given and the env has no
                time limit, the default is 10,000.
        """
        return cls(**run_env(env, policy, steps, episodes, seed, max_steps))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a file from which `from_csv` gives back the same values and shapes."""
        write_csv(Path(path), self._columns())

    def to_frame(self) -> pd.DataFrame:
        """A pandas data frame with the columns of `to_csv`."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def infer_task(self, states: States = "auto") -> LoggedTask:
        """Spaces that suit this log, and a summary of it.

        Args:
            states: Whether observations are "discrete" codes of states or "continuous" readings.
                "auto" takes whole numbers as codes if they fit a small table and recur.
        """
        if not len(self):
            raise ValueError("There are no transitions to infer spaces from.")
        both = self.observations, self.next_observations
        observation_space = infer_observation_space(
            map_arrays(lambda *arrays: np.concatenate(arrays), *both), states
        )
        taken = self.actions
        if self.next_actions is not None:  # a terminal state's next action means nothing
            taken = np.concatenate([taken, self.next_actions[~self.terminated]])
        masked = None if self.next_masks is None else self.next_masks.shape[1]
        action_space, levels, coded = infer_actions(taken, self.action_labels, masked)
        log = self if coded is taken else self._recoded(coded)
        log = log.arranged_for(observation_space, action_space)

        counts = {}
        if isinstance(action_space, spaces.Discrete):
            start, n = int(action_space.start), int(action_space.n)
            rows = np.bincount(log.actions.astype(np.int64) - start, minlength=n).tolist()
            counts = dict(zip(levels or range(start, start + n), rows, strict=True))
        return LoggedTask(log, observation_space, action_space, levels, counts)

    @property
    def observation_names(self) -> tuple[str, ...]:
        """The observation's column names, if the log was read from a table."""
        return self.origin.columns["observations"] if self.origin else ()

    def arranged_for(
        self, observation_space: spaces.Space, action_space: spaces.Space | None = None
    ) -> Transitions:
        """The same data in the structure and shapes of these spaces.

        A table's columns are flat, and a list of tuples may be points of a Box: this settles
        what they are. It does not check that the values lie in the spaces.
        """
        changes = {
            field: arrange(getattr(self, field), observation_space, field, self.observation_names)
            for field in ("observations", "next_observations")
        }
        for field in ("actions", "next_actions"):
            if action_space is not None and getattr(self, field) is not None:
                changes[field] = arrange(getattr(self, field), action_space, field)
        return self._with(**changes)

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Any) -> Transitions:
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
                raise TypeError("Select rows with a slice, row numbers or a boolean array.")
            rows = rows if rows.size else slice(0)
        return self._with(**map_arrays(lambda array: array[rows], self._present()))

    def __repr__(self) -> str:
        shapes = row_shapes(self._present())
        extras = "".join(f", {field}" for field in FIELDS[6:] if field in shapes)
        actions = self.action_labels or shapes["actions"] or "scalar"
        return (
            f"Transitions({len(self):,} rows, observations: {shapes['observations'] or 'scalar'}, "
            f"actions: {actions}, {self.terminated.sum():,} terminated, "
            f"{self.truncated.sum():,} truncated{extras})"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Transitions cannot be changed: build a new one to set {name}.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        map_arrays(validation.frozen, self._present())

    def _present(self) -> dict[str, NestedArrays]:
        return {name: getattr(self, name) for name in FIELDS if getattr(self, name) is not None}

    def _columns(self) -> dict[str, np.ndarray]:
        return write_table(self._present(), self.action_labels, self.observation_names)

    def _with(self, **changes: Any) -> Transitions:
        other = copy.copy(self)
        other.__setstate__(changes)
        return other

    def _recoded(self, codes: np.ndarray) -> Transitions:
        """With `codes` for the actions, and then for the next actions of rows that go on."""
        changes = {"actions": codes[: len(self)]}
        if self.next_actions is not None:
            changes["next_actions"] = changes["actions"].copy()
            changes["next_actions"][~self.terminated] = codes[len(self) :]
        return self._with(**changes)

    def _require_same_shape(self, field: str, model: str) -> None:
        actual, expected = row_shapes(getattr(self, field)), row_shapes(getattr(self, model))
        if actual != expected:
            raise ValueError(f"{field} has rows of shape {actual}, but {model} has {expected}.")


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
        log, origin = self.transitions, self.transitions.origin
        ends = f"{log.terminated.sum():,} terminated, {log.truncated.sum():,} truncated"
        lines = [("rows", f"{len(log):,} ({ends})")]
        if origin is not None:
            used = {**origin.columns, "ignored columns": origin.ignored}
            lines += [
                (role.replace("_", " "), ", ".join(names)) for role, names in used.items() if names
            ]
        lines.append(("observation space", str(self.observation_space)))
        lines.append(("action space", str(self.action_space)))
        if self.action_levels is not None:
            meanings = (f"{code} = {level}" for code, level in enumerate(self.action_levels))
            lines.append(("action meanings", ", ".join(meanings)))
        if self.action_counts:
            counts = (f"{action}: {rows:,}" for action, rows in self.action_counts.items())
            lines.append(("rows per action", "; ".join(counts)))
        lines += [("note", note) for note in (origin.notes if origin else ())]
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:<{width}}  {text}" for label, text in lines)
