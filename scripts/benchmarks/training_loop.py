"""What `evaluate`, `learn` and the SB3 classes cost beyond the env and the agent, on CartPole-v1.

The floor is a hand-written loop of `act`, `env.step` and `observe` on the same kind of env, with
no copies, masks, bookkeeping or logging. Times are CPU time for one transition, the best of
several interleaved runs, after the agent's warm-up.
"""

import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import new_parser

from slstd_agents import evaluate, sb3

TASK = "CartPole-v1"
WARM_UP = 1_000


def env_loop(agent, env, steps):
    play(agent, env, env.reset(seed=0)[0], steps)


def vector_env_loop(agent, env, steps):
    obs, _ = env.reset(seed=0)
    stop, resetting = agent.steps + steps, [False] * env.num_envs
    while agent.steps < stop:
        actions = [agent.act(row) for row in obs]
        next_obs, rewards, terminated, truncated, _ = env.step(np.array(actions))
        outcomes = rewards.tolist(), next_obs, terminated.tolist(), truncated.tolist()
        for skip, *transition in zip(resetting, obs, actions, *outcomes, strict=True):
            if not skip:
                agent.observe(*transition)
        obs, resetting = next_obs, (terminated | truncated).tolist()


def vec_env_loop(agent, env, steps):
    obs = env.reset()
    for _ in range(steps // env.num_envs):
        actions = [agent.act(obs[i]) for i in range(env.num_envs)]
        next_obs, rewards, dones, infos = env.step(np.array(actions))
        for i, (reward, done) in enumerate(zip(rewards.tolist(), dones.tolist(), strict=True)):
            last = infos[i].get("terminal_observation", next_obs[i])
            truncated = infos[i]["TimeLimit.truncated"]
            agent.observe(obs[i], actions[i], reward, last, done and not truncated, truncated)
        obs = next_obs


def learn(agent, env, steps):
    agent.learn(env, steps)


def policy_loop(agent, env, steps):
    policy, (obs, _) = agent.greedy_policy(), env.reset(seed=0)
    for _ in range(steps):
        obs, _, terminated, truncated, _ = env.step(policy(obs))
        if terminated or truncated:
            obs, _ = env.reset()


def evaluation(agent, env, steps):
    return evaluate(agent, env, episodes=steps // 200, seed=0).lengths.sum()


def time_one(kind, loop, env, steps):
    """Microseconds for one transition. With no `loop`, those of the SB3 class."""
    model = kind("MlpPolicy", env if loop is None else TASK, seed=0)
    model.agent.learn(TASK, WARM_UP)
    run = model.learn if loop is None else partial(loop, model.agent, env)
    start = time.process_time()
    taken = run(steps)
    seconds = time.process_time() - start
    return 1e6 * seconds / (taken if loop is evaluation else steps)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--agent", choices=sb3.ALGORITHMS, default="slstd-q")
    parser.add_argument("--steps", type=int, default=3_200)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    kind = sb3.ALGORITHMS[options.agent]

    cases = [("evaluate, Env", 1, gym.make(TASK), policy_loop, evaluation)]
    cases.append(("learn, Env", 1, gym.make(TASK), env_loop, learn))
    for count in (1, 8, 64):
        env = gym.make_vec(TASK, count, vectorization_mode="sync")
        cases.append(("learn, SyncVectorEnv", count, env, vector_env_loop, learn))
    cases.append(("learn, CartPoleVectorEnv", 64, gym.make_vec(TASK, 64), vector_env_loop, learn))
    for count in (1, 8, 64):
        cases.append(
            ("SB3 class, DummyVecEnv", count, make_vec_env(TASK, count), vec_env_loop, None)
        )

    print_header(f"`{options.agent}`", "Envs", "Floor, µs", "Ours, µs", "Ratio")
    for name, count, env, *loops in cases:
        runs = [
            [time_one(kind, loop, env, options.steps) for loop in loops]
            for _ in range(options.repeats)
        ]
        floor, ours = np.min(runs, axis=0)
        print_row(name, count, f"{floor:.1f}", f"{ours:.1f}", f"{ours / floor:.2f}×")


if __name__ == "__main__":
    main()
