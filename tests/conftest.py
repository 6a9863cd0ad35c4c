"""Makes the tests independent of how they are started, and of the release of Gymnasium."""

import signal

import gymnasium as gym

# Older releases have the tasks that the tests name, a version down.
for newer, older in (("Taxi-v4", "Taxi-v3"), ("CliffWalking-v1", "CliffWalking-v0")):
    if newer not in gym.registry:
        spec = gym.registry.pop(older)
        gym.register(newer, spec.entry_point, max_episode_steps=spec.max_episode_steps)

# A shell makes its background jobs, and so their children, ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
