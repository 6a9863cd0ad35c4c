"""Solving a table's counts to the end, as a whole log or a discount near 1 needs."""

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.linalg import bicgstab

from slstd_agents.arrays import Floats, Integers, one_blas_thread
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.learners.tabular.counts import (
    ACTION,
    STATE,
    TARGET,
    WEIGHT,
    Counts,
    Values,
    best_end,
    empty_values,
    sweep,
)

# At γ = 1, walking into a wall for ever would tie with walking to the goal.
_HIGHEST_GAMMA = 1 - 1e-8
_BACKUPS_BETWEEN_RETURNS, _MOST_BACKUPS = 10**6, 10**8  # in edges visited
_sweep = Kernel(sweep)


def enqueue_all(counts: Counts, values: Values) -> None:
    values.waiting[:] = counts.first_in > 0
    states = np.flatnonzero(values.waiting)
    values.queue[: len(states)] = states
    values.span[:] = 0, len(states)


def sweep_for(counts: Counts, values: Values, sweeps: float) -> bool:
    """Sweep at most about so many times over the edges. Returns whether nothing is left to do."""
    backups = min(int(sweeps * 2 * len(counts.edges)), _MOST_BACKUPS)
    while backups > 0 and values.span[1]:
        _sweep(counts, values, min(backups, _BACKUPS_BETWEEN_RETURNS))
        backups -= _BACKUPS_BETWEEN_RETURNS
    return not values.span[1]


def settle(counts: Counts, values: Values) -> None:
    """Bring true values to their fixed point, by policy iteration where sweeps are slow."""
    enqueue_all(counts, values)
    if values.gamma == _HIGHEST_GAMMA:
        sweep_for(counts, values, 2e4)
    elif not sweep_for(counts, values, 1 + _BACKUPS_BETWEEN_RETURNS / len(counts.edges)):
        with one_blas_thread():
            _iterate_policies(counts, values)
        enqueue_all(counts, values)
        sweep_for(counts, values, 30 / (1 - values.gamma))


def solved_afresh(counts: Counts, like: Values, gamma: float) -> Values:
    values = empty_values(counts, min(gamma, _HIGHEST_GAMMA), like.tolerance, like.unknown)
    # Costs first, then gains: values fall and then only rise, so no loop can hold up its own.
    for part in (np.minimum, np.maximum):
        values.q[...] += part(counts.rewards, 0.0)
        settle(counts, values)
    return values


def _iterate_policies(counts: Counts, values: Values) -> None:
    """Policy iteration with sparse solves, for as long as these succeed."""
    edges = np.flatnonzero(counts.sums[:, WEIGHT])
    q, actions = values.q.reshape(-1), values.q.shape[1]
    pairs = counts.edges[edges, STATE] * actions + counts.edges[edges, ACTION]
    shares = values.gamma * counts.sums[edges, WEIGHT] / counts.visits.reshape(-1)[pairs]
    known = q - np.bincount(pairs, shares * values.passed[edges], len(q))
    ends, chosen = np.empty(len(edges)), np.empty(len(edges), np.int64)

    def backed_up() -> Floats:
        _read_ends(counts, values, edges, ends, chosen)
        return known + np.bincount(pairs, shares * ends, len(q))

    for _ in range(30):
        error = backed_up() - q
        if (size := np.abs(error).max()) <= 1e-14 * np.abs(q).max():
            break
        later = counts.edges[edges, TARGET] * actions + np.maximum(chosen, 0)
        flow = sparse.csr_array((shares * (chosen >= 0), (pairs, later)), shape=(len(q), len(q)))
        step, failed = bicgstab(sparse.eye_array(len(q)) - flow, error / size, maxiter=200)
        if failed:
            break
        q += size * step
    q[:] = backed_up()
    values.passed[edges] = ends


@Kernel
def _read_ends(
    counts: Counts, values: Values, edges: Integers, ends: Floats, chosen: Integers
) -> None:
    for i in range(len(edges)):
        ends[i], chosen[i] = best_end(counts, values, edges[i])
