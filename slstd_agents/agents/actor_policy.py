"""An actor's deterministic actions, and the frozen policy that takes them."""

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import Space

from slstd_agents.agents.exportable import Exportable
from slstd_agents.arrays import Floats
from slstd_agents.models import Model, moments
from slstd_agents.models.acting import Acting
from slstd_agents.models.model import ValueFunction, require_model
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.spaces import ControlCodec, ObservationCodec
from slstd_agents.spaces.controls import refuse_mask


def clipped(outputs: Floats) -> Floats:
    return np.minimum(np.maximum(outputs, -1.0), 1.0)  # np.clip takes twice as long


class Actor(Acting):
    """Something whose controls are a model's outputs, one for each actuator, clipped to ±1."""

    control_codec: ControlCodec
    function: ValueFunction

    @property
    @abstractmethod
    def theta(self) -> Floats:
        """A copy of the greedy policy's parameters: each actuator's weights in turn."""

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's `(actions, state)`, for one observation or a batch."""
        refuse_mask(action_masks, "action_masks")
        rows, single = self._read(obs)
        controls = self._greedy_controls(rows) if deterministic else self._exploring_controls(rows)
        return self.control_codec.actions(controls[0] if single else controls), state

    def _greedy_controls(self, rows: Floats) -> Floats:
        return clipped(self.function.values(self.theta, rows))

    def _exploring_controls(self, rows: Floats) -> Floats:
        return self._greedy_controls(rows)


class ActorPolicy(Actor, Exportable, kind="actor-policy"):
    """What `ActorCritic.greedy_policy()` returns: the actor, frozen and with no noise.

    Attributes:
        function: The model, with one output for each actuator.
        control_codec: Turns those outputs, clipped to ±1, into an action.
    """

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], *, model: Model
    ) -> None:
        self._start_building()
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_codec = ObservationCodec(observation_space)
        self.control_codec = ControlCodec(action_space)
        self.model, self.notes = require_model(model), {}
        self._prepare_reading()
        rng = np.random.default_rng(0)
        self.function = model.bind(self.observation_codec, self.control_codec.size, rng)
        self._theta = self.function.initial_theta.copy()
        self._outputs = self.function.evaluator(self._theta, self._obs)
        self._mark_built()

    @classmethod
    def of(cls, source: Actor) -> ActorPolicy:
        """A frozen copy of the present actor of `source`."""
        return cls._revive(_arguments_of(source), _snapshot_of(source), source.notes)

    def __call__(self, obs: Any, *, mask: Any = None) -> Any:
        """The action for one observation."""
        refuse_mask(mask, "mask")
        self._write_obs(obs)
        return self.control_codec.actions(clipped(self._outputs()))

    @property
    def theta(self) -> Floats:
        """A copy of the parameters: each actuator's weights in turn."""
        return self._theta.copy()

    @property
    def reading_range(self) -> tuple[Floats, Floats]:
        """The lowest and the highest usual reading of each column in training."""
        seen = moments.summarize(self.function.scaler.moments.copy())
        return seen.lowest, seen.highest

    def _arguments(self) -> dict[str, Any]:
        return _arguments_of(self)

    def _snapshot(self) -> Snapshot:
        return _snapshot_of(self)

    def _restore(self, saved: SavedArrays) -> None:
        self.function.restore(saved.within("model"))
        saved.fill({"theta": self._theta})


def _arguments_of(actor: Actor) -> dict[str, Any]:
    return {
        "observation_space": actor.observation_space,
        "action_space": actor.action_space,
        "model": actor.function.model,
    }


def _snapshot_of(actor: Actor) -> Snapshot:
    return {"theta": actor.theta, **nested("model", actor.function.snapshot())}
