"""A training run kept in a folder, from which it can go on."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from slstd_agents.agents import Agent, memoryless
from slstd_agents.harness import curves, figures, folders
from slstd_agents.harness.catalogue import (
    CONTINUOUS_AGENT,
    DEFAULT_AGENT,
    SHARED_LEARNER,
    AgentChoice,
    best_agent,
    build_agent,
    settings_of,
    uses_shared_learner,
)
from slstd_agents.harness.curves import CurvePoint
from slstd_agents.harness.saved_agents import open_saved, saveable_class, write_settings
from slstd_agents.harness.tables import aligned, read_rows, rounded, write_rows
from slstd_agents.harness.tasks import Task
from slstd_agents.settings import checked

DEFAULT_PLAN: dict[str, Any] = {"steps": 20_000, "eval_every": None, "eval_episodes": 10}
CHECKPOINT_SECONDS = 30.0
# Unless `eval_every` says otherwise, a run has this many evaluations, at most this far apart.
EVALUATIONS, LONGEST_GAP = 20, 10_000
MOST_DOTS = 3_000  # training episodes in the figure
_EPISODES = {"steps": int, "return": float, "length": int}


class Run:
    """An agent in training, and the folder that it is saved in. Prints as a summary."""

    def __init__(
        self, folder: Path, agent: Agent, task: Task, replaced: Sequence[Path] = ()
    ) -> None:
        """`agent.notes` has the keys of `DEFAULT_PLAN`. The first save deletes `replaced`."""
        self.folder, self.agent, self.task, self.replaced = folder, agent, task, replaced
        spread_out = min(math.ceil(agent.notes["steps"] / EVALUATIONS), LONGEST_GAP)
        self.eval_every = agent.notes["eval_every"] or spread_out
        self._earlier_curve: list[CurvePoint] = []
        self._best: dict[str, Any] | None = None
        # An agent of one step is no reason to delete an earlier run.
        self._next_save = time.monotonic() + CHECKPOINT_SECONDS if replaced else 0.0
        if agent.steps:
            self._read_earlier_results()

    def _read_earlier_results(self) -> None:
        folder, agent = self.folder, self.agent
        tests = {t.steps: t for t in curves.read_curve(folder) + curves.noted_tests(agent.notes)}
        self._earlier_curve = sorted(test for test in tests.values() if test.steps <= agent.steps)
        for episode in read_rows(folder / folders.EPISODES, _EPISODES):
            if episode[0] <= agent.steps:
                agent.history.add_episode(*episode)
        if (best := folder / folders.BEST_POLICY).exists():
            self._best = open_saved(best).notes.get("best")

    @property
    def curve(self) -> list[CurvePoint]:
        """(steps, mean return, its deviation, mean length) for each greedy evaluation."""
        recent = self.agent.history.evaluations.items()
        tests = [CurvePoint(n, e.mean, e.std, float(e.lengths.mean())) for n, e in recent]
        return self._earlier_curve + tests

    @property
    def file_to_use(self) -> Path:
        """The saved agent, or the best policy if that tested clearly better."""
        return self.folder / (folders.BEST_POLICY if self._decline() else folders.AGENT)

    def _decline(self) -> str | None:
        return curves.describe_decline(self.curve, self.agent.notes["eval_episodes"], self._best)

    def save_when_due(self, _: Agent) -> None:
        if time.monotonic() >= self._next_save:
            with folders.warning_if_unwritable():
                self.save()
            self._next_save = time.monotonic() + CHECKPOINT_SECONDS

    def save(self) -> None:
        """The agent goes first, and trouble with any other file is only a warning."""
        history, tests = self.agent.history, curves.best_and_last(self.curve)
        self.agent.notes[curves.NOTED_TESTS] = [test._asdict() for test in tests]
        self.agent.save(self.folder / folders.AGENT)
        folders.remove(self.replaced, but=self.folder / folders.AGENT)
        self.replaced = ()
        with folders.warning_if_unwritable():
            self._save_best_policy()
        with folders.warning_if_unwritable():
            write_rows(self.folder / folders.CURVE, CurvePoint._fields, self.curve)
        with folders.warning_if_unwritable():
            episodes = zip(history.steps, history.returns, history.lengths, strict=True)
            write_rows(self.folder / folders.EPISODES, _EPISODES, list(episodes))
        write_settings(self.folder, self.agent, eval_every=self.eval_every)

    def _save_best_policy(self) -> None:
        history = self.agent.history
        if history.best_step is not None:
            mean = history.evaluations[history.best_step].mean
            found = {"steps": history.best_step, "mean_return": mean}
            if found != self._best and (self._best is None or mean >= self._best["mean_return"]):
                history.best_policy.notes["best"] = found
                history.best_policy.save(self.folder / folders.BEST_POLICY)
                self._best = found

    def draw(self) -> None:
        title = f"{self.agent.kind} on {self.task.env_id}, seed {self.agent.seed}"
        path, threshold = self.folder / folders.FIGURE, self.task.spec.reward_threshold
        history = self.agent.history
        with figures.learning_curves(path, title, "Return", threshold) as axes:
            stride = len(history.steps) // MOST_DOTS + 1
            dots = history.steps[::stride], history.returns[::stride]
            axes.plot(*dots, color="#9aa5b1", marker=".", ls="", ms=4, label="Training episode")
            if self.curve:
                steps, mean, spread, _ = np.array(self.curve).T
                band = mean, mean - spread, mean + spread
                figures.draw_band(axes, steps, *band, label="Greedy policy, mean ± sd")

    def __str__(self) -> str:
        history = self.agent.history
        lines = [("steps", f"{self.agent.steps:,}, with {len(history.steps):,} whole episodes")]
        if uses_shared_learner(self.agent):
            lines.append(("learner", SHARED_LEARNER))
        if history.evaluations:
            lines.append(("last test", str(history.evaluations[max(history.evaluations)])))
        if self._best is not None:
            best = f"{rounded(self._best['mean_return'])} at step {self._best['steps']:,}"
            lines.append(("best test", f"{best}, kept as {folders.BEST_POLICY}"))
        lines.append(("to use", ": ".join(filter(None, [self.file_to_use.name, self._decline()]))))
        return aligned(lines)


def train(
    env_id: str,
    agent: AgentChoice | None = None,
    *,
    out: folders.PathLike | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    on_start: Callable[[Run], object] | None = None,
) -> Run:
    """Train until the agent has seen `steps` steps in all, and keep the run in the folder `out`.

    The run is saved every half minute and when it stops, for whatever reason. Options left as
    None come from the saved run when resuming; otherwise the seed is 0,
    and there are 20,000 steps with 20 evaluations (more past 200,000 steps) of 10 episodes.
    With `eval_episodes=0` there are none, and the env is made only once. With `overwrite`, an
    error in the first half minute leaves the earlier run in place.

    Args:
        env_id: A Gymnasium id, `module:Env-v0` or `module:EnvClass`.
        agent: A name such as "fitted-q", `module:Class`, or a subclass of `Agent`. The default
            is "planner" for continuous observations and up to 12 continuous actions, unless
            `settings` are `FittedQ`'s, beyond `gamma`. Otherwise it is "fitted-q".
        out: By default `runs/ENV_AGENT_SEED`.
        settings: The agent's, `gamma` and `model` included.
        env_args: Keywords of `gym.make`.
        on_start: Called with the run, once its agent and folder are settled.
    """
    kind, settings = None if agent is None else saveable_class(agent), settings or {}
    asked = ("steps", steps, 1), ("eval_every", eval_every, 1), ("eval_episodes", eval_episodes, 0)
    given = {key: checked(key, n, int, least) for key, n, least in asked if n is not None}
    if resume and overwrite:
        raise ValueError("give --resume or --overwrite, not both")

    def folder_for(name: str) -> Path:
        usual = folders.default_folder(env_id.rpartition(":")[2], name, seed or 0)
        return usual if out is None else Path(out).expanduser()

    if resume:
        folder = folder_for(kind.kind if kind else _agent_to_resume(folder_for, settings))
    restarts = resume and _has_only_records(folder)
    resume = resume and not restarts
    replaced: list[Path] = []
    if resume:
        learner, task = _reopen(folder, agent, env_id, env_args or {}, seed, settings)
        plan = learner.notes | given
        if plan["steps"] < learner.steps:
            raise ValueError(
                f"{folder} is already at {learner.steps:,} steps. --steps is the total."
            )
    else:
        task = Task(env_id, env_args)
        plan = task.notes() | DEFAULT_PLAN | given

    with task.make() as env, task.make() if plan["eval_episodes"] else nullcontext() as eval_env:
        if not resume:
            spaces = env.observation_space, env.action_space
            learner = build_agent(
                kind or best_agent(*spaces, settings), *spaces, settings, seed or 0
            )
            folder = folder_for(learner.kind)
            overwrite = overwrite or (restarts and _has_only_records(folder))
            replaced = folders.claim(folder, folders.RUN_FILES, overwrite=overwrite, resumable=True)
        learner.notes = plan
        run = Run(folder, learner, task, replaced)
        if on_start:
            on_start(run)
        has_failed = False
        try:
            if learner.steps < plan["steps"]:
                learner.learn(
                    env,
                    plan["steps"] - learner.steps,
                    progress=progress,
                    callback=run.save_when_due,
                    eval_every=None if eval_env is None else run.eval_every,
                    eval_episodes=plan["eval_episodes"],
                    eval_env=eval_env,
                )
        except Exception:
            has_failed = True
            raise
        finally:
            if learner.steps and not (has_failed and run.replaced):
                run.save()
                with folders.warning_if_unwritable():
                    run.draw()
    return run


def _agent_to_resume(folder_for: Callable[[str], Path], settings: Mapping[str, Any]) -> str:
    """Of the two agents that `train` chooses between, the one whose run is meant."""
    usual, continuous = folder_for(DEFAULT_AGENT), folder_for(CONTINUOUS_AGENT)
    if usual == continuous or not (usual / folders.AGENT).exists():
        return CONTINUOUS_AGENT if continuous.exists() else DEFAULT_AGENT
    if not (continuous / folders.AGENT).exists():
        return DEFAULT_AGENT
    saved = open_saved(usual)
    return best_agent(saved.observation_space, saved.action_space, settings)


def _has_only_records(folder: Path) -> bool:
    """Whether a run began here but kept nothing that it learned, so that it goes on from step 0."""
    found = {name for name in folders.RUN_FILES if (folder / name).exists()}
    return bool(found) and found.isdisjoint([folders.AGENT, folders.BEST_POLICY])


def _reopen(
    folder: Path,
    kind: AgentChoice | None,
    env_id: str,
    env_args: Mapping[str, Any],
    seed: int | None,
    settings: Mapping[str, Any],
) -> tuple[Agent, Task]:
    """The saved run's agent and task, unless the options contradict them."""
    agent = open_saved(folder, kind) if (folder / folders.AGENT).exists() else None
    if not isinstance(agent, Agent) or not agent.notes.keys() >= DEFAULT_PLAN.keys():
        is_taken = agent is not None or (folder / folders.BEST_POLICY).exists()
        advice = "give --overwrite in place of --resume" if is_taken else "leave out --resume"
        raise FileNotFoundError(
            f"there is no run to resume in {folder}. Name its folder with --out, "
            f"or {advice} to start one."
        )
    task = Task.from_notes(agent.notes, env_id, env_args)
    asked = {"seed": agent.seed if seed is None else seed, **task.notes()}
    if settings:
        spaces, memory = (agent.observation_space, agent.action_space), agent.settings.memory
        given = settings if memory is None else {"memory": memory, **settings}
        twin = build_agent(type(memoryless(agent)), *spaces, given, 0)
        asked |= {key: value for key, value in settings_of(twin).items() if key in settings}
    folders.require_same(folder, {"seed": agent.seed, **agent.notes, **settings_of(agent)}, asked)
    return agent, task
