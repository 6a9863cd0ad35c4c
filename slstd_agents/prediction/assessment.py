"""Whether a policy would do better than the controller that made a log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from slstd_agents.arrays import Floats, Integers, one_blas_thread
from slstd_agents.defaults import logs as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.memory import Memory
from slstd_agents.learners.planning.logged_task import standard_error
from slstd_agents.learners.planning.trials import discounted
from slstd_agents.logs import Transitions
from slstd_agents.logs.task import MAX_ACTION_CODES, MAX_ACTION_LEVELS
from slstd_agents.prediction.replay import Replay, batch_chooser, likely_limits, started
from slstd_agents.prediction.tabular_draws import tabular_draws
from slstd_agents.settings import checked
from slstd_agents.spaces import is_continuous

_NINETY = 1.645  # standard errors on either side of a 90 % interval
_UNSEEN = "The policy takes actions whose effect the log does not show."
_FAR = "The policy goes too far beyond the log for a gain to be believed."
_CLOSE = "The difference is within the uncertainty."
_ASSUMED = (
    "That is, if the logged actions followed only the observations and noise, and no other signal."
)
_FEW = f"The log has under {tuned.FEWEST_ROWS} rows."


class Response(NamedTuple):
    """A stretch of the log, and the policy's predicted response to the same disturbances."""

    logged_observations: Floats
    logged_actions: Floats
    observations: Floats
    actions: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """What `assess` found. It prints as a short report.

    Attributes:
        value: The policy's discounted return, averaged over the log's states.
        low, high: A 90 % interval for it. An end that the log cannot set is infinite.
        logged_value: The same for the logged controller, with its noise.
        verdict: "better", "worse" or "unknown".
        reason: Why it is unknown, or what "better" rests on.
        response: For a picture, or None for a table of states.
    """

    value: float
    low: float
    high: float
    logged_value: float
    verdict: Literal["better", "worse", "unknown"]
    reason: str = ""
    response: Response | None = field(default=None)

    def __repr__(self) -> str:
        value, low, high, logged = (
            f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.4g}"
            for x in (self.value, self.low, self.high, self.logged_value)
        )
        return (
            f"policy's value     {value} (90 % interval {low} to {high})\n"
            f"logged controller  {logged}\n"
            f"verdict            {self.verdict}. {self.reason}"
        ).rstrip()


def assess(policy: Any, transitions: Transitions, *, gamma: float = 0.99) -> Assessment:
    """A policy's value from a log alone, beside that of the logged controller.

    Args:
        policy: A function of the observation, an agent, or an object with SB3's `predict`. One
            with a state needs `reset()`, and is copied for each imagined episode. If `reset` takes
            an argument, it gets the actuators' position where the log has a memory.
        transitions: Best, rows that the policy did not learn from.
        gamma: The discount.
    """
    gamma = checked("gamma", gamma, float, 0, 1)
    if not isinstance(transitions, Transitions):
        raise TypeError(f"assess takes a Transitions; got {type(transitions).__name__}")
    if hasattr(policy, "greedy_policy"):
        policy = policy.greedy_policy()
    if not (callable(policy) or hasattr(policy, "predict")):
        raise TypeError(f"policy must be a function or have `predict`; got {policy!r}")
    policy, blank, log = _in_common_spaces(policy, transitions)
    rng = np.random.default_rng(0)
    if len(log.rewards) < tuned.FEWEST_ROWS:
        return Assessment(math.nan, -math.inf, math.inf, math.nan, "unknown", _FEW)
    if not log.next_masks.all() and getattr(policy, "mask_columns", None) is None:
        raise ValueError("assess cannot foresee action masks, unless the observation holds them")
    with one_blas_thread():
        if blank.observation_codec.discrete.all() and not blank.is_continuous:
            return _by_counts(policy, blank, log, gamma, rng)
        return _by_model(policy, Replay(blank, log, gamma, rng), rng)


def _in_common_spaces(policy: Any, log: Transitions) -> tuple[Any, Memory, Batch]:
    """Those of the policy if it has any, and else those that the log implies."""
    observations, actions = (getattr(policy, f"{x}_space", None) for x in ("observation", "action"))
    notes = dict(getattr(policy, "notes", {}))
    if observations is None or actions is None:
        task = log.infer_task(
            max_actions=MAX_ACTION_LEVELS if log.is_time_series else MAX_ACTION_CODES
        )
        observations, actions, log = task.observation_space, task.action_space, task.transitions
        if task.action_levels is not None:
            policy = _Coded(policy, task.action_levels)
        elif is_continuous(actions):
            low, high = likely_limits(log.actions.reshape(len(log), -1).astype(np.float64))
            actions = spaces.Box(low, high, dtype=np.float64)
    elif is_continuous(actions) and log.actions[0].size == actions.low.size:
        taken = log.actions.reshape(-1, *actions.shape)
        low, high = np.minimum(actions.low, taken.min(0)), np.maximum(actions.high, taken.max(0))
        actions = spaces.Box(low, high, actions.shape, np.float64)
    blank = Memory(observations, actions, 0)
    return policy, blank, blank.read(log, notes)


