"""Agents' tables on Gymnasium's toy-text tasks, against the optimum by value iteration.

python scripts/studies/tables.py [--seeds 7] [--seed 100]

Returns are exact expectations under the env's own model, for the greedy policy with no mask.
"""

import argparse

import gymnasium as gym
import numpy as np
from timing import duration, feeder, microseconds, print_header, print_row

from slstd_agents import FittedQ, QLearning, Transitions, analysis

STEPS = {FittedQ: (1_000, 3_000, 10_000, 30_000), QLearning: (10_000, 30_000, 100_000)}
EPISODE_CAP = 300  # where the env has no time limit


class WithoutMasks(gym.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


TASKS = {
    "FrozenLake": lambda: gym.make("FrozenLake-v1"),
    "FrozenLake 8×8": lambda: gym.make("FrozenLake8x8-v1"),
    "CliffWalking": lambda: gym.make("CliffWalking-v1"),
    "CliffWalking, slippery": lambda: gym.make("CliffWalking-v1", is_slippery=True),
    "Taxi, with masks": lambda: gym.make("Taxi-v4"),
    "Taxi, without": lambda: WithoutMasks(gym.make("Taxi-v4")),
}


def exact_return(env, actions):
    cap = env.spec.max_episode_steps or EPISODE_CAP
    return analysis.expected_return(env, actions, max_steps=cap)


def curve(cls, env, seed):
    agent = cls(env.observation_space, env.action_space, seed=seed)
    for steps in STEPS[cls]:
        agent.learn(env, steps - agent.steps)
        yield exact_return(env, agent.predict(np.arange(env.observation_space.n))[0])


def returns(seeds):
    for cls, marks in STEPS.items():
        columns = [f"{steps:,}" for steps in marks]
        print_header(f"`{cls.__name__}`", "Optimum", *columns, "Worst at the end")
        for name, make in TASKS.items():
            env = make()
            optimum = exact_return(env, analysis.optimal(env).policy)
            found = np.array([list(curve(cls, env, seed)) for seed in seeds])
            cells = optimum, *np.median(found, axis=0), found[:, -1].min()
            print_row(name, *(f"{cell:.3g}" for cell in cells))
        print()


def speed(name):
    env = TASKS[name]()
    log = Transitions.collect(env, steps=20_000, seed=0)
    columns = log.observations, log.actions, log.rewards, log.next_observations, log.terminated
    cells = [microseconds(lambda: any(env.step(1)[2:4]) and env.reset())]
    for cls in (FittedQ, QLearning):
        agent = cls(env.observation_space, env.action_space, seed=0)
        cells.append(microseconds(feeder(agent.observe, columns)))
    cells.append(microseconds(lambda: agent.act(0)))
    print_row(name, *map(duration, cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    returns(range(options.seed, options.seed + options.seeds))
    print_header("Task", "`env.step`", "`FittedQ.observe`", "`QLearning.observe`", "`act`")
    for name in ("FrozenLake 8×8", "Taxi, without"):
        speed(name)
