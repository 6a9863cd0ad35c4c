"""Quadratic identities among the sensors, such as cos² + sin² = 1, or x² = x for a flag.

No data lies off them, so nothing teaches a model to come back. Its errors would add up to states
that cannot exist, and a policy would learn to profit from those.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning.network import Singles, standardizing_gain

DAMPING = np.float32(0.02)  # of a step, where an identity's slope vanishes
_ROWS, _ROUNDING = 4_000, 1e-11


class Identities(NamedTuple):
    forms: Singles  # each F gives x·F·x = 0, where x is the state followed by a 1
    looseness: Singles  # how much of a correction each sensor takes: its model's squared error


def no_identities(sensors: int) -> Identities:
    return Identities(np.zeros((0, sensors + 1, sensors + 1), "f"), np.zeros(sensors, "f"))


def find_identities(states: Singles, errors: Floats) -> Identities:
    """`errors` are those of the predicted changes, with a row for each sensor."""
    sensors, points = len(states), states[:, :: 1 + states.shape[1] // _ROWS].astype(np.float64)
    if sensors > tuned.REWARD_PRODUCTS or not errors.size:
        return no_identities(sensors)
    center, spread = points.mean(axis=1), points.std(axis=1)
    gain = standardizing_gain(center, spread)
    standardize = np.block([[np.diag(gain), -(gain * center)[:, None]], [0 * gain, 1]])
    points = np.vstack([points, np.ones(points.shape[1])])
    # A linear identity times any sensor would be a quadratic one, and the model keeps it anyway.
    triangle, order = scipy.linalg.qr((standardize @ points).T, mode="r", pivoting=True)
    sizes = np.abs(triangle.diagonal())
    standardize = standardize[order[: np.count_nonzero(sizes > 1e-4 * sizes[0])]]
    left, right = np.triu_indices(len(standardize))
    if points.shape[1] < 3 * len(left):
        return no_identities(sensors)
    free = standardize @ points
    products = free[left] * free[right]
    values, vectors = np.linalg.eigh(products @ products.T)
    vectors = vectors[:, values < _ROUNDING * values[-1]]
    forms = np.zeros((vectors.shape[1], len(free), len(free)))
    forms[:, left, right] = vectors.T
    forms = standardize.T @ (forms + forms.transpose(0, 2, 1)) @ standardize

    # Mixed so that their corrections have like sizes, and on average do not undo each other.
    looseness = np.square(errors).mean(axis=1) + 1e-12 * spread**2
    slopes = forms[:, :-1] @ points * np.sqrt(looseness)[:, None]
    values, vectors = np.linalg.eigh(np.einsum("isn,jsn->ij", slopes, slopes) / points.shape[1])
    is_kept = values > 1e-6 * values.max(initial=0)
    forms = np.tensordot((vectors[:, is_kept] / np.sqrt(values[is_kept])).T, forms, 1)
    unit = looseness.max() or 1.0
    return Identities((forms * np.sqrt(unit)).astype("f"), (looseness / unit).astype("f"))


@jitable
def restore_identities(identities: Identities, states: Singles, room: Singles) -> None:
    """A Newton step onto each. `room` has two rows more than `states`."""
    sensors = len(states)
    residuals, norms = room[sensors], room[sensors + 1]
    for form in identities.forms:
        for k in range(len(norms)):
            residuals[k], norms[k] = form[sensors, sensors], DAMPING
        for i in range(sensors):
            slopes, state = room[i], states[i]
            linear, looseness = form[i, sensors], identities.looseness[i]
            for k in range(len(norms)):
                slopes[k] = linear
            for j in range(sensors):
                weight, other = form[i, j], states[j]
                for k in range(len(norms)):
                    slopes[k] += weight * other[k]
            for k in range(len(norms)):
                residuals[k] += (slopes[k] + linear) * state[k]
                norms[k] += looseness * slopes[k] * slopes[k]
        for i in range(sensors):
            slopes, state, share = room[i], states[i], np.float32(0.5) * identities.looseness[i]
            for k in range(len(norms)):
                state[k] -= share * slopes[k] * residuals[k] / norms[k]
