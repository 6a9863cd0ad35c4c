"""What stored transitions say about the next state's value, whatever the model."""

import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.estimators.action_gap import gap_penalty
from slstd_agents.estimators.bellman import lasting_return
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.unlogged import logged_actions
from slstd_agents.models.solution import Solution


class Targets:
    """The two parts of a target on `rows` or a sample of them, in the units of `start`'s model."""

    def __init__(self, rows: Batch, start: Solution, gamma: float) -> None:
        self._start, self._logged = start, logged_actions(rows, start.function.actions)
        self._bounds = np.array(value_bounds(rows, gamma)) / start.units.reward_scale

    def rewards(self, batch: Batch, values: Floats) -> Floats:
        """The reward, less the action gap's share of the regret under `values`."""
        rewards = batch.rewards / self._start.units.reward_scale
        if gap := self._start.units.action_gap:
            best = greedy(values, self._logged, batch.next_masks[:0])[1]
            rewards -= gap_penalty(gap, best, of_taken(values, batch))
        return rewards

    def next_values(self, theta: Floats, batch: Batch) -> tuple[Integers, Floats, Flags]:
        """The greedy next action, its value, and whether that is fixed: terminal, or at a bound."""
        values = self._start.function.values(theta, arrivals(batch))
        policy, best = greedy(values, self._logged, batch.next_masks)
        bounded = np.clip(best, *self._bounds)
        return policy, bounded * ~batch.terminated, batch.terminated | (bounded != best)


def of_taken(values: Floats, rows: Batch) -> Floats:
    """From rows × actions, the value of the action that each row took."""
    return values[np.arange(len(values)), rows.actions]


def arrivals(rows: Batch) -> Floats:
    """Next observations, with terminal ones replaced: a user's function may not take those."""
    return np.where(rows.terminated[:, None], rows.observations, rows.next_observations)


def return_bounds(rows: Batch, gamma: float) -> tuple[float, float]:
    """A return is a weighted mean of a last reward and of the other rewards over 1 − γ."""
    returns = np.concatenate([rows.rewards, lasting_return(rows.rewards, rows.terminated, gamma)])
    return float(returns.min()), float(returns.max())


def value_bounds(rows: Batch, gamma: float) -> tuple[float, float]:
    """What a next state's value is held within. Costs alone never allow a positive one."""
    (low, high), widening = return_bounds(rows, gamma), 1 + tuned.BOUND_MARGIN
    return widening * min(low, 0.0), widening * max(high, 0.0)


def greedy(values: Floats, logged: Flags, masks: Floats) -> tuple[Integers, Floats]:
    """Each row's best action and its value, of those that are allowed and, if any do, have data."""
    policy, best = np.empty(len(values), np.int64), np.empty(len(values))
    _choose_rows(values, logged, masks, policy, best)
    return policy, best


@Kernel
def _choose_rows(
    values: Floats, logged: Flags, masks: Floats, policy: Integers, best: Floats
) -> None:
    for row in range(len(values)):
        choice, rank = 0, (False, False, -np.inf)
        for action in range(len(logged)):
            rival = (not len(masks) or masks[row, action] != 0, logged[action], values[row, action])
            if rival > rank:
                choice, rank = action, rival
        policy[row], best[row] = choice, values[row, choice]
