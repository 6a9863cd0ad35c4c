# RL Zoo settings for every slstd agent. An entry may add any setting of the agent, such as gamma.
# Leave out `normalize`: the agents scale observations and rewards themselves.
default:
  policy: MlpPolicy
  n_timesteps: 20000

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 50000

slstd/InvertedPendulum-v0: &pendulum
  policy: MlpPolicy
  n_timesteps: 10000
  gamma: 0.95

slstd/InvertedPendulumContinuous-v0: *pendulum
