"""Multilayer perceptrons with tanh units."""

import itertools
from numbers import Integral
from typing import Any

import numpy as np

from slstd_agents import limits
from slstd_agents.defaults import Family
from slstd_agents.models.compiled_network import CompiledNetwork
from slstd_agents.models.model import Model, ValueFunction
from slstd_agents.models.scaling import Scaler
from slstd_agents.settings import checked, setting
from slstd_agents.spaces import ObservationCodec


class MLP(Model):
    """A tanh network with `hidden` units in each hidden layer, and one output for each action.

    With `action_input` it has one output, and the action is an input, as in the paper's 3-3-1.
    """

    hidden: Any = (16,)
    action_input: bool = setting(False, "feed the action as an input")
    action_scale: float = setting(1.0, "actions are fed evenly spaced in ± this", positive=True)
    standardize: bool = setting(True, "scale the observation by the data's moments")
    tanh_output: bool = setting(False, "squash the output too")
    hidden_scale: float = setting(1.5, "hidden weights start uniform in ± this")
    output_scale: float = setting(0.0, "output weights start uniform in ± this")

    def __post_init__(self) -> None:
        super().__post_init__()
        layers: Any = (self.hidden,) if isinstance(self.hidden, Integral) else self.hidden
        if not isinstance(layers, tuple | list) or not layers:
            raise TypeError(f"hidden must list the layers' widths, as (16,); got {self.hidden!r}")
        widths = tuple(checked("a hidden layer's width", width, int, 1) for width in layers)
        object.__setattr__(self, "hidden", widths)

    def bind(
        self, observations: ObservationCodec, actions: int, rng: np.random.Generator
    ) -> ValueFunction:
        scaler = Scaler(observations, "standard" if self.standardize else "raw")
        widths = [
            scaler.size + self.action_input,
            *self.hidden,
            1 if self.action_input else actions,
        ]
        counts = [(fan_in + 1) * units for fan_in, units in itertools.pairwise(widths)]
        size = sum(counts)
        limits.require_within(
            "network parameters",
            size,
            limits.SECOND_ORDER_PARAMETERS,
            "Use fewer hidden units, or a deep-RL library such as Stable-Baselines3.",
        )
        # Standardised inputs have a total variance of 1; deeper layers get the same by scaling.
        scales = [self.hidden_scale / np.sqrt(width) for width in (1, *self.hidden[:-1])]
        theta = rng.uniform(-1, 1, size) * np.repeat([*scales, self.output_scale], counts)
        codes = np.linspace(-self.action_scale, self.action_scale, actions * self.action_input)
        compiled = CompiledNetwork(
            scaling=scaler.map,
            widths=np.array(widths, dtype=np.int64),
            action_codes=codes,
            tanh_output=self.tanh_output,
            activity=np.zeros((len(widths), max(widths))),
            errors=np.zeros((len(widths), max(widths))),
            sigma_activity=np.zeros((2, max(widths[1:]), 2 * size)),
            column=np.zeros(size),
        )
        function = ValueFunction(self, observations, actions, compiled, theta, scaler.size, scaler)
        function.family = Family.SQUASHED_NETWORK if self.tanh_output else Family.NETWORK
        if not self.tanh_output:
            function.head_rows, function.head_width = widths[-1], widths[-2] + 1
        return function
