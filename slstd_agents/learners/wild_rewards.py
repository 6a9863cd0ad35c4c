"""Rewards that dwarf all others, which least squares would spread over unrelated states.

Such a reward may be a glitch, or a real prize or penalty. It is cut down until it proves real: by
recurring often or, where the rows are at hand, by recurring in the same place. Endings are counted
apart from other steps, since a task may have few of them and pay only there.
"""

import warnings
from typing import NamedTuple

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import scaling as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.persistence.snapshots import Snapshot

_RUNNING, _ENDING = range(2)
_PROVEN, _FORGIVEN_AT = range(2)
_MOST_SUSPECTS = 32  # whose neighbours are looked up


class RewardCap(NamedTuple):
    largest: Floats  # the largest sizes of running and of ending rewards, each in falling order
    levels: Floats  # a size that a data set has proven, and the step of the last forgiving

    @classmethod
    def new(cls) -> RewardCap:
        return cls(np.zeros((2, 2 * tuned.CONFIRMING_REWARDS - 1)), np.zeros(2))

    @classmethod
    def of(cls, rows: Batch) -> RewardCap:
        """As it is after all these rows."""
        cap = cls.new()
        cap.add(rows, 0)
        suspects = np.flatnonzero(cap.capped(rows) != rows.rewards)
        sizes = np.abs(rows.rewards)
        for row in suspects[:: 1 + len(suspects) // _MOST_SUSPECTS]:
            if _recurs_in_place(rows, row):
                cap.levels[_PROVEN] = max(cap.levels[_PROVEN], sizes[row])
        return cap

    @property
    def limits(self) -> Floats:
        """Of a running reward's size, and of an ending's."""
        return np.array([_limit(self, _RUNNING), _limit(self, _ENDING)])

    def capped(self, rows: Batch) -> Floats:
        limits = self.limits[rows.terminated.view(np.uint8)]
        return rows.rewards.clip(-limits, limits)

    def add(self, rows: Batch, step: int) -> Floats:
        """Count the rewards of further rows, from this step on, and cap each by those up to it."""
        rewards = np.empty_like(rows.rewards)
        _add_rows(self, rows.rewards, rows.terminated, step, rewards)
        return rewards

    def expect(self, rows: Batch) -> None:
        """Believe from now on what these rows prove, before they are added."""
        judged = RewardCap.of(rows)
        usual = max(_usual(judged.largest[_RUNNING]), _usual(judged.largest[_ENDING]))
        self.levels[_PROVEN] = max(self.levels[_PROVEN], judged.levels[_PROVEN], usual)

    def is_plain(self, size: float, terminated: bool) -> bool:
        """Whether `add` would change neither this reward nor itself."""
        return size <= self.largest.item(int(terminated), -1)

    def snapshot(self) -> Snapshot:
        return self._asdict()


def warn_of_wild_rewards(log: Batch) -> None:
    capped = RewardCap.of(log).capped(log)
    if len(wild := np.flatnonzero(capped != log.rewards)):
        warnings.warn(
            f"{len(wild)} of the log's rewards dwarf the others and seldom recur, such as "
            f"{log.rewards[wild[0]]:g}. They are taken for glitches, and that one counts as "
            f"{capped[wild[0]]:g} until more like it are seen",
            stacklevel=3,
        )


@jitable
def add_reward(cap: RewardCap, reward: float, terminated: bool, step: int) -> float:
    """Count a reward, and return it as it should be learned."""
    kind, size = _ENDING if terminated else _RUNNING, abs(reward)
    sizes = cap.largest[kind]
    if size <= sizes[-1]:
        return reward
    # Glitches must not add up over a long run until they are believed.
    while step - cap.levels[_FORGIVEN_AT] >= tuned.FORGIVING_STEPS:
        cap.levels[_FORGIVEN_AT] += tuned.FORGIVING_STEPS
        for each in (_RUNNING, _ENDING):
            kept = cap.largest[each]
            if kept[-1] and kept[0] > _limit(cap, each):
                for place in range(len(kept) - 1):
                    kept[place] = kept[place + 1]
    place = len(sizes) - 1
    while place and sizes[place - 1] < size:
        sizes[place], place = sizes[place - 1], place - 1
    sizes[place] = size
    limit = _limit(cap, kind)
    return min(max(reward, -limit), limit)


@Kernel
def _add_rows(
    cap: RewardCap, rewards: Floats, terminated: np.ndarray, step: int, out: Floats
) -> None:
    for row in range(len(rewards)):
        out[row] = add_reward(cap, rewards[row], terminated[row], step + row)


@jitable
def _usual(sizes: Floats) -> float:
    """The median of those that are not 0. One alone proves nothing."""
    count = len(sizes)
    while count and not sizes[count - 1]:
        count -= 1
    return sizes[count // 2] if count > 1 else 0.0


@jitable
def _limit(cap: RewardCap, kind: int) -> float:
    running = _usual(cap.largest[_RUNNING])
    usual = max(running, _usual(cap.largest[_ENDING]), cap.levels[_PROVEN])
    limit = max(tuned.WILD_REWARD * usual, tuned.WILD_ENDING * running if kind == _ENDING else 0.0)
    return limit if limit else np.inf


def _recurs_in_place(rows: Batch, row: int) -> bool:
    """Whether the transitions that are most like this one were often paid much the same."""
    is_alike = (rows.terminated == rows.terminated[row]) & (rows.actions == rows.actions[row])
    is_alike[max(row - tuned.GLITCH_STEPS, 0) : row + tuned.GLITCH_STEPS + 1] = False
    if not is_alike.any():
        return False
    distances = np.zeros(len(is_alike))
    arrivals = () if rows.terminated[row] else rows.next_observations.T
    for column in (*rows.observations.T, *arrivals, *rows.controls.T):
        distances += np.square((column - column[row]) / (column.std() or 1.0))
    distances, rewards = distances[is_alike], rows.rewards[is_alike]
    nearest = min(tuned.NEIGHBOURS, len(distances)) - 1
    near = rewards[distances <= np.partition(distances, nearest)[nearest]]
    return bool(np.mean(near / rows.rewards[row] > 0.25) * tuned.NEIGHBOURS >= 1)
