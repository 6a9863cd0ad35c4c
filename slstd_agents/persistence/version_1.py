"""Turns a file of format version 1 into one of version 2.

Version 2 gives each row's fields one meaning, numbers episodes, and names its arrays itself.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

_RENAMED = {
    r"^learner\.estimator\.inverse$": "learner.rule.M",
    r"^learner\.estimator\.": "learner.rule.",
    r"^learner\.units\.": "learner.rule.units.",
    r"^learner\.hopeful\.": "learner.optimistic.",
    r"^learner\.hope$": "learner.optimism",
    r"^learner\.doubt$": "learner.pseudo_count",
    r"^learner\.barred$": "learner.masked_out",
    r"^learner\.links$": "learner.edges",
    r"\.ring$": ".queue",
}
_COUNTS = ("updates", "guarded", "restarts", "age", "rewarded")


def upgrade(header: dict[str, Any], old: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], Arrays]:
    arrays = {_renamed(name): array for name, array in old.items()}
    for name in arrays:
        if name.endswith("model.moments"):  # no reading was set apart as a stray
            arrays[name] = np.pad(arrays[name], [(0, 32), (0, 0)])
    if header["kind"] == "policy":
        arrays["bounds"], arrays["unlogged"] = np.zeros(0), np.zeros(0, np.int64)
        return header, arrays | {"masks_seen": np.array(False)}
    arguments, is_agent = header["arguments"], "draw" in arrays
    if is_agent:
        arguments["exploration"] = None
        arrays["unlogged.actions"] = arrays["unlogged.visits"] = np.zeros(0, np.int64)
        arrays["unlogged.has_log"] = np.array(False)
    if "shuffle" in arguments:
        arguments["avoid_unlogged"] = arguments["shuffle"]
    if "learner.rule.root" in arrays:
        arguments["fixed_point"] = False  # KTD had only the paper's form
    episodes = _Episodes()
    if "learner.counts" in arrays:
        counts = zip(_COUNTS, arrays.pop("learner.counts"), strict=True)
        arrays |= {f"learner.{name}": count for name, count in counts}
        # The one-pass learners' share of the regret was a share of the discounted next value.
        arrays["learner.gap"] = arrays["learner.gap"] * arguments["gamma"]
        # No record was kept of the actions tried, and after any step they all counted as tried.
        arrays["learner.visits"] = 2**40 * (arrays["learner.steps"] > 0).astype(np.int64).reshape(1)
        arrays["learner.returns"] = np.array([-1e100, 1e100])  # not known
        arrays["learner.cap.largest"] = np.zeros((2, 5))
        arrays["learner.cap.doubt"] = np.zeros((8, 5))
        arrays["learner.cap.proven"] = arrays["learner.largest_reward"].reshape(1)  # all counted
        if "learner.rule.units.gains" in arrays:
            arrays["learner.rule.reward_noise"] = np.ones(1)
        _upgrade_held_rows(arrays, header["kind"], is_agent)
        if "traces.resumes_at" in arrays:
            _upgrade_traces(arrays, episodes)
    elif "learner.store.actions" in arrays:
        _upgrade_store(arrays, episodes, is_fitted_q="recency" in arguments)
    elif "learner.visits" in arrays:
        _upgrade_table(arrays)
    return header, arrays | episodes.arrays()


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name


def _upgrade_table(arrays: Arrays) -> None:
    shape = arrays["learner.visits"].shape
    for name in ("drift", "retries", "peaks.paid", "peaks.counted", "peaks.weights"):
        arrays[f"learner.{name}"] = np.zeros(shape)
    arrays["learner.peaks.judged"] = np.zeros(shape, np.bool_)
    # Every reward so far was believed.
    arrays["learner.peaks.status"] = np.array([arrays["learner.largest"], 0.0, 0.0, 0.0])
    arrays["learner.returns"] = np.array([-1e100, 1e100])  # not known


def _upgrade_held_rows(arrays: Arrays, kind: str, is_agent: bool) -> None:
    """They filled a buffer in part, and `next_choices` held whatever the method needed."""
    prefix, count = "learner.held.", int(arrays["learner.steps"])
    rows = {name: arrays.pop(name)[:count] for name in list(arrays) if name.startswith(prefix)}
    choices = rows.pop(prefix + "next_choices")
    if kind == "prediction.residual-gradient":
        has_second, states = choices[:, 1] != 0, rows[prefix + "next_observations"]
        ends = np.where(has_second, choices[:, 2] != 0, rows[prefix + "terminated"])
        rows[prefix + "second_next_observations"] = np.where(
            has_second[:, None], choices[:, 3:], states
        )
        rows[prefix + "second_terminated"], choices = ends, choices[:, :1]
    rows[prefix + ("next_masks" if is_agent else "next_policy")] = choices
    if len(choices):
        arrays |= rows


def _upgrade_traces(arrays: Arrays, episodes: _Episodes) -> None:
    """Each trace was kept under the state at which it stopped, and `truncated` marked a start."""
    stops, traces = list(arrays.pop("traces.states")), list(arrays.pop("traces.paused"))
    latest, step = arrays.pop("traces.resumes_at"), 1
    if "learner.held.truncated" in arrays:
        starts = arrays["learner.held.truncated"] | (np.arange(int(arrays["learner.steps"])) == 0)
        numbers = np.cumsum(starts) - 1
        steps = np.arange(len(starts)) - np.flatnonzero(starts)[numbers]
        arrays["learner.held.episodes"], arrays["learner.held.steps"] = numbers, steps
        arrays["learner.held.truncated"] = np.append(starts[1:], not len(latest))
        episodes.begun, step = int(numbers[-1]), int(steps[-1]) + 1
    if len(latest):
        stops, traces = [*stops, latest], [*traces, arrays["learner.rule.trace"]]
    arrays["learner.traces.episodes"] = episodes.begun + np.arange(len(stops))
    arrays["learner.traces.traces"] = np.reshape(traces, (-1, len(arrays["learner.rule.trace"])))
    for number, stop in enumerate(stops, episodes.begun):
        episodes.waiting[stop.tobytes()].append((number, step))
    episodes.begun += len(stops) + 1


def _upgrade_store(arrays: Arrays, episodes: _Episodes, *, is_fitted_q: bool) -> None:
    """`truncated` also marked a log's rows, and episodes were found by comparing observations."""
    prefix = "learner.store."
    arrays[prefix + "next_masks"] = arrays.pop(prefix + "next_choices")
    arrays[prefix + "logged"] = arrays[prefix + "truncated"]
    arrays["learner.solved_at"] = arrays["learner.steps"]
    arrays["learner.solution.bounds"] = np.zeros(0)
    if not is_fitted_q:
        return
    ends = arrays[prefix + "terminated"] | arrays[prefix + "truncated"]
    places = np.zeros((len(ends), 2), np.int64)
    moves = zip(
        arrays[prefix + "observations"], arrays[prefix + "next_observations"], ends, strict=True
    )
    for row, (start, stop, has_ended) in enumerate(moves):
        waiting = episodes.waiting[start.tobytes()]
        places[row] = episode, step = waiting.pop() if waiting else (row, 0)
        if not has_ended:
            episodes.waiting[stop.tobytes()].append((episode, step + 1))
    arrays[prefix + "episodes"], arrays[prefix + "steps"] = places.T
    episodes.begun = len(ends)


class _Episodes:
    def __init__(self) -> None:
        self.begun = 0
        self.waiting: defaultdict[bytes, list[tuple[int, int]]] = defaultdict(list)

    def arrays(self) -> Arrays:
        kept = [(stop, place) for stop, places in self.waiting.items() for place in places]
        return {
            "episodes.begun": np.array(self.begun),
            "episodes.stops": np.frombuffer(b"".join(stop for stop, _ in kept)),
            "episodes.next_steps": np.array([place for _, place in kept], np.int64).reshape(-1, 2),
        }
