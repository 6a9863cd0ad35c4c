"""The one kind of function that the planner learns: a polynomial, plus two hidden layers.

Compiled code takes a batch with one column for each point, so that its inner loops vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import planner as tuned
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot

Singles = NDArray[np.float32]

FARTHEST = np.float32(50.0)  # deviations from the mean, at which an input is cut off
COLUMNS = 256  # points that are computed together
_HALF, _ONE = np.float32(0.5), np.float32(1.0)


class Network(NamedTuple):
    """Its features are the standardised inputs, their `pairs`' products, and the hidden units."""

    center: Singles
    gain: Singles
    pairs: Integers
    first: Singles  # units × inputs. With no units, it is a polynomial
    first_bias: Singles
    second: Singles
    second_bias: Singles
    readout: Singles  # outputs × features
    readout_bias: Singles
    low: Singles  # each output is held from here to `high`
    high: Singles
    training_head: Singles  # outputs × (inputs + units + 1), through which the units were trained

    def snapshot(self) -> Snapshot:
        return self._asdict()

    def restored(self, saved: SavedArrays) -> Network:
        """The saved network, which must have this one's shape."""
        twin = Network._make(array.copy() for array in self)
        saved.fill(twin.snapshot())
        return twin._replace(pairs=self.pairs)

    def __call__(self, inputs: Singles) -> Singles:
        """Outputs × points, from inputs × points."""
        out = np.empty((len(self.readout), inputs.shape[1]), np.float32)
        _evaluate_all(self, np.ascontiguousarray(inputs), new_scratch([self], COLUMNS), out)
        return out


def standardizing_gain(center: Floats, spread: Floats) -> Floats:
    """0 for an input that moves only by the rounding of single precision."""
    return 1 / np.where(spread > 1e-6 * np.abs(center) + 1e-25, spread, np.inf)


def new_network(
    inputs: int, outputs: int, units: int, rng: np.random.Generator, *, products: int = 0
) -> Network:
    """It gives zeros. With up to `products` inputs it has all their products, and else squares."""
    pairs = np.transpose(np.triu_indices(inputs))
    if inputs > products:
        leading = tuned.LEADING_PRODUCTS if products == tuned.REWARD_PRODUCTS else 0
        pairs = pairs[((pairs[:, 0] == pairs[:, 1]) | (pairs[:, 1] < leading)) & (products > 0)]
    arrays = {
        "center": np.zeros(inputs),
        "gain": np.ones(inputs),
        "first": rng.normal(0, 1.5 / math.sqrt(inputs), (units, inputs)),
        "first_bias": rng.normal(0, 1, units),
        "second": rng.normal(0, 1.4 / math.sqrt(units or 1), (units, units)),
        "second_bias": np.zeros(units),
        "readout": np.zeros((outputs, inputs + len(pairs) + units)),
        "readout_bias": np.zeros(outputs),
        "low": np.full(outputs, -1e30),
        "high": np.full(outputs, 1e30),
        "training_head": np.zeros((outputs, inputs + units + 1)),
    }
    singles = {name: array.astype(np.float32) for name, array in arrays.items()}
    return Network(pairs=np.ascontiguousarray(pairs, np.int64), **singles)


def unbounded(network: Network) -> Network:
    free = np.full_like(network.low, 1e30)
    return network._replace(low=-free, high=free)


def new_law(gains: Floats, bias: Floats) -> Network:
    """The affine function gains·x + bias."""
    outputs, inputs = gains.shape
    none, units = np.zeros(0, np.float32), np.zeros((0, 0), np.float32)
    # A gain this small on the inputs means that none is ever cut off.
    scale, bounds = 2.0**-40, np.full(outputs, 1e30, np.float32)
    return Network(
        center=np.zeros(inputs, np.float32),
        gain=np.full(inputs, scale, np.float32),
        pairs=np.zeros((0, 2), np.int64),
        first=np.zeros((0, inputs), np.float32),
        first_bias=none,
        second=units,
        second_bias=none,
        readout=np.ascontiguousarray(gains / scale, np.float32),
        readout_bias=bias.astype(np.float32),
        low=-bounds,
        high=bounds,
        training_head=np.zeros((outputs, inputs + 1), np.float32),
    )


class Scratch(NamedTuple):
    inputs: Singles
    features: Singles
    hidden: Singles
    outputs: Singles


def new_scratch(networks: list[Network], columns: int) -> Scratch:
    """Room for any of these."""
    sizes = [(len(n.center), n.readout.shape[1], len(n.first), len(n.readout)) for n in networks]
    return Scratch(*(np.zeros((rows, columns), np.float32) for rows in np.max(sizes, axis=0)))


