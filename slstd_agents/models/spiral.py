"""The one-parameter model (52) on which TD diverges in the Tsitsiklis chain."""

import math
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import Images, SigmaPoints
from slstd_agents.models.model import Model, ValueFunction
from slstd_agents.models.scaling import Scaler
from slstd_agents.spaces import ObservationCodec

_Q = np.array([[1, 0.5, 1.5], [1.5, 1, 0.5], [0.5, 1.5, 1]])  # (51)
_START = np.array([10.0, -7.0, -3.0])
_PRIOR = 1e4  # the paper's, which the model's definition includes as it does θ₀
_GROWTH = 0.05
_FREQUENCY = math.sqrt(3) / 2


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
        compiled = CompiledSpiral(
            _START.copy(), _Q @ _START / _FREQUENCY, float(observations.low[0])
        )
        scaler = Scaler(observations, "none")
        function = ValueFunction(self, observations, actions, compiled, np.zeros(1), 2, scaler)
        function.prior = _PRIOR
        return function


@compiled_methods
class CompiledSpiral(NamedTuple):
    cosine_part: Floats
    sine_part: Floats
    first_state: float

    def encode(self, obs: Floats, features: Floats) -> None:
        state = int(obs[0] - self.first_state)
        features[0], features[1] = self.cosine_part[state], self.sine_part[state]

    def action_values(self, theta: Floats, features: Floats, out: Floats) -> None:
        out[0] = _spiral(theta[0], features[0], features[1])

    def gradient(self, theta: Floats, features: Floats, action: int, out: Floats) -> None:
        cosine_part = _GROWTH * features[0] + _FREQUENCY * features[1]
        sine_part = _GROWTH * features[1] - _FREQUENCY * features[0]
        out[0] = _spiral(theta[0], cosine_part, sine_part)

    def sigma_images(
        self, points: SigmaPoints, features: Floats, first: int, stop: int, images: Images
    ) -> None:
        theta, root, spread = points
        center = images.centers[0] = _spiral(theta[0], features[0], features[1])
        step = spread * root[0, 0]
        images.by_action[0, 0] = _spiral(theta[0] + step, features[0], features[1]) - center
        images.by_action[0, 1] = _spiral(theta[0] - step, features[0], features[1]) - center


@jitable
def _spiral(theta: float, cosine_part: float, sine_part: float) -> float:
    turn = _FREQUENCY * theta
    return math.exp(_GROWTH * theta) * (cosine_part * math.cos(turn) + sine_part * math.sin(turn))
