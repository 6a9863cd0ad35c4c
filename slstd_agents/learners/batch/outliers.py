"""Capping a lone wild reward, which least squares would spread over unrelated states."""

import heapq

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.defaults.scaling import WILD_REWARD


class RewardCap:
    """A reward counts as at most a fixed multiple of a size that several rewards have reached."""

    def __init__(self, rewards: Floats) -> None:
        sizes = np.append(np.abs(rewards), np.zeros(tuned.CONFIRMING_REWARDS))
        largest = np.partition(sizes, -tuned.CONFIRMING_REWARDS)[-tuned.CONFIRMING_REWARDS :]
        self._largest: list[float] = sorted(largest.tolist())  # a heap

    @property
    def _limit(self) -> float:
        return WILD_REWARD * self._largest[0] or np.inf

    def capped(self, rewards: Floats) -> Floats:
        return rewards.clip(-self._limit, self._limit)

    def add(self, rewards: Floats) -> Floats:
        """Count further rewards, and cap each by those up to it."""
        limits = np.empty(len(rewards))
        for row, reward in enumerate(rewards.tolist()):
            heapq.heappushpop(self._largest, abs(reward))
            limits[row] = self._limit
        return rewards.clip(-limits, limits)
