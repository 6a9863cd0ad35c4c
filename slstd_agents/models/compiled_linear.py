"""A linear model in compiled code: Q(s, a) = θ[a]·φ(s)."""

import math
from enum import IntEnum
from typing import NamedTuple

from slstd_agents.arrays import Floats
from slstd_agents.compiled.arithmetic import add_scaled, bounded_exp, cos, dot, fill, set_scaled
from slstd_agents.compiled.callbacks import call_back
from slstd_agents.compiled.kernels import inlined, jitable
from slstd_agents.compiled.records import compiled_methods
from slstd_agents.estimators.interfaces import Images, SigmaPoints
from slstd_agents.models.scaling import InputMap, scale_inputs


class Shape(IntEnum):
    """What a basis does with the scaled inputs z and a column w of its matrix."""

    PROJECTION = 0  # w·z + phase
    COSINE = 1  # cos(w·z + phase)
    GAUSSIAN = 2  # exp(−r²/2), with r = ‖z − w‖ / length_scale
    MATERN = 3  # (1 + √3·r)·exp(−√3·r)
    TILES = 4  # 1 in the tile that holds z + w, in each tiling
    PYTHON = 5  # a user's function of the observation


@compiled_methods
class CompiledLinear(NamedTuple):
    """φ is `size` features of one shape, then 1 if `constant`, then `linear_gain`·z if any."""

    shape: int
    size: int
    scaling: InputMap
    matrix: Floats  # inputs × features, or inputs × tilings
    phases: Floats
    amplitude: float
    length_scale: float
    tiles: int  # along each input
    constant: bool
    linear_gain: float
    scaled: Floats
    address: int
    argument: Floats
    results: Floats

    def encode(self, obs: Floats, features: Floats) -> None:
        scale_inputs(self.scaling, obs, self.scaled)
        shaped = features[: self.size]
        if self.shape == Shape.PYTHON.value:
            set_scaled(self.argument, 1.0, obs)
            call_back(self.address, 1, self.results)
            set_scaled(shaped, 1.0, self.results[0])
        elif self.shape == Shape.TILES.value:
            _tiles(self.matrix, self.tiles, self.amplitude, self.scaled, shaped)
        elif self.shape >= Shape.GAUSSIAN.value:
            radial_features(self.matrix, self.shape, self.length_scale, self.scaled, shaped)
        else:
            _project(self.matrix, self.phases, self.scaled, shaped)
            if self.shape == Shape.COSINE.value:
                for i in range(len(shaped)):
                    shaped[i] = self.amplitude * cos(shaped[i])
        if self.constant:
            features[self.size] = 1.0
        if self.linear_gain:
            set_scaled(features[self.size + self.constant :], self.linear_gain, self.scaled)

    def action_values(self, theta: Floats, features: Floats, out: Floats) -> None:
        for action in range(len(out)):
            out[action] = dot(features, theta[action * len(features) :])

    def gradient(self, theta: Floats, features: Floats, action: int, out: Floats) -> None:
        fill(out, 0.0)
        start = action * len(features)
        set_scaled(out[start : start + len(features)], 1.0, features)

    def sigma_images(
        self, points: SigmaPoints, features: Floats, first: int, stop: int, images: Images
    ) -> None:
        theta, root, spread = points
        size = len(theta)
        for action in range(first, stop):
            start, end = action * len(features), (action + 1) * len(features)
            images.centers[action] = dot(features, theta[start:])
            plus, minus = images.by_action[action, :size], images.by_action[action, size:]
            for j in range(end):
                zeros = max(j - start, 0)  # below the factor's diagonal
                plus[j] = spread * dot(features[zeros:], root[j, start + zeros :])
            fill(plus[end:], 0.0)
            set_scaled(minus, -1.0, plus)


@jitable
def _project(matrix: Floats, phases: Floats, scaled: Floats, out: Floats) -> None:
    set_scaled(out, 1.0, phases)
    for k in range(len(scaled)):
        if scaled[k]:
            add_scaled(out, scaled[k], matrix[k])


@inlined
def radial_features(
    centers: Floats, shape: int, length_scale: float, scaled: Floats, out: Floats
) -> None:
    fill(out, 0.0)
    for k in range(len(scaled)):
        value, along = scaled[k], centers[k]
        for i in range(len(out)):
            out[i] += (value - along[i]) * (value - along[i])
    precision = 1.0 / (length_scale * length_scale)
    if shape == Shape.GAUSSIAN.value:
        for i in range(len(out)):
            out[i] = bounded_exp(-0.5 * precision * out[i])
    else:
        for i in range(len(out)):
            distance = min(math.sqrt(3.0 * precision * out[i]), 80.0)
            out[i] = (1.0 + distance) * bounded_exp(-distance)


@jitable
def _tiles(offsets: Floats, tiles: int, height: float, scaled: Floats, out: Floats) -> None:
    fill(out, 0.0)
    for tiling in range(offsets.shape[1]):
        index = tiling
        for k in range(len(scaled)):
            place = min(max(scaled[k] + offsets[k, tiling], 0.0), tiles - 1.0)
            index = index * tiles + int(place)
        out[index] = height
