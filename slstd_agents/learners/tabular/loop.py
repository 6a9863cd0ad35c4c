"""The compiled steps of a table: learning from transitions, and choosing an action."""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.estimators.operators import best_value
from slstd_agents.learners.learner import Batch
from slstd_agents.learners.tabular.counts import (
    REWARD,
    WEIGHT,
    Counts,
    Values,
    best_end,
    find_latest,
    keep_latest,
    pass_back,
    rating,
    sweep,
    write_latest,
)
from slstd_agents.models.row_kernels import pick_action
from slstd_agents.models.table import TableForm

# Steps; those that ended an episode; those of a pair seen before; those of the repeats whose pair
# is not deterministic; links kept; steps whose link there was no room for.
STEPS, ENDS, REPEATS, RANDOM, LINKS, UNLINKED = range(6)


class Tabulation(NamedTuple):
    form: TableForm
    counts: Counts
    true: Values
    hopeful: Values
    tallies: Integers
    scratch: Floats
    all_actions: Floats
    rate: float  # Q-learning's first step size; 0 to keep links and solve them instead
    rate_delay: float


class Move(NamedTuple):
    state: int
    action: int
    reward: float
    next_state: int
    goes_on: bool
    mask: Floats
    weight: float


@Kernel
def count_rows(table: Tabulation, batch: Batch, stop: int, largest: float, work: int) -> int:
    """Learn rows until step `stop` or a reward beyond ±`largest`. Returns how many."""
    for row in range(len(batch.rewards)):
        if table.tallies[STEPS] >= stop or abs(batch.rewards[row]) > largest:
            return row
        table.tallies[STEPS] += 1
        table.tallies[ENDS] += batch.terminated[row]
        move = Move(
            _state(table.form, batch.observations[row], table.scratch),
            batch.actions[row],
            batch.rewards[row],
            _state(table.form, batch.next_observations[row], table.scratch),
            not batch.terminated[row],
            batch.next_choices[row] if len(batch.next_choices) else table.all_actions,
            batch.weights[row] if len(batch.weights) else 1.0,
        )
        if move.weight and table.rate:
            _q_learning(table, move)
        elif move.weight:
            _least_squares(table, move, work)
    return len(batch.rewards)


@jitable
def _q_learning(table: Tabulation, move: Move) -> None:
    q, pair = table.true.q, (move.state, move.action)
    rate = table.rate * move.weight
    if table.rate_delay:
        rate *= (table.rate_delay + 1) / (table.rate_delay + table.counts.visits[pair] + 1)
    later = best_value(q[move.next_state], move.mask) if move.goes_on else 0.0
    q[pair] += min(rate, 1.0) * (move.reward + table.true.gamma * later - q[pair])
    table.counts.visits[pair] += move.weight


@jitable
def _least_squares(table: Tabulation, move: Move, work: int) -> None:
    counts, pair = table.counts, (move.state, move.action)
    write_latest(counts, move.state, move.action, move.next_state, move.mask)
    link = find_latest(counts) if move.goes_on else 0
    before, surprise = counts.visits[pair], move.reward - counts.rewards[pair]
    if before:
        usual = counts.sums[link, WEIGHT] == before if move.goes_on else not counts.first_out[pair]
        table.tallies[REPEATS] += 1
        table.tallies[RANDOM] += not (usual and surprise == 0.0)

    is_new = move.goes_on and not link
    if is_new:
        link = _new_link(table)
    share = move.weight / (before + move.weight)
    for values in (table.true, table.hopeful):
        if is_new:
            values.passed[link] = best_end(counts, values, link)[0]
        later = values.passed[link] if move.goes_on else 0.0
        values.q[pair] += share * (move.reward + values.gamma * later - values.q[pair])

    counts.visits[pair] += move.weight
    counts.rewards[pair] += share * surprise
    counts.squares[pair] += before * share * surprise**2
    if link:
        counts.sums[link, WEIGHT] += move.weight
        counts.sums[link, REWARD] += move.weight * move.reward
    if work:
        for values in (table.true, table.hopeful):
            # This state's news goes ahead of the queue.
            sweep(counts, values, pass_back(counts, values, move.state, work))


@jitable
def _new_link(table: Tabulation) -> int:
    """Keep the latest transition. With no room it stays link 0, and its target is never revised."""
    if table.tallies[LINKS] + 1 == len(table.counts.links):
        table.tallies[UNLINKED] += 1
        return 0
    table.tallies[LINKS] += 1
    keep_latest(table.counts, table.tallies[LINKS])
    return table.tallies[LINKS]


@jitable
def _state(form: TableForm, obs: Floats, scratch: Floats) -> int:
    form.encode(obs, scratch)
    return int(scratch[0])


@Kernel
def choose_hopefully(
    form: TableForm,
    counts: Counts,
    hopeful: Values,
    ratings: Floats,
    obs: Floats,
    allowed: Floats,
    draw: float,
    epsilon: float,
) -> int:
    state = _state(form, obs, ratings)
    for action in range(len(allowed)):
        # Hope in an action that can never be tried would draw the agent back for ever.
        counts.barred[state, action] = not allowed[action]
        ratings[action] = rating(hopeful, hopeful.q[state, action], counts.visits[state, action])
    return pick_action(ratings, allowed, draw, epsilon)
