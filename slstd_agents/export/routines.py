"""The arithmetic of exported controllers. This source is copied out, or translated to C.

Keep to what `translation` knows: annotated variables, `for` over `range(n)`, `if`, and calls.
Matrices are flat, row after row. A `Sequence` is read, and a `list` is written.
"""

from collections.abc import Sequence
from math import cos, exp, fabs, floor, isfinite, sqrt, tanh


def clip(value: float, low: float, high: float) -> float:
    return low if value < low else (high if value > high else value)


def first_invalid(
    obs: Sequence[float], low: Sequence[float], levels: Sequence[float], size: int, limit: float
) -> int:
    """The first number that is not finite, or is not a value of its discrete space; else -1."""
    for k in range(size):
        place: float = obs[k] - low[k]
        if not fabs(obs[k]) < limit:
            return k
        if levels[k] > 0 and (place < 0 or place >= levels[k] or floor(obs[k]) < obs[k]):
            return k
    return -1


def scale_inputs(
    obs: Sequence[float],
    column: Sequence[int],
    is_indicator: Sequence[int],
    level: Sequence[float],
    center: Sequence[float],
    gain: Sequence[float],
    bound: Sequence[float],
    size: int,
    out: list[float],
) -> None:
    """The observation in the model's units, with an indicator for each discrete value."""
    for k in range(size):
        value: float = obs[column[k]]
        if is_indicator[k]:
            value = 1.0 if value == level[k] else 0.0
        out[k] = clip((value - center[k]) * gain[k], -bound[k], bound[k])


def add_row(matrix: Sequence[float], row: int, factor: float, size: int, out: list[float]) -> None:
    start: int = row * size
    for i in range(size):
        out[i] += factor * matrix[start + i]


def add_product(
    inputs: Sequence[float], matrix: Sequence[float], rows: int, size: int, out: list[float]
) -> None:
    for k in range(rows):
        if inputs[k] != 0:
            add_row(matrix, k, inputs[k], size, out)


def add_squared_distances(
    inputs: Sequence[float], centers: Sequence[float], rows: int, size: int, out: list[float]
) -> None:
    for k in range(rows):
        for i in range(size):
            difference: float = inputs[k] - centers[k * size + i]
            out[i] += difference * difference


def apply_cosine(size: int, out: list[float]) -> None:
    for i in range(size):
        out[i] = cos(out[i])


def apply_tanh(size: int, out: list[float]) -> None:
    for i in range(size):
        out[i] = tanh(out[i])


def apply_gaussian(precision: float, size: int, out: list[float]) -> None:
    for i in range(size):
        out[i] = exp(-clip(0.5 * precision * out[i], 0.0, 80.0))


def apply_matern(precision: float, size: int, out: list[float]) -> None:
    for i in range(size):
        distance: float = clip(sqrt(3.0 * precision * out[i]), 0.0, 80.0)
        out[i] = (1.0 + distance) * exp(-distance)


def add_tiles(
    inputs: Sequence[float],
    offsets: Sequence[float],
    dimensions: int,
    tilings: int,
    tiles: int,
    weights: Sequence[float],
    size: int,
    out: list[float],
) -> None:
    """Adds the weights of the one tile in each tiling that holds the inputs."""
    for tiling in range(tilings):
        index: int = tiling
        for k in range(dimensions):
            place: float = clip(inputs[k] + offsets[k * tilings + tiling], 0.0, tiles - 1.0)
            index = index * tiles + int(place)
        add_row(weights, index, 1.0, size, out)


def state_index(
    obs: Sequence[float], low: Sequence[float], levels: Sequence[float], size: int
) -> int:
    index: float = 0.0
    for k in range(size):
        index = index * levels[k] + (obs[k] - low[k])
    return int(index)


def best_action(values: Sequence[float], allowed: Sequence[bool] | None, size: int) -> int:
    """The first of the best allowed actions; -1 if none is allowed or a value is not finite."""
    best: int = -1
    for action in range(size):
        if allowed is None or allowed[action]:
            if not isfinite(values[action]):
                return -1
            if best < 0 or values[action] > values[best]:
                best = action
    return best


def to_reward_units(scale: float, offset: float, gap: float, size: int, out: list[float]) -> None:
    """Undoes the scaling and the widened gaps between actions with which values were learned."""
    best: float = out[0]
    for i in range(size):
        best = out[i] if out[i] > best else best
    for i in range(size):
        out[i] = scale * (out[i] + gap * (best - out[i]) + offset)
