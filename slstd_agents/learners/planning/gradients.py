"""Backpropagation through a `Network`, to its inputs and to its weights, and Adam."""

import math

import numpy as np

from slstd_agents.compiled.kernels import Kernel
from slstd_agents.learners.planning.network import (
    Network,
    Singles,
    evaluate,
    new_scratch,
    unbounded,
)

UNIT_WEIGHTS = ("first", "first_bias", "second", "second_bias")
_QUARTER = np.float32(0.25)
_evaluate = Kernel(evaluate)


class Tape:
    """A network's outputs and activations at some points."""

    def __init__(self, network: Network, columns: int) -> None:
        self.network, self._scratch = network, new_scratch([network], columns)
        self._evaluate = _evaluate.entry(network, self._scratch.inputs, self._scratch)
        self.inputs, self.features, self.hidden, self.outputs = self._scratch
        self.units = self.features[len(self.features) - len(self.hidden) :]
        self._slopes = np.empty((2, *self.hidden.shape), np.float32)

    @classmethod
    def at(cls, network: Network, inputs: Singles) -> Tape:
        tape = cls(network, inputs.shape[1])
        tape.inputs[:] = inputs
        tape.record()
        return tape

    def record(self) -> None:
        """Evaluate at `inputs`."""
        self._evaluate(self.network, self.inputs, self._scratch)
        _unit_slopes(self.hidden, self._slopes[0])
        _unit_slopes(self.units, self._slopes[1])

    def through_layers(self, on_units: Singles, part: slice) -> tuple[Singles, Singles]:
        """The slopes in the two layers' sums, from those in the last layer's units."""
        on_second = on_units * self._slopes[1, :, part]
        return (self.network.second.T @ on_second) * self._slopes[0, :, part], on_second

    def pull_back(self, on_outputs: Singles, part: slice = slice(None)) -> Singles:
        """The slopes in the inputs of these points, from those in their outputs."""
        network, outputs = self.network, self.outputs[:, part]
        is_free = (outputs > network.low[:, None]) & (outputs < network.high[:, None])
        on_features = np.dot(network.readout.T, on_outputs * is_free)
        on_units = on_features[len(on_features) - len(self.hidden) :]
        slopes = network.first.T @ self.through_layers(on_units, part)[0]
        _add_polynomial(network, self.features, part.start or 0, on_features, slopes)
        return slopes


@Kernel
def _add_polynomial(
    network: Network, features: Singles, start: int, on_features: Singles, slopes: Singles
) -> None:
    for pair in range(len(network.pairs)):
        source = on_features[len(slopes) + pair]
        for side in range(2):
            row, other = slopes[network.pairs[pair, side]], features[network.pairs[pair, 1 - side]]
            for k in range(len(row)):
                row[k] += source[k] * other[np.uint64(start + k)]
    for i in range(len(slopes)):
        for k in range(slopes.shape[1]):
            slopes[i, k] = (slopes[i, k] + on_features[i, k]) * network.gain[i]


@Kernel
def _unit_slopes(units: Singles, slopes: Singles) -> None:
    """That of squareplus follows from its output."""
    for j in range(len(units)):
        row, unit = slopes[j], units[j]
        for k in range(len(row)):
            squared = unit[k] * unit[k]
            row[k] = squared / (squared + _QUARTER)


class Adam:
    """Trains a copy of a network's units through its training head (Kingma and Ba, 2015).

    Attributes:
        network: The copy, without products, and with that head as its read-out.
    """

    def __init__(self, network: Network, columns: int, rate: float, steps: int) -> None:
        self._original, self._rate, self._steps, self._step = network, rate, steps, 0
        arrays = [getattr(network, name) for name in UNIT_WEIGHTS]
        arrays += [network.training_head[:, :-1], network.training_head[:, -1]]
        self._theta = np.concatenate([array.ravel() for array in arrays])
        self._gradient, self._mean, self._square = np.zeros((3, len(self._theta)), np.float32)
        cuts = np.cumsum([array.size for array in arrays])[:-1]
        weights, self._slopes = (
            [part.reshape(a.shape) for part, a in zip(np.split(flat, cuts), arrays, strict=True)]
            for flat in (self._theta, self._gradient)
        )
        names = (*UNIT_WEIGHTS, "readout", "readout_bias")
        self.network = unbounded(network)._replace(
            pairs=network.pairs[:0], **dict(zip(names, weights, strict=True))
        )
        self.tape = Tape(self.network, columns)

    def descend(self, on_outputs: Singles) -> None:
        """One step, given the loss's slopes in the outputs that `tape` has recorded."""
        tape, size = self.tape, len(self.network.center)
        on_units = np.dot(self.network.readout[:, size:].T, on_outputs)
        on_sums = *tape.through_layers(on_units, slice(None)), on_outputs
        layers = zip(on_sums, (tape.features[:size], tape.hidden, tape.features), strict=True)
        for layer, (on_sum, inputs) in enumerate(layers):
            np.dot(on_sum, inputs.T, out=self._slopes[2 * layer])
            on_sum.sum(axis=1, out=self._slopes[2 * layer + 1])
        self._step += 1
        # The rate rises while Adam learns its moments, and then falls to nearly nothing.
        rate = self._rate * min(self._step / 8, 1.0) * (1.05 - self._step / self._steps)
        _adam(self._theta, self._gradient, self._mean, self._square, rate, self._step)

    def trained(self) -> Network:
        """The original with the present units and head. Its read-out is yet to be fitted."""
        units = {name: getattr(self.network, name).copy() for name in UNIT_WEIGHTS}
        head = np.c_[self.network.readout, self.network.readout_bias]
        return self._original._replace(training_head=head, **units)


def with_head(network: Network, head: Singles) -> Network:
    """A network without products, read out through this training head."""
    readout, bias = head[:, :-1].copy(), head[:, -1].copy()
    return network._replace(training_head=head, readout=readout, readout_bias=bias)


@Kernel
def _adam(
    theta: Singles, gradient: Singles, mean: Singles, square: Singles, rate: float, step: int
) -> None:
    size = np.float32(rate * math.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    for i in range(len(theta)):
        slope = gradient[i] + np.float32(1e-12)  # which keeps slow subnormal numbers out
        mean[i] += np.float32(0.1) * (slope - mean[i])
        square[i] += np.float32(0.01) * (slope * slope - square[i])
        theta[i] -= size * mean[i] / (np.sqrt(square[i]) + np.float32(1e-4))
