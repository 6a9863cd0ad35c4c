"""Saved agents at work: opening one, finding its environment, and watching it in a window."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from slstd_agents.harness.folders import AGENT, PathLike
from slstd_agents.harness.tasks import Task
from slstd_agents.logs import Transitions
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.descriptions import MissingFunctionError
from slstd_agents.persistence.saving import load
from slstd_agents.rollout import runner_for
from slstd_agents.rollout.trainer import require_same_task

SHOVE = 60.0  # newtons, for one step: plain to see, and a good controller recovers


def saved_file(path: PathLike) -> Path:
    """`path`, or a run's agent. Where returns are noisy, its best policy may only be lucky."""
    path = Path(path).expanduser()
    return path / AGENT if path.is_dir() else path


def open_saved(path: PathLike) -> ActionValued:
    try:
        saved = load(saved_file(path))
    except MissingFunctionError as error:
        raise ValueError(f"{error} That can be done only from Python.") from None
    if not isinstance(saved, ActionValued):
        raise ValueError(f"{path} holds a value estimator, which chooses no actions")
    return saved


def action_meanings(saved: ActionValued) -> str:
    """What each code stands for, if a log's actions were names or levels; else empty."""
    levels = saved.notes.get("action_levels")
    pairs = enumerate(levels if isinstance(levels, list) else ())
    return ", ".join(f"{code} = {level}" for code, level in pairs)


def env_for(
    saved: ActionValued,
    env_id: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    render_mode: str | None = None,
) -> gym.Env:
    """The environment that `saved` was trained on, or the one named, if its spaces fit."""
    task = Task.from_notes(saved.notes, env_id, arguments or {})
    env = task.make(render_mode)
    try:
        require_same_task(saved, runner_for(env), task.env_id)  # type: ignore[arg-type]
    except ValueError as error:
        env.close()
        hint = ". Give that env to `slstd fit` with --env." if "log" in saved.notes else ""
        raise ValueError(f"{error}{hint}") from None
    if meanings := action_meanings(saved):
        warnings.warn(
            f"the env must take these codes for the log's actions: {meanings}", stacklevel=2
        )
    return env


def require_display() -> None:
    from slstd_envs.drawing import Window

    try:
        Window().close()
    except gym.error.Error:
        raise OSError(
            "there is no display to open a window on. Record a video instead: --video play.gif"
        ) from None


def watch(
    policy: Any,
    env: gym.Env,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
) -> Iterator[Transitions]:
    """Play in the window of an env with `render_mode="human"`, and yield each episode.

    Closing the window, Esc or Q ends it. The arrow keys call the env's `shove`, if it has one.
    """
    keyboard = _Keyboard(env)
    with suppress(_Closed):
        for _ in itertools.islice(itertools.count(), episodes):
            episode = Transitions.collect(keyboard, policy, episodes=1, steps=steps, seed=seed)
            yield episode
            seed = None
            if steps is not None and not (steps := steps - len(episode)):
                return


class _Closed(Exception):
    pass


class _Keyboard(gym.Wrapper):
    def step(self, action: Any) -> Any:
        import pygame

        forces = {pygame.K_LEFT: -SHOVE, pygame.K_RIGHT: SHOVE}
        for event in pygame.event.get() if pygame.display.get_init() else ():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key in (pygame.K_ESCAPE, pygame.K_q):
                raise _Closed
            if key in forces and hasattr(self.unwrapped, "shove"):
                self.unwrapped.shove(forces[key])
        return self.env.step(action)
