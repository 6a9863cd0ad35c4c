"""The inverted pendulum of Lagoudakis and Parr (2003).

`advance` and `has_fallen` use only `math`, so that Numba can compile them unchanged.
"""

import math
from numbers import Real
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from slstd_envs.checks import checked_action, checked_control
lazy from slstd_envs import drawing
lazy from slstd_envs.drawing import Window


class Physics(NamedTuple):
    """The pendulum's constants, in SI units. Each is also an argument of the environment.

    Attributes:
        gravity: The acceleration of gravity.
        pole_mass: The mass of the pole.
        cart_mass: The mass of the cart.
        length: The distance from the pivot to the pole's centre of mass.
        force: The size of the push of actions 0 and 2, and the largest continuous push.
        noise: A force uniform in ±noise is added to every action.
        dt: The duration of a step.
        start: The angle and the angular velocity start uniform in ±start.
    """

    gravity: float = 9.8
    pole_mass: float = 2.0
    cart_mass: float = 8.0
    length: float = 0.5
    force: float = 50.0
    noise: float = 10.0
    dt: float = 0.1
    start: float = 0.2


def advance(
    physics: Physics, angle: float, velocity: float, action: float, noise: float
) -> tuple[float, float]:
    """The angle and angular velocity after one forward Euler step.

    `action` runs from 0, a full push to the left, to 2. `noise` is in newtons.
    """
    force = (action - 1) * physics.force + noise
    inverse_mass = 1.0 / (physics.pole_mass + physics.cart_mass)
    lever = inverse_mass * physics.pole_mass * physics.length
    sin, cos = math.sin(angle), math.cos(angle)
    drive = physics.gravity * sin - cos * (lever * velocity * velocity * sin + inverse_mass * force)
    acceleration = drive / (4.0 * physics.length / 3.0 - lever * cos * cos)
    return angle + physics.dt * velocity, velocity + physics.dt * acceleration


def has_fallen(angle: float) -> bool:
    return abs(angle) > math.pi / 2


def checked_physics(constants: dict[str, Any]) -> Physics:
    for name, value in constants.items():
        if name not in Physics._fields:
            raise TypeError(f"unknown argument {name!r}; expected one of {Physics._fields}")
        may_be_zero = name in ("gravity", "force", "noise", "start")
        is_number = isinstance(value, Real) and math.isfinite(value)
        if not is_number or value < 0 or (value == 0 and not may_be_zero):
            bound = "0 or more" if may_be_zero else "above 0"
            raise ValueError(f"{name} must be a finite number, {bound}; got {value!r}")
    physics = Physics(**{name: float(value) for name, value in constants.items()})
    if has_fallen(physics.start):
        raise ValueError(f"start must be at most π/2, where the pole falls; got {physics.start}")
    return physics


class InvertedPendulum(gym.Env[np.ndarray, Any]):
    """Balance a pole by pushing the cart that it stands on.

    - Observation: the angle from upright (rad, positive to the right) and its rate (rad/s).
    - Actions: 0, 1, 2 push with −50, 0, +50 N, plus noise uniform in ±10 N, for 0.1 s.
      With `continuous=True`, the action is one number from −1 to 1, and the push is 50 N times
      that. A number beyond those bounds gives the full push.
    - Reward: −1 when the pole passes the horizontal, which ends the episode; otherwise 0.
    - Start: both coordinates uniform in ±0.2. `gym.make` adds a limit of 3,000 steps.

    `reset` draws two uniform numbers from `np_random`, and `step` draws one.

    Args:
        render_mode: "human" for a window in real time, "rgb_array" for frames, or None.
        continuous: Whether the push may take any size, as in `slstd/InvertedPendulumContinuous-v0`.
        **constants: Any field of `Physics`. The attribute `physics` holds them all.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, render_mode: str | None = None, *, continuous: bool = False, **constants: float
    ) -> None:
        modes = self.metadata["render_modes"]
        if render_mode not in (None, *modes):
            raise ValueError(f"render_mode must be None or one of {modes}, got {render_mode!r}")
        if not isinstance(continuous, bool | np.bool_):
            raise ValueError(f"continuous must be True or False, got {continuous!r}")
        self.render_mode, self.continuous = render_mode, continuous
        self.physics = checked_physics(constants)
        self.metadata = {**self.metadata, "render_fps": max(1, round(1 / self.physics.dt))}
        # The last observation of an episode lies past the horizontal, by any amount.
        largest = float(np.finfo(np.float32).max)
        self.observation_space = spaces.Box(-largest, largest, (2,), np.float64)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)
        self.state: tuple[float, float] | None = None
        self._window: Window | None = None
        self._clear_episode()

    def _clear_episode(self) -> None:
        self._steps = 0
        self._cart_position = self._cart_velocity = 0.0
        self._push = self._shove = self._next_shove = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observation = self.np_random.uniform(-self.physics.start, self.physics.start, 2)
        self.state = float(observation[0]), float(observation[1])
        self._clear_episode()
        if self.render_mode == "human":
            self.render()
        return observation, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = 1 + checked_control(action) if self.continuous else checked_action(action, 3)
        if self.state is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        physics = self.physics
        angle, velocity = self.state
        # The same number as uniform(-noise, noise), at a third of the cost.
        noise = 2.0 * physics.noise * self.np_random.random() - physics.noise
        self._shove, self._next_shove = self._next_shove, 0.0
        self.state = advance(physics, angle, velocity, action, noise + self._shove)
        fallen = has_fallen(self.state[0])
        if self.render_mode is not None:
            self._push = (action - 1) * physics.force
            self._move_cart(self._push + noise + self._shove, angle, velocity, self.state[1])
            if self.render_mode == "human":
                self.render()
        return np.array(self.state), -1.0 if fallen else 0.0, fallen, False, {}

    def shove(self, force: float) -> None:
        """Add `force` newtons (positive to the right) on the cart during the next step."""
        if not (isinstance(force, Real) and math.isfinite(force)):
            raise ValueError(f"force must be a finite number of newtons, got {force!r}")
        self._next_shove += float(force)

    def _move_cart(self, force: float, angle: float, velocity: float, next_velocity: float) -> None:
        """Track the cart by the balance of horizontal momentum. Only the picture uses it."""
        physics = self.physics
        swing = (next_velocity - velocity) * math.cos(angle)
        swing -= physics.dt * velocity**2 * math.sin(angle)
        impulse = physics.dt * force - physics.pole_mass * physics.length * swing
        self._cart_position += physics.dt * self._cart_velocity
        self._cart_velocity += impulse / (physics.pole_mass + physics.cart_mass)
        self._steps += 1

    def render(self) -> Any:
        """A (height, width, 3) array of bytes in `rgb_array` mode; otherwise None."""
        if self.render_mode is None:
            gym.logger.warn('Nothing to render: pass render_mode="human" or "rgb_array" to make().')
            return None
        if self.state is None:
            raise gym.error.ResetNeeded("call reset() before render()")

        scene = drawing.Scene(
            angle=self.state[0],
            position=self._cart_position / (2 * self.physics.length),
            push=self._push,
            shove=self._shove,
            seconds=self._steps * self.physics.dt,
            fallen=has_fallen(self.state[0]),
        )
        if self.render_mode == "rgb_array":
            return drawing.pixels(scene)
        if self._window is None:
            self._window = drawing.Window()
        self._window.show(scene, self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_window": None}
