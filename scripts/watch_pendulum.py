"""Learn to balance the pendulum from 200 random episodes, then watch the controller in a window."""

import gymnasium as gym

from slstd_agents import Transitions, evaluate, presets

env = gym.make("slstd/InvertedPendulum-v0")
agent = presets.pendulum("slstd-q", seed=0)
agent.fit(Transitions.collect(env, episodes=200, seed=0))
print(f"Learned from {agent.steps:,} random steps.")

with gym.make("slstd/InvertedPendulum-v0", render_mode="human") as window:
    print(evaluate(agent.greedy_policy(), window, episodes=1, seed=1, max_steps=300))
