"""Weights that spend a basis on the part of a large log that a good policy stays in.

Counted alike, the rows beside a cliff in the values take up the fit, and its ripples mislead the
policy elsewhere. A weight depends on the row's state and never on its outcome, so a model that
is exact keeps its fixed point.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from slstd_agents.arrays import Flags, Floats
from slstd_agents.estimators.least_squares import SharedRidge
from slstd_agents.estimators.lstdq import chunks
from slstd_agents.learners.base import Batch, Solution
from slstd_agents.learners.store import sample
from slstd_agents.learners.targets import arrivals, greedy, used_actions
from slstd_agents.models import Nystroem

_ROWS_PER_PARAMETER = 5  # a smaller log has no rows to spare
_SAMPLE_NUMBERS = 10_000_000
_LEAST_WEIGHT = 0.05  # of the mean, so that poor states keep their values


def can_focus(function: Any, rows: Batch) -> bool:
    """A basis that the user laid out gets the textbook's equation."""
    is_large = len(rows.rewards) >= _ROWS_PER_PARAMETER * function.size
    return is_large and isinstance(function.basis, Nystroem)


def focus(
    rough: Solution, rows: Batch, gamma: float, rng: np.random.Generator
) -> Callable[[Batch], Batch]:
    """Reweighs rows: more where `rough`'s values are high, and less where its errors are large."""
    function: Any = rough.function
    used = used_actions(rows, function.actions)
    rows = sample(rows, _SAMPLE_NUMBERS // function.head_width, rng)
    features = function.features(rows.observations)
    heads = rough.theta.reshape(function.actions, -1)
    ladder = np.sort((features @ heads[used].T).max(axis=1))
    errors = np.abs(_errors(rough, rows, used, gamma))
    sizes = np.log(errors + 0.1 * np.median(errors) + 1e-9 * (errors.max() or 1.0))
    ridge = SharedRidge((features.T @ features)[None], function.head_precision(), 0.0)
    roughness = ridge.solve(((sizes - sizes.mean()) @ features)[None])[0]
    usual = np.median(features @ roughness)

    def shares(observations: Floats) -> Floats:
        features = function.features(observations)
        # Equal values share a rank, however their sums were rounded.
        best = (features @ heads[used].T).max(axis=1) + 1e-9 * np.abs(ladder).max()
        rank = np.searchsorted(ladder, best, side="right") / len(ladder)
        precision = 0.5 - 0.5 * np.tanh(features @ roughness - usual)  # 1 / (1 + (σ / usual σ)²)
        return (rank**2 + 0.01) * precision

    def reweighed(batch: Batch) -> Batch:
        parts = chunks(len(batch.rewards))
        weights = np.concatenate([shares(batch.observations[part]) for part in parts])
        weights = _LEAST_WEIGHT + (1 - _LEAST_WEIGHT) * weights / weights.mean()
        return batch._replace(weights=weights * batch.weights if len(batch.weights) else weights)

    return reweighed


def _errors(rough: Solution, rows: Batch, used: Flags, gamma: float) -> Floats:
    """Each row's one-step target less its value, in the model's units."""
    values = rough.function.values(rough.theta, rows.observations) + rough.offset
    later = rough.function.values(rough.theta, arrivals(rows)) + rough.offset
    future = greedy(later, used, rows.next_choices)[1] * ~rows.terminated
    taken = values[np.arange(len(values)), rows.actions]
    regret = values[:, used].max(axis=1) - taken
    return rows.rewards / (rough.reward_scale or 1.0) + gamma * future - taken - rough.gap * regret
