"""What every built-in agent and frozen policy offers, whatever its actions."""

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import Space

from slstd_agents.arrays import Floats
from slstd_agents.persistence.saving import Saveable
from slstd_agents.spaces import ObservationCodec


class Acting(Saveable):
    """Something that turns observations into actions."""

    observation_space: Space[Any]
    action_space: Space[Any]
    observation_codec: ObservationCodec
    remembers = False  # whether its actions depend on the episode so far

    def _prepare_reading(self) -> None:
        """Call this once the three attributes above are set."""
        self._obs = np.zeros(self.observation_codec.size)
        self._obs_shape = self.observation_space.shape
        self._write_obs = self.observation_codec.writer(self._obs, "obs")

    def _read(self, obs: Any) -> tuple[Floats, bool]:
        """Rows for one observation or a batch, and whether it was one."""
        if type(obs) is np.ndarray and obs.shape == self._obs_shape:
            self._write_obs(obs)
            return self._obs[None], True
        return self.observation_codec.read(obs, "obs")

    def reset(self, action: Any = None) -> None:
        """Start an episode. Without a memory, this does nothing."""

    @abstractmethod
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
