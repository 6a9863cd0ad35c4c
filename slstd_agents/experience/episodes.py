"""Giving each transition its episode and step as it arrives."""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.trajectories import (
    continuing,
    is_in_order,
    is_unfinished,
    trajectory_order,
)
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot

Place = tuple[int, int]  # an episode, and a step of it


class Episodes:
    """The episodes that are under way.

    A training loop sets `env_index` to say which env the next transition comes from. While it is
    None, the fallback of `trajectories` applies, and the episode that stopped last is preferred.
    """

    def __init__(self, observation_size: int) -> None:
        self.env_index: int | None = None
        self._observation_size = observation_size
        self._begun = 0
        # The next step of each episode, by the observation at which it stopped and by its env.
        # The latest stands apart, because it is nearly always the one that goes on.
        self._latest: tuple[bytes, Place] | None = None
        self._waiting: OrderedDict[bytes, list[Place]] = OrderedDict()
        self._waiting_count = 0
        self._in_env: dict[int, Place | None] = {}

    def forget_envs(self, *indices: int) -> None:
        """Call this when envs are reset in the middle of an episode."""
        self._in_env |= dict.fromkeys(indices)

    def forget_all(self) -> None:
        """Take every episode as ended."""
        self._latest, self._waiting_count = None, 0
        self._waiting.clear()
        self._in_env.clear()

    @property
    def most_under_way(self) -> int:
        return limits.UNFINISHED_EPISODES + len(self._in_env)

    def episode_at(self, observation: Floats) -> int:
        """The episode that a row from this observation would continue, or a new one's number."""
        index = self.env_index
        place = (
            self._stopped_at(observation.tobytes()) if index is None else self._in_env.get(index)
        )
        return self._begun if place is None else place[0]

    def feed(self, row: Batch, learn: Callable[[Batch], None]) -> None:
        """Write the one row's episode and step, and `learn` it. If that fails, nothing changes."""
        start, index = row.observations.tobytes(), self.env_index
        place = self._stopped_at(start) if index is None else self._in_env.get(index)
        row.episodes[0], row.steps[0] = episode, step = place or (self._begun, 0)
        learn(row)
        if self._latest != (start, place):
            self._switch(start, place)
        place = None if row.terminated.item() or row.truncated.item() else (episode, step + 1)
        self._latest = place and (row.next_observations.tobytes(), place)
        if index is not None:
            self._in_env[index] = place

    def arrange(self, log: Batch, rng: np.random.Generator, *, resume: bool = True) -> Batch:
        """A data set as unbroken trajectories, each numbered as an episode and cut off at its end.

        With `resume`, the first may continue an earlier episode. The last stays under way.
        """
        if not is_in_order(log):
            log = log.rows(trajectory_order(log, rng))
        follows = continuing(log)
        trajectory, firsts = np.cumsum(~follows) - 1, np.flatnonzero(~follows)
        episodes, steps = self._begun + trajectory, np.arange(len(follows)) - firsts[trajectory]
        start = log.observations[0].tobytes()
        place = self._stopped_at(start) if resume else None
        self._switch(start, place)
        self._begun = int(episodes[-1]) + 1
        if place is not None:
            episodes[trajectory == 0] = place[0]
            steps[trajectory == 0] += place[1]
        if is_unfinished(log)[-1]:
            self._latest = (
                log.next_observations[-1].tobytes(),
                (episodes.item(-1), steps.item(-1) + 1),
            )
        truncated = log.truncated | np.append(~follows[1:], False)
        return log._replace(episodes=episodes, steps=steps, truncated=truncated)

    def _stopped_at(self, observation: bytes) -> Place | None:
        if self._latest is not None and self._latest[0] == observation:
            return self._latest[1]
        return self._waiting[observation][-1] if observation in self._waiting else None

    def _switch(self, start: bytes, place: Place | None) -> None:
        """Let the latest episode wait, and take up the one at `place`, or a new one."""
        if self._latest is not None:
            self._wait(*self._latest)
            self._latest = None
        if place is None:
            self._begun += 1
        elif place in self._waiting.get(start, ()):
            self._remove(start, place)
        if self._waiting_count >= limits.UNFINISHED_EPISODES:
            oldest, places = next(iter(self._waiting.items()))
            self._remove(oldest, places[0])

    def _wait(self, stop: bytes, place: Place) -> None:
        self._waiting.setdefault(stop, []).append(place)
        self._waiting_count += 1

    def _remove(self, stop: bytes, place: Place) -> None:
        self._waiting[stop].remove(place)
        self._waiting_count -= 1
        if not self._waiting[stop]:
            del self._waiting[stop]

    def snapshot(self) -> Snapshot:
        waiting = {stop: list(places) for stop, places in self._waiting.items()}
        if self._latest is not None:
            waiting.setdefault(self._latest[0], []).append(self._latest[1])
        stops = b"".join(stop * len(places) for stop, places in waiting.items())
        places = [place for places in waiting.values() for place in places]
        return {
            "begun": self._begun,
            "stops": np.frombuffer(stops),
            "next_steps": np.array(places, np.int64).reshape(-1, 2),
        }

    def restore(self, saved: SavedArrays) -> None:
        self._begun = saved.count("begun")
        places, size = saved.indices("next_steps", (None, 2), 0, 2**62), self._observation_size
        stops = saved.take("stops", np.float64, (len(places) * size,)).reshape(-1, size)
        for stop, (episode, step) in zip(stops, places.tolist(), strict=True):
            self._wait(stop.tobytes(), (episode, step))
