"""Agents' tables on Gymnasium's toy-text tasks, against the optimum by value iteration.

    python scripts/studies/tables.py [--seeds 7] [--seed 100]
    python scripts/studies/tables.py --agents fitted-q --variants default epsilon=0.1

It chooses slstd_agents/defaults/tables.py. Returns are exact expectations under the env's own
model, for the greedy policy with no mask. Variants are compared by their mean score over the
checks, where random play scores 0 and the optimum 100.
"""

import sys
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results
from shared.timing import columns_of, duration, feeder, microseconds, step_microseconds
from shared.variants import patched, print_differences, settings_of

from slstd_agents import AGENTS, FittedQ, QLearning, Transitions, analysis

STEPS = {"fitted-q": (1_000, 3_000, 10_000, 30_000), "q-learning": (10_000, 30_000, 100_000)}
EPISODE_CAP = 300  # where the env has no time limit


class WithoutMasks(gym.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


TASKS = {
    "FrozenLake": lambda: gym.make("FrozenLake-v1"),
    "FrozenLake 8×8": lambda: gym.make("FrozenLake8x8-v1"),
    "CliffWalking": lambda: gym.make("CliffWalking-v1"),
    "CliffWalking, slippery": lambda: gym.make("CliffWalking-v1", is_slippery=True),
    "Taxi, with masks": lambda: gym.make("Taxi-v4"),
    "Taxi, without": lambda: WithoutMasks(gym.make("Taxi-v4")),
}


def exact_return(env, actions):
    cap = env.spec.max_episode_steps or EPISODE_CAP
    return analysis.expected_return(env, actions, max_steps=cap)


@cache
def scale(task):
    """The return of random play, or of walking safely for ever if that is more, and the optimum."""
    env = TASKS[task]()
    uniform = np.full((env.observation_space.n, env.action_space.n), 1 / env.action_space.n)
    random = max(exact_return(env, uniform), -(env.spec.max_episode_steps or EPISODE_CAP))
    return random, exact_return(env, analysis.optimal(env).policy)


def curve(run):
    name, variant, task, seed = run
    env, returns = TASKS[task](), []
    spaces = env.observation_space, env.action_space
    with patched(variant):
        agent = AGENTS[name](*spaces, seed=seed, **settings_of(variant))
        for steps in STEPS[name]:
            agent.learn(env, steps - agent.steps)
            returns.append(exact_return(env, agent.predict(np.arange(env.observation_space.n))[0]))
    return returns


def compare(path, agents, variants, tasks, seeds):
    done = complete_results(path, curve, product(agents, variants, tasks, seeds))

    def returns(*case):
        return np.array([done[*case, seed] for seed in seeds])

    def scores(name, variant, task):
        random, optimum = scale(task)
        shares = (returns(name, variant, task) - random) / (optimum - random)
        return 100 * shares.clip(min=0).mean(axis=1)

    for name in agents:
        for variant in variants:
            columns = [f"{steps:,}" for steps in STEPS[name]]
            print_header(f"`{name}`, {variant}", "Optimum", *columns, "Worst at the end")
            for task in tasks:
                found = returns(name, variant, task)
                cells = scale(task)[1], *np.median(found, axis=0), found[:, -1].min()
                print_row(task, *(f"{cell:.3g}" for cell in cells))
            print()
        print_differences(f"Score of {name}", variants, tasks, partial(scores, name))
        print()


def speed(name):
    env = TASKS[name]()
    columns = columns_of(Transitions.collect(env, steps=20_000, seed=0))
    cells = [step_microseconds(env)]
    for cls in (FittedQ, QLearning):
        agent = cls(env.observation_space, env.action_space, seed=0)
        cells.append(microseconds(feeder(agent.observe, columns)))
    cells.append(microseconds(lambda: agent.act(0)))
    print_row(name, *map(duration, cells))


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--agents", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--variants", nargs="+", default=["default"], help="names, or KEY=VALUE")
    parser.add_argument("--out", type=Path, help="a folder that keeps finished runs")
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(args.out or scratch, "runs.jsonl")
        compare(path, args.agents, args.variants, args.tasks, seeds)
    print_header("Task", "`env.step`", "`FittedQ.observe`", "`QLearning.observe`", "`act`")
    for name in ("FrozenLake 8×8", "Taxi, without"):
        speed(name)
