"""Older releases of Gymnasium have the tasks that the tests name, a version down."""

import gymnasium as gym

for newer, older in (("Taxi-v4", "Taxi-v3"), ("CliffWalking-v1", "CliffWalking-v0")):
    if newer not in gym.registry:
        spec = gym.registry.pop(older)
        gym.register(newer, spec.entry_point, max_episode_steps=spec.max_episode_steps)
