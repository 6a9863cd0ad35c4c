"""A tanh network of any depth, in compiled code.

θ holds the layers in order; a layer holds each unit's weights followed by its bias.
"""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.arithmetic import add_scaled, dot, fill, set_scaled, tanh
from slstd_agents.compiled.kernels import inlined, jitable
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import Images, SigmaPoints
from slstd_agents.models.scaling import InputMap, scale_inputs


@compiled_methods
class CompiledNetwork(NamedTuple):
    scaling: InputMap
    widths: Integers  # of the input and of each layer
    action_codes: Floats  # the last input, for each action; empty if each has its own output
    tanh_output: bool
    activity: Floats  # layers × units, at θ
    errors: Floats  # the same shape, for backpropagation
    sigma_activity: Floats  # two layers × units × sigma points
    column: Floats

    def encode(self, obs: Floats, features: Floats) -> None:
        scale_inputs(self.scaling, obs, features)

    def action_values(self, theta: Floats, features: Floats, out: Floats) -> None:
        outputs = self.activity[len(self.widths) - 1]
        if len(self.action_codes):
            for action in range(len(out)):
                _forward(self, theta, features, action)
                out[action] = outputs[0]
        else:
            _forward(self, theta, features, len(self.action_codes))
            set_scaled(out, 1.0, outputs)

    def gradient(self, theta: Floats, features: Floats, action: int, out: Floats) -> None:
        _forward(self, theta, features, action)
        depth, end = len(self.widths) - 1, len(theta)
        fill(self.errors[depth], 0.0)
        self.errors[depth, 0 if len(self.action_codes) else action] = 1.0
        for layer in range(depth, 0, -1):
            fan_in = self.widths[layer - 1]
            below = self.errors[layer - 1, :fan_in]
            fill(below, 0.0)
            for unit in range(self.widths[layer] - 1, -1, -1):
                error = self.errors[layer, unit]
                if layer < depth or self.tanh_output:
                    error *= 1.0 - self.activity[layer, unit] * self.activity[layer, unit]
                end -= fan_in + 1
                set_scaled(out[end : end + fan_in], error, self.activity[layer - 1])
                out[end + fan_in] = error
                add_scaled(below, error, theta[end:])

    def sigma_images(
        self, points: SigmaPoints, features: Floats, first: int, stop: int, images: Images
    ) -> None:
        theta, root, spread = points
        depth = len(self.widths) - 1
        for action in range(first, stop):
            output = 0 if len(self.action_codes) else action
            if action == first or len(self.action_codes):
                _forward(self, theta, features, action)
                _forward_sigma(self, theta, root, spread, output, stop)
            center, image = self.activity[depth, output], images.by_action[action]
            outputs = self.sigma_activity[depth % 2, output]
            images.centers[action] = center
            for j in range(len(image)):
                image[j] = outputs[j] - center


@jitable
def _apply_tanh(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = tanh(values[i])


@inlined
def _forward(net: CompiledNetwork, theta: Floats, features: Floats, action: int) -> None:
    set_scaled(net.activity[0, : len(features)], 1.0, features)
    if len(net.action_codes):
        net.activity[0, len(features)] = net.action_codes[action]
    start = 0
    for layer in range(1, len(net.widths)):
        below = net.activity[layer - 1, : net.widths[layer - 1]]
        units = net.activity[layer, : net.widths[layer]]
        for unit in range(len(units)):
            units[unit] = dot(below, theta[start:]) + theta[start + len(below)]
            start += len(below) + 1
        if layer < len(net.widths) - 1 or net.tanh_output:
            _apply_tanh(units)


@jitable
def _forward_sigma(
    net: CompiledNetwork, theta: Floats, root: Floats, spread: float, first: int, stop: int
) -> None:
    """Outputs `first` to `stop` − 1 at all 2p sigma points, laid along the inner axis.

    `_forward` comes first. The factor is triangular: point j moves no parameter before the j-th,
    so it leaves every earlier unit as it is at θ.
    """
    size, moved = len(theta), 0
    for layer in range(1, len(net.widths)):
        fan_in = net.widths[layer - 1]
        for unit in range(net.widths[layer]):
            index, moved = moved, moved + fan_in + 1
            if layer == len(net.widths) - 1 and not first <= unit < stop:
                continue
            totals = net.sigma_activity[layer % 2, unit]
            plus, minus, column = totals[:moved], totals[size : size + moved], net.column[:moved]
            fill(totals, net.activity[layer, unit])
            if layer == 1:
                # The inputs are the same at every point, so the sums move linearly.
                features = net.activity[0, :fan_in]
                center = dot(features, theta[index:]) + theta[moved - 1]
                for j in range(moved):
                    change = spread * (dot(features, root[j, index:]) + root[j, moved - 1])
                    plus[j], minus[j] = center + change, center - change
            else:
                for j in range(moved):
                    change = spread * root[j, moved - 1]
                    plus[j], minus[j] = theta[moved - 1] + change, theta[moved - 1] - change
                for source in range(fan_in):
                    for j in range(moved):
                        column[j] = spread * root[j, index + source]
                    below = net.sigma_activity[(layer - 1) % 2, source]
                    _add_weighted(plus, theta[index + source], 1.0, column, below)
                    _add_weighted(minus, theta[index + source], -1.0, column, below[size:])
            if layer < len(net.widths) - 1 or net.tanh_output:
                _apply_tanh(plus)
                _apply_tanh(minus)


@jitable
def _add_weighted(totals: Floats, weight: float, sign: float, moves: Floats, below: Floats) -> None:
    for j in range(len(totals)):
        totals[j] += (weight + sign * moves[j]) * below[j]
