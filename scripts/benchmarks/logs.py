"""Control from logs: LSPI, FittedQ, NFQ and neural LSPI, all with default settings.

python scripts/benchmarks/logs.py {pendulum,tasks,speed,size} [--agents NAME ...] [--seeds N]

    pendulum  the share of 3,000-step tests that balance, beside Table I
    tasks     30,000 shuffled steps of random play from scattered starts, beside learning online
    speed     LSPI beside a plain NumPy version with a loop over samples
    size      time and memory of `fit` up to a million rows
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.tasks import Scattered, random_log, score
from shared.timing import cpu_seconds, duration, microseconds, synthetic_steps

from slstd_agents import LSPI, FittedQ, Transitions, evaluate, models, presets
from slstd_agents.harness.balancing import TEST_STEPS, balance, random_episodes
from slstd_agents.papers.pendulum import TABLE_I, TABLE_I_EPISODES

FIRST_SEED = 100
RIEDMILLER = models.MLP((5, 5), action_input=True)
AGENTS = {
    "lspi": LSPI,
    "fitted-q": FittedQ,
    "lspi-rbf": partial(LSPI, model=presets.PENDULUM_BASIS),
    "nfq-3-5-5-1": partial(FittedQ, model=RIEDMILLER),
    "neural-lspi-3-5-5-1": partial(LSPI, model=RIEDMILLER),
    "nfq": partial(FittedQ, model=models.MLP()),
    "neural-lspi": partial(LSPI, model=models.MLP()),
}
TASKS = Scattered.env_ids
ONLINE_STEPS = 15_000


def new_agent(name, env, seed):
    return AGENTS[name](env.observation_space, env.action_space, seed=seed)


def pendulum(agents, seeds):
    env = gym.make(presets.PENDULUM_ID)

    def success(name, episodes, seed):
        agent = new_agent(name, env, seed).fit(random_episodes(episodes, seed=seed))
        return np.mean(balance(agent.greedy_policy(), seed=seed) == TEST_STEPS)

    print_header("Random episodes", *map(str, TABLE_I_EPISODES))
    print_row("Table I, NFQ", *map(str, TABLE_I["NFQ"]))
    for name in agents:
        rates = ([success(name, count, seed) for seed in seeds] for count in TABLE_I_EPISODES)
        print_row(f"`{name}`", *(f"{100 * np.mean(rate):.0f}" for rate in rates))


def tasks(agents, seeds, env_ids):
    def scores(name, env, seed):
        offline = new_agent(name, env, seed).fit(random_log(env.spec.id, seed))
        for agent in (offline, new_agent(name, env, seed).learn(env, ONLINE_STEPS)):
            mean = evaluate(agent, env, episodes=20, seed=seed).mean
            yield score(env.spec.id, mean) / 100 if env.spec.namespace == "study" else mean

    print_header("Task", *(f"`{name}`, {way}" for name in agents for way in ("log", "online")))
    for env_id in env_ids:
        env = gym.make(env_id)
        found = [np.median([list(scores(name, env, s)) for s in seeds], axis=0) for name in agents]
        print_row(env_id, *(f"{x:.{0 if abs(x) > 10 else 2}f}" for x in np.concatenate(found)))


def plain_lspi(features, next_features, log, gamma):
    """LSTD-Q with a loop over samples, until the weights repeat. Its features are given free."""
    theta = np.zeros((3, 10))
    for _ in range(30):
        a, b = 1e-3 * np.eye(30), np.zeros(30)
        for i, (action, reward) in enumerate(zip(log.actions, log.rewards, strict=True)):
            phi, later = np.zeros((2, 3, 10))
            phi[action] = features[i]
            if not log.terminated[i]:
                later[np.argmax(theta @ next_features[i])] = next_features[i]
            a += np.outer(phi, phi - gamma * later)
            b += reward * phi.ravel()
        previous, theta = theta, np.linalg.solve(a, b).reshape(3, 10)
        if np.allclose(previous, theta):
            break
    return theta


def speed(agents, seeds):
    env, times = gym.make(presets.PENDULUM_ID), []
    make = partial(AGENTS["lspi-rbf"], env.observation_space, env.action_space, gamma=0.95)
    features = make().solution().function.features
    for seed in seeds:
        log = random_episodes(400, seed=seed)[:2800]
        given = features(log.observations.copy()), features(log.next_observations.copy())
        plain = 1e6 * cpu_seconds(partial(plain_lspi, *given, log, 0.95))
        times.append((plain, microseconds(lambda log=log: make().fit(log))))
    print_header("Plain NumPy", "`LSPI`", "Median ratio")
    ratio = np.median([plain / ours for plain, ours in times])
    print_row(*map(duration, np.median(times, axis=0)), f"{ratio:.0f}×")


def fit_cost(name, rows):
    task = gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(3)
    AGENTS[name](*task, seed=0).fit(Transitions(*synthetic_steps(4, 3, 100)))  # loads the kernels
    log = Transitions(*synthetic_steps(4, 3, rows))
    seconds = cpu_seconds(lambda: AGENTS[name](*task, seed=0).fit(log))
    return f"{seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"


def size(agents, seeds):
    sizes = 10**4, 10**5, 10**6
    print_header("Rows", *(f"{rows:,}" for rows in sizes))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # a process has one peak
        for name in agents:
            print_row(f"`{name}`", *pool.map(partial(fit_cost, name), sizes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pendulum, tasks, speed, size)}
    parser = new_parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=["lspi", "fitted-q"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    options = parser.parse_args()
    parts["tasks"] = partial(tasks, env_ids=options.tasks)
    parts[options.part](options.agents, range(FIRST_SEED, FIRST_SEED + options.seeds))
