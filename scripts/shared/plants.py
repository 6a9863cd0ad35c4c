"""Plants with continuous actuators, each with a classical controller. Importing registers them.

    id                   readings  actuators  reference  what makes it hard
    plant/Servo-v0       2         1          LQR        fast sampling; no offset is allowed
    plant/Quadrotor-v0   6         2          LQR        unstable, and a crash ends the episode
    plant/Heater-v0      5         1          PI         a delay, and an unmeasured load
    plant/Headbox-v0     3         2          LQR        noise, and units from 0.001 to 10,000
    plant/Levitator-v0   3         1          LQR        unstable and nonlinear
    plant/MassChain-v0   12        6          LQR        many actuators, and little damping
    plant/Reactor-v0     2         1          LQR        a thermal runaway

Tune on `TUNING` only; `HELD_OUT` is for reporting. `env.unwrapped.reference` is the controller.
"""

from functools import cached_property

import gymnasium as gym
import numpy as np
import scipy.linalg
import scipy.signal
from gymnasium.spaces import Box

TUNING = ("plant/Servo-v0", "plant/Quadrotor-v0", "plant/Heater-v0")
HELD_OUT = ("plant/Headbox-v0", "plant/Levitator-v0", "plant/MassChain-v0", "plant/Reactor-v0")


def readings(count):
    return Box(-np.inf, np.inf, (count,), np.float64)


def actuators(low, high):
    return Box(np.array(low, float), np.array(high, float), dtype=np.float64)


def jacobian(function, point, scales):
    """By central differences, with steps that suit each number's units."""
    steps = 1e-5 * np.diag(scales)
    return np.transpose([(function(point + h) - function(point - h)) / h.sum() / 2 for h in steps])


class Regulated(gym.Env):
    """A plant to hold at the state `REST`, where the action `TRIM` keeps it.

    A step costs x'Qx + u'Ru, for the state's and the action's distances from those. An episode
    starts within `START` of rest and lasts `LENGTH` steps. Going past `SAFE` ends it, and costs
    `FAILURE`. `NOISE` is the standard deviation of what is added to the state at each step.
    """

    REST = TRIM = NOISE = 0.0
    SAFE, FAILURE = np.inf, 1000.0

    def __init__(self):
        self.observation_space = readings(len(self.START))

    def advance(self, x, u):
        """The state after `DT`, by the classical Runge–Kutta method."""
        first = self.rates(x, u)
        second = self.rates(x + self.DT / 2 * first, u)
        third = self.rates(x + self.DT / 2 * second, u)
        fourth = self.rates(x + self.DT * third, u)
        return x + self.DT / 6 * (first + 2 * second + 2 * third + fourth)

    def reset(self, *, seed=None, options=None):
        """`options={"state": ...}` sets the start."""
        super().reset(seed=seed)
        drawn = self.REST + self.np_random.uniform(-1, 1, len(self.START)) * self.START
        self.time, self.x = 0, np.array((options or {}).get("state", drawn), float)
        return self.x.copy(), {}

    def step(self, action):
        u = np.clip(np.ravel(action), self.action_space.low, self.action_space.high)
        error, effort = self.x - self.REST, u - self.TRIM
        cost = error @ self.Q @ error + effort @ self.R @ effort
        self.x, self.time = self.advance(self.x, u), self.time + 1
        if np.any(self.NOISE):
            self.x += self.np_random.normal(0, self.NOISE)
        failed = bool((abs(self.x - self.REST) > self.SAFE).any())
        return self.x.copy(), -cost - self.FAILURE * failed, failed, self.time >= self.LENGTH, {}

    @cached_property
    def gain(self):
        """LQR's, for the plant linearised at rest."""
        reach = self.action_space.high - self.action_space.low
        rest, trim = self.REST + np.zeros(len(self.START)), self.TRIM + np.zeros(len(reach))
        A = jacobian(lambda x: self.advance(x, trim), rest, self.START)
        B = jacobian(lambda u: self.advance(rest, u), trim, reach)
        P = scipy.linalg.solve_discrete_are(A, B, self.Q, self.R)
        return np.linalg.solve(self.R + B.T @ P @ B, B.T @ P @ A)

    def reference(self, obs):
        action = self.TRIM - self.gain @ (obs - self.REST)
        return np.clip(action, self.action_space.low, self.action_space.high)


