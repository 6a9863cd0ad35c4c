"""Stable-Baselines3's DQN learns our pendulum, and is tested under the paper's 3,000-step rule."""

from stable_baselines3 import DQN

from slstd_agents.harness.balancing import TEST_STEPS, balance

model = DQN(
    "MlpPolicy",
    "slstd/InvertedPendulum-v0",
    gamma=0.95,
    learning_rate=1e-3,
    target_update_interval=250,
    exploration_fraction=1.0,
    seed=0,
)
model.learn(5_000)

lengths = balance(model, tests=10, seed=1)
print(f"{(lengths == TEST_STEPS).sum()} of 10 tests balanced; mean {lengths.mean():,.0f} steps")
