"""One value for each discrete state and action."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats, set_scaled
from slstd_agents.compiled.kernels import compiled_methods
from slstd_agents.models.model import Model, ValueFunction
from slstd_agents.models.scaling import Scaler
from slstd_agents.spaces import ObservationCodec


@dataclass(frozen=True)
class Table(Model):
    """The default where every part of the observation is discrete. θ is states × actions."""

    @staticmethod
    def suits(observations: ObservationCodec, actions: int) -> bool:
        states = observations.states
        return states is not None and states * actions <= limits.TABLE_ENTRIES

    def bind(
        self, observations: ObservationCodec, actions: int, rng: np.random.Generator
    ) -> ValueFunction:
        if observations.states is None:
            raise ValueError(f"a table needs discrete observations; got {observations.space}")
        size = observations.states * actions
        limits.require_within(
            "table entries (states × actions)",
            size,
            limits.TABLE_ENTRIES,
            "Describe the state by a few numbers in a Box, or pass your own features.",
        )
        strides = observations.states / np.cumprod(observations.levels)
        form, scaler = TableForm(observations.low.copy(), strides), Scaler(observations, "none")
        return ValueFunction(self, observations, actions, form, np.zeros(size), 1, scaler)


@compiled_methods
class TableForm(NamedTuple):
    """Its one input is the state's index. Tables have their own estimator, so no sigma points."""

    low: Floats
    strides: Floats

    def encode(self, obs: Floats, inputs: Floats) -> None:
        inputs[0] = 0.0
        for k in range(len(obs)):
            inputs[0] += (obs[k] - self.low[k]) * self.strides[k]

    def action_values(self, theta: Floats, inputs: Floats, out: Floats) -> None:
        set_scaled(out, 1.0, theta[int(inputs[0]) * len(out) :])
