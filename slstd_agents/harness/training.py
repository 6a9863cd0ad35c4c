"""A training run kept in a folder, from which it can go on."""

import csv
import math
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.agents import Agent
from slstd_agents.harness import figures, folders
from slstd_agents.harness.catalogue import DEFAULT_AGENT, AgentChoice, build_agent, settings_of
from slstd_agents.harness.saved_agents import open_saved, saveable_class, write_settings
from slstd_agents.harness.tables import aligned, rounded, write_rows
from slstd_agents.harness.tasks import Task
from slstd_agents.settings import checked

DEFAULT_PLAN: dict[str, Any] = {"steps": 20_000, "eval_every": None, "eval_episodes": 10}
CHECKPOINT_SECONDS = 30.0
# Unless `eval_every` says otherwise, a run has this many evaluations, at most this far apart.
EVALUATIONS, LONGEST_GAP = 20, 10_000
MOST_DOTS = 3_000  # training episodes in the figure
_CURVE_COLUMNS = ("steps", "mean_return", "std_return", "mean_length")
_EPISODE_COLUMNS = ("steps", "return", "length")
_ADVICE = "Resume with the same options, or start a new run with another --out."

Row = tuple[float, ...]


@dataclass
class Run:
    """An agent in training, and the folder that it is saved in. Prints as a summary."""

    folder: Path
    agent: Agent
    task: Task
    earlier_curve: list[Row] = field(default_factory=list)  # from before it was resumed
    earlier_episodes: list[Row] = field(default_factory=list)
    best: dict[str, Any] | None = None  # the saved best policy's `steps` and `mean_return`
    limited: bool = True  # whether the env has a time limit

    @property
    def curve(self) -> list[Row]:
        """(steps, mean return, its deviation, mean length) for each greedy evaluation."""
        recent = self.agent.history.evaluations.items()
        return self.earlier_curve + [(n, e.mean, e.std, float(e.lengths.mean())) for n, e in recent]

    @property
    def episodes(self) -> list[Row]:
        """(steps, return, length) for each training episode."""
        history = self.agent.history
        recent = zip(history.steps, history.returns, history.lengths, strict=True)
        return [*self.earlier_episodes, *recent]

    def save(self) -> None:
        """The agent goes last, so that the other files are never behind it."""
        history = self.agent.history
        if history.best_policy is not None and history.best_step is not None:
            mean = history.evaluations[history.best_step].mean
            found = {"steps": history.best_step, "mean_return": mean}
            if found != self.best and (self.best is None or mean >= self.best["mean_return"]):
                history.best_policy.notes["best"] = found
                history.best_policy.save(self.folder / folders.BEST_POLICY)
                self.best = found
        write_rows(self.folder / folders.CURVE, _CURVE_COLUMNS, self.curve)
        write_rows(self.folder / folders.EPISODES, _EPISODE_COLUMNS, self.episodes)
        self.agent.save(self.folder / folders.AGENT)

    def draw(self) -> None:
        title = f"{self.agent.kind} on {self.task.env_id}, seed {self.agent.seed}"
        path, threshold = self.folder / folders.FIGURE, self.task.spec.reward_threshold
        with figures.learning_curves(path, title, "Return", threshold) as axes:
            if episodes := self.episodes:
                steps, returns, _ = np.array(episodes[:: len(episodes) // MOST_DOTS + 1]).T
                axes.plot(steps, returns, ".", color="#9aa5b1", ms=4, label="Training episode")
            if self.curve:
                steps, mean, spread, _ = np.array(self.curve).T
                style = {"color": figures.COLOURS[0], "label": "Greedy policy, mean ± sd"}
                band = mean - spread, mean + spread
                figures.draw_band(axes, steps, mean, *band, marker="o", ms=4, **style)

    def __str__(self) -> str:
        lines = [("steps", f"{self.agent.steps:,}, with {len(self.episodes):,} whole episodes")]
        if self.episodes and not self.curve:
            lines.append(("last episode's return", rounded(self.episodes[-1][1])))
        if self.curve:
            _, mean, spread, length = self.curve[-1]
            threshold = self.task.spec.reward_threshold
            goal = "" if threshold is None else f" (threshold {rounded(threshold)})"
            lines.append(("greedy return", f"{rounded(mean)} ± {rounded(spread)}{goal}"))
            lines.append(("episode length", rounded(length)))
        if self.best is not None:
            best = f"{rounded(self.best['mean_return'])} at step {self.best['steps']:,}"
            lines.append(("best test", f"{best}, kept as {folders.BEST_POLICY}"))
        for last in list(self.agent.history.evaluations.values())[-1:]:
            if last.capped.any():
                cut = f"{last.capped.sum()} of the last evaluation's episodes were cut off"
                lines.append(("note", f"{cut} at {last.max_steps:,} steps"))
        if not self.episodes and not self.limited:
            advice = "For fresh starts, set a time limit: --env-arg max_episode_steps=200"
            lines.append(("note", f"no training episode ended. {advice}"))
        return aligned(lines)


def train(
    env_id: str,
    agent: AgentChoice | None = None,
    *,
    out: folders.PathLike,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Train until the agent has seen `steps` steps in all, and keep the run in the folder `out`.

    The run is saved every half minute and when it stops, for whatever reason. Options left as
    None come from the saved run when resuming; otherwise the agent is fitted-q, the seed is 0,
    and there are 20,000 steps with 20 evaluations (more past 200,000 steps) of 10 episodes.
    With `eval_episodes=0` there are none, and the env is made only once.

    Args:
        env_id: A Gymnasium id, `module:Env-v0` or `module:EnvClass`.
        agent: A name such as "fitted-q", `module:Class`, or a subclass of `Agent`.
        settings: The agent's, `gamma` and `model` included.
        env_args: Keywords of `gym.make`.
    """
    out = Path(out).expanduser()
    kind = saveable_class(agent or DEFAULT_AGENT)
    asked = ("steps", steps, 1), ("eval_every", eval_every, 1), ("eval_episodes", eval_episodes, 0)
    given = {key: checked(key, n, int, least) for key, n, least in asked if n is not None}
    if resume and overwrite:
        raise ValueError("give --resume or --overwrite, not both")
    if resume:
        run = _reopen(out, agent, env_id, env_args or {})
        task, notes = run.task, run.agent.notes
    else:
        stale = folders.claim(out, folders.RUN_FILES, overwrite=overwrite, resumable=True)
        task, notes = Task(env_id, env_args), {}
    plan = {key: notes.get(key, default) for key, default in DEFAULT_PLAN.items()} | given

    with task.make() as env, task.make() if plan["eval_episodes"] else nullcontext() as eval_env:
        if resume:
            _require_same_run(run, env, plan["steps"], seed, settings or {})
        else:
            spaces = env.observation_space, env.action_space
            run = Run(out, build_agent(kind, *spaces, settings or {}, seed or 0), task)
            run.agent.notes = task.notes()
            for path in stale:
                path.unlink()
        run.agent.notes |= plan
        run.limited = bool(env.spec and env.spec.max_episode_steps)
        _learn(run, env, eval_env, progress)
    return run


def _learn(run: Run, env: gym.Env, eval_env: gym.Env | None, progress: bool) -> None:
    agent, steps = run.agent, run.agent.notes["steps"]
    every = agent.notes["eval_every"] or min(math.ceil(steps / EVALUATIONS), LONGEST_GAP)
    write_settings(run.folder, agent, eval_every=every)
    due = 0.0

    def checkpoint(_: Agent) -> None:
        nonlocal due
        if time.monotonic() >= due:
            run.save()
            due = time.monotonic() + CHECKPOINT_SECONDS

    try:
        if agent.steps < steps:
            agent.learn(
                env,
                steps - agent.steps,
                progress=progress,
                callback=checkpoint,
                eval_every=None if eval_env is None else every,
                eval_episodes=agent.notes["eval_episodes"],
                eval_env=eval_env,
            )
    finally:
        if agent.steps:
            run.save()
            run.draw()
        else:  # nothing to keep, so leave the folder free for another try
            (run.folder / folders.SETTINGS).unlink()


def _reopen(
    folder: Path, kind: AgentChoice | None, env_id: str, env_args: Mapping[str, Any]
) -> Run:
    if not (folder / folders.AGENT).exists():
        raise FileNotFoundError(
            f"there is no run to resume in {folder}. Name its folder with --out, "
            "or leave out --resume to start one."
        )
    agent = open_saved(folder, kind)
    if not isinstance(agent, Agent) or "eval_every" not in agent.notes:
        raise ValueError(f"{folder / folders.AGENT} was not saved by a training run")
    curve = _read_rows(folder / folders.CURVE, (int, float, float, float), agent.steps)
    episodes = _read_rows(folder / folders.EPISODES, (int, float, int), agent.steps)
    best = folder / folders.BEST_POLICY
    found = open_saved(best).notes.get("best") if best.exists() else None
    task = Task.from_notes(agent.notes, env_id, env_args)
    return Run(folder, agent, task, curve, episodes, found)


def _read_rows(path: Path, kinds: tuple[type, ...], last_step: int) -> list[Row]:
    if not path.exists():
        return []
    try:
        with path.open(encoding="utf-8", newline="") as file:
            cells = list(csv.reader(file))[1:]
        rows = [tuple(kind(cell) for kind, cell in zip(kinds, row, strict=True)) for row in cells]
    except (ValueError, csv.Error) as error:
        raise ValueError(
            f"{path} has been changed ({error}). Restore it, or delete it to go on without it."
        ) from None
    return [row for row in rows if row[0] <= last_step]


def _require_same_run(
    run: Run, env: gym.Env, steps: int, seed: int | None, settings: Mapping[str, Any]
) -> None:
    saved = run.agent
    earlier = {"seed": saved.seed, **saved.notes, **settings_of(saved)}
    asked = {"seed": saved.seed if seed is None else seed, **run.task.notes()}
    folders.require_same(run.folder, earlier, asked, _ADVICE)
    if settings:
        twin = build_agent(type(saved), env.observation_space, env.action_space, settings, 0)
        asked = {key: value for key, value in settings_of(twin).items() if key in settings}
        folders.require_same(run.folder, earlier, asked, _ADVICE)
    if steps < saved.steps:
        raise ValueError(
            f"{run.folder} is already at {saved.steps:,} steps. --steps is the total, "
            "so give a larger number to go on."
        )
