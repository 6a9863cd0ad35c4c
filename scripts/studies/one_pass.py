"""Final greedy returns of the one-pass agents, with their defaults or with one part taken out.

    python scripts/studies/one_pass.py runs.jsonl --tasks classic
    python scripts/studies/one_pass.py runs.jsonl --agents slstd-q --variants ablations
    python scripts/studies/one_pass.py runs.jsonl --tasks CartPole-v1+units --variants epsilon=0.3

A task is an id, a group of `GROUPS`, or an id with a change of `CHANGES` after a plus. A run
scores 0 at the return of random play and 1 at the task's goal, and has collapsed under 0.5. Each
finished run is one line of the file, and is not run again.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformReward
from study_tasks import BASELINES, HELD_OUT, TUNING, ExtraSensors, OtherUnits

from slstd_agents import Transitions, evaluate
from slstd_agents.harness.assignments import parse_assignments
from slstd_agents.harness.catalogue import build_agent
from slstd_agents.harness.parallel import run_all
from slstd_agents.harness.tables import aligned, rounded

SCALES = BASELINES | {
    "CartPole-v1": (22, 475),
    "Acrobot-v1": (-500, -110),
    "MountainCar-v0": (-200, -130),
    "Pendulum-v1": (-1200, -200),
    "slstd/InvertedPendulum-v0": (-1, 0),
}
GROUPS = {
    "classic": ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"),
    "tuning": ("Pendulum-v1", "slstd/InvertedPendulum-v0", *TUNING),
    "held-out": HELD_OUT,
}
ABLATIONS = (
    "default",
    "forgetting=0",
    "shared_prior=0",
    "model=RandomFeatures(64)",
    "average_steps=1",
    "action_gap=0",
    "bonus=0",
    "optimistic=False",
)


class LateSensor(ExtraSensors):
    """One more sensor, which is stuck for 5,000 steps and then reads noise."""

    def __init__(self, env):
        super().__init__(env, constant=0, noise=1)
        self.readings = 0

    def observation(self, observation):
        self.readings += 1
        extended = super().observation(observation)
        extended[-1] *= self.readings > 5_000
        return extended


class OnlyAtTheEnd(gym.Wrapper):
    """Pays 1 when the episode terminates, and nothing before."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, float(terminated), terminated, truncated, info


def keep(env):
    return env


def noisy_rewards(env):
    return TransformReward(env, lambda reward: reward + env.np_random.standard_normal())


# The change to the observations, and that to the rewards. Returns are measured without the second.
CHANGES = {
    "": (keep, keep),
    "units": (OtherUnits, lambda env: TransformReward(env, lambda reward: 1000 * reward)),
    "small": (keep, lambda env: TransformReward(env, lambda reward: 0.001 * reward)),
    "sensors": (ExtraSensors, keep),
    "late": (LateSensor, keep),
    "noisy": (keep, noisy_rewards),
    "sparse": (keep, OnlyAtTheEnd),
}


class Run(NamedTuple):
    agent: str
    variant: str
    task: str
    seed: int
    steps: int
    offline: bool


def final_return(run):
    env_id, _, change = run.task.partition("+")
    sense, pay = CHANGES[change]
    test_env = sense(gym.make(env_id))
    env = pay(test_env)
    settings = parse_assignments([] if run.variant == "default" else run.variant.split(";"))
    agent = build_agent(run.agent, env.observation_space, env.action_space, settings, run.seed)
    if run.offline:
        agent.fit(Transitions.collect(env, None, steps=run.steps, seed=run.seed))
    else:
        obs, _ = env.reset(seed=run.seed)
        for _ in range(run.steps):
            action = agent.act(obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            agent.observe(obs, action, reward, next_obs, terminated, truncated)
            obs = env.reset()[0] if terminated or truncated else next_obs
    return evaluate(agent.greedy_policy(), test_env, episodes=20, seed=10_000 + run.seed).mean


def summary(task, returns):
    """The median return, and the number of collapsed runs if there are any."""
    random, goal = SCALES[task.partition("+")[0]]
    collapsed = sum((value - random) / (goal - random) < 0.5 for value in returns)
    return rounded(float(np.median(returns))) + (f" ({collapsed})" if collapsed else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--agents", nargs="+", default=["slstd-q", "neural-lstd", "ktd-q"])
    parser.add_argument("--tasks", nargs="+", default=["classic"])
    parser.add_argument("--variants", nargs="+", default=["default"], help="KEY=VALUE[;...]")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 109], metavar=("FROM", "TO"))
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--offline", action="store_true", help="fit a log of random play")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    tasks = [task for name in args.tasks for task in GROUPS.get(name, [name])]
    variants = ABLATIONS if args.variants == ["ablations"] else args.variants
    seeds = range(args.seeds[0], args.seeds[1] + 1)

    def runs(agent, variant, task):
        return [Run(agent, variant, task, seed, args.steps, args.offline) for seed in seeds]

    lines = args.file.read_text().splitlines() if args.file.exists() else []
    done = {Run(*key): value for *key, value in map(json.loads, lines)}
    wanted = [run for cell in product(args.agents, variants, tasks) for run in runs(*cell)]
    missing = [run for run in wanted if run not in done]
    for run, value in run_all(final_return, missing, jobs=args.jobs):
        done[run] = value
        with args.file.open("a") as file:
            print(json.dumps([*run, value]), file=file)

    rows = [
        [*row, *(summary(task, [done[run] for run in runs(*row, task)]) for task in tasks)]
        for row in product(args.agents, variants)
    ]
    print(aligned([["agent", "variant", *tasks], *rows]))


if __name__ == "__main__":
    main()
