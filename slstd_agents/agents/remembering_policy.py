"""The frozen policy of an agent with a memory, and what the two share."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from slstd_agents.agents.exportable import Exportable
from slstd_agents.arrays import Floats
from slstd_agents.experience.memory import Memory
from slstd_agents.models.acting import Acting
from slstd_agents.persistence.saving import Saveable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.spaces.numbers import as_floats


class Remembering(Acting):
    """Something that acts through a memoryless `inner` one, on the states of a `memory`."""

    remembers = True
    memory: Memory
    inner: Any

    def _adopt(self, memory: Memory, inner: Any) -> None:
        self.memory, self.inner = memory, inner
        self.observation_codec = memory.observation_codec
        self.observation_space = memory.observation_codec.space
        self.action_space = memory.action_codec.space
        self._prepare_reading()

    def _outer_action(self, state: Floats, inner_action: Any) -> Any:
        if self.memory.moves is None:
            return inner_action
        return self._shaped(self.memory.outer_actions(state, inner_action))[0]

    def _shaped(self, actions: Floats) -> np.ndarray:
        return actions.astype(self.action_space.dtype).reshape(-1, *self.action_space.shape or ())

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's `(actions, state)`. The history is in `state` alone.

        Pass each call's `state` to the next. Where it is None, or `episode_start` is set, an
        episode starts.
        """
        memory, (rows, single) = self.memory, self._read(obs)
        states = memory.start(rows)
        if state is not None:
            past, width = as_floats(state, "state"), memory.size + memory.action_size
            if past.shape != (len(rows), width):
                raise ValueError(
                    f"state has shape {past.shape}; expected {(len(rows), width)}. Pass the state "
                    "that the last call returned for the same envs, or None to start afresh."
                )
            starts = np.ravel(False if episode_start is None else episode_start).astype(np.bool_)
            if len(starts) not in (1, len(rows)):
                raise ValueError(f"episode_start has {len(starts)} flags; expected {len(rows)}")
            following = memory.advance(past[:, : memory.size], past[:, memory.size :], rows)
            states = np.where(starts[:, None], states, following)
        seen = memory.decode(states[0]) if single else memory.nested(states)
        options = None, episode_start, deterministic
        actions = self.inner.predict(seen, *options, action_masks=action_masks)[0]
        if memory.moves is not None:
            actions = self._shaped(memory.outer_actions(states, actions))[0 if single else ...]
        taken = np.reshape(actions, (len(rows), -1))
        if not memory.is_continuous:
            taken = memory.action_codec.indices(taken, "actions")
        return actions, np.column_stack([states, taken])

    def _outer_spaces(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space}

    def _memory_snapshot(self) -> Snapshot:
        return nested("memory", self.memory.snapshot()) | nested("inner", self.inner._snapshot())


def revived_parts(
    kind: type[Saveable], arguments: dict[str, Any], saved: SavedArrays, notes: Any
) -> tuple[Memory, Any]:
    """The memory and the inner agent or policy. `arguments` are the inner's, with outer spaces."""
    outer = arguments["observation_space"], arguments["action_space"]
    memory = Memory.restored(*outer, arguments.get("grid"), saved.within("memory"))
    inner = {"observation_space": memory.observation_space, "action_space": memory.action_space}
    return memory, kind._revive(arguments | inner, saved.within("inner"), notes)


class RememberingPolicy(Remembering, Exportable, kind="remembering-policy"):
    """What `greedy_policy()` returns for an agent with a memory.

    Call it once at each step, and call `reset` before each episode.

    Attributes:
        memory: What it remembers.
        inner: The memoryless policy inside.
    """

    def __init__(self, memory: Memory, inner: Any) -> None:
        self._adopt(memory, inner)
        self.notes = {}
        self.reset()

    def reset(self, action: Any = None) -> None:
        """Start an episode, as if the plant had been at rest.

        Args:
            action: Where the actuator stands. By default that is estimated from the observation.
        """
        self._action = None if action is None else self.memory.read_action(action)
        self._state: Floats | None = None

    def __call__(self, obs: Any, *, mask: Any = None) -> Any:
        """The action for this step. It takes its previous action to have been applied."""
        self._write_obs(obs)
        memory, row = self.memory, self._obs[None]
        if self._state is None:
            state = memory.start(row, self._action)
        else:
            state = memory.advance(self._state, self._action, row)
        seen = memory.decode(state[0])
        chosen = self.inner(seen) if mask is None else self.inner(seen, mask=mask)
        action = self._outer_action(state, chosen)
        self._state, self._action = state, memory.read_action(action, is_checked=True)
        return action

    def __repr__(self) -> str:
        return f"RememberingPolicy({self.memory})"

    def __reduce__(self) -> tuple[Any, ...]:
        own = {"notes": copy.copy(self.notes), "_state": self._state, "_action": self._action}
        return type(self), (self.memory, self.inner), own

    def _arguments(self) -> dict[str, Any]:
        if not isinstance(self.inner, Saveable):
            raise TypeError("a file cannot hold your agent's own policy: save the agent instead")
        return self.inner._arguments() | self._outer_spaces() | {"inner": self.inner.kind}

    def _snapshot(self) -> Snapshot:
        present = {"state": self._state, "action": self._action}
        held = {name: np.float64(value) for name, value in present.items() if value is not None}
        return self._memory_snapshot() | held

    @classmethod
    def _revive(
        cls, arguments: dict[str, Any], arrays: Mapping[str, Any] | SavedArrays, notes: Any
    ) -> Self:
        saved = arrays if isinstance(arrays, SavedArrays) else SavedArrays(arrays)
        arguments = dict(arguments)
        policy = cls(*revived_parts(cls.kinds[arguments.pop("inner")], arguments, saved, {}))
        policy._restore(saved)
        policy.notes = dict(notes)
        return policy

    def _restore(self, saved: SavedArrays) -> None:
        if "action" in saved or "state" in saved:
            self._action = saved.take("action", np.float64, (1, self.memory.action_size)).copy()
        if "state" in saved:
            self._state = saved.take("state", np.float64, (1, self.memory.size)).copy()
