"""LSTD for a table: sparse counts of transitions, and sweeps that keep their solution current.

With one-hot features LSTD's matrices are the counts of each (s, a, s′), and its fixed point is
Q(s, a) = mean reward + γ·Σ share(s′)·max Q(s′, ·). Each *link* (s, a, s′, mask) remembers the
maximum that it last passed back, so one change costs one addition for each link that it reaches
(the "small backups" of van Seijen and Sutton).
"""

import math
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.compiled.kernels import Kernel, jitable

# A link's columns. Its mask takes the rest, as bits. Lists of links end at link 0, which is
# itself the place where the latest transition is written.
STATE, ACTION, NEXT_OUT, NEXT_IN, TARGET, MASK = range(6)
WEIGHT, REWARD = range(2)
_BITS = 32


class Counts(NamedTuple):
    visits: Floats  # states × actions, like the next four
    rewards: Floats  # the mean
    squares: Floats  # of the rewards about their mean
    barred: Flags  # by the mask that `act` last had in this state
    first_out: Integers
    first_in: Integers  # for each state
    links: Integers
    sums: Floats  # for each link


class Values(NamedTuple):
    """One solution of the counts, and the ring of states whose changes are not yet passed back."""

    q: Floats
    passed: Floats  # for each link
    ring: Integers
    waiting: Flags
    span: Integers  # the ring's start and length
    gamma: float
    tolerance: float
    unknown: float  # the value where there is no data
    doubt: float  # imagined visits to each pair that led to `unknown`; 0 for true values


def empty_counts(states: int, actions: int, links: int) -> Counts:
    shape = states, actions
    return Counts(
        visits=np.zeros(shape),
        rewards=np.zeros(shape),
        squares=np.zeros(shape),
        barred=np.zeros(shape, np.bool_),
        first_out=np.zeros(shape, np.int64),
        first_in=np.zeros(states, np.int64),
        links=np.zeros((links, MASK + math.ceil(actions / _BITS)), np.int64),
        sums=np.zeros((links, 2)),
    )


def empty_values(counts: Counts, gamma: float, tolerance: float, unknown: float) -> Values:
    states = len(counts.visits)
    ring = np.zeros(states, np.int64), np.zeros(states, np.bool_), np.zeros(2, np.int64)
    q, passed = np.zeros(counts.visits.shape), np.zeros(len(counts.links))
    return Values(q, passed, *ring, gamma, tolerance, unknown, 0.0)


@jitable
def write_latest(counts: Counts, state: int, action: int, target: int, mask: Floats) -> None:
    latest = counts.links[0]
    for column in range(len(latest)):
        latest[column] = 0
    latest[STATE], latest[ACTION], latest[TARGET] = state, action, target
    for choice in range(len(mask)):
        latest[MASK + choice // _BITS] |= np.int64(mask[choice] != 0.0) << (choice % _BITS)


@jitable
def find_latest(counts: Counts) -> int:
    """The link that is like the latest transition, or 0."""
    links = counts.links
    link = counts.first_out[links[0, STATE], links[0, ACTION]]
    while link and not _same_end(links, link, 0):
        link = links[link, NEXT_OUT]
    return link


@jitable
def keep_latest(counts: Counts, link: int) -> None:
    links = counts.links
    for column in range(links.shape[1]):
        links[link, column] = links[0, column]
    state, action, target = links[0, STATE], links[0, ACTION], links[0, TARGET]
    links[link, NEXT_OUT], counts.first_out[state, action] = counts.first_out[state, action], link
    links[link, NEXT_IN], counts.first_in[target] = counts.first_in[target], link


@jitable
def _same_end(links: Integers, link: int, other: int) -> bool:
    same = True
    for column in range(TARGET, links.shape[1]):
        same &= links[link, column] == links[other, column]
    return same


@jitable
def rating(values: Values, q: float, visits: float) -> float:
    """A pair's value, drawn up toward `unknown` by its imagined visits."""
    if not values.doubt:
        return q
    if not visits:
        return values.unknown
    # They grow, so that hope fades no faster than the error of a mean.
    imagined = values.doubt * (1.0 + 0.1 * math.sqrt(visits))
    return q + max(values.unknown - q, 0.0) * imagined / (visits + imagined)


@jitable
def best_end(counts: Counts, values: Values, link: int) -> tuple[float, int]:
    """The best value that the link's mask allows, and its action or −1.

    True values count only actions that have data.
    """
    state, best, choice = counts.links[link, TARGET], values.unknown, -1
    for action in range(counts.visits.shape[1]):
        if (counts.links[link, MASK + action // _BITS] >> (action % _BITS)) & 1:
            visits = counts.visits[state, action]
            if visits or (values.doubt and not counts.barred[state, action]):
                value = rating(values, values.q[state, action], visits)
                if choice < 0 or value > best:
                    best, choice = value, action
    return best, choice


@jitable
def enqueue(values: Values, state: int) -> None:
    if not values.waiting[state]:
        values.waiting[state] = True
        place = values.span[0] + values.span[1]
        values.ring[place - len(values.ring) * (place >= len(values.ring))] = state
        values.span[1] = min(values.span[1] + 1, len(values.ring))


@jitable
def pass_back(counts: Counts, values: Values, state: int, work: int) -> int:
    """Pass a state's value along the links into it. Returns `work` less the links visited."""
    links, link = counts.links, counts.first_in[state]
    previous, value = 0, 0.0
    while link:
        if not (previous and _same_end(links, link, previous)):
            value = best_end(counts, values, link)[0]
        change = value - values.passed[link]
        if abs(change) > values.tolerance * abs(value) + 1e-200:
            source, action = links[link, STATE], links[link, ACTION]
            share = counts.sums[link, WEIGHT] / counts.visits[source, action]
            values.q[source, action] += values.gamma * share * change
            values.passed[link] = value
            enqueue(values, source)
        previous, link, work = link, links[link, NEXT_IN], work - 1
    return work - 1


@jitable
def sweep(counts: Counts, values: Values, work: int) -> None:
    """Pass changes back, oldest first, until none is left or about `work` links are visited."""
    while work > 0 and values.span[1]:
        state = values.ring[values.span[0]]
        values.span[0] = values.span[0] + 1 if values.span[0] + 1 < len(values.ring) else 0
        values.span[1] -= 1
        values.waiting[state] = False
        work = pass_back(counts, values, state, work)


@Kernel
def target_variances(counts: Counts, values: Values, states: Integers, out: Floats) -> None:
    """The variance of r + γ·max Q(s′, ·) over the visits to each pair."""
    for row in range(len(states)):
        state = states[row]
        for action in range(out.shape[1]):
            visits, reward = counts.visits[state, action], counts.rewards[state, action]
            mean = values.q[state, action] - reward
            total, ended = counts.squares[state, action], visits
            link = counts.first_out[state, action]
            while link:
                weight, later = counts.sums[link, WEIGHT], values.gamma * values.passed[link]
                total += weight * (later - mean) ** 2
                total += 2.0 * later * (counts.sums[link, REWARD] - weight * reward)
                ended -= weight
                link = counts.links[link, NEXT_OUT]
            out[row, action] = max(total + ended * mean**2, 0.0) / visits if visits else 0.0
