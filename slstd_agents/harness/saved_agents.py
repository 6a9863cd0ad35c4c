"""The agent in a results folder: recording how it was made, and opening it with its env."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.agents import Agent
from slstd_agents.harness import curves, folders
from slstd_agents.harness.catalogue import AgentChoice, agent_class, settings_of
from slstd_agents.harness.tasks import Task
from slstd_agents.models.acting import Acting
from slstd_agents.persistence.descriptions import UnknownKindError
from slstd_agents.persistence.saving import load
from slstd_agents.rollout import runner_for
from slstd_agents.rollout.trainer import require_same_task
from slstd_agents.spaces import is_continuous


def saveable_class(agent: AgentChoice) -> type[Agent]:
    """The agent's class, unless its files would open as the class that it derives from."""
    kind = agent_class(agent)
    if "kind" not in vars(kind):
        raise TypeError(
            f"{kind.__name__} needs a name of its own to be saved under. Declare it as "
            f'class {kind.__name__}({kind.__bases__[0].__name__}, kind="my-agent").'
        )
    return kind


def write_settings(folder: Path, agent: Agent, **options: Any) -> None:
    """Record the agent's notes and settings, and the `options` of the job that made it."""
    record = {"agent": agent.kind, "seed": agent.seed, **agent.notes, **options}
    record |= {"settings": settings_of(agent), "version": version("slstd")}
    with folders.warning_if_unwritable():
        folders.write_json(folder / folders.SETTINGS, record)


def saved_file(path: folders.PathLike) -> Path:
    """`path`, or the agent in that folder."""
    path = Path(path).expanduser()
    return path / folders.AGENT if path.is_dir() else path


def open_saved(path: folders.PathLike, agent: AgentChoice | None = None) -> Acting:
    """A saved agent or policy. A file imports nothing, so `agent` names a user's own class."""
    kind = None if agent is None else agent_class(agent).kind
    try:
        saved = load(saved_file(path))
    except UnknownKindError as error:
        advice = "If it holds an agent of your own, name its class with --agent module:Class."
        raise ValueError(f"{error}\n{advice}") from error
    if not isinstance(saved, Acting):
        raise ValueError(f"{path} holds a value estimator, which chooses no actions")
    if isinstance(saved, Agent) and kind not in (None, saved.kind):
        raise ValueError(f"{path} holds the agent {saved.kind!r}, not {kind!r}. Leave out --agent.")
    return saved


def open_to_use(
    path: folders.PathLike, agent: AgentChoice | None, report: Callable[[str], object]
) -> Acting:
    """As `open_saved`, but a run's folder gives its best policy if that tested clearly better."""
    saved, folder = open_saved(path, agent), Path(path).expanduser()
    if not folder.is_dir():
        return saved
    if (file := folder / folders.BEST_POLICY).exists():
        try:
            best = open_saved(file)
            tests = curves.noted_tests(saved.notes) or curves.read_curve(folder)
        except (OSError, ValueError) as error:
            warnings.warn(f"the agent was not compared with the best policy: {error}", stacklevel=2)
        else:
            episodes, kept = saved.notes.get("eval_episodes", 0), best.notes.get("best")
            if decline := curves.describe_decline(tests, episodes, kept):
                report(f"Using {file}: {decline}.")
                return best
    report(f"Using {saved_file(folder)}.")
    return saved


def warn_of_action_codes(saved: Acting) -> None:
    """If a log's actions were names or levels, say what the policy returns in their place."""
    if isinstance(levels := saved.notes.get("action_levels"), list):
        meanings = ", ".join(f"{code} = {level}" for code, level in enumerate(levels))
        warnings.warn(f"the policy returns codes for the log's actions: {meanings}", stacklevel=2)


@contextmanager
def env_for(
    saved: Acting,
    env_id: str | None,
    arguments: Mapping[str, Any],
    render_mode: str | None = None,
) -> Iterator[gym.Env]:
    """The environment that `saved` was trained on, or the one named, if its spaces fit."""
    task = Task.from_notes(saved.notes, env_id, arguments)
    with task.make(render_mode) as made:
        is_from_log = "log" in saved.notes and "env_id" not in saved.notes
        env = _taking_logged_actions(made, saved.action_space) if is_from_log else made
        require_same_task(saved, runner_for(env), task.env_id)  # type: ignore[arg-type]
        warn_of_action_codes(saved)
        yield env


def _taking_logged_actions(env: gym.Env, logged: Any) -> gym.Env:
    """A log's continuous actions span only the values that were taken, and are flat doubles."""
    own: Any = env.action_space
    if not (is_continuous(logged) and is_continuous(own) and logged.low.size == own.low.size):
        return env

    def fitted(action: np.ndarray) -> np.ndarray:
        return np.reshape(action, own.shape).clip(own.low, own.high).astype(own.dtype)

    if not all(np.allclose(fitted(end).ravel(), end.ravel()) for end in (logged.low, logged.high)):
        warnings.warn(
            f"the log's actions span {logged}, and will be clipped to the env's {own}. "
            "Check that both are in the same units.",
            stacklevel=2,
        )
    return gym.wrappers.TransformAction(env, fitted, logged)
