"""Leaving a logged controller only as far as a table's counts support."""

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.defaults import tables as tuned
from slstd_agents.learners.tabular.counts import Counts, Values, target_variances
from slstd_agents.learners.tabular.policy_iteration import solved_afresh


def random_share(visits: Floats, choices: Floats) -> float:
    """The ε at which two visits of a state would take the same action as often as they did.

    `choices` is the number of actions that random play would choose among in each state.
    """
    totals = visits.sum(axis=1)
    again = totals > 1
    if not again.any():
        return 1.0
    visits, totals, chances = visits[again], totals[again], 1 / choices[again]
    alike = (visits * (visits - 1)).sum(axis=1) / (totals - 1)
    room = totals @ (1 - chances)
    if not room:  # there was never a choice
        return float(visits.any(axis=0).sum() > 1)
    return 1 - float(np.sqrt(np.clip((alike.sum() - totals @ chances) / room, 0, 1)))


def safe_choices(counts: Counts, true: Values, known: Flags, gamma: float) -> Integers:
    """An action for each `known` state, and −1 for the others.

    The law is each state's commonest action. Any other is charged some standard errors of its
    advantage at every use, so the best policy under those charges is likely no worse than the law.
    """
    visits, states = counts.visits, np.arange(len(counts.visits))
    tried, law = visits > 0, visits.argmax(axis=1)
    variances = np.empty_like(visits)
    target_variances(counts, true, states, variances)
    # A few visits may agree by chance, so each pair also counts one with the largest variance.
    largest = variances.max()
    squares = (visits * variances + largest) / np.where(tried, visits, 1.0) ** 2
    charges = tuned.MARGIN_ERRORS * np.sqrt(squares + squares[states, law, None])
    charges += 1e-7 * (np.abs(true.q).max() or 1.0)  # the law wins a tie
    charges[states, law] = 0.0
    # A state with no data is no better than the worst that has some.
    worst = true.q.max(axis=1, where=tried, initial=-np.inf)[tried.any(axis=1)].min()
    charged = counts._replace(rewards=counts.rewards - charges * tried)
    q = solved_afresh(charged, true._replace(unknown=min(true.unknown, worst)), gamma).q
    return np.where(known, np.where(tried, q, -np.inf).argmax(axis=1), -1)
