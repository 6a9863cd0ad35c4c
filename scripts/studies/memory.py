"""Which memory is chosen, what it is worth, and what it costs.

python scripts/studies/memory.py choices heater cartpole speed
"""

import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.plants import Heater, Quadrotor, actuators, readings

from slstd_agents import SLSTDQ, FittedQ, Planner, Transitions, evaluate
from slstd_agents.experience.memory_choice import chosen_memory

TEST_SEED, TEST_EPISODES = 1_000, 20
MARKOV = "Pendulum-v1 CartPole-v1 Acrobot-v1 MountainCar-v0 FrozenLake-v1 Taxi-v4 Blackjack-v1"


class RawHeater(Heater):
    """It reads only the set point and the temperature, and the action is the valve's position."""

    observation_space, action_space = readings(2), actuators([0], [100])

    def sense(self):
        return np.array([self.target, self.measured])

    def step(self, action):
        return super().step(np.ravel(action) - self.valves[-1])

    def reference(self, obs):
        """It knows where the valve stands at the start, which an agent does not."""
        return np.clip(self.valves[-1] + super().reference(super().sense()), 0, 100)


class DeadTime(gym.Env):
    """A first-order lag behind a delay, with a noisy sensor."""

    observation_space, action_space = readings(1), actuators([-1], [1])

    def __init__(self, delay):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.pipe = 0.0, [0.0] * self.delay
        return np.zeros(1), {}

    def step(self, action):
        self.pipe.append(action[0])
        self.level += 0.1 * (self.pipe.pop(0) - self.level)
        return self.np_random.normal(self.level, 0.01, 1), -(self.level**2), False, False, {}


def seeing(env_id, columns):
    space = readings(len(columns))
    return gym.wrappers.TransformObservation(gym.make(env_id), lambda obs: obs[columns], space)


def choices(seeds):
    envs = {name: gym.make(name) for name in MARKOV.split()} | {
        "Quadrotor": Quadrotor(),
        "CartPole-v1 without velocities": seeing("CartPole-v1", [0, 2]),
        "Pendulum-v1 without its velocity": seeing("Pendulum-v1", [0, 1]),
        "Heater, raw": RawHeater(),
        "Dead time of 10": DeadTime(10),
        "Dead time of 30": DeadTime(30),
    }
    sizes = 250, 500, 1_000, 6_000
    print_header("Random play of", *(f"{rows:,} rows" for rows in sizes))
    for name, env in envs.items():
        logs = [Transitions.collect(env, steps=sizes[-1], seed=seed) for seed in seeds]
        spaces = env.observation_space, env.action_space
        found = [[chosen_memory(log[:rows], *spaces).steps for log in logs] for rows in sizes]
        print_row(name, *(", ".join(map(str, steps)) for steps in found))


def returns(kind, make, memories, steps, seeds):
    def cell(memory, seed):
        env = make()
        agent = kind(env.observation_space, env.action_space, seed=seed, memory=memory)
        mean = evaluate(agent.learn(env, steps), env, episodes=TEST_EPISODES, seed=TEST_SEED).mean
        return f"{mean:,.0f}" + (f" ({agent.memory.steps})" if memory == "auto" else "")

    print_header("memory", *(f"Seed {seed}" for seed in seeds))
    for memory in memories:
        print_row(str(memory), *(cell(memory, seed) for seed in seeds))


def heater(seeds):
    env = RawHeater()
    print("Tuned PI:", evaluate(env.reference, env, episodes=TEST_EPISODES, seed=TEST_SEED))
    returns(Planner, RawHeater, (None, 5, "auto"), 3_000, seeds)


def cartpole(seeds):
    returns(FittedQ, lambda: seeing("CartPole-v1", [0, 2]), (None, 1, "auto"), 10_000, seeds)


def speed(seeds):
    env, steps = seeing("CartPole-v1", [0, 2]), 10_000
    print_header("memory", "µs for a step of learn", "µs for a call of the policy")
    for memory in (None, 1):
        agent = SLSTDQ(env.observation_space, env.action_space, seed=seeds[0], memory=memory)
        policy, obs = agent.learn(env, 2_000).greedy_policy(), np.zeros(2)
        clock = [time.process_time()]
        agent.learn(env, steps)
        clock.append(time.process_time())
        for _ in range(steps):
            policy(obs)
        spent = np.diff([*clock, time.process_time()]) * 1e6 / steps
        print_row(str(memory), *(f"{each:.1f}" for each in spent))


def main():
    parts = {part.__name__: part for part in (choices, heater, cartpole, speed)}
    parser = new_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 103))
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args.seeds)


if __name__ == "__main__":
    main()
