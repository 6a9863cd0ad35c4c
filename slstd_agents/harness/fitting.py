"""A controller from a log, with a report on how far to trust it."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from slstd_agents.agents import ActorCritic, Agent, QAgent
from slstd_agents.agents.remembering import memoryless
from slstd_agents.experience.intake import read_transitions
from slstd_agents.experience.memory_choice import chosen_memory
from slstd_agents.experience.trajectories import first_rows
from slstd_agents.harness import folders
from slstd_agents.harness.assessing import draw_response
from slstd_agents.harness.catalogue import (
    SHARED_LEARNER,
    AgentChoice,
    best_agent,
    build_agent,
    uses_shared_learner,
)
from slstd_agents.harness.saved_agents import saveable_class, write_settings
from slstd_agents.harness.tables import aligned, rounded
from slstd_agents.harness.tasks import Task
from slstd_agents.logs import LoggedTask, Transitions
from slstd_agents.logs.task import MAX_ACTION_CODES, MAX_ACTION_LEVELS, States
from slstd_agents.models.acting import Acting
from slstd_agents.models.labels import action_codec_of, action_labels, actuator_labels
from slstd_agents.prediction.assessment import assess
from slstd_agents.rollout.evaluation import evaluate
from slstd_agents.spaces import is_continuous

JUDGED_ROWS = 20_000
ROWS_TO_HOLD_OUT, HELD_OUT_SHARE = 2_000, 0.25
SHOWN_ACTIONS = 25
# An action has little data below this many rows, or below this part of an even share.
FEW_ROWS, SMALL_SHARE = 30, 0.2
_CONVERGENCE = {True: "converged", False: "did NOT converge", None: "one pass over the rows"}


def fit_log(
    path: folders.PathLike,
    agent: AgentChoice | None = None,
    *,
    out: folders.PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    env_id: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    states: States = "auto",
    overwrite: bool = False,
    report: Callable[[str], object] = print,
    **reading: Any,
) -> Agent:
    """Fit an agent to a CSV log, and save it in the folder `out`.

    Args:
        agent: A name such as "fitted-q", `module:Class`, or a subclass of `Agent`. By default, the
            best for the spaces.
        out: By default, runs/LOG_AGENT_SEED.
        settings: The agent's, `gamma` and `model` included.
        env_id: Gives the true spaces and a measured return. Otherwise the log implies the spaces.
        states: Whether whole numbers are codes of states ("discrete") or readings ("continuous").
        report: Called with each part of the report as it is ready.
        reading: The options of `Transitions.from_csv`.
    """
    kind = None if agent is None else saveable_class(agent)
    if env_args and env_id is None:
        raise ValueError("there are env arguments but no env: name it with --env")
    task = None if env_id is None else Task(env_id, env_args)
    log = Transitions.from_csv(path, **reading)
    if task is None:
        logged = _with_percent_limits(log.infer_task(states, max_actions=_max_actions(kind, log)))
    elif log.action_labels:
        raise ValueError("the log's actions are names. Log the env's own, or leave out --env.")
    else:
        with task.make() as env:
            spaces = env.observation_space, env.action_space
        logged = LoggedTask(log.arranged_for(*spaces), *spaces, None, {})
    spaces, settings = (logged.observation_space, logged.action_space), settings or {}
    kind = kind or saveable_class(best_agent(*spaces, settings))
    out = Path(out or folders.default_folder(Path(path).stem, kind.kind, seed)).expanduser()
    earlier = folders.claim(out, folders.RUN_FILES, overwrite=overwrite)
    learned = held_out = logged.transitions
    if len(log) >= ROWS_TO_HOLD_OUT:
        split = len(log) - int(HELD_OUT_SHARE * len(log))
        learned, held_out = learned[:split], learned[split:]
    if log.is_time_series and "memory" not in settings and chosen_memory(learned, *spaces).steps:
        settings = {**settings, "memory": "auto"}
    fitted = build_agent(kind, *spaces, settings, seed)
    if not isinstance(fitted, Acting):
        raise TypeError(f"the report needs predict, which {kind.__name__} does not have")
    reading = {name: value for name, value in reading.items() if value is not None}
    fitted.notes = {"log": Path(path).name, "reading": reading, **(task.notes() if task else {})}
    if logged.action_levels is not None:
        fitted.notes["action_levels"] = list(logged.action_levels)
        fitted.notes["action_labels"] = list(map(str, logged.action_levels))
    elif log.action_names:
        fitted.notes["action_names"] = list(log.action_names)
    report(str(dataclasses.replace(logged, action_counts={})))

    fitted.fit(learned)
    fitted.save(out / folders.AGENT)
    folders.remove(earlier, but=out / folders.AGENT)
    write_settings(out, fitted)

    report(_describe_fit(fitted, learned, is_assessed=held_out is not learned))
    if task is not None:
        with task.make() as env:
            report(f"measured, undiscounted  {evaluate(fitted, env, seed=seed)}")
    if held_out is learned:
        report(
            f"\nWith under {ROWS_TO_HOLD_OUT:,} rows, none are held out, so there is no verdict."
        )
    else:
        report(f"\nOn the last {len(held_out):,} rows, which it did not learn from:")
        report(_assess(fitted, held_out, out))
    return fitted


def _assess(fitted: Any, held_out: Transitions, out: Path) -> str:
    try:
        found = assess(fitted, held_out, gamma=fitted.gamma)
    except ValueError as error:  # the agent is saved, and of use without a verdict
        return f"There is no verdict: {error}."
    fitted.notes["verdict"] = found.verdict
    write_settings(out, fitted)
    if found.response is None:
        return str(found)
    with folders.warning_if_unwritable():
        draw_response(found.response, fitted, held_out.sample_time, out / folders.RESPONSE)
    return f"{found}\npicture            {out / folders.RESPONSE}"


def _describe_fit(fitted: Any, log: Transitions, *, is_assessed: bool) -> str:
    diagnostics, lines, table = fitted.diagnostics, [], ""
    if "from_log" in diagnostics:
        lines.append(("policy", diagnostics["from_log"]))
    has_own_values = isinstance(memoryless(fitted), QAgent) and "policy" not in diagnostics
    if has_own_values:
        lines.append(("fit", _CONVERGENCE[diagnostics.get("converged")]))
    if uses_shared_learner(fitted):
        lines.append(("learner", SHARED_LEARNER))
    if fitted.remembers:
        moves = "" if fitted.memory.moves is None else "; it moves by increments"
        lines.append(("memory", f"{fitted.memory.steps} steps{moves}"))
    else:
        has_grid = has_own_values or not is_continuous(fitted.action_space)
        values, actions = _judge(fitted, log, with_values=not is_assessed)
        table = (
            f"{(_describe_actions if has_grid else _describe_actuators)(fitted, log, actions)}\n\n"
        )
        if len(values) and not is_assessed:
            estimate = f"{rounded(values.mean())} over the logged states"
            if (starts := _episode_starts(fitted, log)) is not None:
                at_starts = _judge(fitted, starts)[0].mean()
                estimate = f"{rounded(at_starts)} at the episodes' starts, {estimate}"
            lines.append(("estimated value", f"{estimate} (discount {fitted.gamma:g})"))
            lines.append(("", "This is the agent's own guess, and can be far too high or too low."))
    if not log.rewards.any():
        lines.append(("note", "every reward is 0, so the log shows no action to be better"))
    return f"\n{table}{aligned(lines) if lines else ''}".rstrip()


def _with_percent_limits(logged: LoggedTask) -> LoggedTask:
    """An actuator in percent may use all of 0 to 100. Of others, only the logged range is known."""
    space, names = logged.action_space, logged.transitions.action_names
    if not isinstance(space, Box) or len(names) != space.low.size:
        return logged
    is_percent = np.array(["%" in name for name in names]) & (space.low >= 0) & (space.high <= 100)
    low, high = np.where(is_percent, 0, space.low), np.where(is_percent, 100, space.high)
    return dataclasses.replace(logged, action_space=Box(low, high, dtype=np.float64))


def _max_actions(kind: type[Agent] | None, log: Transitions) -> int:
    """Past so many, an agent that can takes a log's numbers as continuous, even whole ones."""
    if (kind is None and not log.is_time_series) or (kind and issubclass(kind, QAgent)):
        return MAX_ACTION_CODES
    return 0 if kind and issubclass(kind, ActorCritic) else MAX_ACTION_LEVELS


