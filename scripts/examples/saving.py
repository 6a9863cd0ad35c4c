"""Save an agent, load it, and go on exactly as if it had never stopped."""

import gymnasium as gym
import numpy as np

from slstd_agents import SLSTDQ, load

env = gym.make("CartPole-v1")
agent = SLSTDQ(env.observation_space, env.action_space, seed=0).learn(env, 2_000)
agent.notes["env_id"] = "CartPole-v1"  # any JSON is kept with it
agent.save("cartpole.npz")

loaded = load("cartpole.npz")
agent.learn(gym.make("CartPole-v1"), 2_000)
loaded.learn(gym.make("CartPole-v1"), 2_000)

obs, _ = env.reset(seed=0)
print("The same values:", np.array_equal(agent.q_values(obs), loaded.q_values(obs)))

# A policy keeps only what acting needs, so its file is small.
loaded.greedy_policy().save("cartpole-policy.npz")
print("The policy's action:", load("cartpole-policy.npz")(obs))
