"""Compare three agents on an env of your own, on every core. Run it again to go on after a stop."""

import gymnasium as gym
import numpy as np

from slstd_agents import SLSTDQ, models
from slstd_agents.harness.studies import compare


class Cruise(gym.Env):
    """Hold a speed of 1 against drag and gusts, with the throttle on or off."""

    observation_space = gym.spaces.Box(0, 3, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = self.np_random.uniform(0, 2, 1)
        return self.speed.copy(), {}

    def step(self, action):
        push = 0.2 * action - 0.1 * self.speed + self.np_random.normal(0, 0.02)
        self.speed = np.clip(self.speed + push, 0, 3)
        return self.speed.copy(), -abs(self.speed[0] - 1), False, False, {}


def on_tiles(observation_space, action_space, seed):
    model = models.Linear(models.TileCoding(tiles=8))
    return SLSTDQ(observation_space, action_space, model=model, seed=seed)


if __name__ == "__main__":
    gym.register("Cruise-v0", Cruise, max_episode_steps=50)
    agents = {"fitted": "fitted-q", "short-sighted": "fitted-q(gamma=0.5)", "tiles": on_tiles}
    print(compare("Cruise-v0", agents, seeds=5, steps=2_000, out="runs/example_study"))
