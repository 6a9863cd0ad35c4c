"""Final greedy results of ActorCritic, with its defaults or with one part taken out.

    python scripts/studies/actor_critic.py runs.jsonl --tasks goals tuning held-out
    python scripts/studies/actor_critic.py runs.jsonl --variants ablations --steps 15000
    python scripts/studies/actor_critic.py runs.jsonl --tasks plant/Servo-v0+glitches --offline

It backs slstd_agents/defaults/actor_critic.py. A cell is the median over the seeds, with the worst
in brackets: of the cost over a classical controller's where the task has one, and else of the
return. With --offline, it also has the range of the ratio of the values to the true returns.
Each finished run is one line of the file, and is not run again.
"""

import sys
from functools import cache
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import scipy.signal

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared import plants
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results
from shared.tasks import env_id_of, make_envs
from shared.variants import Run, settings_of

from slstd_agents import ActorCritic, Transitions, evaluate

GROUPS = {
    "goals": ("Pendulum-v1", "plant/Servo-v0", "plant/TwoMasses-v0"),
    "tuning": (
        "plant/NoisyMasses-v0",
        "plant/UnstableMasses-v0",
        "plant/Quadrotor-v0",
        "plant/LopsidedCart-v0",
    ),
    "held-out": (
        *plants.HELD_OUT,
        "plant/Heater-v0",
        "plant/TwelveTanks-v0",
        "plant/LopsidedMasses-v0",
        "InvertedPendulum-v5",
    ),
    "ablations": (
        "default",
        "horizon_steps=0",
        "quadratic=False",
        "centers=1",
        "forgetting=0",
        "kernel_decay=0",
        "weight_decay=0",
        "leverage=0",
        "average_share=0",
        "action_prior=1",
        "trend_prior=1",
        "level_prior=1",
        "leverage=0;action_prior=1;trend_prior=1;level_prior=1",
    ),
}
EPISODES, EVALUATION_SEED = 20, 10_000


class LinearPlant(plants.Regulated):
    """dx/dt = A·x + B·u, sampled exactly."""

    def __init__(self):
        super().__init__()
        system = self.A, self.B, np.eye(len(self.A)), 0
        self.transition, self.effect, *_ = scipy.signal.cont2discrete(system, self.DT)

    def advance(self, x, u):
        return self.transition @ x + self.effect @ u


class TwoMasses(LinearPlant):
    """Two lightly damped masses on springs, at 20 Hz. The second force moves both."""

    action_space = plants.actuators([-1, -1], [1, 1])
    DT, LENGTH, START = 0.05, 200, np.ones(4)
    Q, R = np.diag([1, 1, 0.1, 0.1]), np.eye(2)
    A = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [-2, 1, -0.2, 0], [1, -1, 0, -0.2]])
    B = np.array([[0, 0], [0, 0], [4, 1], [0, 3.0]])


class NoisyMasses(TwoMasses):
    NOISE = np.full(4, 0.03)


class UnstableMasses(TwoMasses):
    LENGTH = 100
    A = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [0.5, 0.3, -0.2, 0], [0.3, 0, 0, -0.2]])


class TwelveTanks(LinearPlant):
    """A row of tanks that leak into their neighbours. Each pump spills into the next tank."""

    action_space = plants.actuators([-1] * 12, [1] * 12)
    DT, LENGTH, START = 0.2, 50, np.ones(12)
    Q, R = np.eye(12), 0.5 * np.eye(12)
    A = 0.2 * (np.eye(12, k=1) + np.eye(12, k=-1)) - 0.45 * np.eye(12)
    B = np.eye(12) + 0.4 * np.eye(12, k=-1)


class LopsidedCart(LinearPlant):
    """A cart whose motor pushes twelve times as hard as it pulls, so mid-range drives it off."""

    action_space = plants.actuators([-0.5], [6])
    DT, LENGTH, START = 0.1, 100, np.ones(2)
    Q, R = np.eye(2), 0.1 * np.eye(1)
    A, B = np.array([[0, 1], [0, -0.5]]), np.array([[0], [1.0]])


class LopsidedMasses(TwoMasses):
    action_space = plants.actuators([-0.3, -2], [2, 0.3])


for plant in (TwoMasses, NoisyMasses, UnstableMasses, TwelveTanks, LopsidedCart, LopsidedMasses):
    gym.register(f"plant/{plant.__name__}-v0", plant)


class Glitches(gym.Wrapper):
    """One reading in 500 is off by up to a million, and one reward in 7,000 is a billion."""

    def __init__(self, env, seed):
        super().__init__(env)
        self.random, self.steps = np.random.default_rng([seed, 1]), 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        if self.random.random() < 1 / 500:
            obs = obs.copy()
            obs[self.random.integers(len(obs))] += 10 ** self.random.uniform(0, 6)
        return obs, 1e9 if self.steps % 7_000 == 100 else reward, *rest


def value_ratio(agent, env):
    """The agent's values at the starts of episodes, over the discounted returns that follow."""
    log = Transitions.collect(env, agent.greedy_policy(), episodes=EPISODES, seed=EVALUATION_SEED)
    earned = log.rewards @ agent.gamma**log.steps
    return float(agent.value(log.observations[log.steps == 0]).sum() / earned)


def final_result(run):
    task = run.task.removesuffix("+glitches")
    env, scored_env = make_envs(task)
    env = env if task == run.task else Glitches(env, run.seed)
    spaces = env.observation_space, env.action_space
    agent = ActorCritic(*spaces, seed=run.seed, **settings_of(run.variant))
    if run.offline:
        agent.fit(Transitions.collect(env, None, steps=run.steps, seed=run.seed))
    else:
        play(agent, env, env.reset(seed=run.seed)[0], run.steps)
    scored = evaluate(agent.greedy_policy(), scored_env, episodes=EPISODES, seed=EVALUATION_SEED)
    return scored.mean, value_ratio(agent, scored_env) if run.offline else None


@cache
def reference_return(env_id):
    """That of the task's classical controller on the same episodes, if it has one."""
    env = gym.make(env_id)
    if not hasattr(env.unwrapped, "reference"):
        return None
    return evaluate(env.unwrapped.reference, env, episodes=EPISODES, seed=EVALUATION_SEED).mean


def summary(task, results):
    returns, ratios = zip(*results, strict=True)
    values = "" if None in ratios else f", values {min(ratios):.2f} to {max(ratios):.2f}"
    if (reference := reference_return(env_id_of(task))) is None:
        return f"{np.median(returns):,.0f} ({min(returns):,.0f}){values}"
    return f"{np.median(returns) / reference:,.2f} ({min(returns) / reference:,.2f}){values}"


def main():
    parser = new_parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["goals"], help="ids, ID+CHANGE, groups")
    parser.add_argument(
        "--variants", nargs="+", default=["default"], help="ablations, or KEY=VALUE[;...]"
    )
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 104], metavar=("FROM", "TO"))
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--offline", action="store_true", help="fit a log of random play")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    tasks, variants = (
        [each for name in names for each in GROUPS.get(name, [name])]
        for names in (args.tasks, args.variants)
    )
    seeds = range(args.seeds[0], args.seeds[1] + 1)

    def runs(variant, task):
        return [Run(ActorCritic.kind, variant, task, s, args.steps, args.offline) for s in seeds]

    wanted = [run for case in product(variants, tasks) for run in runs(*case)]
    done = complete_results(args.file, final_result, wanted, args.jobs)
    print_header("Variant", *tasks)
    for variant in variants:
        print_row(variant, *(summary(t, [done[run] for run in runs(variant, t)]) for t in tasks))


if __name__ == "__main__":
    main()
