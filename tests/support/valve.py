"""A plant with a dead time, and the log of its PI loop."""

from functools import cache

import gymnasium as gym
import numpy as np

from slstd_agents import Transitions

READINGS = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
VALVE = gym.spaces.Box(0, 100, (1,), np.float64)


class Valve(gym.Env):
    """It reads the set point and the temperature, which rests at 20 + 0.6 × the valve."""

    observation_space, action_space = READINGS, VALVE

    def __init__(self, delay=3, length=30):
        self.delay, self.length = delay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.target, self.heat) = 0, self.np_random.uniform(40, 60, 2)
        self.pipe = [(self.heat - 20) / 0.6] * self.delay
        return np.array([self.target, self.heat]), {}

    def step(self, action):
        self.pipe.append(action[0])
        self.heat += 0.1 * (20 + 0.6 * self.pipe.pop(0) - self.heat)
        self.time += 1
        if self.time % 300 == 0:
            self.target = self.np_random.uniform(40, 60)
        obs = np.array([self.target, self.np_random.normal(self.heat, 0.02)])
        return obs, -((obs[0] - obs[1]) ** 2), False, self.time >= self.length, {}


@cache
def valve_log(rows, delay=3):
    env, rng = Valve(delay, rows), np.random.default_rng(0)

    def integrate(obs):
        return np.clip([env.pipe[-1] + 0.02 * (obs[0] - obs[1]) + rng.normal(0, 0.7)], 0, 100)

    return Transitions.collect(env, integrate, steps=rows, seed=0)
