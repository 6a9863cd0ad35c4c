"""Actions that a log lacks: their starting values must sway neither targets nor the policy."""

from collections.abc import Iterator

import numpy as np

from slstd_agents.arrays import Flags, Floats, one_blas_thread
from slstd_agents.learners.learner import Batch
from slstd_agents.models.model import ValueFunction

_PART_ROWS = 10_000  # a mask for every row of a long log could outweigh the log
_SAMPLE_ROWS = 300
_MARGIN = 0.01  # of the largest reward


def masked_parts(log: Batch, used: Flags) -> Iterator[Batch]:
    """The log in pieces, with only used actions as next choices wherever one is allowed."""
    for start in range(0, len(log.rewards), _PART_ROWS):
        part = log.rows(slice(start, start + _PART_ROWS))
        masks = part.next_choices
        if not len(masks):
            masks = np.ones((len(part.rewards), len(used)))
        kept = masks * used
        yield part._replace(next_choices=np.where(kept.any(axis=1, keepdims=True), kept, masks))


def rate_below(
    function: ValueFunction, thetas: list[Floats], used: Flags, observations: Floats
) -> None:
    """Put unused actions just below the others' mean, if each has output weights of its own."""
    if used.all() or function.head_rows != function.actions:
        return
    if function.linear:
        features = function.features(observations[:_SAMPLE_ROWS])
        sizes = np.maximum(np.abs(features).max(axis=0), 1.0)
        with one_blas_thread():
            one = np.linalg.lstsq(features / sizes, np.ones(len(features)), rcond=1e-3)[0] / sizes
    else:
        one = np.zeros(function.head_width)
        one[-1] = 1.0  # the output's bias
    for theta in thetas:
        head = theta[function.head].reshape(function.actions, -1)
        head[~used] = head[used].mean(axis=0) - _MARGIN * one
