"""The fields of a log, by running an env."""

import copy
from typing import Any

import numpy as np

from slstd_agents.rollout import Chooser, EnvStep, as_function, episode_cap, runner_for, snapshot
from slstd_agents.settings import checked


def run_env(
    env: Any,
    policy: Any,
    steps: int | None,
    episodes: int | None,
    seed: int | None,
    max_steps: int | None,
) -> dict[str, Any]:
    """Play in rounds of one episode for each env, so that short episodes are not favoured."""
    runner = runner_for(env)
    if steps is None and episodes is None:
        raise ValueError("Say how much to collect, with steps=N or episodes=N.")
    steps, episodes, max_steps = (
        None if limit is None else checked(name, limit, int, 1)
        for name, limit in {"steps": steps, "episodes": episodes, "max_steps": max_steps}.items()
    )
    if max_steps is None and steps is None:
        max_steps = episode_cap(env)

    choose = as_function(policy, runner.action_space, seed)
    played: list[list[EnvStep]] = []
    rows = 0
    while len(played) != episodes and rows != steps:
        runner.reset(None if played or seed is None else int(seed))
        choosers = [_on_copies(copy.copy(choose)) for _ in range(runner.num_envs)]
        wanted = min(runner.num_envs, episodes - len(played)) if episodes else runner.num_envs
        running: dict[int, list[EnvStep]] = {index: [] for index in range(wanted)}
        played += running.values()
        while running and rows != steps:
            for step in runner.step(choosers):
                if (episode := running.get(step.env_index)) is None or rows == steps:
                    continue
                if len(episode) + 1 == max_steps and not step.terminated:
                    step = step._replace(truncated=True)
                if step.terminated or step.truncated:
                    del running[step.env_index]
                if step.next_obs is None:
                    raise ValueError(
                        "The env's reset overwrote an episode's last observation. Make the env "
                        "return a new array each time, or run it in this process."
                    )
                episode.append(step)
                rows += 1
    return _fields(played)


def _fields(played: list[list[EnvStep]]) -> dict[str, Any]:
    rows = [step for episode in played for step in episode]
    log = {
        "observations": [step.obs for step in rows],
        "actions": [step.action for step in rows],
        "rewards": [step.reward for step in rows],
        "next_observations": [step.next_obs for step in rows],
        "terminated": [step.terminated for step in rows],
        "truncated": [step.truncated for step in rows],
        "episodes": [number for number, episode in enumerate(played) for _ in episode],
        "steps": [position for episode in played for position in range(len(episode))],
    }
    masks = [step.next_mask for step in rows]
    if (example := next((mask for mask in masks if mask is not None), None)) is not None:
        log["next_masks"] = [np.ones_like(example) if mask is None else mask for mask in masks]
    return log


def _on_copies(choose: Chooser) -> Chooser:
    """A policy may change its observation, or reuse its action, in place."""
    return lambda observation, mask: snapshot(choose(snapshot(observation), mask))
