"""Any policy, played in a model of a log against the disturbances that the log met."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents.arrays import Floats, Integers
from slstd_agents.defaults import logs as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.intake import read_transitions
from slstd_agents.experience.memory import Memory, in_stretches
from slstd_agents.experience.memory_choice import fitted_memory
from slstd_agents.learners.planning.learner import usable
from slstd_agents.learners.planning.logged_law import fit_logged_law
from slstd_agents.learners.planning.logged_task import (
    Explanation,
    LoggedTask,
    Player,
    Scenarios,
    modelled_rows,
)
from slstd_agents.learners.planning.units import Units
from slstd_agents.learners.planning.world import (
    Rollout,
    Stepper,
    new_rollout,
    new_world,
)
from slstd_agents.models.acting import Acting
from slstd_agents.rollout.policies import as_function
from slstd_agents.spaces import ControlCodec, ObservationCodec


def likely_limits(values: Floats) -> tuple[Floats, Floats]:
    """For each column, an end at which the values pile up, or else one well beyond them."""
    low, high = values.min(axis=0), values.max(axis=0)
    near, width = 1e-3 * (high - low), high - low
    is_low, is_high = (
        (np.abs(values - end) <= near).sum(axis=0) >= tuned.PILE for end in (low, high)
    )
    return low - width * ~is_low, high + width * ~is_high


def batch_chooser(policy: Any, memory: Memory, starts: Floats) -> Callable[[Floats], Any]:
    """Actions for rows of observations. Each row is an episode, from a state in `starts`."""
    codec, actions = memory.observation_codec, memory.action_codec
    knows_last = memory.is_continuous and memory.steps > 0
    is_ours, choosers, state = isinstance(policy, Acting), [], None
    if not is_ours:
        last = memory.last_actions(starts) if knows_last else [None] * len(starts)
        choosers = [started(policy, actions.space, action) for action in last]

    def choose(rows: Floats) -> Any:
        nonlocal state
        if is_ours and policy.remembers and knows_last and state is None:
            chosen, state = _taking_over(policy, memory, starts)
        elif is_ours:
            batch = rows.reshape(-1, *codec.space.shape or [codec.size])
            chosen, state = policy.predict(batch, state)
        else:
            pairs = zip(choosers, rows, strict=True)
            chosen = np.array([chooser(codec.decode(row)) for chooser, row in pairs])
        if not memory.is_continuous:
            return actions.indices(chosen, "the policy's action")
        chosen = np.reshape(chosen, (len(rows), -1)).astype(np.float64)
        if chosen.shape[1] != actions.size or np.isnan(chosen).any():
            raise ValueError(f"the policy gave {chosen[0]}; expected {actions.size} number(s)")
        return chosen.clip(actions.low, actions.high)

    return choose


def _taking_over(policy: Any, memory: Memory, starts: Floats) -> tuple[Floats, Floats]:
    """The first actions and `predict`'s state, for a policy that has watched the logged steps."""
    own, shared = policy.memory, slice(min(policy.memory.steps, memory.steps))
    states = own.start(starts[:, : own.observation_codec.size], memory.last_actions(starts))
    states[:, own.changes[shared]] = starts[:, memory.changes[shared]]
    states[:, own.past_actions[shared]] = starts[:, memory.past_actions[shared]]
    chosen = own.outer_actions(states, policy.inner.predict(own.nested(states))[0])
    return chosen, np.column_stack([states, chosen.reshape(len(states), -1)])


def started(policy: Any, space: spaces.Space[Any], last_action: Any) -> Callable[[Any], Any]:
    """A function for one episode, with its own copy of any state."""
    if hasattr(owner := getattr(policy, "__self__", policy), "reset"):
        if (own := copy.deepcopy(owner)) is owner:
            raise TypeError(
                "assess plays many episodes at once, each with a copy of the policy. Make a policy "
                "that has a state an object with __call__ and reset, and not a function."
            )
        policy = own if owner is policy else getattr(own, policy.__name__)
        first = next(iter(inspect.signature(own.reset).parameters.values()), None)
        is_told = (
            first and first.kind < first.KEYWORD_ONLY and first.name not in ("seed", "options")
        )
        position = [] if last_action is None else [np.reshape(last_action, space.shape or ())]
        own.reset(*position if is_told else [])
    if callable(policy) and getattr(policy, "__name__", "") != "predict":
        return policy
    choose = as_function(policy.predict if hasattr(policy, "predict") else policy, space)
    return lambda obs: choose(obs, None)


def _advancer(model: Explanation, rollout: Rollout) -> Callable[[int, Integers], None]:
    """Fills in a step of the rollout from its controls, and the disturbances of some rows."""
    stepper = Stepper(model.world, rollout.rewards.shape[1])

    def advance(step: int, rows: Integers) -> None:
        found = stepper(rollout.states[step], rollout.controls[step], model.disturbances[:, rows])
        rollout.states[step + 1], rollout.goes_on[step] = found.states[1], found.goes_on[0]
        rollout.rewards[step] = found.rewards[0] + model.met_errors(rows, found.goes_on[0])

    return advance


