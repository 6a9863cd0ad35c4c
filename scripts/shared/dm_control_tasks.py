"""Eight DeepMind Control tasks from states, with each action held as TD-MPC2 holds it."""

import os
import warnings

import gymnasium as gym
from gymnasium.wrappers import FlattenObservation

HOLD = 2  # simulator steps for each action
# TD-MPC2's mean returns over three seeds after 100,000 simulator steps, from its result files.
TD_MPC2 = {
    "dm_control/cartpole-swingup-v0": 839,
    "dm_control/cartpole-swingup_sparse-v0": 0,
    "dm_control/pendulum-swingup-v0": 724,
    "dm_control/acrobot-swingup-v0": 179,
    "dm_control/ball_in_cup-catch-v0": 981,
    "dm_control/reacher-easy-v0": 937,
    "dm_control/reacher-hard-v0": 414,
    "dm_control/finger-spin-v0": 948,
}


class HeldActions(gym.Wrapper):
    """Takes each action `HOLD` times, and adds up the rewards."""

    def step(self, action):
        total = 0.0
        for _ in range(HOLD):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


def make_dm_control(env_id):
    os.environ.setdefault("MUJOCO_GL", "disable")  # nothing is drawn
    env = gym.make(f"shimmy:{env_id}", disable_env_checker=True)
    # Importing it switches these on, and with NumPy 2.5 every step gives some.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="dm_control")
    return FlattenObservation(HeldActions(env))
