"""A Markov reward process: its true values, and where it spends its time."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from slstd_agents.arrays import Flags, Floats, Integers


class RewardProcess(NamedTuple):
    """A chain whose episodes may end. A transition that ends one has no next value."""

    moves: Floats  # (states, states) chance of each transition that goes on
    ends: Floats  # (states,) chance that the episode ends instead
    rewards: Floats  # (states,) expected
    move_rewards: Floats  # (states, states) `moves` times the mean reward of each
    start: Floats  # (states,) distribution of an episode's first state


def reachable(edges: Floats | csr_array, sources: Flags) -> Flags:
    """Which states some path of `edges`, dense or sparse, leads to from the mask `sources`."""
    origins = np.flatnonzero(sources)
    return np.isfinite(csgraph.dijkstra(csr_array(edges > 0), indices=origins, min_only=True))


def closed_classes(moves: Floats, ends: Floats) -> list[Integers]:
    """The sets of states that reach each other, and that the chain never leaves."""
    edges = moves > 0
    count, labels = csgraph.connected_components(csr_array(edges), connection="strong")
    leaks = (ends > 0) | (edges & (labels[:, None] != labels)).any(axis=1)
    return [np.flatnonzero(labels == label) for label in np.setdiff1d(range(count), labels[leaks])]


def true_values(process: RewardProcess, gamma: float) -> Floats:
    """V* = (I − γP)⁻¹R (3). With γ = 1, a class that is never left must pay nothing."""
    solved = np.ones(len(process.rewards), bool)
    if gamma == 1:
        for states in closed_classes(process.moves, process.ends):
            paying = states[process.rewards[states] != 0]
            if paying.size:
                raise ValueError(
                    f"with gamma = 1 the values do not exist: state {paying[0]} recurs for ever "
                    f"and pays {process.rewards[paying[0]]:g} each time. Use gamma < 1, or make "
                    "every episode end, in an absorbing state with no reward"
                )
            solved[states] = False
    values = np.zeros(len(solved))
    bellman = np.eye(solved.sum()) - gamma * process.moves[np.ix_(solved, solved)]
    values[solved] = np.linalg.solve(bellman, process.rewards[solved])
    return values


def stationary(chain: Floats, block: int = 64) -> Floats:
    """The stationary distribution of an irreducible chain, periodic or not.

    This is Grassmann, Taksar and Heyman's elimination, in blocks. It never subtracts, so a rare
    state gets its true small weight where a linear solve would give it rounding noise.
    """
    work, last = chain.copy(), len(chain) - 1
    for low in range(0, last, block):
        high = min(low + block, last)
        for state in range(low, high):
            done, rest = slice(low, state), slice(state + 1, None)
            work[state, rest] += work[state, done] @ work[done, rest]
            work[rest, state] += work[rest, done] @ work[done, state]
            work[rest, state] /= max(work[state, rest].sum(), 1e-300)
        work[high:, high:] += work[high:, low:high] @ work[low:high, high:]
    weights = np.zeros(len(chain))
    weights[last] = 1
    for state in reversed(range(last)):
        weights[state] = weights[state + 1 :] @ work[state + 1 :, state]
        weights /= weights.sum()
    return weights


def long_run_distribution(process: RewardProcess) -> Floats:
    """The expected share of time in each state, when each episode's end leads to a new start."""
    chain = process.moves + np.outer(process.ends, process.start)
    visited = reachable(chain, process.start > 0)
    chain, arrivals = chain[np.ix_(visited, visited)], process.start[visited]
    classes = closed_classes(chain, np.zeros(len(chain)))
    masses = [1.0]  # the chance of settling in each class
    if len(classes) > 1:
        transient = np.setdiff1d(range(len(chain)), np.concatenate(classes))
        staying = chain[np.ix_(transient, transient)]
        visits = np.linalg.solve(np.eye(len(staying)) - staying.T, arrivals[transient])
        arrivals = arrivals + visits.clip(min=0) @ chain[transient]
        masses = [arrivals[states].sum() for states in classes]
    distribution = np.zeros(len(visited))
    for states, mass in zip(classes, masses, strict=True):
        share = stationary(chain[np.ix_(states, states)])
        distribution[np.flatnonzero(visited)[states]] = mass * share
    return distribution / distribution.sum()
