"""What an agent and a frozen policy both offer: action values, and greedy actions from them."""

from abc import abstractmethod
from typing import Any

import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.defaults.fitted_q import UNLOGGED_MARGIN
from slstd_agents.models.acting import Acting
from slstd_agents.models.solution import Solution
from slstd_agents.models.units import ValueUnits
from slstd_agents.spaces import ActionCodec
from slstd_agents.spaces.masks import MASK


class ActionValued(Acting):
    """Something with a value for each of a finite set of actions."""

    _masks_seen: bool  # whether it learned where some actions are forbidden
    _unlogged: list[int]  # the actions with no data, if θ itself cannot rank them last

    def _number_actions(self, grid: int | None) -> None:
        """Call this once the three attributes above are set."""
        self.action_codec = ActionCodec(self.action_space, grid)
        self._prepare_reading()
        self._all_actions = np.ones(self.action_codec.n)
        self.mask_columns = self._find_mask_columns()

    def _find_mask_columns(self) -> Integers | None:
        """For each action, the columns of `obs["action_mask"]` that must be set to allow it."""
        parts = [part for part in self.observation_codec.parts if part.path[:1] == (MASK,)]
        if not parts:
            return None
        columns = np.arange(parts[0].columns.start, parts[-1].columns.stop)
        if self.action_codec.mask_forms.is_concatenated(len(columns), len(parts) > 1):
            return columns[self.action_codec.mask_forms.entries()]
        return columns[:, None] if len(columns) == self.action_codec.n else None

    def _observed_masks(self, rows: Floats) -> Floats | None:
        if self.mask_columns is None:
            return None
        return self.action_codec.masks(rows[:, self.mask_columns].prod(axis=2), f"obs[{MASK!r}]")

    def _allowed(self, mask: Any) -> Floats:
        """The actions that `mask` allows, or else the observation that was just written."""
        if mask is not None:
            return self.action_codec.mask(mask, "mask")
        observed = None if self.mask_columns is None else self._observed_masks(self._obs[None])
        return self._all_actions if observed is None else observed[0]

    @abstractmethod
    def solution(self) -> Solution:
        """The model and its parameters. An agent's changes as it learns."""

    def _outputs(self, solution: Solution, rows: Floats) -> Floats:
        """The model's own values, with unlogged actions just below the others' mean."""
        outputs = solution.function.values(solution.theta, rows)
        if unlogged := self._unlogged:
            mean = np.delete(outputs, unlogged, axis=1).mean(axis=1, keepdims=True)
            outputs[:, unlogged] = mean - UNLOGGED_MARGIN
        return outputs

    def _values(self, rows: Floats) -> Floats:
        solution = self.solution()
        values = self._outputs(solution, rows)
        solution.units.convert(values, solution.bounds)
        return values

    @property
    def actions(self) -> np.ndarray:
        """The action that each column of `q_values` stands for."""
        return self.action_codec.table.copy()

    def q_values(self, obs: Any) -> Floats:
        """The value of each action in reward units, for one observation or a batch."""
        rows, single = self._read(obs)
        values = self._values(rows)
        return values[0] if single else values

    def features(self, obs: Any) -> Floats:
        """An observation or a batch as the model takes it: features, or a network's inputs."""
        rows, single = self._read(obs)
        features = self.solution().function.features(rows)
        return features[0] if single else features

    @property
    def theta(self) -> Floats:
        """A copy of the model's parameters. A linear model's are each action's weights in turn."""
        return self.solution().theta.copy()

    @property
    def units(self) -> ValueUnits:
        """How the model's own values turn into `q_values`."""
        return self.solution().units

    @property
    def return_bounds(self) -> tuple[float, float]:
        """The lowest and the highest possible return, within which `q_values` are held."""
        return self.solution().bounds

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's `(actions, state)`, for one observation or a batch.

        `action_masks` is read as sb3-contrib gives it, with the flags of each dimension of an
        action concatenated. A mask of another length has a flag for each action.
        """
        rows, single = self._read(obs)
        if action_masks is None:
            masks = self._observed_masks(rows)
            # SB3's own loops pass `episode_start`, and never a mask.
            if masks is None and self._masks_seen and episode_start is not None:
                raise ValueError(
                    "this agent learned with action masks, which Stable-Baselines3's "
                    "evaluate_policy and EvalCallback do not pass on. Use slstd_agents.evaluate, "
                    "or pass action_masks, as sb3-contrib's evaluate_policy and "
                    "MaskableEvalCallback do for an env with an action_masks() method."
                )
        else:
            codec = self.action_codec
            if single and (parts := codec.mask_forms.by_dimension(action_masks, concatenated=True)):
                action_masks = np.concatenate(parts)
            masks = codec.masks(np.atleast_2d(action_masks), "action_masks", concatenated=True)
            if len(masks) != len(rows):
                raise ValueError(f"action_masks has {len(masks)} rows; expected {len(rows)}")
        indices = self._choose_rows(rows, masks, deterministic)
        return self.action_codec.table.take(indices[0] if single else indices, axis=0), state

    def _greedy_actions(self, obs: Any, masks: Floats | None) -> np.ndarray:
        """For a batch, under checked masks with a flag for each action."""
        rows, _ = self._read(obs)
        masks = self._observed_masks(rows) if masks is None else masks
        return self.action_codec.table[self._choose_rows(rows, masks, deterministic=True)]

    def _choose_rows(self, rows: Floats, masks: Floats | None, deterministic: bool) -> np.ndarray:
        values = self._outputs(self.solution(), rows)
        if masks is not None:
            values[masks == 0] = -np.inf
        return values.argmax(axis=1)
