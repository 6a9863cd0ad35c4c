"""Small envs and ways of vectorising them, for the tests of `learn`, `evaluate` and `sb3`."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from slstd_agents import QAgent

MODES = [mode.name for mode in AutoresetMode]
WAYS_IN = ["env", *MODES, "VecEnv"]


class Corridor(gym.Env):
    """Observes (index, episode, time). Odd episodes end in a terminal state, even ones time out.

    Episodes differ in length by index. An action that the mask forbids is an error.
    """

    observation_space = spaces.Box(0, np.inf, (3,))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, index=0, reuse=False):
        self.reuse, self.state = reuse, np.array([index, 0, 0], np.float32)
        self.mask = np.ones(3, np.int8)

    def show(self):
        self.mask[:] = mask_at(self.state)
        shown = self.state, {"action_mask": self.mask}
        return shown if self.reuse else copy.deepcopy(shown)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[1:] = self.state[1] + 1, 0
        return self.show()

    def step(self, action):
        assert self.mask[action + 1], "a masked action was taken"
        self.state[2] += 1
        obs, info = self.show()
        return obs, float(obs[2]), *ending_at(obs), info


class OpenCorridor(Corridor):
    """The same with a continuous action, and so no mask."""

    action_space = spaces.Box(-2, 3, (1,))

    def show(self):
        return self.state if self.reuse else self.state.copy(), {}

    def step(self, action):
        assert action in self.action_space
        self.mask[:] = 1
        return super().step(0)


def tasks_for(kind):
    """A Gymnasium id and a corridor that suit an agent's class."""
    is_finite = issubclass(kind, QAgent)
    return ("CartPole-v1", Corridor) if is_finite else ("Pendulum-v1", OpenCorridor)


def mask_at(obs):
    return [int(action != sum(obs) % 3) for action in range(3)]


def ending_at(obs):
    index, episode, time = map(int, obs)
    assert time <= 3 + index, "stepped past the end"
    return time == 3 + index and episode % 2 == 1, time == 3 + index and episode % 2 == 0


class OneState(gym.Env):
    action_space = spaces.Discrete(1)
    observation_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


def vectorised(way, makers):
    if way == "env":
        return makers[0]()
    if way in MODES:
        return SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode[way])
    if way.startswith("async "):
        return AsyncVectorEnv(makers, autoreset_mode=AutoresetMode[way.split()[1]])
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    return DummyVecEnv(makers) if way == "VecEnv" else SubprocVecEnv(makers, "fork")


def watch(agent):
    """The list into which the agent's transitions are copied from now on."""
    seen, observe = [], agent.observe

    def watched(*transition, next_mask):
        seen.append(copy.deepcopy((*transition, next_mask)))
        observe(*transition, next_mask=next_mask)

    agent.observe = watched
    return seen


def assert_true_corridor_steps(seen, *, masked=True):
    for obs, _, reward, next_obs, terminated, truncated, next_mask in seen:
        assert (next_obs - obs).tolist() == [0, 0, 1]
        assert (reward, terminated, truncated) == (next_obs[2], *ending_at(next_obs))
        assert next_mask.tolist() == mask_at(next_obs) if masked else next_mask is None


def assert_same_state(first, second):
    np.testing.assert_equal(first._snapshot(), second._snapshot())
