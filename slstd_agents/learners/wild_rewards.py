"""Rewards that dwarf all others, which least squares would spread over unrelated states.

Such a reward may be a glitch, or a real prize or penalty. It is cut down until it proves real by
recurring. A glitch strikes anywhere, so it proves more if it recurs with the same action, at
another ending or, where the rows are at hand, in the same place.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel, jitable
from slstd_agents.defaults import scaling as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.targets import arrivals
from slstd_agents.persistence.snapshots import Snapshot

_RUNNING, _ENDING = range(2)
_REWARD, _ACTION, _KIND, _STEP, _EVIDENCE = range(5)
_KEPT = 5  # largest sizes, whose median is the usual one
_DOUBTS = 8  # signs and sizes of wild rewards that are followed at a time
_MOST_SUSPECTS = 16  # whose neighbours are looked up


class RewardCap(NamedTuple):
    largest: Floats  # sizes that were not wild, of running and of ending rewards, in falling order
    proven: Floats  # one size, that was wild and has proven real
    doubt: Floats  # a row for each sign and size: its latest wild reward, and the evidence

    @classmethod
    def new(cls) -> RewardCap:
        return cls(np.zeros((2, _KEPT)), np.zeros(1), np.zeros((_DOUBTS, _EVIDENCE + 1)))

    @classmethod
    def of(cls, rows: Batch) -> RewardCap:
        """As it is after all these rows."""
        cap, visits = cls.new(), np.bincount(rows.actions)
        cap.add(rows, 0, visits)
        if not cap.doubt.any() and (cap.capped(rows) == rows.rewards).all():
            return cap
        if len(rows.episodes):  # a glitch that lasts must be seen as one
            cap, rows = cls.new(), rows.rows(np.lexsort((rows.steps, rows.episodes)))
            cap.add(rows, 0, visits)
        if len(suspects := np.flatnonzero(cap.capped(rows) != rows.rewards)):
            places = _places(rows)
            for row in suspects[:: 1 + len(suspects) // _MOST_SUSPECTS]:
                if _recurs_in_place(rows, places, row):
                    cap.proven[0] = max(cap.proven[0], abs(rows.rewards[row]))
        return cap

    @property
    def limits(self) -> Floats:
        """Of a running reward's size, and of an ending's."""
        return np.array([_limit(self, _RUNNING), _limit(self, _ENDING)])

    def capped(self, rows: Batch) -> Floats:
        limits = self.limits[rows.terminated.view(np.uint8)]
        return rows.rewards.clip(-limits, limits)

    def add(self, rows: Batch, step: int, visits: Integers) -> Floats:
        """Count the rewards of further rows, from this step on, and cap each by those up to it.

        `visits` is how often each action has been taken.
        """
        rewards = np.empty_like(rows.rewards)
        _add_rows(self, rows, step, visits, rewards)
        return rewards

    def expect(self, rows: Batch) -> None:
        """Believe from now on what these rows prove, before they are added."""
        self.proven[0] = max(self.proven[0], _believed(RewardCap.of(rows)))

    def is_plain(self, size: float, terminated: bool) -> bool:
        """Whether `add` would change neither this reward nor itself."""
        return size <= self.largest.item(int(terminated), -1)

    def copy(self) -> RewardCap:
        return RewardCap(*(array.copy() for array in self))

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
def add_reward(cap: RewardCap, rows: Batch, row: int, step: int, visits: Integers) -> float:
    """Count a row's reward, and return it as it should be learned."""
    reward, kind = rows.rewards[row], _ENDING if rows.terminated[row] else _RUNNING
    size, sizes = abs(reward), cap.largest[kind]
    if size <= sizes[-1]:
        return reward
    if size >= _limit(cap, kind):
        _weigh_doubt(cap, reward, rows.actions[row], kind, step, visits)
        limit = _limit(cap, kind)
        if size >= limit:
            return limit if reward > 0 else -limit
    place = len(sizes) - 1
    while place and sizes[place - 1] < size:
        sizes[place], place = sizes[place - 1], place - 1
    sizes[place] = size
    return reward


