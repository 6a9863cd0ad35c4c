"""From your own environment's class to a controller in C. It needs a C compiler, `cc`."""

import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np

from slstd_agents import FittedQ, evaluate


class Carriage(gym.Env):
    """Bring a 2 kg carriage to rest at the middle of its rail, with a motor of ±4 N."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)  # m and m/s
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed = self.np_random.uniform(-1, 1, 2)
        return np.array([self.position, self.speed]), {}

    def step(self, action):
        self.speed += 0.05 * (4 * action - self.speed) / 2
        self.position += 0.05 * self.speed
        return np.array([self.position, self.speed]), -abs(self.position), False, False, {}


env = gym.wrappers.TimeLimit(Carriage(), 100)
agent = FittedQ(env.observation_space, env.action_space, seed=0).learn(env, 5_000)
print(evaluate(agent, env, seed=1))

agent.notes["observation_names"] = ["position in m", "speed in m/s"]
agent.greedy_policy().export("carriage.h")

Path("main.c").write_text(r"""
#include <stdio.h>
#include "carriage.h"

int main(void) {
    double state[CARRIAGE_OBSERVATION_SIZE] = {0.8, 0.0};
    for (int step = 0; step <= 60; step++) {
        int motor;
        if (carriage_act(state, NULL, &motor) < 0) motor = 0; /* a sensor has failed */
        if (step % 10 == 0) printf("%.1f s: %+.3f m, motor %+d\n", 0.05 * step, state[0], motor);
        state[1] += 0.05 * (4 * motor - state[1]) / 2;
        state[0] += 0.05 * state[1];
    }
    return 0;
}
""")
subprocess.run(["cc", "-std=c99", "-O2", "main.c", "-o", "carriage", "-lm"], check=True)
subprocess.run(["./carriage"], check=True)