class Replay:
    """The model has as much memory as the log shows to matter, whatever the policy has."""

    def __init__(self, blank: Memory, log: Batch, gamma: float, rng: np.random.Generator) -> None:
        log = in_stretches(modelled_rows(log))
        memory = fitted_memory(blank, log)
        if memory.moves is not None:
            moves = np.diff(memory.actions_of(log), axis=0)[log.steps[1:] > 0]
            memory = memory.changed(memory.steps, likely_limits(np.abs(moves))[1], memory.rest)
        self.memory, codec = memory, ObservationCodec(memory.observation_space)
        self._codec = ControlCodec(memory.action_space) if memory.is_continuous else None
        actions = self._codec or memory.action_codec
        rows = usable(read_transitions(memory.remember(log), codec, actions), codec)
        if self._codec is None:
            rows = rows._replace(controls=np.eye(memory.action_codec.n)[rows.actions])
        self.units = Units(codec.size).extended(rows)
        data, is_discrete = self.units.experience(rows), self._codec is None
        start = new_world(codec.size, len(data.controls), is_discrete, rng)
        logged = fit_logged_law(data, is_discrete, rng)
        self.rows, self.task = rows, LoggedTask(rows, data, logged, start, gamma, rng)

    def player(self, policy: Any) -> Player:
        def play(model: Explanation, scenarios: Scenarios) -> Rollout:
            memory, units, codec = self.memory, self.units, self.memory.observation_codec
            states = self.rows.observations[scenarios.rows[0]]
            choose = batch_chooser(policy, memory, states)
            rollout = new_rollout(model.world, *scenarios.rows.shape)
            rollout.states[0], advance = units.states(states), _advancer(model, rollout)
            for step, rows in enumerate(scenarios.rows):
                inner = memory.inner_actions(states, choose(states[:, : codec.size]))
                if self._codec is None:
                    rollout.controls[step] = np.eye(memory.action_codec.n)[inner].T
                else:
                    inner = inner.clip(self._codec.low, self._codec.high)
                    rollout.controls[step] = self._codec.rows(inner, "action").T
                advance(step, rows)
                after = states + units.changes(np.diff(rollout.states[step : step + 2], axis=0)[0])
                seen = after[:, : codec.size]
                seen = np.where(codec.discrete, seen.round().clip(codec.low, codec.high), seen)
                states = memory.advance(states, memory.outer_actions(states, inner), seen)
                rollout.states[step + 1] = units.states(states)
            return rollout

        return play

    def logged_play(self, scenarios: Scenarios, rng: np.random.Generator) -> Rollout:
        """The log itself while it lasts, and then the logged law with its noise, in the model."""
        task, data = self.task, self.task.data
        rollout = new_rollout(task.fitted.world, *scenarios.rows.shape)
        advance = _advancer(task.fitted, rollout)
        noise = data.controls - task.logged.law(data.states).clip(-1, 1)
        rollout.states[0] = data.states[:, scenarios.rows[0]]
        for step, (rows, is_recorded) in enumerate(zip(*scenarios, strict=True)):
            if not is_recorded.all():
                usual = task.logged.law(rollout.states[step])
                if self._codec is None:
                    keys = np.log(usual.clip(1e-30)) + rng.gumbel(size=usual.shape)
                    rollout.controls[step] = np.eye(len(usual))[keys.argmax(axis=0)].T
                else:
                    rollout.controls[step] = (usual.clip(-1, 1) + noise[:, rows]).clip(-1, 1)
                advance(step, rows)
            kept = rows[is_recorded]
            rollout.controls[step][:, is_recorded] = data.controls[:, kept]
            rollout.states[step + 1][:, is_recorded] = data.next_states[:, kept]
            rollout.rewards[step, is_recorded] = data.rewards[kept]
            rollout.goes_on[step, is_recorded] = ~data.terminated[kept]
        return rollout

    def response(self, rollout: Rollout, episode: int) -> tuple[Floats, Floats]:
        """One episode's observations and actions in the user's units, as far as it likely lasts."""
        steps = 1 + np.count_nonzero(np.cumprod(rollout.goes_on[:-1, episode]) > 0.5)
        states = self.units.center + self.units.changes(rollout.states[:steps, :, episode].T)
        controls = rollout.controls[:steps, :, episode].astype(np.float64)
        if self._codec is None:
            actions = self.memory.action_codec.table[controls.argmax(axis=1)]
        else:
            actions = self.memory.outer_actions(states, self._codec.actions(controls))
        return states[:, : self.memory.observation_codec.size], actions.reshape(steps, -1)
