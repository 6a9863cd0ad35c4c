"""The compiled steps of a table: learning from transitions, and choosing an action."""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.estimators.bellman import best_value, widen_returns
from slstd_agents.estimators.step_size import rate_decay
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.tabular.counts import (
    REWARD,
    WEIGHT,
    Counts,
    Values,
    best_end,
    find_latest,
    forget,
    has_changed,
    keep_latest,
    pass_back,
    rating,
    sweep,
    write_latest,
)
from slstd_agents.learners.tabular.peaks import DUE, Peaks, judge, note
from slstd_agents.models.row_kernels import pick_action
from slstd_agents.models.table import CompiledTable

# Steps; those that ended an episode; those of a pair seen before; those of the repeats whose pair
# is not deterministic; edges kept; steps whose edge there was no room for.
STEPS, ENDS, REPEATS, RANDOM, EDGES, UNCOUNTED = range(6)


class TableState(NamedTuple):
    model: CompiledTable
    counts: Counts
    true: Values
    optimistic: Values
    peaks: Peaks
    returns: Floats  # the lowest and the highest that the rewards so far allow
    tallies: Integers
    scratch: Floats
    all_actions: Floats
    gamma: float
    rate: float  # Q-learning's first step size; 0 to keep edges and solve them instead
    rate_delay: float


class _Visit(NamedTuple):
    state: int
    action: int
    reward: float
    next_state: int
    goes_on: bool
    mask: Floats
    weight: float


@Kernel
def count_rows(table: TableState, batch: Batch, stop: int, largest: float, backups: int) -> int:
    """Learn rows until step `stop`, a reward beyond ±`largest` or a revision. Returns how many."""
    counts, peaks = table.counts, table.peaks
    for row in range(len(batch.rewards)):
        pair = _state(table.model, batch.observations[row], table.scratch), batch.actions[row]
        weight = batch.weights[row] if len(batch.weights) else 1.0
        # Counts can take a reward back, so they believe a pair's first. Q-learning cannot.
        may_cut = weight > 0 and (table.rate > 0 or counts.visits[pair] > 0)
        reward = judge(peaks, pair, batch.rewards[row] if weight else 0.0, may_cut)
        if table.tallies[STEPS] >= stop or abs(reward) > largest or peaks.status[DUE]:
            return row
        table.tallies[STEPS] += 1
        table.tallies[ENDS] += batch.terminated[row]
        visit = _Visit(
            pair[0],
            pair[1],
            reward,
            _state(table.model, batch.next_observations[row], table.scratch),
            not batch.terminated[row],
            batch.next_masks[row] if len(batch.next_masks) else table.all_actions,
            weight,
        )
        if not weight:
            continue
        counts.retries[pair] = max(counts.retries[pair] - 1.0, 0.0)
        if table.rate:
            _q_learning(table, visit)
        else:
            _least_squares(table, visit, backups)
        note(peaks, counts, pair, batch.rewards[row], weight)
        widen_returns(table.returns, reward, batch.terminated[row], table.gamma)
    return len(batch.rewards)


@jitable
def _q_learning(table: TableState, visit: _Visit) -> None:
    q, pair = table.true.q, (visit.state, visit.action)
    rate = table.rate * visit.weight * rate_decay(table.rate_delay, table.counts.visits[pair])
    later = best_value(q[visit.next_state], visit.mask) if visit.goes_on else 0.0
    q[pair] += min(rate, 1.0) * (visit.reward + table.true.gamma * later - q[pair])
    table.counts.visits[pair] += visit.weight


@jitable
def _least_squares(table: TableState, visit: _Visit, backups: int) -> None:
    counts, pair = table.counts, (visit.state, visit.action)
    write_latest(counts, visit.state, visit.action, visit.next_state, visit.mask)
    edge = find_latest(counts) if visit.goes_on else 0
    before, surprise = counts.visits[pair], visit.reward - counts.rewards[pair]
    if before:
        usual = counts.sums[edge, WEIGHT] == before if visit.goes_on else not counts.first_out[pair]
        table.tallies[REPEATS] += 1
        table.tallies[RANDOM] += not (usual and surprise == 0.0)

    is_new = visit.goes_on and not edge
    if is_new:
        edge = _new_edge(table)
        for values in (table.true, table.optimistic):
            values.passed[edge] = best_end(counts, values, edge)[0]
    if backups and before:  # a log's rows may lie in any order, so they show no change
        later = table.true.passed[edge] if visit.goes_on else 0.0
        target = visit.reward + table.true.gamma * later
        if has_changed(counts, table.true, visit.state, visit.action, target):
            forget(counts, visit.state, visit.action)
            before = table.peaks.weights[pair] = 0.0
    share = visit.weight / (before + visit.weight)
    for values in (table.true, table.optimistic):
        later = values.passed[edge] if visit.goes_on else 0.0
        values.q[pair] += share * (visit.reward + values.gamma * later - values.q[pair])

    counts.visits[pair] += visit.weight
    counts.rewards[pair] += share * surprise
    counts.squares[pair] += before * share * surprise**2
    if edge:
        counts.sums[edge, WEIGHT] += visit.weight
        counts.sums[edge, REWARD] += visit.weight * visit.reward
    if backups:
        for values in (table.true, table.optimistic):
            # This state's news goes ahead of the queue.
            sweep(counts, values, pass_back(counts, values, visit.state, backups))


@jitable
def _new_edge(table: TableState) -> int:
    """Keep the latest transition. With no room it stays edge 0, and its target is never revised."""
    if table.tallies[EDGES] + 1 == len(table.counts.edges):
        table.tallies[UNCOUNTED] += 1
        return 0
    table.tallies[EDGES] += 1
    keep_latest(table.counts, table.tallies[EDGES])
    return table.tallies[EDGES]


@jitable
def _state(model: CompiledTable, obs: Floats, scratch: Floats) -> int:
    model.encode(obs, scratch)
    return int(scratch[0])


@Kernel
def choose_optimistically(
    model: CompiledTable,
    counts: Counts,
    optimistic: Values,
    ratings: Floats,
    obs: Floats,
    allowed: Floats,
    draw: float,
    epsilon: float,
) -> int:
    state = _state(model, obs, ratings)
    for action in range(len(allowed)):
        # Optimism about an action that can never be tried would draw the agent back for ever.
        counts.masked_out[state, action] = not allowed[action]
        ratings[action] = rating(counts, optimistic, state, action)
    return pick_action(ratings, allowed, draw, epsilon)