def _judge(
    agent: Acting, log: Transitions, with_values: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The greedy policy's values and its actions, at a sample of the logged states."""
    if log.next_masks is not None:  # only the next state has its mask in the row
        log = log[~log.terminated]
    if len(log) > JUDGED_ROWS:
        log = log[np.random.default_rng(0).choice(len(log), JUDGED_ROWS, replace=False)]
    if not len(log):
        return np.zeros(0), np.zeros(0)
    masks = log.next_masks
    seen = log.observations if masks is None else log.next_observations
    if not isinstance(agent, QAgent) or "policy" in agent.diagnostics:
        values = agent.value(seen) if with_values and hasattr(agent, "value") else np.zeros(0)
        return values, agent.predict(seen, action_masks=masks)[0]
    values = agent.q_values(seen)
    values = values if masks is None else np.where(masks, values, -np.inf)
    return values.max(axis=1), agent.actions[values.argmax(axis=1)]


def _episode_starts(agent: Acting, log: Transitions) -> Transitions | None:
    """The first steps; None if masks hide their values, or the log does not show its episodes."""
    codec = agent.observation_codec
    if log.next_masks is not None or (log.steps is None and codec.states is not None):
        return None
    starts = log[first_rows(read_transitions(log, codec, None))]
    return starts if 0 < len(starts) <= len(log) / 2 else None


def _describe_actuators(agent: Acting, log: Transitions, chosen: np.ndarray) -> str:
    def summaries(actions: np.ndarray) -> list[str]:
        columns = actions.reshape(len(actions), -1).T
        return [
            f"{rounded(c.min())} to {rounded(c.max())}, mean {rounded(c.mean())}" for c in columns
        ]

    table = zip(actuator_labels(agent), summaries(log.actions), summaries(chosen), strict=True)
    return aligned([("actuator", "in the log", "the policy, in the logged states"), *table])


def _describe_actions(agent: Acting, log: Transitions, chosen: np.ndarray) -> str:
    codec = action_codec_of(agent)
    count, taken = codec.n, codec.indices(log.actions, "actions")
    rows = np.bincount(taken, minlength=count)
    shares = np.bincount(codec.indices(chosen, "actions"), minlength=count) / max(len(chosen), 1)
    few = rows < max(FEW_ROWS, SMALL_SHARE * len(taken) / count)
    remarks = np.where(rows == 0, "no data", np.where(few, "little data", ""))
    table = [
        (label, f"{rows[i]:,}", f"{shares[i]:.0%} of states", remarks[i])
        for i, label in enumerate(action_labels(agent))
    ]
    shown = np.sort(np.lexsort((-rows, -shares))[:SHOWN_ACTIONS])
    text = aligned([("action", "rows", "the policy takes it in", ""), *(table[i] for i in shown)])
    if count > SHOWN_ACTIONS:
        text += f"\nand {count - SHOWN_ACTIONS:,} more. In all, {few.sum():,} have little data."
    return text
