"""The loop that a user would write by hand, with none of `learn`'s bookkeeping."""


def play(agent, env, obs, steps):
    """Act and learn for `steps` steps from `obs`. Returns the observation to go on from."""
    for _ in range(steps):
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    return obs