class _Coded:
    """A policy whose actions are the log's own levels or names, as one that numbers them."""

    def __init__(self, policy: Any, levels: tuple[Any, ...]) -> None:
        self._policy, self._levels = policy, levels

    def reset(self) -> None:
        self._choose = started(self._policy, spaces.Space(), None)

    def __deepcopy__(self, memo: Any) -> _Coded:
        return _Coded(self._policy, self._levels)  # `reset` copies what needs it

    def __call__(self, obs: Any) -> int:
        action = self._choose(obs)
        return int(level_codes(np.array([action]), self._levels, "the policy gave")[0])


def level_codes(actions: np.ndarray, levels: Sequence[Any], subject: str) -> Integers:
    """Each action's place among the `levels`."""
    table, rows = np.reshape(levels, (len(levels), -1)), actions.reshape(len(actions), 1, -1)
    matches = (rows == table).all(axis=2)
    if not (is_known := matches.any(axis=1)).all():
        found = rows[~is_known][0].squeeze().tolist()
        raise ValueError(f"{subject} the action {found!r}, which is none of {list(levels)}")
    return np.asarray(matches.argmax(axis=1), np.int64)


def _by_counts(
    policy: Any, blank: Memory, log: Batch, gamma: float, rng: np.random.Generator
) -> Assessment:
    def choose(rows: Floats) -> Any:
        return batch_chooser(policy, blank, rows)(rows)

    count = blank.action_codec.n
    values, logged, unseen = tabular_draws(log, count, choose, gamma, rng, tuned.TABLE_DRAWS)
    low, high = np.quantile(values, [tuned.TABLE_TAIL, 1 - tuned.TABLE_TAIL]).tolist()
    gains, least = values - logged, tuned.LEAST_GAIN * abs(logged.mean())
    verdict = _verdict(float(gains.mean()), float(gains.std()), least)
    reason = (
        _ASSUMED * (verdict == "better")
        if verdict != "unknown"
        else _UNSEEN
        if unseen > tuned.STRAYING
        else _CLOSE
    )
    return Assessment(float(values.mean()), low, high, float(logged.mean()), verdict, reason)


def _by_model(policy: Any, replay: Replay, rng: np.random.Generator) -> Assessment:
    task, play, unit = replay.task, replay.player(policy), replay.units.reward_unit
    many = task.scenarios(tuned.LOGGED_STARTS)
    as_logged = replay.logged_play(many, rng)
    logged_returns, stride = discounted(as_logged, task.gamma), tuned.LOGGED_STARTS // tuned.STARTS
    part = slice(stride // 2, None, stride)
    scenarios, before, logged = many.some(part), logged_returns[part], float(logged_returns.mean())
    rollout = play(task.fitted, scenarios)
    outcome = task.outcome(rollout)

    # The logged returns are known at many more starts, so they serve as a control variate.
    slope = np.clip(np.cov(outcome.returns, before)[0, 1] / (before.var(ddof=1) + 1e-30), 0, 1.5)
    rest = outcome.returns - slope * before
    value = float(rest.mean() + slope * logged)
    errors = standard_error(rest), task.model_error(play, scenarios, outcome.returns)
    in_rival = discounted(play(task.rival, scenarios.some(slice(None, None, 2))), task.gamma)
    doubt = float((in_rival - outcome.returns[::2]).mean()) / 2
    value += doubt
    error = math.hypot(*errors, doubt, tuned.MISFIT * (value - logged))
    luck = task.disturbance_error(scenarios)
    verdict = _verdict(
        value - logged, math.hypot(error, (1 - slope) * luck), task.least_gain(logged)
    )
    half = _NINETY * math.hypot(error, max(slope, 0.5) * luck, tuned.LEAST_GAIN * value)
    low, high, reason = value - half, value + half, _CLOSE
    if outcome.departure > (tuned.UNSEEN if task.logged.is_noisy else tuned.SUPPORTED):
        low, high, verdict, reason = -math.inf, math.inf, "unknown", _UNSEEN
    elif not outcome.is_supported:
        low, verdict, reason = -math.inf, verdict if verdict == "worse" else "unknown", _FAR

    # A recorded stretch in which much happened, short of the very worst.
    ranks = np.lexsort((-before, scenarios.is_recorded[: task.steps // 3].sum(axis=0)))
    shown = int(ranks[-len(ranks) // 10])
    steps = min(np.count_nonzero(scenarios.is_recorded[:, shown]), task.steps * 2 // 3)
    sides = (
        *replay.response(as_logged, stride * shown + stride // 2),
        *replay.response(rollout, shown),
    )
    return Assessment(
        unit * value,
        unit * low,
        unit * high,
        unit * logged,
        verdict,
        {"unknown": reason, "better": _ASSUMED}.get(verdict, ""),
        Response._make(side[:steps] for side in sides),
    )


def _verdict(gain: float, error: float, least: float) -> Literal["better", "worse", "unknown"]:
    if abs(gain) - tuned.SURE * error <= least:
        return "unknown"
    return "better" if gain > 0 else "worse"