@jitable
def evaluate(network: Network, inputs: Singles, scratch: Scratch) -> None:
    """Write to the first rows of `scratch.outputs`."""
    find_features(network, inputs, scratch)
    affine(network.readout, network.readout_bias, scratch.features, scratch.outputs)
    for j in range(len(network.readout)):
        row, low, high = scratch.outputs[j], network.low[j], network.high[j]
        for k in range(len(row)):
            row[k] = min(max(row[k], low), high)


@jitable
def find_features(network: Network, inputs: Singles, scratch: Scratch) -> None:
    features, count = scratch.features, len(network.center)
    for i in range(count):
        row, source, center, gain = features[i], inputs[i], network.center[i], network.gain[i]
        for k in range(len(row)):
            row[k] = min(max((source[k] - center) * gain, -FARTHEST), FARTHEST)
    for i in range(len(network.pairs)):
        row = features[count + i]
        left, right = features[network.pairs[i, 0]], features[network.pairs[i, 1]]
        for k in range(len(row)):
            row[k] = left[k] * right[k]
    _layer(network.first, network.first_bias, features, scratch.hidden)
    units = features[count + len(network.pairs) :]
    _layer(network.second, network.second_bias, scratch.hidden, units)


@jitable
def _layer(weights: Singles, bias: Singles, inputs: Singles, out: Singles) -> None:
    """Squareplus (Barron, 2021): a smooth rectifier that needs only a square root."""
    affine(weights, bias, inputs, out)
    for j in range(len(weights)):
        row = out[j]
        for k in range(len(row)):
            row[k] = _HALF * (row[k] + np.sqrt(row[k] * row[k] + _ONE))


@jitable
def affine(weights: Singles, bias: Singles, inputs: Singles, out: Singles) -> None:
    """In blocks of two outputs and four inputs, so that each load serves several products."""
    rows, width = weights.shape
    if out.shape[1] == 1:  # with one point, only a sum along the inputs vectorises
        for j in range(rows):
            total = bias[j]
            for i in range(width):
                total += weights[j, i] * inputs.flat[i]
            out[j, 0] = total
        return
    paired, blocked = rows - rows % 2, width - width % 4
    for j in range(rows):
        row, start = out[j], bias[j]
        for k in range(len(row)):
            row[k] = start
        for i in range(blocked if j < paired else 0, width):
            weight, source = weights[j, i], inputs[i]
            for k in range(len(row)):
                row[k] += weight * source[k]
    for j in range(0, paired, 2):
        upper, lower = out[j], out[j + 1]
        for i in range(0, blocked, 4):
            x0, x1, x2, x3 = inputs[i], inputs[i + 1], inputs[i + 2], inputs[i + 3]
            u0, u1, u2, u3 = _four(weights, j, i)
            l0, l1, l2, l3 = _four(weights, j + 1, i)
            for k in range(len(upper)):
                a, b, c, d = x0[k], x1[k], x2[k], x3[k]
                upper[k] += u0 * a + u1 * b + u2 * c + u3 * d
                lower[k] += l0 * a + l1 * b + l2 * c + l3 * d


@jitable
def _four(weights: Singles, j: int, i: int) -> tuple[float, float, float, float]:
    return weights[j, i], weights[j, i + 1], weights[j, i + 2], weights[j, i + 3]


@jitable
def copy_rows(source: Singles, target: Singles, first: int) -> None:
    """Into `target`, from its row `first` on."""
    for i in range(len(source)):
        row, place = source[i], target[first + i]
        for k in range(len(row)):
            place[k] = row[k]


@Kernel
def _evaluate_all(network: Network, inputs: Singles, scratch: Scratch, out: Singles) -> None:
    for start in range(0, out.shape[1], COLUMNS):
        count = min(COLUMNS, out.shape[1] - start)
        for i in range(len(inputs)):
            for k in range(count):
                scratch.inputs[i, k] = inputs[i, start + k]
        evaluate(network, scratch.inputs, scratch)
        for j in range(len(out)):
            for k in range(count):
                out[j, start + k] = scratch.outputs[j, k]


def features_of(network: Network, inputs: Singles) -> Floats:
    """Features × points, with a last row of ones."""
    scratch = new_scratch([network], COLUMNS)
    out = np.ones((len(scratch.features) + 1, inputs.shape[1]))
    for start in range(0, out.shape[1], COLUMNS):
        part = inputs[:, start : start + COLUMNS]
        scratch.inputs[:, : part.shape[1]] = part
        _find_features(network, scratch.inputs, scratch)
        out[:-1, start : start + COLUMNS] = scratch.features[:, : part.shape[1]]
    return out


_find_features = Kernel(find_features)
