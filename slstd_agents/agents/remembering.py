"""What `memory=` makes of any agent: a memoryless one inside, which sees remembered states."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.agents.agent import Agent, AgentType
from slstd_agents.agents.remembering_policy import Remembering, RememberingPolicy, revived_parts
from slstd_agents.arrays import Floats
from slstd_agents.experience.batch import Batch, join
from slstd_agents.experience.episodes import Episodes
from slstd_agents.experience.intake import Intake
from slstd_agents.experience.memory import Memory, in_stretches
from slstd_agents.experience.memory_choice import fitted_memory, needed_steps
from slstd_agents.experience.memory_store import RawStore
from slstd_agents.logs import Transitions
from slstd_agents.persistence.saving import Saveable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.rollout.history import History
from slstd_agents.settings import checked

AUTO = "auto"
_OWN_ATTRIBUTES = {
    *("memory", "inner", "settings", "gamma", "seed", "steps", "history", "episodes"),
    *("observation_space", "action_space", "observation_codec"),
}


class SettingsWithMemory:
    """An agent's settings, and its `memory`."""

    def __init__(self, inner: Any, memory: int | str) -> None:
        vars(self).update(inner.as_dict(), memory=memory)

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{name} cannot change: pass it to a new agent")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SettingsWithMemory) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class RememberingAgent(Remembering, Agent):
    """What any agent's class returns when it is given `memory=`.

    It has that class's methods, on the env's observations and actions. Its other attributes, such
    as `model` and `theta`, are those of `inner`.

    Attributes:
        memory: What it remembers now.
        inner: The memoryless agent inside, on the spaces of `memory`. It is replaced whenever
            `memory` is.
    """

    def __init__(
        self,
        kind: type[Agent],
        /,
        observation_space: Space[Any],
        action_space: Space[Any],
        *more: Any,
        memory: int | str,
        **given: Any,
    ) -> None:
        setting = _checked_setting(memory)
        steps = 0 if setting == AUTO else setting
        first = Memory(observation_space, action_space, steps, grid=given.get("grid"))
        inner = kind(first.observation_space, first.action_space, *more, **given)
        self._set_up(lambda *two, **named: kind(*two, *more, **named), given, setting, first, inner)

    def _set_up(
        self,
        build: Callable[..., Any],
        given: dict[str, Any],
        setting: int | str,
        memory: Memory,
        inner: Any,
    ) -> None:
        self._build, self._given, self._setting = build, given, setting
        self._adopt(memory, inner)
        self.gamma, self.seed, self.steps, self.history = inner.gamma, inner.seed, 0, History()
        codec = self.observation_codec
        self.episodes = Episodes(codec.size)
        fields = ("episodes", "steps") + ("controls",) * memory.is_continuous
        self._intake = Intake(codec, memory.action_size, *fields)
        self._states: dict[int, Floats] = {}  # of the episodes under way, the stalest first
        self._position: Floats | None = None  # of the actuator, before the next episode
        self._store = RawStore(self._intake.row, self._mask_size) if setting == AUTO else None

    def _adopt(self, memory: Memory, inner: Any) -> None:
        super()._adopt(memory, inner)
        self.settings = SettingsWithMemory(inner.settings, self._setting)

    @property
    def kind(self) -> str:  # type: ignore[override]
        """That of the class that was called."""
        return self.inner.kind

    @property
    def notes(self) -> dict[str, Any]:
        """Any JSON that you want kept in the saved file."""
        return self.inner.notes

    @notes.setter
    def notes(self, notes: dict[str, Any]) -> None:
        self.inner.notes = notes

    @property
    def _mask_codec(self) -> Any:
        return getattr(self.inner, "action_codec", self.memory.action_codec)

    @property
    def _mask_size(self) -> int:
        return getattr(self._mask_codec, "n", 0)

    def reset(self, action: Any = None) -> None:
        """End the episodes under way. `action` is where the actuator stands before the next."""
        self._position = None if action is None else self.memory.read_action(action)
        self.episodes.forget_all()
        self._states.clear()

    def _state_at(self, row: Floats) -> Floats:
        """That of the episode which one observation continues, or else of a new one."""
        state = self._states.get(self.episodes.episode_at(row))
        return self.memory.start(row, self._position) if state is None else state

    def act(self, obs: Any, *, mask: Any = None) -> Any:
        self._write_obs(obs)
        state = self._state_at(self._obs[None])
        return self._outer_action(state, self.inner.act(self.memory.decode(state[0]), mask=mask))

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        next_mask: Any = None,
    ) -> None:
        memory, row, index = self.memory, self._intake.row, 0
        if memory.is_continuous:
            row.controls[0] = memory.action_codec.controls(action)
        else:
            index = memory.action_codec.index(action)
        self._intake.write(obs, index, reward, next_obs, terminated, truncated)
        taken, state = memory.read_action(action, is_checked=True), self._state_at(row.observations)

        def learn(row: Batch) -> None:
            envs, env = self.inner.episodes, self.episodes.env_index
            envs.env_index = env
            if env is not None and not row.steps.item():
                envs.forget_envs(env)
            try:
                self._teach(memory, self.inner, self._states, row, state, taken, next_mask)
            finally:
                envs.env_index = None

        self.episodes.feed(row, learn)
        self.steps, self._position = self.steps + 1, None
        if self._store is not None:
            if next_mask is not None:
                next_mask = self._mask_codec.mask(next_mask, "next_mask", may_be_empty=True)
            self._store.add(row, next_mask)
            if self._store.is_due:
                self._choose_again()

    def _teach(
        self,
        memory: Memory,
        inner: Any,
        states: dict[int, Floats],
        row: Batch,
        state: Floats,
        taken: Floats,
        next_mask: Any,
    ) -> None:
        """Show `inner` one checked row, and move its episode on in `states`."""
        following = memory.advance(state, taken, row.next_observations)
        ends = row.terminated.item(), row.truncated.item()
        if memory.moves is None or memory.within_reach(state, taken).item():
            before, after = memory.decode(state[0]), memory.decode(following[0])
            if memory.is_continuous:
                action = memory.inner_actions(state, taken).reshape(memory.action_space.shape or ())
            else:
                action = memory.action_codec.action(row.actions.item())
            inner.observe(before, action, row.rewards.item(), after, *ends, next_mask=next_mask)
        elif (env := inner.episodes.env_index) is not None:
            inner.episodes.forget_envs(env)
        states.pop(episode := row.episodes.item(), None)
        if not any(ends):
            states[episode] = following
            if len(states) > self.episodes.most_under_way:
                del states[next(iter(states))]

    def _choose_again(self) -> None:
        assert self._store is not None
        log = in_stretches(self._store.rows)
        steps = needed_steps(self.memory, log, self.memory.steps)
        if steps != self.memory.steps:
            memory = fitted_memory(self.memory, log, steps, with_moves=False)
            inner, self._states = self._rebuilt(memory)
            self._adopt(memory, inner)
        if self._store.is_full:
            self._store = None

    def _rebuilt(self, memory: Memory) -> tuple[Any, dict[int, Floats]]:
        """A new inner agent that has observed the store, and the states of the episodes there."""
        given = self._given | {"seed": self.seed}
        inner = self._build(memory.observation_space, memory.action_space, **given)
        inner.notes = self.notes
        states: dict[int, Floats] = {}
        for row, next_mask in self._store or ():
            state = states.get(row.episodes.item())
            state = memory.start(row.observations) if state is None else state
            self._teach(memory, inner, states, row, state, memory.actions_of(row), next_mask)
        return inner, states

    def memory_for(self, transitions: Transitions) -> Memory:
        """The memory that `fit` would use for this log. It changes nothing."""
        return self._memory_for(self.memory.read(transitions, dict(self.notes)))

    def _memory_for(self, log: Batch) -> Memory:
        if self.steps and self._store is None:
            return self.memory
        if self._store:
            rows = in_stretches(self._store.rows)
            rows = rows._replace(episodes=rows.episodes + log.episodes[-1] + 1)
            log = join([log, rows], self._mask_size)
        steps = None if self._setting == AUTO else self.memory.steps
        return fitted_memory(self.memory, log, steps)

    def fit(self, transitions: Transitions) -> Self:
        """Learn from a data set. Unless earlier data has settled the memory, this log does."""
        notes = dict(self.notes)
        log = self.memory.read(transitions, notes)
        memory, inner, states = self._memory_for(log), self.inner, self._states
        if memory.steps and not (log.steps.any() or log.terminated.all()):
            raise ValueError(
                "no row of the log continues another, so it shows no history to remember. Give it "
                "episodes and steps, or leave out memory."
            )
        if memory is not self.memory and (memory.steps or self.memory.steps):
            inner, states = self._rebuilt(memory)
        inner.fit(memory.remember(log) if memory.steps else transitions)
        self._adopt(memory, inner)
        self.notes.update(notes | self.notes)
        self._states, self._store, self.steps = states, None, self.steps + len(transitions)
        return self

    def greedy_policy(self) -> Any:
        """A `RememberingPolicy` at an episode's start; with no steps to remember, a plain one."""
        inner = self.inner.greedy_policy()
        if not self.memory.steps:
            return inner
        policy = RememberingPolicy(self.memory, inner)
        policy.notes = dict(self.notes)
        if isinstance(inner, Saveable):
            inner.notes = {}  # they speak of the env's own observations
        return policy

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        width = self.memory.size + self.memory.action_size
        if self._setting == AUTO and np.shape(state)[1:] != (width,):
            state = None  # from before the last choice
        return super().predict(obs, state, episode_start, deterministic, action_masks=action_masks)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("inner", "action_codec", "solution"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        found = getattr(self.inner, name)
        if name in ("q_values", "q_std", "features", "value", "forecast"):
            return partial(self._ask, name)
        return self._model_errors if name == "model_errors" else found

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN_ATTRIBUTES or name.startswith("_"):
            object.__setattr__(self, name, value)
        else:  # `inner` refuses a setting, and keeps the attributes of a user's class
            setattr(self.inner, name, value)

    def _ask(self, method: str, obs: Any, action: Any = None) -> Any:
        """One observation has the history of the episode that it continues. A batch is at rest."""
        memory, (rows, single) = self.memory, self._read(obs)
        states = self._state_at(rows) if single else memory.start(rows)
        seen = memory.decode(states[0]) if single else memory.nested(states)
        if action is not None and memory.moves is not None:
            actions = np.reshape(action, (len(rows), -1))
            memory.action_codec.rows(actions, "action")
            if not memory.within_reach(states, actions).all():
                raise ValueError(
                    f"action must be within {memory.moves.tolist()} of the last one, "
                    "which is the largest move that this agent makes"
                )
            moves = memory.inner_actions(states, actions)
            action = moves.reshape(-1, *self.action_space.shape or ())[0 if single else ...]
        answer = getattr(self.inner, method)(seen, *[] if action is None else [action])
        if method == "forecast":
            return answer._replace(next_obs=answer.next_obs[..., : rows.shape[1]])
        return answer

    def _model_errors(self, transitions: Transitions | None = None) -> Any:
        if transitions is not None:
            transitions = self.memory.remember(self.memory.read(transitions, dict(self.notes)))
        errors = self.inner.model_errors(transitions)
        return errors._replace(changes=errors.changes[: self.observation_codec.size])

    @property
    def diagnostics(self) -> dict[str, Any]:
        return self.inner.diagnostics | {"steps": self.steps, "memory": self.memory.steps}

    def __repr__(self) -> str:
        name, own = type(self.inner).__name__, f"memory={self._setting!r}, steps={self.steps}"
        return f"{name}(gamma={self.gamma}, {own})"

    def _arguments(self) -> dict[str, Any]:
        return self.inner._arguments() | self._outer_spaces() | {"memory": self._setting}

    def _added_attributes(self) -> dict[str, Any]:
        return self.inner._added_attributes()

    def _add_attributes(self, attributes: dict[str, Any]) -> None:
        self.inner._add_attributes(attributes)

    __setstate__ = _add_attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return self.inner._revive, *super().__reduce__()[1:]

    def _snapshot(self) -> Snapshot:
        # An inner agent that is built later takes its own defaults for the rest.
        given = [name for name, value in self._given.items() if value is not None]
        arrays = {
            "given": np.frombuffer(json.dumps(given).encode(), np.uint8),
            "under_way": np.array(list(self._states), np.int64),
            "states": np.reshape(list(self._states.values()), (-1, self.memory.size)),
        }
        if self._position is not None:
            arrays["position"] = self._position
        if self._store is not None:
            arrays |= nested("store", self._store.snapshot())
        return super()._snapshot() | self._memory_snapshot() | arrays

    @classmethod
    def _revive_around(
        cls,
        kind: type[Agent],
        arguments: dict[str, Any],
        arrays: Mapping[str, Any] | SavedArrays,
        notes: Any,
    ) -> Self:
        saved = arrays if isinstance(arrays, SavedArrays) else SavedArrays(arrays)
        arguments = dict(arguments)
        setting = _checked_setting(arguments.pop("memory"))
        names = json.loads(saved.take("given", np.uint8, (None,)).tobytes())
        given = {name: arguments[name] for name in names if name in arguments}
        agent = cls.__new__(cls)
        agent._set_up(kind, given, setting, *revived_parts(kind, arguments, saved, notes))
        agent._restore(saved)
        return agent

    def _restore(self, saved: SavedArrays) -> None:
        super()._restore(saved)
        episodes = saved.indices("under_way", (None,), 0, 2**62).tolist()
        states = saved.take("states", np.float64, (len(episodes), self.memory.size)).copy()
        self._states = dict(zip(episodes, states[:, None], strict=True))
        if "position" in saved:
            self._position = saved.take("position", np.float64, (1, self.memory.action_size)).copy()
        if self._store is not None and "store.count" in saved:
            self._store.restore(saved.within("store"))
        else:
            self._store = None


def _checked_setting(memory: Any) -> Any:
    if isinstance(memory, str):
        return checked("memory", memory, str, choices=(AUTO,))
    return checked("memory", memory, int, 0, limits.OBSERVATION_SIZE)


def memoryless(agent: Any) -> Any:
    """The agent or policy inside one that has a memory. Any other is its own."""
    return agent.inner if isinstance(agent, Remembering) else agent


AgentType.remembering = RememberingAgent
