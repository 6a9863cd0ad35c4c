"""Giving each transition its episode and step as it arrives."""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from slstd_agents import limits
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.trajectories import (
    continuing,
    is_in_order,
    is_unfinished,
    trajectory_order,
)
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot

# Where an episode goes on: in the env with this index or, failing that, at this observation.
Junction = int | bytes


class Episodes:
    """The episodes that are under way.

    A training loop sets `env_index` to say which env the next transition comes from. While it is
    None, the fallback of `trajectories` applies, and the episode that stopped last is preferred.
    """

    def __init__(self, observation_size: int) -> None:
        self.env_index: int | None = None
        self._observation_size = observation_size
        self._begun = self._unfinished = 0
        self._waiting: OrderedDict[Junction, list[tuple[int, int]]] = OrderedDict()

    def forget_envs(self, *indices: int) -> None:
        """Call this when envs are reset in the middle of an episode."""
        for index in self._waiting.keys() & indices:
            self._resume(index)

    def feed(self, row: Batch, learn: Callable[[Batch], None]) -> None:
        """Write the one row's episode and step, and `learn` it. If that fails, nothing changes."""
        index = self.env_index
        start = row.observations.tobytes() if index is None else index
        waiting = self._waiting.get(start)
        row.episodes[0], row.steps[0] = episode, step = waiting[-1] if waiting else (self._begun, 0)
        learn(row)
        if waiting:
            self._resume(start)
        else:
            self._begun += 1
        if not (row.terminated[0] or row.truncated[0]):
            stop = row.next_observations.tobytes() if index is None else index
            self._pause(stop, episode, step + 1)

    def arrange(self, log: Batch, rng: np.random.Generator, *, resume: bool = True) -> Batch:
        """A data set as unbroken trajectories, each numbered as an episode and cut off at its end.

        With `resume`, the first may continue an earlier episode. The last stays under way.
        """
        if not is_in_order(log):
            log = log.rows(trajectory_order(log, rng))
        follows = continuing(log)
        trajectory, firsts = np.cumsum(~follows) - 1, np.flatnonzero(~follows)
        episodes, steps = self._begun + trajectory, np.arange(len(follows)) - firsts[trajectory]
        self._begun += len(firsts)
        if resume and (start := log.observations[0].tobytes()) in self._waiting:
            episodes[trajectory == 0], offset = self._resume(start)
            steps[trajectory == 0] += offset
        if is_unfinished(log)[-1]:
            self._pause(log.next_observations[-1].tobytes(), int(episodes[-1]), int(steps[-1]) + 1)
        truncated = log.truncated | np.append(~follows[1:], False)
        return log._replace(episodes=episodes, steps=steps, truncated=truncated)

    def _resume(self, junction: Junction, place: int = -1) -> tuple[int, int]:
        waiting = self._waiting[junction]
        if len(waiting) == 1:
            del self._waiting[junction]
        self._unfinished -= 1
        return waiting.pop(place)

    def _pause(self, junction: Junction, episode: int, step: int) -> None:
        self._waiting.setdefault(junction, []).append((episode, step))
        self._unfinished += 1
        if self._unfinished > limits.UNFINISHED_EPISODES and self.env_index is None:
            self._resume(next(iter(self._waiting)), 0)

    def snapshot(self) -> Snapshot:
        # An env is not saved, so its episode ends here.
        kept = [
            (junction, place)
            for junction, places in self._waiting.items()
            if isinstance(junction, bytes)
            for place in places
        ]
        return {
            "begun": self._begun,
            "stops": np.frombuffer(b"".join(junction for junction, _ in kept)),
            "next_steps": np.array([place for _, place in kept], np.int64).reshape(-1, 2),
        }

    def restore(self, saved: SavedArrays) -> None:
        self._begun = saved.count("begun")
        places, size = saved.indices("next_steps", (None, 2), 0, 2**62), self._observation_size
        stops = saved.take("stops", np.float64, (len(places) * size,)).reshape(-1, size)
        for stop, (episode, step) in zip(stops, places.tolist(), strict=True):
            self._pause(stop.tobytes(), episode, step)
