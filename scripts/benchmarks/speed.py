"""The core's speed beside filterpy, Stable-Baselines3, plain NumPy and `env.step`, in one run.

python scripts/benchmarks/speed.py [update] [act] [protocol] [start] [scaling]
"""

import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
from literal import Algorithm1, pendulum_features, pendulum_q
from shared.agents import Q_AGENTS
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import run_sections
from shared.timing import (
    columns_of,
    cpu_seconds,
    duration,
    feeder,
    microseconds,
    step_microseconds,
    synthetic_steps,
)
from shared.workloads import paper_agent, start_seconds

from slstd_agents import SLSTDQ, models, presets
from slstd_agents.harness import balancing

PROTOCOL_TRIALS = 2


def compare(what, ours, peer, theirs):
    print_row(what, duration(ours), peer, duration(theirs), f"{theirs / ours:.3g}×")


def filterpy_update(size):
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    # The features are given for free, and the measurement is linear: the peer's easiest case.
    features, reward = np.random.default_rng(0).standard_normal((1, size)), np.ones(1)
    points = MerweScaledSigmaPoints(size, alpha=0.1, beta=2.0, kappa=0.0)
    ukf = UnscentedKalmanFilter(size, 1, 1.0, features.dot, lambda x, dt: x, points)
    ukf.Q *= 0
    return lambda: (ukf.predict(), ukf.update(reward))


def update():
    print_header("`observe` from Python", "Ours", "Peer", "Its cost", "Peer ÷ ours")
    steps = columns_of(balancing.random_episodes(300, seed=0))
    for size in (30, 120):
        peer = microseconds(filterpy_update(size), 1.0)
        for name in ("slstd-q", "ktd-q"):
            ours = microseconds(feeder(paper_agent(name, size).observe, steps), 1.0)
            compare(f"`{name}`, {size} parameters", ours, "filterpy UKF", peer)


def act():
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(1)
    env = gym.make("CartPole-v1")
    obs = env.reset(seed=0)[0]
    dqn = microseconds(partial(DQN("MlpPolicy", env).predict, obs, deterministic=True), 1.0)

    def loop(agent):
        play(agent, env, env.reset(seed=0)[0], 10_000)

    step = step_microseconds(env)
    print(f"CartPole: `env.step` {duration(step)}; SB3 DQN `predict` {duration(dqn)}.\n")
    print_header("Defaults", "Parameters", "`act`", "DQN ÷ ours", "With `observe`", "÷ `env.step`")
    for name, agent_type in Q_AGENTS.items():
        agents = [agent_type(env.observation_space, env.action_space, seed=s) for s in range(4)]
        loop(agents.pop())
        both = np.median([100 * cpu_seconds(partial(loop, agent)) for agent in agents]) - step
        acting = microseconds(partial(agents[0].act, obs), 0.5)
        size = str(agents[0].diagnostics["parameters"])
        ratios = f"{dqn / acting:.0f}×", f"{both / step:.1f}×"
        print_row(f"`{name}`", size, duration(acting), ratios[0], duration(both), ratios[1])


def point_by_point(thetas, obs):
    return np.array([theta.reshape(3, 10) @ pendulum_features(obs) for theta in thetas])


def plain_trial(q, seed):
    env, rng = gym.make(presets.PENDULUM_ID), np.random.default_rng(seed)
    agent = Algorithm1(q, np.zeros(30), *[100 * np.eye(30)] * 3, gamma=0.95, guard=0.1)
    env.reset(seed=seed)
    for episode in range(1, balancing.EPISODES + 1):
        obs, fallen = env.reset()[0], False
        while not fallen:
            action = int(rng.integers(3))
            following, reward, fallen, _, _ = env.step(action)
            agent.observe(obs, action, reward, following, fallen)
            obs = following
        for _ in range(0 if episode % balancing.TEST_EVERY else balancing.TESTS):
            obs, ends = env.reset()[0], ()
            while not any(ends):
                obs, _, *ends, _ = env.step(int(q(agent.theta[None], obs).argmax()))


def protocol():
    print_header("The paper's protocol", "Ours", "Plain NumPy", "Its cost", "NumPy ÷ ours")
    agents = {"slstd-q": partial(presets.pendulum, "slstd-q")}
    run = partial(balancing.run_protocol, agents, jobs=1, progress=False)
    run(trials=1)
    ours = 1e6 * cpu_seconds(partial(run, trials=50)) / 50
    for peer, q in (("one call a sigma point", point_by_point), ("all at once", pendulum_q)):
        trials = [cpu_seconds(partial(plain_trial, q, seed)) for seed in range(PROTOCOL_TRIALS)]
        compare("One trial of `slstd-q`", ours, peer, 1e6 * np.mean(trials))


def start():
    print_header("A new process", "First run: learn and evaluate", "Later: to the first action")
    for name, agent_type in Q_AGENTS.items():
        with tempfile.TemporaryDirectory() as cache:
            seconds = [start_seconds(agent_type, cache, learns=learns) for learns in (True, False)]
        print_row(f"`{name}`", *(duration(1e6 * time) for time in seconds))


def scaling():
    print_header("`SLSTDQ`", "`observe`", "ns ÷ p²", "Memory", "Bytes ÷ p²", "At 10× the steps")
    box, steps = gym.spaces.Box(-np.inf, np.inf, (2,)), synthetic_steps(2, 2, 1_000)

    def new_agent(size):
        model = models.Linear(models.RandomFeatures(size // 2 - 3))
        return SLSTDQ(box, gym.spaces.Discrete(2), model=model, seed=0)

    def memory_after(agent, rounds):
        for _ in range(rounds):
            for row in zip(*steps, strict=True):
                agent.observe(*row)
        return tracemalloc.get_traced_memory()[0]

    memory_after(new_agent(100), 1)  # loads the compiled code
    for size in (100, 300, 1_000):
        tracemalloc.start()
        agent = new_agent(size)
        early, late = memory_after(agent, 2), memory_after(agent, 18)
        tracemalloc.stop()
        cost = microseconds(feeder(agent.observe, steps), 1.0)
        memory = f"{early / 1e6:.1f} MB", f"{early / size**2:.0f}", f"{late / early:.2f}×"
        print_row(f"p = {size:,}", duration(cost), f"{1e3 * cost / size**2:.2f}", *memory)


if __name__ == "__main__":
    run_sections(__doc__, update, act, protocol, start, scaling)
