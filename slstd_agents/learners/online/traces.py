"""An eligibility trace for each episode under way, as when several envs are observed in turn."""

import numpy as np

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.trajectories import is_unfinished
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot

_MOST_NUMBERS = 20_000_000


class Traces:
    """Swaps the contents of a rule's `trace` when the next row belongs to another episode."""

    def __init__(self, trace: Floats) -> None:
        self._trace = trace
        self._capacity = min(limits.UNFINISHED_EPISODES, _MOST_NUMBERS // trace.size)
        self._episode: int | None = None  # whose trace that is, unless it has ended
        self._paused: dict[int, Floats] = {}

    def rows_without_swap(self, batch: Batch) -> int:
        """How many of the first rows need no swap: the loop clears the trace at a first step."""
        leaves = is_unfinished(batch)[:-1] | (batch.steps[1:] != 0)
        swaps = np.flatnonzero(leaves & (batch.episodes[1:] != batch.episodes[:-1]))
        return int(swaps[0]) + 1 if len(swaps) else len(batch.rewards)

    def enter(self, episode: int) -> None:
        if episode != self._episode:
            trace = self._paused.pop(episode, 0.0)
            if self._episode is not None:
                self._paused[self._episode] = self._trace.copy()
                if len(self._paused) > self._capacity:
                    del self._paused[min(self._paused)]
            self._episode, self._trace[...] = episode, trace

    def leave(self, batch: Batch) -> None:
        """Call this once the rows have been learned."""
        has_ended = batch.terminated.item(-1) or batch.truncated.item(-1)
        self._episode = None if has_ended else batch.episodes.item(-1)

    def snapshot(self) -> Snapshot:
        traces = self._paused | ({} if self._episode is None else {self._episode: self._trace})
        episodes = sorted(episode for episode, trace in traces.items() if trace.any())
        return {
            "episodes": np.array(episodes, np.int64),
            "traces": np.reshape(
                [traces[episode] for episode in episodes], (-1, *self._trace.shape)
            ),
        }

    def restore(self, saved: SavedArrays) -> None:
        episodes = saved.indices("episodes", (None,), 0, 2**62)
        traces = saved.take("traces", np.float64, (len(episodes), *self._trace.shape)).copy()
        self._episode = None
        self._paused = dict(zip(episodes.tolist(), traces, strict=True))
