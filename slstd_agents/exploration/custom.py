"""Schedules and exploration rules that users pass to an agent."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from slstd_agents.arrays import Flags
from slstd_agents.settings import Component, setting


class Schedule(Component, ABC):
    """A value for `epsilon` that changes as the agent learns. Declare its fields with `setting`."""

    @abstractmethod
    def __call__(self, steps: int) -> float:
        """The value once the agent has seen `steps` transitions."""


class LinearDecay(Schedule):
    """Goes from `start` to `end` in a straight line over the first `steps` steps, and stays."""

    start: float = setting(1.0, "the first value", 0, 1)
    end: float = setting(0.05, "the last value", 0, 1)
    steps: int = setting(10_000, "steps from the one to the other", 1)

    def __call__(self, steps: int) -> float:
        progress = min(steps / self.steps, 1.0)
        return (1 - progress) * self.start + progress * self.end


class Exploration(Component, ABC):
    """A rule that takes the place of ε-greedy in `act`. Declare its fields with `setting`."""

    @abstractmethod
    def __call__(self, agent: Any, obs: Any, allowed: Flags, rng: np.random.Generator) -> int:
        """The action to take, as an index into `agent.actions`.

        Args:
            agent: The agent, with `q_values`, `q_std`, `epsilon` and `steps`.
            allowed: True for each action that the mask allows.
            rng: Draw from this alone, so that a seed settles the run and a saved run resumes.
        """
