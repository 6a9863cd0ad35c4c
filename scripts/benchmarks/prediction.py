"""The cost of each estimator's `observe` at 30 parameters, beside the control agents'."""

import time

import numpy as np
from gymnasium.spaces import Box, Discrete

from slstd_agents import KTDQ, SLSTDQ, QLearning, prediction
from slstd_agents.models import Linear, RandomFeatures

STEPS, ROUNDS = 2_000, 15
space = Box(-np.inf, np.inf, (2,))
rng = np.random.default_rng(0)
path, rewards = list(rng.normal(size=(STEPS + 1, 2))), rng.normal(size=STEPS).tolist()
state_rows = [(path[i], rewards[i], path[i + 1], False) for i in range(STEPS)]
action_rows = [(obs, i % 3, *rest) for i, (obs, *rest) in enumerate(state_rows)]

# Beside its cosines the basis has a constant and the two inputs: 3 × 10 or 1 × 30 weights.
runs = {
    agent.__name__: (agent(space, Discrete(3), model=Linear(RandomFeatures(7))), action_rows)
    for agent in (SLSTDQ, KTDQ, QLearning)
}
peers = {}
for name, peer, options in [
    ("SLSTD", "SLSTDQ", {}),
    ("LSTD", "SLSTDQ", {}),
    ("LSTD", "SLSTDQ", {"lam": 0.9}),
    ("KTDV", "KTDQ", {}),
    ("TD", "QLearning", {}),
    ("TD", "QLearning", {"lam": 0.9}),
    ("TDC", "QLearning", {}),
    ("GTD2", "QLearning", {}),
    ("ResidualGradient", "QLearning", {}),
]:
    label = name + "(λ)" * bool(options)
    estimator = getattr(prediction, name)(space, model=Linear(RandomFeatures(27)), **options)
    runs[label], peers[label] = (estimator, state_rows), peer

best = dict.fromkeys(runs, np.inf)
for _ in range(ROUNDS):
    for label, (learner, rows) in runs.items():
        start = time.process_time()
        for row in rows:
            learner.observe(*row)
        best[label] = min(best[label], (time.process_time() - start) / STEPS)

for label, seconds in best.items():
    ratio = f"{seconds / best[peers[label]]:.2f} × {peers[label]}" if label in peers else ""
    print(f"{label:18}{1e6 * seconds:5.2f} µs  {ratio}")
