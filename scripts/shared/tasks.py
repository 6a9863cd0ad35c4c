"""The tasks that studies name, and the scale on which their returns are scored.

A task is an env's id, perhaps with one of `CHANGES` after a plus, as in MountainCar-v0+sparse.
"""

import gymnasium as gym
import numpy as np
import study_tasks
from gymnasium.wrappers import TransformReward
from study_tasks import BASELINES, HELD_OUT, TUNING, ExtraSensors, OtherUnits

from slstd_agents import Transitions

GROUPS = {
    "classic": ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"),
    "tuning": ("Pendulum-v1", "slstd/InvertedPendulum-v0", *TUNING),
    "held-out": HELD_OUT,
    "all": ("Pendulum-v1", *TUNING, *HELD_OUT),
    "ablation": ("CartPole-v1", "MountainCar-v0", "MountainCar-v0+sensors"),
}
LOG_ROWS, SCATTERED_EPISODE_STEPS = 30_000, 20


class LateSensor(ExtraSensors):
    """One more sensor, which is stuck for 5,000 steps and then reads noise."""

    def __init__(self, env):
        super().__init__(env, constant=0, noise=1)
        self.readings = 0

    def observation(self, observation):
        self.readings += 1
        extended = super().observation(observation)
        extended[-1] *= self.readings > 5_000
        return extended


class OnlyAtTheEnd(gym.Wrapper):
    """Pays 1 when the episode terminates, and nothing before."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, float(terminated), terminated, truncated, info


class Scattered(gym.Wrapper):
    """Starts anywhere in the useful part of the state space."""

    env_ids = ("MountainCar-v0", *BASELINES)

    def reset(self, *, seed=None, options=None):
        if self.spec.id in BASELINES:
            return self.env.reset(seed=seed, options={"scatter": True})
        info = self.env.reset(seed=seed)[1]
        self.unwrapped.state = self.np_random.uniform([-1.2, -0.07], [0.5, 0.07])
        return self.unwrapped.state.astype(np.float32), info


def keep(env):
    return env


def noisy_rewards(env):
    return TransformReward(env, lambda reward: reward + env.np_random.standard_normal())


# The change to the observations, and that to the rewards.
CHANGES = {
    "": (keep, keep),
    "units": (OtherUnits, lambda env: TransformReward(env, lambda reward: 1000 * reward)),
    "small": (keep, lambda env: TransformReward(env, lambda reward: 0.001 * reward)),
    "sensors": (ExtraSensors, keep),
    "late": (LateSensor, keep),
    "noisy": (keep, noisy_rewards),
    "sparse": (keep, OnlyAtTheEnd),
}


def expand_groups(names):
    return [task for name in names for task in GROUPS.get(name, [name])]


def env_id_of(task):
    return task.partition("+")[0]


def make_envs(task, starts=keep):
    """One env twice: with the rewards to learn from, and with the original ones to be scored on."""
    change_observations, change_rewards = CHANGES[task.partition("+")[2]]
    scored = change_observations(starts(gym.make(env_id_of(task))))
    return change_rewards(scored), scored


def random_log(task, seed, rows=LOG_ROWS):
    """Shuffled steps of random play, in short episodes from scattered starts if the task can."""
    scatters = env_id_of(task) in Scattered.env_ids
    env = make_envs(task, Scattered if scatters else keep)[0]
    max_steps = SCATTERED_EPISODE_STEPS if scatters else None
    log = Transitions.collect(env, steps=rows, seed=seed, max_steps=max_steps)
    return log[np.random.default_rng(seed).permutation(len(log))]


def score(task, returns):
    """In per cent: 0 for random play and 100 for the task's goal."""
    return 100 * study_tasks.score(env_id_of(task), np.asarray(returns))
