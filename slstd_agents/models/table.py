"""One value for each discrete state and action."""

from typing import NamedTuple

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import fill, set_scaled
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.defaults import Family
from slstd_agents.estimators.interfaces import Images, SigmaPoints
from slstd_agents.models.model import Model, ValueFunction
from slstd_agents.models.scaling import Scaler
from slstd_agents.spaces import ObservationCodec


class Table(Model):
    """One value for each state and action: the default where the observation is all discrete."""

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
        compiled = CompiledTable(observations.low.copy(), strides, actions)
        scaler = Scaler(observations, "none")
        function = ValueFunction(self, observations, actions, compiled, np.zeros(size), 1, scaler)
        function.family = Family.TABLE
        return function


@compiled_methods
class CompiledTable(NamedTuple):
    """A linear model with an indicator for each entry. Its one input is the state's index."""

    low: Floats
    strides: Floats
    actions: int

    def encode(self, obs: Floats, features: Floats) -> None:
        features[0] = 0.0
        for k in range(len(obs)):
            features[0] += (obs[k] - self.low[k]) * self.strides[k]

    def action_values(self, theta: Floats, features: Floats, out: Floats) -> None:
        set_scaled(out, 1.0, theta[int(features[0]) * len(out) :])

    def gradient(self, theta: Floats, features: Floats, action: int, out: Floats) -> None:
        fill(out, 0.0)
        out[int(features[0]) * self.actions + action] = 1.0

    def sigma_images(
        self, points: SigmaPoints, features: Floats, first: int, stop: int, images: Images
    ) -> None:
        theta, root, spread = points
        for action in range(first, stop):
            entry, image = int(features[0]) * self.actions + action, images.by_action[action]
            images.centers[action] = theta[entry]
            for j in range(len(theta)):
                image[j] = spread * root[j, entry]
                image[len(theta) + j] = -image[j]
