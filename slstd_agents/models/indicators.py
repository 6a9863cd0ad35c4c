"""A table as a linear model with one indicator for each entry, for estimators that need slopes."""

from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats, fill
from slstd_agents.compiled.kernels import compiled_methods
from slstd_agents.estimators.operators import Images
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.table import TableForm


@compiled_methods
class IndicatorForm(NamedTuple):
    table: TableForm
    actions: int

    def encode(self, obs: Floats, inputs: Floats) -> None:
        self.table.encode(obs, inputs)

    def action_values(self, theta: Floats, inputs: Floats, out: Floats) -> None:
        self.table.action_values(theta, inputs, out)

    def gradient(self, theta: Floats, inputs: Floats, action: int, out: Floats) -> None:
        fill(out, 0.0)
        out[int(inputs[0]) * self.actions + action] = 1.0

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
        for action in range(first, stop):
            entry, image = int(inputs[0]) * self.actions + action, images.by_action[action]
            images.centers[action] = theta[entry]
            for j in range(len(theta)):
                image[j] = spread * root[j, entry]
                image[len(theta) + j] = -image[j]


def as_indicators(table: ValueFunction) -> ValueFunction:
    """A bound `Table`, with the same θ and values, that offers all that a linear model does."""
    form = IndicatorForm(table.form, table.actions)
    theta = np.zeros(table.size)
    function = ValueFunction(
        table.model, table.observations, table.actions, form, theta, 1, table.scaler
    )
    function.linear = True
    return function
