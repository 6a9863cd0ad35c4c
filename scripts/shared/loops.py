"""Control loops for the study of logs: plants under a poor and a good controller.

The process loops show only a set point and a reading for each valve, so they need a memory.
"""

from collections import deque
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from shared import plants


class Process(gym.Env):
    """Valves of 0 to 100 % that move at most 10 a step. Set points and loads step at random."""

    LENGTH, CHANGE_EVERY, NOISE, MOVE_COST, DELAY, LOOPS = 400, 120, 0.02, 0.02, 0, 1

    def __init__(self):
        self.observation_space = plants.readings(2 * self.LOOPS)
        self.action_space = plants.actuators([0] * self.LOOPS, [100] * self.LOOPS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.load = 0, np.zeros(self.LOOPS)
        self.valves = deque([np.full(self.LOOPS, 50.0)] * (self.DELAY + 1), self.DELAY + 1)
        self.x, self.target = np.full((2, self.LOOPS), 50.0), self.draw(45, 55)
        return self.sense(), {}

    def draw(self, low, high):
        return self.np_random.uniform(low, high, self.LOOPS)

    def sense(self):
        self.reading = self.x[0] + self.np_random.normal(0, self.NOISE, self.LOOPS)
        return np.r_[self.target, self.reading]

    def step(self, action):
        move = np.clip(np.clip(np.ravel(action), 0, 100) - self.valves[-1], -10, 10)
        cost = np.square(self.target - self.reading).sum() + self.MOVE_COST * move @ move
        self.valves.append(self.valves[-1] + move)
        self.x, self.time = self.advance(*self.x, self.valves[0] + self.load), self.time + 1
        is_due = self.draw(0, self.CHANGE_EVERY) < 1, self.draw(0, self.CHANGE_EVERY) < 1
        self.target = np.where(is_due[0], self.draw(42, 58), self.target)
        self.load = np.where(is_due[1], self.draw(-6, 6), self.load)
        return self.sense(), -cost, False, self.time >= self.LENGTH, {}

    @property
    def valve(self):
        return self.valves[-1]


class Exchanger(Process):
    """A lag of 12 steps behind a delay of 3."""

    DELAY, GAINS, RESET = 3, (1.0, 3.3), 12

    def advance(self, y, inner, u):
        return np.array([y + 0.08 * (50 + 0.6 * (u - 50) - y), inner])


class Oven(Process):
    """Two lags in a row, and a noisier sensor."""

    DELAY, NOISE, GAINS, RESET = 1, 0.05, (0.6, 2.0), 24

    def advance(self, y, inner, u):
        return np.array([y + 0.05 * (inner - y), inner + 0.15 * (u - inner)])


class Tank(Process):
    """A level that drains by the square root, behind a valve with a curved characteristic."""

    GAINS, RESET = (0.7, 3.0), 20

    def advance(self, y, inner, u):
        flow = (np.maximum(u, 0) / 50) ** 1.4
        return np.array([np.maximum(y + 3 * (flow - np.sqrt(y / 50)), 0), inner])


class Drum(Process):
    """A level that first goes the wrong way."""

    GAINS, RESET = (0.3, 0.9), 22

    def advance(self, y, inner, u):
        moved = inner + 0.3 * (u - inner)
        return np.array([y + 0.05 * (moved - y) - 0.15 * (moved - inner), moved])


class Column(Process):
    """Two loops that disturb each other."""

    LOOPS, DELAY, GAINS, RESET = 2, 2, (0.5, 1.8), 12

    def advance(self, y, inner, u):
        settled = 50 + np.array([[1.0, 0.5], [0.4, 0.8]]) @ (u - 50)
        return np.array([y + np.array([0.08, 0.06]) * (settled - y), inner])


class PI:
    """In velocity form, with noise on each move."""

    def __init__(self, gain, reset_steps, noise=0.0, seed=0):
        self.gain, self.reset_steps, self.noise = gain, reset_steps, noise
        self.rng = np.random.default_rng(seed)
        self.reset()

    def reset(self, action=50.0):
        self.valve, self.error = action, None

    def __call__(self, obs):
        error = np.subtract(*np.split(np.asarray(obs), 2))
        change = 0 if self.error is None else error - self.error
        move = self.gain * (change + error / self.reset_steps)
        move = np.clip(move + self.noise * self.rng.normal(size=len(error)), -10, 10)
        self.valve, self.error = np.clip(self.valve + move, 0, 100), error
        return self.valve


class Scaled:
    """A plant's reference controller, with its departures from the trim scaled."""

    def __init__(self, plant, scale, noise=0.0, seed=0):
        self.plant, self.scale, self.noise = plant, scale, noise
        self.rng = np.random.default_rng(seed)

    def __call__(self, obs):
        plant, space = self.plant, self.plant.action_space
        if isinstance(plant, plants.Heater):
            action = self.scale * plant.PI_GAIN * (obs[:1] / plant.PI_STEPS - obs[1])
        else:
            action = plant.TRIM - self.scale * plant.gain @ (obs - plant.REST)
        return np.clip(
            action + self.noise * self.rng.normal(size=space.shape), space.low, space.high
        )


class Loop(NamedTuple):
    plant: type
    ample_noise: float
    scales: tuple[float, float] = ()  # of the poor and the good controller, if it is no Process

    def controller(self, is_good, noise=0.0, seed=0):
        if self.scales:
            return Scaled(self.plant(), self.scales[is_good], noise, seed)
        return PI(self.plant.GAINS[is_good], self.plant.RESET, noise, seed)


TUNING = {
    "Exchanger": Loop(Exchanger, 0.5),
    "Tank": Loop(Tank, 0.5),
    "Heater": Loop(plants.Heater, 0.5, (0.45, 1.0)),
    "Servo": Loop(plants.Servo, 1.0, (0.2, 1.0)),
    "Quadrotor": Loop(plants.Quadrotor, 0.2, (0.35, 1.0)),
}
HELD_OUT = {
    "Oven": Loop(Oven, 0.5),
    "Drum": Loop(Drum, 0.5),
    "Column": Loop(Column, 0.5),
    "Headbox": Loop(plants.Headbox, np.array([30, 0.025]), (0.1, 1.0)),
    "Reactor": Loop(plants.Reactor, 2.0, (0.45, 1.0)),
}
LOOPS = TUNING | HELD_OUT
