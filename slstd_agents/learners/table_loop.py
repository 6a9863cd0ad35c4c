"""The compiled steps of a table: counting transitions, and choosing an action."""

from typing import NamedTuple

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiling import Kernel, jitable
from slstd_agents.estimators.counts import (
    REWARD,
    WEIGHT,
    Counts,
    Values,
    end_value,
    find_latest,
    keep_latest,
    pass_back,
    rating,
    sweep,
    write_latest,
)
from slstd_agents.learners.base import Batch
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


@Kernel
def count_rows(table: Tabulation, batch: Batch, stop: int, largest: float, work: int) -> int:
    """Learn rows until step `stop` or a reward beyond ±`largest`. Returns how many."""
    for row in range(len(batch.rewards)):
        if table.tallies[STEPS] >= stop or abs(batch.rewards[row]) > largest:
            return row
        table.tallies[STEPS] += 1
        table.tallies[ENDS] += batch.terminated[row]
        weight = batch.weights[row] if len(batch.weights) else 1.0
        if weight:
            _count_row(table, batch, row, weight, work)
    return len(batch.rewards)


@jitable
def _count_row(table: Tabulation, batch: Batch, row: int, weight: float, work: int) -> None:
    counts, tallies = table.counts, table.tallies
    state, action = _state(table, batch.observations[row]), batch.actions[row]
    reward, goes_on = batch.rewards[row], not batch.terminated[row]
    mask = batch.next_choices[row] if len(batch.next_choices) else table.all_actions
    write_latest(counts, state, action, _state(table, batch.next_observations[row]), mask)
    link = find_latest(counts) if goes_on else 0

    before, surprise = counts.visits[state, action], reward - counts.rewards[state, action]
    if before:
        same = (
            counts.sums[link, WEIGHT] == before if goes_on else not counts.first_out[state, action]
        )
        tallies[REPEATS] += 1
        tallies[RANDOM] += not (same and surprise == 0.0)

    is_new = not link
    if goes_on and is_new and not table.rate:
        if tallies[LINKS] + 1 < len(counts.links):
            tallies[LINKS] += 1
            link = tallies[LINKS]
            keep_latest(counts, link)
        else:
            tallies[UNLINKED] += 1

    share = rate = weight / (before + weight)
    if table.rate:
        decay = (table.rate_delay + 1) / (table.rate_delay + before + 1) if table.rate_delay else 1
        rate = min(table.rate * decay * weight, 1.0)
    for values in (table.true, table.hopeful):
        if goes_on and is_new:
            values.passed[link] = end_value(counts, values, link)
        target = reward + (values.gamma * values.passed[link] if goes_on else 0.0)
        values.q[state, action] += rate * (target - values.q[state, action])

    counts.visits[state, action] += weight
    counts.rewards[state, action] += share * surprise
    counts.squares[state, action] += before * share * surprise**2
    if link:
        counts.sums[link, WEIGHT] += weight
        counts.sums[link, REWARD] += weight * reward
    if work:
        for values in (table.true, table.hopeful):
            # This state's news goes ahead of the queue.
            sweep(counts, values, pass_back(counts, values, state, work))


@jitable
def _state(table: Tabulation, obs: Floats) -> int:
    table.form.encode(obs, table.scratch)
    return int(table.scratch[0])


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
    form.encode(obs, ratings)
    state = int(ratings[0])
    for action in range(len(allowed)):
        # Hope in an action that can never be tried would draw the agent back for ever.
        counts.barred[state, action] = not allowed[action]
        ratings[action] = rating(hopeful, hopeful.q[state, action], counts.visits[state, action])
    return pick_action(ratings, allowed, draw, epsilon)
