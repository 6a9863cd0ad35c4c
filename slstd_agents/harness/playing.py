"""Watching a policy in a window."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
lazy import pygame

from slstd_agents.logs import Transitions
lazy from slstd_envs.drawing import Window

SHOVE = 60.0  # newtons, for one step: plain to see, and a good controller recovers


def require_display() -> None:
    """Call this before the env is made, since it closes any window that pygame has open."""
    try:
        Window().close()
    except gym.error.Error:
        raise OSError("there is no display. Record a video instead: --video play.gif") from None


def watch(
    policy: Any,
    env: gym.Env,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
) -> Iterator[Transitions]:
    """Play in the window of an env with `render_mode="human"`, and yield each episode.

    Closing the window or Esc ends it. The arrow keys call the env's `shove`, if it has one.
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
        forces = {pygame.K_LEFT: -SHOVE, pygame.K_RIGHT: SHOVE}
        for event in pygame.event.get() if pygame.display.get_init() else ():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key in (pygame.K_ESCAPE, pygame.K_q):
                raise _Closed
            if key in forces and hasattr(self.unwrapped, "shove"):
                self.unwrapped.shove(forces[key])
        return self.env.step(action)