class Servo(Regulated):
    """A DC position servo at 100 Hz and ±12 V. It reads an angle and its rate."""

    action_space = actuators([-12], [12])
    DT, LENGTH, START = 0.01, 200, np.array([1.0, 2.0])
    Q, R = np.diag([1, 0.001]), np.array([[0.01]])
    A, B, *_ = scipy.signal.cont2discrete(
        (np.array([[0, 1], [0, -5.0]]), np.array([[0], [20.0]]), np.eye(2), 0), DT
    )

    def advance(self, x, u):
        return self.A @ x + self.B @ u


class Quadrotor(Regulated):
    """A planar quadrotor at 50 Hz, with two rotors of 0 to 6 N.

    It reads its position across and up, its tilt, and their rates.
    """

    action_space = actuators([0, 0], [6, 6])
    MASS, TURN, G = 0.5, 30.0, 9.81
    DT, LENGTH, START = 0.02, 250, np.array([0.5, 0.5, 0.2, 0.2, 0.2, 0.2])
    TRIM, SAFE = MASS * G / 2, np.array([2, 2, 1.2, np.inf, np.inf, np.inf])
    Q, R = np.diag([1, 1, 1, 0.1, 0.1, 0.01]), 0.1 * np.eye(2)

    def advance(self, x, u):
        thrust, turn = u.sum() / self.MASS, (u[0] - u[1]) * self.TURN
        forces = [-thrust * np.sin(x[2]), thrust * np.cos(x[2]) - self.G, turn]
        return x + self.DT * np.r_[x[3:], forces]


class Heater(gym.Env):
    """A heat exchanger with a 15 s delay, a valve rate limit and an unmeasured load.

    It is sampled every 5 s, and the load changes halfway through an episode. It reads the error,
    the temperature's last change and the valve's last three. The action is the valve's change.
    """

    observation_space, action_space = readings(5), actuators([-10], [10])
    DT, LENGTH, PI_GAIN, PI_STEPS = 5.0, 120, 3.3, 12

    def reset(self, *, seed=None, options=None):
        """`options={"error": ...}` sets how far below its set point the temperature starts."""
        super().reset(seed=seed)
        self.target, self.load = self.np_random.uniform(40, 60), self.np_random.uniform(-5, 5)
        error = (options or {}).get("error", -self.np_random.uniform(-8, 8))
        self.time, self.heat = 0, self.target - error
        self.measured = self.before = self.heat
        self.valves = [(self.heat - 20 - self.load) / 0.6] * 4
        return self.sense(), {}

    def sense(self):
        error, change = self.target - self.measured, self.measured - self.before
        return np.r_[error, change, np.diff(self.valves)[::-1]]

    def step(self, action):
        move = np.clip(np.ravel(action)[0], -10, 10)
        self.valves = [*self.valves[1:], np.clip(self.valves[-1] + move, 0, 100)]
        settled = 20 + self.load + 0.6 * self.valves[0]
        self.heat += (1 - np.exp(-self.DT / 60)) * (settled - self.heat)
        self.before, self.measured = self.measured, self.heat + self.np_random.normal(0, 0.02)
        cost, self.time = (self.target - self.measured) ** 2 + 0.02 * move**2, self.time + 1
        if self.time == self.LENGTH // 2:
            self.load = self.np_random.uniform(-5, 5)
        return self.sense(), -cost, False, self.time >= self.LENGTH, {}

    def reference(self, obs):
        """PI in velocity form, tuned by the SIMC rule. The start is a step in the set point."""
        error_change = obs[0] if self.time == 0 else -obs[1]
        return np.clip([self.PI_GAIN * (error_change + obs[0] / self.PI_STEPS)], -10, 10)


