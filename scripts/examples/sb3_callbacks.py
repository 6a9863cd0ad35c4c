"""An agent in a Stable-Baselines3 script, in the place of DQN. Writes into runs/sb3."""

from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from slstd_agents import sb3

until_solved = EvalCallback(
    make_vec_env("CartPole-v1", seed=1),
    callback_on_new_best=StopTrainingOnRewardThreshold(475, verbose=1),
    eval_freq=500,
    best_model_save_path="runs/sb3",
)
model = sb3.FittedQ("MlpPolicy", make_vec_env("CartPole-v1", n_envs=2), seed=0)
model.learn(20_000, callback=until_solved)

best = sb3.FittedQ.load("runs/sb3/best_model")
mean, std = evaluate_policy(best, make_vec_env("CartPole-v1", seed=2))
print(f"After {best.num_timesteps:,} steps, on fresh episodes: {mean:.0f} ± {std:.0f}")
