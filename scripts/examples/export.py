"""Draw what an agent has learned, and export it as Python that needs no library."""

import runpy

import gymnasium as gym

from slstd_agents import FittedQ, evaluate
from slstd_agents.harness.picture import draw_values

env = gym.make("MountainCar-v0")
agent = FittedQ(env.observation_space, env.action_space, seed=0).learn(env, 10_000)
agent.notes["observation_names"] = ["position", "velocity"]
agent.notes["action_labels"] = ["left", "coast", "right"]
draw_values(agent, "mountain_car.png")

policy = agent.greedy_policy()
policy.export("mountain_car.h")
policy.export("mountain_car.py")

act = runpy.run_path("mountain_car.py")["act"]  # elsewhere: from mountain_car import act
print("The policy:  ", evaluate(policy, env, seed=1))
print("Its export:  ", evaluate(act, env, seed=1))
