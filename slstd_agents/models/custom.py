"""A user's own model, as a plain Python function with no derivative."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, set_scaled
from slstd_agents.compiled.callbacks import Callback, call_back
from slstd_agents.compiled.kernels import jitable
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import Images, SigmaPoints
from slstd_agents.models.model import Model, ValueFunction, checked_output
from slstd_agents.models.scaling import Scaler
from slstd_agents.spaces import ObservationCodec
from slstd_agents.spaces.numbers import as_floats

_OUTPUT = "the custom model's output"
# Balances rounding against curvature in a central difference.
_RELATIVE_STEP = 6e-6


class Custom(Model):
    """`function(theta, obs)` gives one value per action, in reward units; θ starts at `theta`."""

    function: Callable[[Floats, Any], Any]
    theta: Any

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be callable; got {self.function!r}")
        theta = as_floats(self.theta, "theta").copy()
        if not theta.size:
            raise ValueError("theta must hold at least one parameter")
        limits.require_within(
            "parameters of a custom model", theta.size, limits.SECOND_ORDER_PARAMETERS, "Use fewer."
        )
        object.__setattr__(self, "theta", theta)

    def bind(
        self, observations: ObservationCodec, actions: int, rng: np.random.Generator
    ) -> ValueFunction:
        function, size = self.function, self.theta.size
        argument = np.zeros(observations.size)
        points, results = np.zeros((2 * size + 1, size)), np.zeros((2 * size + 1, actions))
        shaped = points.reshape(-1, *self.theta.shape)

        def evaluate(count: int) -> None:
            decode = observations.decode
            # Each call gets its own observation and is copied out at once, since a function may
            # change its argument or reuse its result.
            outputs = [np.array(function(theta, decode(argument))) for theta in shaped[:count]]
            results[:count] = checked_output(outputs, (count, actions), _OUTPUT)

        callback = Callback(evaluate)
        compiled = CompiledCustom(callback.address, argument, points, results)
        theta, scaler = self.theta.flatten(), Scaler(observations, "none")
        return ValueFunction(
            self, observations, actions, compiled, theta, observations.size, scaler, callback
        )


@compiled_methods
class CompiledCustom(NamedTuple):
    address: int
    argument: Floats
    thetas: Floats  # θ, then the + points, then the − points
    results: Floats

    def encode(self, obs: Floats, features: Floats) -> None:
        set_scaled(features, 1.0, obs)

    def action_values(self, theta: Floats, features: Floats, out: Floats) -> None:
        set_scaled(self.thetas[0], 1.0, theta)
        set_scaled(self.argument, 1.0, features)
        call_back(self.address, 1, self.results)
        set_scaled(out, 1.0, self.results[0])

    def gradient(self, theta: Floats, features: Floats, action: int, out: Floats) -> None:
        size = len(theta)
        _start_points(self, theta, features)
        for j in range(size):
            out[j] = _RELATIVE_STEP * max(abs(theta[j]), 1.0)
            self.thetas[1 + j, j] += out[j]
            self.thetas[1 + size + j, j] -= out[j]
        call_back(self.address, len(self.thetas), self.results)
        for j in range(size):
            rise = self.results[1 + j, action] - self.results[1 + size + j, action]
            out[j] = rise / (2.0 * out[j])

    def sigma_images(
        self, points: SigmaPoints, features: Floats, first: int, stop: int, images: Images
    ) -> None:
        theta, root, spread = points
        size = len(theta)
        _start_points(self, theta, features)
        for j in range(size):
            add_scaled(self.thetas[1 + j], spread, root[j])
            add_scaled(self.thetas[1 + size + j], -spread, root[j])
        call_back(self.address, len(self.thetas), self.results)
        for action in range(first, stop):
            images.centers[action] = self.results[0, action]
            for j in range(2 * size):
                images.by_action[action, j] = self.results[1 + j, action] - self.results[0, action]


@jitable
def _start_points(compiled: CompiledCustom, theta: Floats, features: Floats) -> None:
    set_scaled(compiled.argument, 1.0, features)
    for row in range(len(compiled.thetas)):
        set_scaled(compiled.thetas[row], 1.0, theta)
