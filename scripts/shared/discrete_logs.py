"""Tasks with discrete actions, each with a poor and a good controller, and logs of those."""

from functools import cache

import gymnasium as gym
import numpy as np

from slstd_agents import Transitions, analysis, evaluate

TUNING = ("CartPole-v1", "MountainCar-v0", "FrozenLake-v1", "CliffWalking-v1")
HELD_OUT = ("Acrobot-v1", "slstd/InvertedPendulum-v0", "Taxi-v4", "FrozenLake8x8-v1")
CONTROLLERS, EPSILONS = ("poor", "good"), (0.0, 0.05, 0.3)
ROWS, TABLE_ROWS, MOST_STEPS, EPISODES = 10_000, 30_000, 500, 20

_LAWS = {
    "CartPole-v1": {
        "poor": lambda x: int(x[2] > 0),
        "good": lambda x: int(x @ [0.1, 0.3, 3.0, 1.0] > 0),
    },
    "MountainCar-v0": {
        "poor": lambda x: 0 if x[1] < -0.015 else 2 if x[1] > 0 else 1,
        "good": lambda x: 2 if x[1] > 0 else 0,
    },
    "Acrobot-v1": {
        "poor": lambda x: 2 if x[5] > 0 else 1,
        "good": lambda x: 2 if x[5] - 2 * x[4] > 0 else 0,
    },
    "slstd/InvertedPendulum-v0": {
        "poor": lambda x: 2 if x[0] > 0.1 else 0 if x[0] < -0.1 else 1,
        "good": lambda x: 1 + int(np.clip(np.rint(x @ [5.0, 1.5]), -1, 1)),
    },
}


def make_env(task):
    limit = gym.spec(task).max_episode_steps or MOST_STEPS
    return gym.make(task, max_episode_steps=min(limit, MOST_STEPS))


def is_table(task):
    return task not in _LAWS


@cache
def controller(task, quality):
    """A function of the observation. On a table, the poor one has a third of its actions wrong."""
    if not is_table(task):
        return _LAWS[task][quality]
    best = analysis.optimal(make_env(task), gamma=0.99)
    table, rng = np.array(best.policy), np.random.default_rng(0)
    if quality == "poor":
        for state in rng.permutation(len(table))[: len(table) // 3]:
            table[state] = np.argsort(best.q_values[state], kind="stable")[-2]
    return lambda state: int(table[state])


def behaviour(task, quality, epsilon, seed):
    """The controller, with a chance of `epsilon` of a random action."""
    law, rng = controller(task, quality), np.random.default_rng([seed, 1])
    actions = make_env(task).action_space.n
    return lambda obs: int(rng.integers(actions)) if rng.random() < epsilon else law(obs)


def controller_log(task, quality, epsilon, seed, rows=None):
    rows = rows or (TABLE_ROWS if is_table(task) else ROWS)
    policy = behaviour(task, quality, epsilon, seed)
    return Transitions.collect(make_env(task), policy, steps=rows, seed=seed)


def mean_return(task, policy, seed):
    """Exact on a table. On the pendulum, which pays only for a fall, it is the steps survived."""
    if is_table(task):
        return analysis.expected_return(make_env(task), policy)
    result = evaluate(policy, make_env(task), episodes=EPISODES, seed=seed)
    return float(np.mean(result.lengths) if "Pendulum" in task else result.mean)


def logged_return(task, quality, epsilon, seed):
    """Of the controller as it was logged, random actions included."""
    if not is_table(task):
        return mean_return(task, behaviour(task, quality, epsilon, seed), seed)
    env, law = make_env(task), controller(task, quality)
    chosen = np.eye(env.action_space.n)[list(map(law, range(env.observation_space.n)))]
    return mean_return(task, (1 - epsilon) * chosen + epsilon / env.action_space.n, seed)