class Headbox(Regulated):
    """A paper machine's headbox: linear, coupled and disturbed, and sampled every second.

    It reads a pressure in Pa, a level in m and a flow in m³/s. The actions are a pump's speed in
    rpm, and the opening of an air valve as a fraction.
    """

    action_space = actuators([900, 0], [1500, 0.5])
    DT, LENGTH, START = 1.0, 150, np.array([2000, 0.05, 0.004])
    REST, TRIM = np.array([35_000, 0.6, 0.08]), np.array([1250, 0.2])
    NOISE = np.array([40, 0.001, 0.0002])
    Q, R = np.diag(START**-2.0), np.diag([0.3 / 300**2, 0.3 / 0.25**2])
    A = np.array([[-0.1, 1200, 90_000], [-1e-6, -0.005, 1.5], [0, 0, -0.4]])
    B = np.array([[0, 2500], [0, 0], [1.2e-5, 0]])

    def rates(self, x, u):
        return self.A @ (x - self.REST) + self.B @ (u - self.TRIM)


class Levitator(Regulated):
    """A steel ball below an electromagnet, at 200 Hz and 0 to 24 V.

    It reads the gap in m, its rate, and the coil's current in A.
    """

    action_space = actuators([0], [24])
    G, OHMS, HENRIES = 9.81, 10.0, 0.2
    DT, LENGTH, START = 0.005, 200, np.array([0.002, 0.02, 0.05])
    REST, TRIM, SAFE = np.array([0.02, 0, 1.0]), 10.0, np.array([0.01, np.inf, np.inf])
    Q, R = np.diag([0.005**-2, 4.0, 0.1]), np.array([[0.002]])

    def rates(self, x, u):
        gap, speed, current = x
        pull = self.G * (current / self.REST[2] * self.REST[0] / gap) ** 2
        return np.array([speed, self.G - pull, (u[0] - self.OHMS * current) / self.HENRIES])


class MassChain(Regulated):
    """Six unequal masses on springs between two walls, at 10 Hz, with a force of ±2 N on each.

    It reads their positions, and then their speeds.
    """

    action_space = actuators([-2] * 6, [2] * 6)
    MASSES = np.array([1.0, 0.6, 1.5, 0.8, 1.2, 0.5])
    SPRINGS = 2.0 * (np.eye(6, k=1) + np.eye(6, k=-1) - 2 * np.eye(6))
    DT, LENGTH, START = 0.1, 100, np.full(12, 0.5)
    Q, R = np.diag([1.0] * 6 + [0.1] * 6), 0.2 * np.eye(6)

    def rates(self, x, u):
        return np.r_[x[6:], (self.SPRINGS @ x[:6] - 0.02 * x[6:] + u) / self.MASSES]


class Reactor(Regulated):
    """A stirred tank with an exothermic reaction, at its unstable steady state.

    Every 1.2 s it reads a concentration in mol/l and a temperature in K. The action is the
    coolant's temperature. Time is in minutes.
    """

    action_space = actuators([270], [330])
    DT, LENGTH, START = 0.02, 200, np.array([0.05, 4.0])
    REST, TRIM, SAFE = np.array([0.5, 350.0]), 300.0, np.array([np.inf, 25.0])
    FAILURE, Q, R = 5000.0, np.diag([100.0, 0.04]), np.array([[0.002]])

    def rates(self, x, u):
        concentration, temperature = x
        reaction = concentration * np.exp(8750 * (1 / 350 - 1 / temperature))
        heating = 350 - temperature + 209.2 * reaction + 2.092 * (u[0] - temperature)
        return np.array([1 - concentration - reaction, heating])


for plant in (Servo, Quadrotor, Heater, Headbox, Levitator, MassChain, Reactor):
    gym.register(f"plant/{plant.__name__}-v0", plant)
