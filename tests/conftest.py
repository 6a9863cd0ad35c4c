"""Makes the tests independent of how they are started, and of the release of Gymnasium."""

import gc
import multiprocessing
import os
import signal

import gymnasium as gym
import pytest
from samples import SHORT_FITS

from slstd_agents.defaults import planner

# These only save time: workers share the cores, compiling makes many objects, and the processes of
# a vector env need not each import the package.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(50_000)
multiprocessing.set_forkserver_preload(["slstd_agents.agents", "pytest"])

# Older releases have the tasks that the tests name, a version down.
for newer, older in (("Taxi-v4", "Taxi-v3"), ("CliffWalking-v1", "CliffWalking-v0")):
    if newer not in gym.registry:
        spec = gym.registry.pop(older)
        gym.register(newer, spec.entry_point, max_episode_steps=spec.max_episode_steps)

# A shell makes its background jobs, and so their children, ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def short_fits(monkeypatch):
    """For tests of what lies around the planner, which need no well trained networks."""
    for name, size in SHORT_FITS.items():
        monkeypatch.setattr(planner, name, size)
