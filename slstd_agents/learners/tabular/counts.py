"""LSTD for a table: sparse counts of transitions, and sweeps that keep their solution current.

With one-hot features LSTD's matrices are the counts of each (s, a, s′), and its fixed point is
Q(s, a) = mean reward + γ·Σ share(s′)·max Q(s′, ·). Each *edge* (s, a, s′, mask) of that graph
remembers the maximum that it last passed back, so one change costs one addition for each edge that
it reaches (the "small backups" of van Seijen and Sutton).
"""

import math
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import tables as tuned
from slstd_agents.exploration.optimism import optimistic_value

# An edge's columns. Its mask takes the rest, as bits. Lists of edges end at edge 0, which is
# itself the place where the latest transition is written.
STATE, ACTION, NEXT_OUT, NEXT_IN, TARGET, MASK = range(6)
WEIGHT, REWARD = range(2)
_BITS = 32
_ROUNDING = 1e-9  # of a value


class Counts(NamedTuple):
    visits: Floats  # states × actions, like the next six
    rewards: Floats  # the mean
    squares: Floats  # of the rewards about their mean
    drift: Floats  # a running sum of the targets' surprises, which shows that the task has changed
    retries: Floats  # visits for which a prize that was cut down is still sought
    masked_out: Flags  # by the mask that `act` last had in this state
    first_out: Integers
    first_in: Integers  # for each state
    edges: Integers
    sums: Floats  # for each edge


class Values(NamedTuple):
    """One solution of the counts, and a circular queue of the states with changes to pass back."""

    q: Floats
    passed: Floats  # for each edge
    queue: Integers
    waiting: Flags
    span: Integers  # the queue's start and length
    gamma: float
    tolerance: float
    unknown: float  # the value where there is no data
    pseudo_count: float  # imagined visits to each pair that led to `unknown`; 0 for true values


def empty_counts(states: int, actions: int, edges: int) -> Counts:
    shape = states, actions
    return Counts(
        visits=np.zeros(shape),
        rewards=np.zeros(shape),
        squares=np.zeros(shape),
        drift=np.zeros(shape),
        retries=np.zeros(shape),
        masked_out=np.zeros(shape, np.bool_),
        first_out=np.zeros(shape, np.int64),
        first_in=np.zeros(states, np.int64),
        edges=np.zeros((edges, MASK + math.ceil(actions / _BITS)), np.int64),
        sums=np.zeros((edges, 2)),
    )


def empty_values(counts: Counts, gamma: float, tolerance: float, unknown: float) -> Values:
    states = len(counts.visits)
    queue = np.zeros(states, np.int64), np.zeros(states, np.bool_), np.zeros(2, np.int64)
    q, passed = np.zeros(counts.visits.shape), np.zeros(len(counts.edges))
    return Values(q, passed, *queue, gamma, tolerance, unknown, 0.0)


