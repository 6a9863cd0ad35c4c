"""A frozen greedy policy."""

from typing import Any

import numpy as np
from gymnasium import Space

from slstd_agents.agents.exportable import Exportable
from slstd_agents.models import Model
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.solution import Solution
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.spaces import ObservationCodec


class Policy(ActionValued, Exportable, kind="policy"):
    """What `agent.greedy_policy()` returns. Of equally good actions it takes the first."""

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], *, model: Model, grid: int
    ) -> None:
        self._start_building()
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_codec = ObservationCodec(observation_space)
        self.model, self.notes = model, {}
        self._number_actions(grid)
        rng = np.random.default_rng(0)
        function = model.bind(self.observation_codec, self.action_codec.n, rng)
        self._adopt(Solution(function, function.initial_theta))
        self._masks_seen, self._unlogged = False, []
        self._mark_built()

    @classmethod
    def of(cls, source: ActionValued) -> Policy:
        solution = source.solution()
        arguments = {
            "observation_space": source.observation_space,
            "action_space": source.action_space,
            "model": solution.function.model,
            "grid": source.action_codec.grid,
        }
        return cls._revive(arguments, _snapshot_of(source, solution), source.notes)

    def __call__(self, obs: Any, *, mask: Any = None) -> Any:
        """The best action, among those that `mask` allows, or else `obs["action_mask"]`."""
        self._write_obs(obs)
        allowed = self._allowed(mask)
        if self._unlogged:  # the compiled choice sees only θ
            best = self._choose_rows(self._obs[None], allowed[None], deterministic=True)
            return self.action_codec.action(int(best[0]))
        return self.action_codec.action(self._choose(self._obs, allowed, 0.0, 0.0))

    def solution(self) -> Solution:
        return self._solution

    def _adopt(self, solution: Solution) -> None:
        self._solution, self._choose = solution, solution.function.chooser(solution.theta)

    def _arguments(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "model": self.model,
            "grid": self.action_codec.grid,
        }

    def _snapshot(self) -> Snapshot:
        return _snapshot_of(self, self._solution)

    def _restore(self, saved: SavedArrays) -> None:
        self._adopt(Solution.restored(self._solution.function, saved))
        self._masks_seen = saved.flag("masks_seen")
        self._unlogged = saved.indices("unlogged", (None,), 0, self.action_codec.n - 1).tolist()


def _snapshot_of(source: ActionValued, solution: Solution) -> Snapshot:
    unlogged = np.array(source._unlogged, np.int64)
    return solution.snapshot() | {"masks_seen": source._masks_seen, "unlogged": unlogged}
