"""The study of an agent that keeps its transitions, online or on a log."""

from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np

from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results
from shared.tasks import LOG_ROWS, env_id_of, expand_groups, make_envs, random_log, score
from shared.variants import Run, patched, print_differences
from slstd_agents import evaluate

CHECKS, CHECK_EPISODES, FINAL_EPISODES = 5, 5, 30
USUAL_STEPS = 10_000
STEPS = {"CartPole-v1": 5_000, "MountainCar-v0": 5_000, "LunarLander-v3": 25_000}
LEGEND = """
Online, a cell is the mean score over the run's checks, then the median score at the end on fresh
episodes. With --offline it is that median, then the median of the last solve's iterations. Random
play scores 0; the task's threshold or reference controller scores 100. Finished runs are kept, so
a study can be resumed.
"""

# The variants of one task and seed run in a row, and share its log.
latest_log = lru_cache(maxsize=1)(random_log)


def measure(new_agent, run):
    def mean_return(episodes, seed):
        return evaluate(agent, make_envs(run.task)[1], episodes=episodes, seed=seed).mean

    env, checks = make_envs(run.task)[0], []
    with patched(run.variant):
        agent = new_agent(run.variant, env.observation_space, env.action_space, seed=run.seed)
        if run.offline:
            agent.fit(latest_log(run.task, run.seed, run.steps))
        else:
            for check in range(CHECKS):
                agent.learn(env, run.steps // CHECKS)
                checks.append(mean_return(CHECK_EPISODES, check))
    final = mean_return(FINAL_EPISODES, 1_000 + run.seed)
    return {"checks": checks, "final": final, "iterations": agent.diagnostics["iterations"]}


def parse_options(docstring):
    parser = new_parser(docstring + LEGEND)
    parser.add_argument("--out", type=Path, required=True, help="the folder of results")
    parser.add_argument("--variants", nargs="+", help="names, or KEY=VALUE[;...]")
    parser.add_argument("--tasks", nargs="+", default=["ablation"], help="ids, ID+CHANGE, groups")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 106], metavar=("FIRST", "STOP"))
    parser.add_argument("--offline", action="store_true", help="fit a log of random play")
    parser.add_argument("--steps", type=int, help="of a run or a log, in place of the task's own")
    return parser.parse_args()


def main(docstring, name, new_agent, online_variants, offline_variants):
    """`new_agent(variant, observation_space, action_space, seed=...)` makes the agent `name`."""
    args = parse_options(docstring)
    tasks, seeds = expand_groups(args.tasks), range(*args.seeds)
    variants = args.variants or (offline_variants if args.offline else online_variants)

    def run_of(seed, task, variant):
        steps = LOG_ROWS if args.offline else STEPS.get(env_id_of(task), USUAL_STEPS)
        return Run(name, variant, task, seed, args.steps or steps, args.offline)

    runs = [run_of(*case) for case in product(seeds, tasks, variants)]
    done = complete_results(args.out / "runs.jsonl", partial(measure, new_agent), runs)

    def values(key, variant, task):
        return [done[run_of(seed, task, variant)][key] for seed in seeds]

    def early(variant, task):
        return score(task, values("checks", variant, task)).clip(0, 100).mean(axis=1)

    def final(variant, task):
        return score(task, values("final", variant, task))

    iterations = partial(values, "iterations")

    def cell(*case):
        if args.offline:
            return f"{np.median(final(*case)):.0f}, {np.median(iterations(*case)):.0f}"
        return f"{early(*case).mean():.0f}, {np.median(final(*case)):.0f}"

    print_header("Variant", *tasks)
    for variant in variants:
        print_row(variant, *(cell(variant, task) for task in tasks))
    print_differences("Final score", variants, tasks, final)
    if args.offline:
        print_differences("Iterations", variants, tasks, iterations)
    else:
        print_differences("Score over the checks", variants, tasks, early)
