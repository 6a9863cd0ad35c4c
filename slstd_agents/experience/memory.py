"""An observation and the steps before it as one *state*, on which a memoryless agent can act."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from slstd_agents import limits
from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.defaults import memory as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.episodes import Episodes
from slstd_agents.experience.intake import read_transitions
from slstd_agents.logs import Transitions
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.settings import checked
from slstd_agents.spaces import ActionCodec, ControlCodec, ObservationCodec, is_continuous
from slstd_agents.spaces.masks import MASK
from slstd_agents.spaces.numbers import as_floats


class Shift(NamedTuple):
    """A new state's column k is `joined[plus[k]] - joined[minus[k]]`, where `joined` is the old
    state, the new observation, the action and a zero."""

    plus: Integers
    minus: Integers


class Memory:
    """Which past a state holds. It has no state of its own, and its methods take batches.

    Here an action is a row in the user's units or, if discrete, an index. The columns are:

    1. the observation's own row;
    2. `changes`: the last `steps` changes of its continuous readings;
    3. `past_actions`, if continuous: the last action, and its `steps - 1` changes before that;
    4. `past_values`: the `steps` earlier values of its discrete parts, other than a mask;
    5. `past_actions`, if discrete: their indices, with one more for "none yet".

    Each of those attributes holds column numbers, in a row for each step, the latest first.

    Args:
        moves: The largest move of each actuator. The inner action is then the actuator's change.
        rest: Where each actuator rests, as `observation @ rest[:-1] + rest[-1]`. By default it is
            the middle of its range.
        grid: Of actions in a Box of integers.

    Attributes:
        observation_space, action_space: What the memoryless agent inside sees.
        observation_codec, action_codec: Of the env's own spaces.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        steps: int,
        moves: Any = None,
        *,
        rest: Floats | None = None,
        grid: int | None = None,
    ) -> None:
        self.steps = checked("memory", steps, int, 0, limits.OBSERVATION_SIZE)
        self.observation_codec = codec = ObservationCodec(observation_space)
        self.is_continuous, self.grid = is_continuous(action_space), grid
        numbering: Any = ControlCodec if self.is_continuous else partial(ActionCodec, grid=grid)
        self.action_codec = numbering(action_space)
        self.action_size: int = self.action_codec.size if self.is_continuous else 1
        is_kept = np.concatenate([[part.path[:1] != (MASK,)] * part.size for part in codec.parts])
        self.readings = np.flatnonzero(is_kept & ~codec.discrete)
        self.codes = np.flatnonzero(is_kept & codec.discrete)
        self._lay_out()
        self.observation_space = self._inner_observation_space()
        self._inner_codec = ObservationCodec(self.observation_space)
        self._is_flat = bool(self.steps) and isinstance(self.observation_space, spaces.Box)
        self.moves, self.action_space = None, action_space
        if moves is not None:
            self.moves = self._checked_moves(moves)
            reach = self.moves.reshape(action_space.shape or ())
            self.action_space = spaces.Box(-reach, reach, reach.shape, np.float64)
        if rest is None:
            rest = np.zeros((codec.size + 1, self.action_size))
            rest[-1] = self.action_codec.middle if self.is_continuous else self.action_codec.n
        self.rest = rest

    def _lay_out(self) -> None:
        sensors = self.size = self.observation_codec.size

        def block(width: int) -> Integers:
            start, self.size = self.size, self.size + self.steps * width
            return np.arange(start, self.size).reshape(self.steps, width)

        self.changes = block(len(self.readings))
        if self.is_continuous:
            self.past_actions, self.past_values = block(self.action_size), block(len(self.codes))
        else:
            self.past_values, self.past_actions = block(len(self.codes)), block(1)
        what = "numbers in an observation and its memory"
        limits.require_within(what, self.size, limits.OBSERVATION_SIZE, "Remember fewer steps.")

        seen = self.size + np.arange(sensors)
        action = self.size + sensors + np.arange(self.action_size)
        self.starting = Shift(*np.full((2, self.size), action[-1] + 1))
        self.starting.plus[:sensors] = seen
        self.starting.plus[self.past_values] = seen[self.codes]
        self.starting.plus[self.past_actions[: 1 if self.is_continuous else None]] = action
        plus, minus = self.advancing = Shift(*np.array(self.starting))
        for columns in (self.changes, self.past_values, self.past_actions):
            plus[columns[1:]] = columns[:-1]
        plus[self.changes[:1]], minus[self.changes[:1]] = seen[self.readings], self.readings
        plus[self.past_values[:1]] = self.codes
        if self.is_continuous and self.steps > 1:
            plus[self.past_actions[1]], minus[self.past_actions[1]] = action, self.past_actions[0]

    def _inner_observation_space(self) -> Space[Any]:
        codec, outer = self.observation_codec, self.observation_codec.space
        if not self.steps:
            return outer
        low, high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        low[: codec.size], high[: codec.size] = codec.low, codec.high
        low[self.past_values], high[self.past_values] = low[self.codes], high[self.codes]
        discrete = self.past_values.size
        if self.is_continuous:
            last = self.past_actions[0]
            low[last], high[last] = self.action_codec.low, self.action_codec.high
        else:
            low[self.past_actions], high[self.past_actions] = 0, self.action_codec.n
            discrete += self.steps
        if not discrete and len(self.readings) == codec.size:
            return spaces.Box(low, high, dtype=np.float64)
        added: list[Space[Any]] = []
        if (split := self.size - discrete) > codec.size:
            columns = slice(codec.size, split)
            added.append(spaces.Box(low[columns], high[columns], dtype=np.float64))
        if discrete:
            first, levels = np.array([low[split:], high[split:] - low[split:] + 1], np.int64)
            added.append(spaces.MultiDiscrete(levels, start=first))
        if not isinstance(outer, spaces.Dict):
            return spaces.Tuple([outer, *added])
        key = "memory"  # beside the others, so that a mask stays where agents look for it
        while key in outer.spaces:
            key += "_"
        return spaces.Dict([*outer.items(), (key, spaces.Tuple(added))])

    def _checked_moves(self, moves: Any) -> Floats:
        if not (self.is_continuous and self.steps):
            raise ValueError("moves need continuous actions, and a memory of at least one step")
        sizes = np.ravel(moves).astype(np.float64)
        if len(sizes) not in (1, self.action_size) or not (np.isfinite(sizes) & (sizes >= 0)).all():
            raise ValueError(f"moves must hold a size for each actuator; got {moves!r}")
        return np.resize(sizes, self.action_size)

    def changed(self, steps: int, moves: Any = None, rest: Floats | None = None) -> Memory:
        """Another memory for the same env."""
        outer = self.observation_codec.space, self.action_codec.space
        return Memory(*outer, steps, moves, rest=rest, grid=self.grid)

    def __repr__(self) -> str:
        moves = "" if self.moves is None else f", moves={self.moves.tolist()}"
        return f"Memory(steps={self.steps}{moves})"

    def resting_actions(self, observations: Floats) -> Floats:
        """The best guess of the action before an episode's first."""
        actions = observations @ self.rest[:-1] + self.rest[-1]
        return self._within_limits(actions) if self.is_continuous else actions[:, 0]

    def start(self, observations: Floats, actions: Any = None) -> Floats:
        """The states of a plant that has been at rest there, by default at `resting_actions`."""
        actions = self.resting_actions(observations) if actions is None else actions
        blank = np.zeros((len(observations), self.size))
        return self._shifted(self.starting, blank, actions, observations)

    def advance(self, states: Floats, actions: Any, next_observations: Floats) -> Floats:
        """The states after these outer actions."""
        return self._shifted(self.advancing, states, actions, next_observations)

    def _shifted(self, shift: Shift, states: Floats, actions: Any, observations: Floats) -> Floats:
        joined = np.zeros((len(states), self.size + observations.shape[1] + self.action_size + 1))
        joined[:, : self.size] = states
        joined[:, self.size : -1 - self.action_size] = observations
        joined[:, -1 - self.action_size : -1] = np.asarray(actions).reshape(-1, self.action_size)
        shifted = joined.take(shift.plus, axis=1)
        shifted -= joined.take(shift.minus, axis=1)
        return shifted

    def last_actions(self, states: Floats) -> np.ndarray:
        if not self.steps:
            raise ValueError("a memory of 0 steps holds no action")
        last = states.take(self.past_actions[0], axis=1)
        return last if self.is_continuous else last[:, 0].astype(np.int64)

    def inner_actions(self, states: Floats, actions: Any) -> np.ndarray:
        """What the inner agent calls these outer actions. A move is clipped to `moves`."""
        if self.moves is None:
            return np.asarray(actions)
        return np.minimum(np.maximum(self._moved(states, actions), -self.moves), self.moves)

    def within_reach(self, states: Floats, actions: Any) -> Flags:
        """Whether the inner agent could have taken each outer action."""
        if self.moves is None:
            return np.ones(len(states), np.bool_)
        rounding = 1e-6 * (np.abs(self.action_codec.middle) + self.action_codec.reach)
        return (np.abs(self._moved(states, actions)) <= self.moves + rounding).all(axis=1)

    def _moved(self, states: Floats, actions: Any) -> Floats:
        return np.asarray(actions).reshape(-1, self.action_size) - self.last_actions(states)

    def outer_actions(self, states: Floats, inner: Any) -> np.ndarray:
        if self.moves is None:
            return np.asarray(inner)
        moves = np.asarray(inner).reshape(-1, self.action_size)
        return self._within_limits(self.last_actions(states) + moves)

    def _within_limits(self, actions: Floats) -> Floats:
        return np.minimum(np.maximum(actions, self.action_codec.low), self.action_codec.high)

    def read(self, transitions: Transitions, notes: dict[str, Any] | None = None) -> Batch:
        """A log in the env's spaces, as unbroken stretches whose `steps` count from 0."""
        masks = getattr(transitions, "next_masks", None) if self.is_continuous else None
        if masks is not None:  # they are for the inner agent's grid
            transitions = transitions._with(next_masks=None)
        log = read_transitions(transitions, self.observation_codec, self.action_codec, notes)
        return in_stretches(
            log if masks is None else log._replace(next_masks=masks.astype(np.float64))
        )

    def actions_of(self, log: Batch) -> np.ndarray:
        if not self.is_continuous:
            return log.actions
        codec = self.action_codec
        return self._within_limits(codec.middle + codec.reach * log.controls)

    def states_of(self, log: Batch, rows: Integers) -> Floats:
        """The states at some rows of a log that `read` gave. Each stretch starts at rest."""
        states, seen = np.empty((len(rows), self.size)), log.observations
        states[:, : seen.shape[1]] = seen[rows]
        ages, actions = log.steps[rows], self.actions_of(log).reshape(-1, self.action_size)
        resting = self.resting_actions(seen[rows - ages]).reshape(-1, self.action_size)
        later, later_actions = seen[rows], resting
        for lag in range(self.steps):
            before = rows - np.minimum(lag + 1, ages)
            earlier, taken = seen[before], np.where((ages > lag)[:, None], actions[before], resting)
            states[:, self.changes[lag]] = (later - earlier)[:, self.readings]
            states[:, self.past_values[lag]] = earlier[:, self.codes]
            is_change = self.is_continuous and lag
            states[:, self.past_actions[lag]] = later_actions - taken if is_change else taken
            later, later_actions = earlier, taken
        return states

    def remember(self, transitions: Transitions | Batch) -> Transitions:
        """A log, or what `read` made of one, in the inner spaces and in order.

        Under continuous actions, rows whose history is unknown are dropped if they are few. So are
        moves beyond `moves`, unless all are.
        """
        log = transitions if isinstance(transitions, Batch) else self.read(transitions)
        rows = np.arange(len(log.steps))
        for unknown in (self.steps, min(self.steps, 1)) if self.is_continuous else ():
            if np.mean(log.steps < unknown) <= tuned.MOST_DROPPED:
                rows = np.flatnonzero(log.steps >= unknown)
                break
        states, actions = self.states_of(log, rows), self.actions_of(log)[rows]
        if not (is_kept := self.within_reach(states, actions)).all() and is_kept.any():
            rows, states, actions = rows[is_kept], states[is_kept], actions[is_kept]
        log, inner = log.rows(rows), self.inner_actions(states, actions)
        following = self.advance(states, actions, log.next_observations)
        is_first = np.append(True, np.diff(rows) != 1) | (log.steps == 0)
        episodes = np.cumsum(is_first) - 1
        return Transitions(
            self.nested(states),
            inner if self.is_continuous else self.action_codec.table[inner],
            log.rewards,
            self.nested(following),
            log.terminated,
            log.truncated | np.append(is_first[1:], False) & ~log.terminated,
            next_masks=log.next_masks if len(log.next_masks) else None,
            weights=log.weights if len(log.weights) else None,
            episodes=episodes,
            steps=np.arange(len(rows)) - np.flatnonzero(is_first)[episodes],
        )

    def decode(self, state: Floats) -> Any:
        """One state as a member of `observation_space`."""
        return state.copy() if self._is_flat else self._inner_codec.decode(state)

    def read_action(self, action: Any, *, is_checked: bool = False) -> Floats:
        """One action in the env's own form, as a batch of one."""
        if not self.is_continuous:
            return np.array([[self.action_codec.index(action)]], np.float64)
        if not is_checked:  # an actuator may stand outside the range that a log showed
            action = self._within_limits(np.ravel(self._sized(action))).reshape(
                self.action_codec.space.shape
            )
        return np.array(action, np.float64).reshape(1, -1)

    def _sized(self, action: Any) -> Floats:
        array = as_floats(action, "action")
        if array.size != self.action_size:
            raise ValueError(f"action has shape {array.shape}; expected {self.action_size} numbers")
        return array

    def snapshot(self) -> Snapshot:
        moves = {} if self.moves is None else {"moves": self.moves}
        return {"steps": self.steps, "rest": self.rest} | moves

    @classmethod
    def restored(
        cls,
        observation_space: Space[Any],
        action_space: Space[Any],
        grid: int | None,
        saved: SavedArrays,
    ) -> Memory:
        moves = saved.take("moves", np.float64, (None,)) if "moves" in saved else None
        memory = cls(observation_space, action_space, saved.count("steps"), moves, grid=grid)
        saved.fill({"rest": memory.rest})
        return memory

    def nested(self, states: Floats) -> Any:
        """A batch of states in the structure of `observation_space`."""
        parts = iter(self._inner_codec.parts)

        def build(space: Space[Any]) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build(child) for key, child in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(map(build, space))
            part = next(parts)
            return states[:, part.columns].reshape(-1, *part.shape)

        return build(self.observation_space)


def in_stretches(log: Batch) -> Batch:
    """The rows in order of time, with each unbroken stretch numbered as an episode."""
    if len(log.episodes):
        order = np.lexsort((log.steps, log.episodes))
        # Logs that were joined may use the same numbers again.
        if (np.diff(log.episodes[order]) | np.diff(log.steps[order])).all():
            log = log.rows(order)
    return Episodes(log.observations.shape[1]).arrange(log, np.random.default_rng(0), resume=False)
