"""The frozen greedy policy of a `Planner`."""

from typing import Any

import numpy as np
from gymnasium import Space

from slstd_agents.agents.exportable import Exportable
from slstd_agents.arrays import Floats
from slstd_agents.learners.planning.search import Controller, Plan
from slstd_agents.learners.planning.solving import unsolved
from slstd_agents.models.acting import Acting
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.spaces import ActionCodec, ControlCodec, ObservationCodec, is_continuous
from slstd_agents.spaces.controls import refuse_mask


class PlannedActions:
    """Turns a plan's outputs into actions: continuous controls, or scores of discrete actions."""

    def __init__(self, space: Space[Any]) -> None:
        self.codec = ControlCodec(space) if is_continuous(space) else ActionCodec(space)
        self.is_discrete = isinstance(self.codec, ActionCodec)
        self.size = self.codec.n if isinstance(self.codec, ActionCodec) else self.codec.size

    def action(self, outputs: Floats) -> Any:
        if isinstance(self.codec, ActionCodec):
            return self.codec.action(int(outputs.argmax()))
        return self.codec.actions(outputs)


class PlannedPolicy(Acting, Exportable, kind="planned-policy"):
    """What `Planner.greedy_policy()` returns. An observation always gets the same action.

    Attributes:
        reading_range: The lowest and the highest training reading of each column.
    """

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_codec, self.notes = ObservationCodec(observation_space), {}
        self._prepare_reading()
        self.outputs = PlannedActions(action_space)

    def _adopt(self, plan: Plan, reading_range: tuple[Floats, Floats]) -> None:
        self.plan, self.reading_range, self._controller = plan, reading_range, Controller(plan)

    @property
    def is_law(self) -> bool:
        """Whether it is an affine law, with no search."""
        return not len(self.plan.actor.first)

    def __call__(self, obs: Any, *, mask: Any = None) -> Any:
        """The greedy action. It has not learned under masks, so it takes none."""
        self._refuse_mask(mask, "mask")
        self._write_obs(obs)
        return self.outputs.action(self._controller(self._obs))

    def _refuse_mask(self, mask: Any, name: str) -> None:
        if not self.outputs.is_discrete:
            refuse_mask(mask, name)
        elif mask is not None and not np.all(mask):
            raise ValueError(f"this policy was planned without masks, so it cannot heed {name}")

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        self._refuse_mask(action_masks, "action_masks")
        rows, single = self._read(obs)
        outputs, codec = np.empty((len(rows), self.outputs.size)), self.outputs.codec
        for row, out in zip(rows, outputs, strict=True):
            out[:] = self._controller(row)
        is_discrete = isinstance(codec, ActionCodec)
        actions = codec.table[outputs.argmax(axis=1)] if is_discrete else codec.actions(outputs)  # type: ignore[union-attr]
        return actions[0] if single else actions, state

    def _arguments(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space}

    def _snapshot(self) -> Snapshot:
        plan = self.plan
        arrays = {"center": plan.center, "gain": plan.gain, "gamma": plan.gamma}
        arrays |= {"margin": plan.margin, "is_law": self.is_law}
        arrays |= {"offsets": plan.offsets, "reading_range": np.array(self.reading_range)}
        for name in ("actor", "world", "critic") if len(plan.offsets) else ("actor",):
            arrays |= nested(name, getattr(plan, name).snapshot())
        return arrays

    def _restore(self, saved: SavedArrays) -> None:
        sensors, outputs = self.observation_codec.size, self.outputs
        blank = unsolved(sensors, outputs.size, outputs.is_discrete, np.random.default_rng(0))
        offsets = saved.take("offsets", np.float32, (None, outputs.size, None)).copy()
        if not offsets.shape[2]:
            raise ValueError("its search has no candidates")
        world, critic = blank.world, blank.critic
        if len(offsets):
            world, critic = (
                world.restored(saved.within("world")),
                critic.restored(saved.within("critic")),
            )
        actor = (blank.law if saved.flag("is_law") else blank.actor).restored(saved.within("actor"))
        center, gain = (
            saved.take(name, np.float64, (sensors,)).copy() for name in ("center", "gain")
        )
        lowest, highest = saved.take("reading_range", np.float64, (2, sensors)).copy()
        plan = Plan(
            center,
            gain,
            actor,
            offsets,
            world,
            critic,
            saved.number("gamma", 0, 1),
            saved.number("margin", 0),
        )
        self._adopt(plan, (lowest, highest))