@jitable
def _weigh_doubt(
    cap: RewardCap, reward: float, action: int, kind: int, step: int, visits: Integers
) -> None:
    doubt = cap.doubt[_doubt_row(cap, reward, step)]
    since, last, evidence = abs(step - doubt[_STEP]), doubt[_REWARD], 1.0
    if _is_like(reward, last):
        # In bits: how seldom a glitch would share so much with the last one.
        surprise, steps = 0.0, 1.0
        if action == doubt[_ACTION] and action < len(visits):
            for count in visits:
                steps += count
            surprise = math.log2(steps / (visits[action] + 1))
        if kind == _ENDING and doubt[_KIND] == _ENDING and cap.largest[_RUNNING, 0]:
            surprise = math.inf
        evidence += min(surprise, tuned.MOST_SURPRISE)
        evidence = tuned.LASTING_EVIDENCE if since <= tuned.GLITCH_STEPS else evidence
        evidence += _unforgiven(doubt, step)
        if evidence >= tuned.PROOF:
            cap.proven[0] = max(cap.proven[0], min(abs(reward), abs(last)))
    doubt[_REWARD], doubt[_ACTION], doubt[_KIND] = reward, action, kind
    doubt[_STEP], doubt[_EVIDENCE] = step, evidence


@jitable
def _doubt_row(cap: RewardCap, reward: float, step: int) -> int:
    """That of the most evidence for this reward's like or, with none, of the least for any."""
    found, best = 0, -np.inf
    for row in range(len(cap.doubt)):
        evidence = _unforgiven(cap.doubt[row], step)
        rank = evidence if _is_like(reward, cap.doubt[row, _REWARD]) else -1 - evidence
        if rank > best:
            found, best = row, rank
    return found


@jitable
def _is_like(reward: float, other: float) -> bool:
    return 1 / tuned.WILD_REWARD < other / reward < tuned.WILD_REWARD


@jitable
def _unforgiven(doubt: Floats, step: int) -> float:
    return max(doubt[_EVIDENCE] - abs(step - doubt[_STEP]) / tuned.FORGIVING_STEPS, 0.0)


@Kernel
def _add_rows(cap: RewardCap, rows: Batch, step: int, visits: Integers, out: Floats) -> None:
    for row in range(len(out)):
        out[row] = add_reward(cap, rows, row, step + row, visits)


@jitable
def _usual(sizes: Floats) -> float:
    """The median of those that are not 0. One alone proves nothing."""
    count = len(sizes)
    while count and not sizes[count - 1]:
        count -= 1
    return sizes[count // 2] if count > 1 else 0.0


@jitable
def _believed(cap: RewardCap) -> float:
    return max(_usual(cap.largest[_RUNNING]), _usual(cap.largest[_ENDING]), cap.proven[0])


@jitable
def _limit(cap: RewardCap, kind: int) -> float:
    limit = tuned.WILD_REWARD * _believed(cap)
    if kind == _ENDING:
        limit = max(limit, tuned.WILD_ENDING * _usual(cap.largest[_RUNNING]))
    return limit if limit else np.inf


def _places(rows: Batch) -> Floats:
    """Each transition's numbers, in units of their deviations."""
    parts = rows.observations, arrivals(rows), rows.controls
    places = np.hstack([part for part in parts if len(part)])
    spread = places[:: 1 + len(places) // 10_000].std(axis=0)
    return np.divide(places, np.where(spread, spread, 1.0), out=places)


def _recurs_in_place(rows: Batch, places: Floats, row: int) -> bool:
    """Whether the transitions that are most like this one were often paid much the same."""
    is_alike = (rows.terminated == rows.terminated[row]) & (rows.actions == rows.actions[row])
    is_alike[max(row - tuned.GLITCH_STEPS, 0) : row + tuned.GLITCH_STEPS + 1] = False
    if is_alike.sum() < 2:
        return False
    distances = cdist(places[[row]], places, "sqeuclidean")[0, is_alike]
    nearest = min(tuned.NEIGHBOURS, len(distances)) - 1
    near = rows.rewards[is_alike][distances <= np.partition(distances, nearest)[nearest]]
    return bool(np.mean(near / rows.rewards[row] > 0.25) * tuned.NEIGHBOURS >= 1)
