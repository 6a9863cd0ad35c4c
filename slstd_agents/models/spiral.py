"""The one-parameter model (52) on which TD diverges in the Tsitsiklis chain."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import compiled_methods, jitable
from slstd_agents.estimators.operators import Images
from slstd_agents.models.model import Model, ValueFunction
from slstd_agents.models.scaling import Scaler
from slstd_agents.spaces import ObservationCodec

_Q = np.array([[1, 0.5, 1.5], [1.5, 1, 0.5], [0.5, 1.5, 1]])  # (51)
_START = np.array([10.0, -7.0, -3.0])
_GROWTH = 0.05
_FREQUENCY = math.sqrt(3) / 2


@dataclass(frozen=True)
class Spiral(Model):
    """V(θ) = exp((Q + 0.05·I)θ)·V₀ on three states, from θ = 0.

    V₀ lies in the plane that Q rotates, which gives a closed form. A matrix exponential would
    be wrong past θ ≈ 10, where rounding excites Q's third eigenvalue.
    """

    def bind(
        self, observations: ObservationCodec, actions: int, rng: np.random.Generator
    ) -> ValueFunction:
        if observations.size != 1 or observations.states != 3 or actions != 1:
            raise ValueError(
                "Spiral gives the state values of a Discrete(3) chain; "
                f"got {observations.space} and {actions} actions"
            )
        form = SpiralForm(_START.copy(), _Q @ _START / _FREQUENCY, float(observations.low[0]))
        scaler = Scaler(observations, "none")
        return ValueFunction(self, observations, actions, form, np.zeros(1), 2, scaler)


@compiled_methods
class SpiralForm(NamedTuple):
    cosine_part: Floats
    sine_part: Floats
    first_state: float

    def encode(self, obs: Floats, inputs: Floats) -> None:
        state = int(obs[0] - self.first_state)
        inputs[0], inputs[1] = self.cosine_part[state], self.sine_part[state]

    def action_values(self, theta: Floats, inputs: Floats, out: Floats) -> None:
        out[0] = _spiral(theta[0], inputs[0], inputs[1])

    def gradient(self, theta: Floats, inputs: Floats, action: int, out: Floats) -> None:
        cosine_part = _GROWTH * inputs[0] + _FREQUENCY * inputs[1]
        sine_part = _GROWTH * inputs[1] - _FREQUENCY * inputs[0]
        out[0] = _spiral(theta[0], cosine_part, sine_part)

    def sigma_images(
        self,
        theta: Floats,
        root: Floats,
        spread: float,
        inputs: Floats,
        first: int,
        stop: int,
        images: Images,
    ) -> None:
        center = images.centers[0] = _spiral(theta[0], inputs[0], inputs[1])
        step = spread * root[0, 0]
        images.by_action[0, 0] = _spiral(theta[0] + step, inputs[0], inputs[1]) - center
        images.by_action[0, 1] = _spiral(theta[0] - step, inputs[0], inputs[1]) - center


@jitable
def _spiral(theta: float, cosine_part: float, sine_part: float) -> float:
    turn = _FREQUENCY * theta
    return math.exp(_GROWTH * theta) * (cosine_part * math.cos(turn) + sine_part * math.sin(turn))