@jitable
def write_latest(counts: Counts, state: int, action: int, target: int, mask: Floats) -> None:
    latest = counts.edges[0]
    for column in range(len(latest)):
        latest[column] = 0
    latest[STATE], latest[ACTION], latest[TARGET] = state, action, target
    for choice in range(len(mask)):
        latest[MASK + choice // _BITS] |= np.int64(mask[choice] != 0.0) << (choice % _BITS)


@jitable
def find_latest(counts: Counts) -> int:
    """The edge that is like the latest transition, or 0."""
    edges = counts.edges
    edge = counts.first_out[edges[0, STATE], edges[0, ACTION]]
    while edge and not _same_end(edges, edge, 0):
        edge = edges[edge, NEXT_OUT]
    return edge


@jitable
def keep_latest(counts: Counts, edge: int) -> None:
    edges = counts.edges
    for column in range(edges.shape[1]):
        edges[edge, column] = edges[0, column]
    state, action, target = edges[0, STATE], edges[0, ACTION], edges[0, TARGET]
    edges[edge, NEXT_OUT], counts.first_out[state, action] = counts.first_out[state, action], edge
    edges[edge, NEXT_IN], counts.first_in[target] = counts.first_in[target], edge


@jitable
def _same_end(edges: Integers, edge: int, other: int) -> bool:
    same = True
    for column in range(TARGET, edges.shape[1]):
        same &= edges[edge, column] == edges[other, column]
    return same


@jitable
def rating(counts: Counts, values: Values, state: int, action: int) -> float:
    """A pair's value with its optimism, if any. One that is being retried counts as untried."""
    is_retried = counts.retries[state, action] > 0 and not counts.masked_out[state, action]
    visits = 0.0 if is_retried else counts.visits[state, action]
    return optimistic_value(values.q[state, action], visits, values.pseudo_count, values.unknown)


@jitable
def best_end(counts: Counts, values: Values, edge: int) -> tuple[float, int]:
    """The best value that the edge's mask allows, and its action or −1.

    True values count only actions that have data.
    """
    state, best, choice = counts.edges[edge, TARGET], values.unknown, -1
    for action in range(counts.visits.shape[1]):
        if (counts.edges[edge, MASK + action // _BITS] >> (action % _BITS)) & 1:
            visits = counts.visits[state, action]
            if visits or (values.pseudo_count and not counts.masked_out[state, action]):
                value = rating(counts, values, state, action)
                if choice < 0 or value > best:
                    best, choice = value, action
    return best, choice


@jitable
def enqueue(values: Values, state: int) -> None:
    if not values.waiting[state]:
        values.waiting[state] = True
        place = values.span[0] + values.span[1]
        values.queue[place - len(values.queue) * (place >= len(values.queue))] = state
        values.span[1] = min(values.span[1] + 1, len(values.queue))


@jitable
def pass_back(counts: Counts, values: Values, state: int, backups: int) -> int:
    """Pass a state's value along the edges into it. Returns `backups` less the edges visited."""
    edges, edge = counts.edges, counts.first_in[state]
    previous, value = 0, 0.0
    while edge:
        if not (previous and _same_end(edges, edge, previous)):
            value = best_end(counts, values, edge)[0]
        change = value - values.passed[edge]
        if abs(change) > values.tolerance * abs(value) + 1e-200:
            source, action = edges[edge, STATE], edges[edge, ACTION]
            share = counts.sums[edge, WEIGHT] / counts.visits[source, action]
            values.q[source, action] += values.gamma * share * change
            values.passed[edge] = value
            enqueue(values, source)
        previous, edge, backups = edge, edges[edge, NEXT_IN], backups - 1
    return backups - 1


@jitable
def sweep(counts: Counts, values: Values, backups: int) -> None:
    """Pass changes back, oldest first, until none is left or about `backups` edges are visited."""
    while backups > 0 and values.span[1]:
        state = values.queue[values.span[0]]
        values.span[0] = values.span[0] + 1 if values.span[0] + 1 < len(values.queue) else 0
        values.span[1] -= 1
        values.waiting[state] = False
        backups = pass_back(counts, values, state, backups)


@jitable
def target_variance(counts: Counts, values: Values, state: int, action: int) -> float:
    """The variance of r + γ·max Q(s′, ·) over the visits to a pair."""
    visits, reward = counts.visits[state, action], counts.rewards[state, action]
    mean = values.q[state, action] - reward
    total, ended = counts.squares[state, action], visits
    edge = counts.first_out[state, action]
    while edge:
        weight, later = counts.sums[edge, WEIGHT], values.gamma * values.passed[edge]
        total += weight * (later - mean) ** 2
        total += 2.0 * later * (counts.sums[edge, REWARD] - weight * reward)
        ended -= weight
        edge = counts.edges[edge, NEXT_OUT]
    return max(total + ended * mean**2, 0.0) / visits if visits else 0.0


@Kernel
def target_variances(counts: Counts, values: Values, states: Integers, out: Floats) -> None:
    for row in range(len(states)):
        for action in range(out.shape[1]):
            out[row, action] = target_variance(counts, values, states[row], action)


@jitable
def has_changed(counts: Counts, values: Values, state: int, action: int, target: float) -> bool:
    """Add a target to the pair's two-sided CUSUM test: do its targets keep falling to one side?"""
    value = values.q[state, action]
    error, drift = target - value, counts.drift[state, action]
    if abs(error) > _ROUNDING * abs(value):
        spread = math.sqrt(target_variance(counts, values, state, action))
        drift += error / max(spread, abs(error) / tuned.LARGEST_SURPRISE)
    size = max(abs(drift) - tuned.DRIFT_ALLOWANCE, 0.0)
    counts.drift[state, action] = math.copysign(size, drift)
    return size > tuned.DRIFT_LIMIT


@jitable
def forget(counts: Counts, state: int, action: int) -> None:
    """Drop a pair's visits. The next one, which must follow at once, replaces its means."""
    counts.visits[state, action] = counts.squares[state, action] = counts.drift[state, action] = 0.0
    edge = counts.first_out[state, action]
    while edge:
        counts.sums[edge, WEIGHT] = counts.sums[edge, REWARD] = 0.0
        edge = counts.edges[edge, NEXT_OUT]
