"""A user's own module, as the command-line and study tests copy or import it."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np


class Tank(gym.Env):
    """Keep a level at zero. The best return is about -2 with the default inflow."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, inflow=0.1, size=(21, 33), fail_at=None, mark_at=None, render_mode=None):
        assert isinstance(size, tuple)
        self.inflow, self.size, self.fail_at, self.mark_at = inflow, size, fail_at, mark_at
        self.render_mode, self.steps = render_mode, 0
        self.observation_space = gym.spaces.Box(-10, 10, (1,), np.float64)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-1, 1)
        return np.array([self.level]), {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.fail_at:
            raise KeyError("the valve is stuck")
        if self.steps == self.mark_at:
            Path(f"running-{os.getpid()}").touch()
        self.level += self.inflow * (2 * int(action) - 1)
        return np.array([self.level]), -abs(self.level), False, False, {}

    def render(self):
        return np.full((*self.size, 3), 20 * (self.steps % 12), np.uint8)


if "Tank-v0" not in gym.registry:
    gym.register("Tank-v0", Tank, max_episode_steps=20, reward_threshold=-4)
