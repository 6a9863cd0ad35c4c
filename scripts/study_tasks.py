"""Seven unlike control tasks for studies of default settings. Importing registers them.

    id                  observations       actions               reward            ends early
    study/Boiler-v0     3                  Discrete(2)           dense cost        never
    study/BallBeam-v0   4                  Discrete(3)           dense, positive   on failure
    study/Docking-v0    4                  Discrete(9)           sparse, positive  on success
    study/Tanks-v0      4                  MultiDiscrete(3, 3)   noisy cost        never
    study/Cruise-v0     Dict: 2 + a mode   Box(1)                dense, any sign   on failure
    study/Booms-v0      12                 Discrete(5)           dense cost        never
    study/Maglev-v0     2                  Box(1)                1 a step          on failure

Tune on `TUNING` only; `HELD_OUT` is for reporting. `score` puts a return on a scale where random
play is 0 and the task's `reference` controller is 1. `reset(options={"scatter": True})` starts
anywhere in the useful part of the state space. Run this file to measure `BASELINES` again.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# Mean returns of (random play, the reference controller): 300 episodes, seed 0.
BASELINES = {
    "study/Boiler-v0": (-1425, -37.59),
    "study/BallBeam-v0": (12.29, 194.8),
    "study/Docking-v0": (0.15, 1),
    "study/Tanks-v0": (-3130, -380.2),
    "study/Cruise-v0": (-15.93, 192.3),
    "study/Booms-v0": (-41.61, -9.976),
    "study/Maglev-v0": (16.4, 200),
}
# The mean return of random play, and the goal: a threshold, or a reference controller's return.
SCALES = BASELINES | {
    "CartPole-v1": (22, 475),
    "Acrobot-v1": (-500, -100),
    "MountainCar-v0": (-200, -110),
    "LunarLander-v3": (-180, 200),
    "Pendulum-v1": (-1200, -200),
    "slstd/InvertedPendulum-v0": (-1, 0),
}
TUNING = (
    "study/Boiler-v0",
    "study/BallBeam-v0",
    "study/Docking-v0",
    "study/Tanks-v0",
    "study/Cruise-v0",
)
HELD_OUT = ("study/Booms-v0", "study/Maglev-v0")


def score(env_id: str, mean_return: float) -> float:
    """0 for random play and 1 for the goal in `SCALES`, which a learner may beat."""
    random, goal = SCALES[env_id]
    return (mean_return - random) / (goal - random)


def unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class Task(gym.Env):
    """A state drawn from one of two boxes, and `move`, which gives (reward, terminated)."""

    time_limit = 200
    start: tuple[Any, Any]
    scatter: tuple[Any, Any]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        low, high = self.scatter if options and options.get("scatter") else self.start
        self.state = self.np_random.uniform(low, high).tolist()
        return self.observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        reward, terminated = self.move(action)
        return self.observation(), float(reward), bool(terminated), False, {}

    def observation(self) -> Any:
        return np.array(self.state)

    def move(self, action: Any) -> tuple[float, bool]:
        raise NotImplementedError

    def reference(self, obs: Any) -> Any:
        """The action of a controller that was designed with the model in view."""
        raise NotImplementedError


class Boiler(Task):
    """Hold a room at 294 K with an on-off boiler, through a slow radiator, in drifting weather.

    Observes the room (K), the radiator (°C) and the outside (°F).
    """

    start = ((289, 20, 25), (299, 60, 55))
    scatter = ((286, 15, 15), (302, 85, 65))

    def __init__(self) -> None:
        self.observation_space = unbounded(3)
        self.action_space = spaces.Discrete(2)

    @staticmethod
    def warming(room: float, radiator: float, outside: float) -> float:
        celsius = room - 273.15
        return 0.03 * (radiator - celsius) - 0.04 * (celsius - (outside - 32) / 1.8)

    def move(self, action: Any) -> tuple[float, bool]:
        room, radiator, outside = self.state
        radiator += 8.0 * int(action) - 0.12 * (radiator - (room - 273.15))
        room += self.warming(room, radiator, outside)
        outside += 0.02 * (40 - outside) + 1.5 * self.np_random.standard_normal()
        self.state = [room, radiator, outside]
        return -abs(room - 294), False

    def reference(self, obs: Any) -> int:
        return int(obs[0] + 2.5 * self.warming(*obs) < 294)


class BallBeam(Task):
    """Keep a ball near the middle of a 1 m beam by turning the beam; it ends if the ball drops.

    Observes position (mm), speed (m/s), tilt (degrees) and the rate of tilt (rad/s).
    """

    start = ((-250, -0.1, -2, 0), (250, 0.1, 2, 0))
    scatter = ((-480, -0.7, -12, -0.4), (480, 0.7, 12, 0.4))

    def __init__(self) -> None:
        self.observation_space = unbounded(4)
        self.action_space = spaces.Discrete(3)

    def move(self, action: Any) -> tuple[float, bool]:
        position, speed, tilt, rate = self.state
        rate += 0.6 * (0.4 * (int(action) - 1) - rate)
        tilt = clip(tilt + math.degrees(0.1 * rate), -15, 15)
        speed += 0.1 * 7.0 * math.sin(math.radians(tilt))
        position += 100 * speed
        self.state = [position, speed, tilt, rate]
        return max(0.0, 1 - abs(position) / 500), abs(position) > 500

    def reference(self, obs: Any) -> int:
        error = -0.022 * obs[0] - 20 * obs[1] - obs[2] - 4 * obs[3]
        return 1 + int(error > 0.7) - int(error < -0.7)


class Docking(Task):
    """Bring a gust-blown puck slowly into a port in a walled pool. Only docking pays: 1.

    Observes position (m) and velocity (cm/s). The actions are the nine thrusts on a 3 × 3 grid.
    """

    time_limit = 100
    start = ((-1, -1, 0, 0), (0, 1, 0, 0))
    scatter = ((-1, -1, -25, -25), (1, 1, 25, 25))
    port = (0.55, 0.35)

    def __init__(self) -> None:
        self.observation_space = unbounded(4)
        self.action_space = spaces.Discrete(9)

    def move(self, action: Any) -> tuple[float, bool]:
        state = self.state
        for axis, thrust in enumerate(divmod(int(action), 3)):
            speed = 0.8 * state[axis + 2] + 6 * (thrust - 1) + self.np_random.standard_normal()
            position = state[axis] + 0.005 * speed
            state[axis] = clip(position, -1, 1)
            state[axis + 2] = speed if abs(position) < 1 else 0.0
        docked = math.dist(state[:2], self.port) < 0.2 and math.hypot(*state[2:]) < 12
        return float(docked), docked

    def reference(self, obs: Any) -> int:
        x, y = (45 * (self.port[axis] - obs[axis]) - 0.8 * obs[axis + 2] for axis in (0, 1))
        return 3 * round(clip(x / 6, -1, 1) + 1) + round(clip(y / 6, -1, 1) + 1)


class Tanks(Task):
    """Hold two coupled, leaking tanks at their set points with two three-speed pumps.

    Observes the levels (m) and the set points (cm), which change between episodes. The reward is
    minus the two errors, read by a noisy meter.
    """

    time_limit = 100
    start = ((0.1, 0.1, 30, 30), (0.9, 0.9, 80, 80))
    scatter = ((0, 0, 30, 30), (1.2, 1.2, 80, 80))

    def __init__(self) -> None:
        self.observation_space = unbounded(4)
        self.action_space = spaces.MultiDiscrete([3, 3])

    def move(self, action: Any) -> tuple[float, bool]:
        left, right, left_goal, right_goal = self.state
        flow = 0.04 * (left - right)
        left = clip(left + 0.04 * int(action[0]) - 0.05 * math.sqrt(left) - flow, 0, 1.2)
        right = clip(right + 0.04 * int(action[1]) - 0.06 * math.sqrt(right) + flow, 0, 1.2)
        self.state = [left, right, left_goal, right_goal]
        error = abs(100 * left - left_goal) + abs(100 * right - right_goal)
        return -error + 20 * self.np_random.standard_normal(), False

    def reference(self, obs: Any) -> np.ndarray:
        return np.array([round(clip(1 + (obs[i + 2] - 100 * obs[i]) / 4, 0, 2)) for i in (0, 1)])


class Cruise(Task):
    """Follow a car at 30 m on a road that turns downhill, level or uphill at random.

    Observes {"radar": (gap in m, its rate in km/h), "road": 0, 1 or 2}; the action is the pedal.
    A crash, or a gap over 80 m, costs 20 and ends the episode.
    """

    start = ((15, -8, 0), (50, 8, 3))
    scatter = ((2, -25, 0), (78, 25, 3))

    def __init__(self) -> None:
        self.observation_space = spaces.Dict(radar=unbounded(2), road=spaces.Discrete(3))
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def observation(self) -> dict:
        return {"radar": np.array(self.state[:2]), "road": int(self.state[2])}

    def move(self, action: Any) -> tuple[float, bool]:
        gap, rate, road = self.state
        pedal = clip(float(action[0]), -1, 1)
        rate += 2.0 * (int(road) - 1) - 4.0 * pedal + 0.5 * self.np_random.standard_normal()
        gap += 0.5 * rate / 3.6
        if self.np_random.random() < 0.05:
            road = int(self.np_random.integers(3))
        self.state = [gap, rate, road]
        lost = not 0 < gap < 80
        return (-20 if lost else 1 - abs(gap - 30) / 20 - 0.1 * pedal**2), lost

    def reference(self, obs: Any) -> np.ndarray:
        gap, rate = obs["radar"]
        pedal = 0.5 * (obs["road"] - 1) + 0.25 * (gap - 30) + 0.18 * rate
        return np.array([clip(pedal, -1, 1)], np.float32)


class Booms(Task):
    """Calm six lightly damped modes of a flexible structure with one five-level actuator.

    Observes each mode's deflection (mm) and speed (m/s). The cost is their energy.
    """

    time_limit = 100
    frequency = np.array([2.0, 3.1, 4.3, 5.6, 7.0, 8.5])
    coupling = 0.03 * np.array([1.0, -0.9, 0.8, -0.6, 0.5, -0.4])
    amplitude = np.concatenate([1000 / frequency, np.ones(6)]) * np.tile(coupling, 2) * 12
    start = (-abs(amplitude), abs(amplitude))
    scatter = (-1.5 * abs(amplitude), 1.5 * abs(amplitude))

    def __init__(self) -> None:
        self.observation_space = unbounded(12)
        self.action_space = spaces.Discrete(5)

    def move(self, action: Any) -> tuple[float, bool]:
        deflection, speed = np.reshape(self.state, (2, 6))
        push = self.coupling * (int(action) - 2) + 0.004 * self.np_random.standard_normal(6)
        speed = 0.99 * speed - 1e-4 * self.frequency**2 * deflection + push
        deflection = deflection + 100 * speed
        self.state = [*deflection, *speed]
        strain = 1e-3 * self.frequency * deflection
        return -(strain @ strain + speed @ speed), False

    def reference(self, obs: Any) -> int:
        """The push that leaves the least kinetic energy after this step."""
        coasting = 0.99 * obs[6:] - 1e-4 * self.frequency**2 * obs[:6]
        push = -(self.coupling @ coasting) / (self.coupling @ self.coupling)
        return round(clip(0.6 * push, -2, 2)) + 2


class Maglev(Task):
    """Float a steel ball between 5 and 15 mm under an electromagnet, for 1 a step.

    Observes the gap (m) and its rate (mm/s); the action is the current, from 0 to 2 A.
    """

    start = ((0.009, -20), (0.011, 20))
    scatter = ((0.0055, -150), (0.0145, 150))

    def __init__(self) -> None:
        self.observation_space = unbounded(2)
        self.action_space = spaces.Box(0, 2, (1,), np.float32)

    def move(self, action: Any) -> tuple[float, bool]:
        gap, rate = self.state
        lift = (clip(float(action[0]), 0, 2) * 0.01 / gap) ** 2
        rate += 0.003 * 9800 * (1 - lift) + 2 * self.np_random.standard_normal()
        gap += 0.003 * rate / 1000
        self.state = [gap, rate]
        return 1.0, not 0.005 < gap < 0.015

    def reference(self, obs: Any) -> np.ndarray:
        return np.array([clip(1 + 300 * (obs[0] - 0.01) + 0.006 * obs[1], 0, 2)], np.float32)


def map_boxes(space: spaces.Space, on_box: Any) -> tuple[spaces.Space, Any]:
    """The space and the function that result from applying `on_box` to each Box in `space`."""
    if isinstance(space, spaces.Box):
        return on_box(space)
    if not isinstance(space, spaces.Dict):
        return space, lambda obs: obs
    parts = {key: map_boxes(part, on_box) for key, part in space.items()}
    mapped = spaces.Dict([(key, part) for key, (part, _) in parts.items()])
    return mapped, lambda obs: {key: change(obs[key]) for key, (_, change) in parts.items()}


class OtherUnits(gym.ObservationWrapper):
    """Gives `scale * obs + shift` for each Box, and `reward_scale * reward`.

    `scale` and `shift` are numbers or sequences, which repeat over a Box's entries.
    """

    def __init__(
        self,
        env: gym.Env,
        scale: Any = (1000, 0.001, 1),
        shift: Any = (0, 0, 1e4),
        reward_scale: float = 1.0,
    ) -> None:
        super().__init__(env)

        def convert(box: spaces.Box) -> tuple[spaces.Box, Any]:
            factor, offset = (np.resize(np.array(x, float), box.shape) for x in (scale, shift))
            ends = factor * box.low + offset, factor * box.high + offset
            converted = spaces.Box(np.minimum(*ends), np.maximum(*ends), dtype=np.float64)
            return converted, lambda obs: factor * obs + offset

        self.observation_space, self.convert = map_boxes(env.observation_space, convert)
        self.reward_scale = reward_scale

    def observation(self, observation: Any) -> Any:
        return self.convert(observation)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, self.reward_scale * float(reward), terminated, truncated, info


class ExtraSensors(gym.ObservationWrapper):
    """Appends to each Box `constant` sensors stuck at 7, then `noise` standard normal ones."""

    def __init__(self, env: gym.Env, constant: int = 1, noise: int = 1) -> None:
        super().__init__(env)
        self.sensor_random = np.random.default_rng()
        stuck = np.full(constant, 7.0)

        def extend(obs: np.ndarray) -> np.ndarray:
            return np.concatenate([obs.ravel(), stuck, self.sensor_random.standard_normal(noise)])

        self.observation_space, self.extend = map_boxes(
            env.observation_space, lambda box: (unbounded(box.low.size + constant + noise), extend)
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            # A stream of its own leaves the task's episodes as they were.
            self.sensor_random = np.random.default_rng([seed, 1])
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        return self.extend(observation)


def measure(env_id: str, episodes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The returns of random play and of the reference controller."""
    env = gym.make(env_id)
    env.action_space.seed(seed + 1)

    def play(policy: Any) -> np.ndarray:
        env.reset(seed=seed)
        returns = np.zeros(episodes)
        for episode in range(episodes):
            obs, done = env.reset()[0], False
            while not done:
                obs, reward, terminated, truncated, _ = env.step(policy(obs))
                returns[episode] += reward
                done = terminated or truncated
        return returns

    return play(lambda obs: env.action_space.sample()), play(env.unwrapped.reference)


for task in (Boiler, BallBeam, Docking, Tanks, Cruise, Booms, Maglev):
    gym.register(f"study/{task.__name__}-v0", task, max_episode_steps=task.time_limit)

if __name__ == "__main__":
    for env_id in TUNING + HELD_OUT:
        random, reference = measure(env_id, episodes=300, seed=0)
        print(f'    "{env_id}": ({random.mean():.4g}, {reference.mean():.4g}),')
