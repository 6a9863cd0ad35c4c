"""Train on four envs at once, stop when the task is solved, and keep the best policy."""

import gymnasium as gym

from slstd_agents import FittedQ, evaluate

envs = gym.make_vec("CartPole-v1", 4, vectorization_mode="sync")
agent = FittedQ(envs.single_observation_space, envs.single_action_space, seed=0)


def unsolved(agent):
    return all(evaluation.mean < 475 for evaluation in agent.history.evaluations.values())


agent.learn(envs, 20_000, progress=True, eval_every=1_000, callback=unsolved)

for step, evaluation in agent.history.evaluations.items():
    print(f"{step:6,} steps: {evaluation}")
print("On fresh episodes:", evaluate(agent.history.best_policy, "CartPole-v1", seed=1))
