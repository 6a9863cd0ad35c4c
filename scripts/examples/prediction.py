"""How long does a simple rule keep the cart-pole up? Estimate it from a short log."""

import gymnasium as gym

from slstd_agents import Transitions, evaluate, prediction


def lean(obs):
    return int(obs[2] > 0)  # push toward the side that the pole leans to


env = gym.make("CartPole-v1")
log = Transitions.collect(env, lean, episodes=50, seed=0)
estimator = prediction.LSTD(env.observation_space, gamma=1, lam=0.8, seed=0).fit(log)

starts = [env.reset(seed=seed)[0] for seed in range(200)]
print(f"Estimated from {len(log):,} steps: {estimator.value(starts).mean():.1f}")
print(f"Measured: {evaluate(lean, env, episodes=200, seed=1)}")
