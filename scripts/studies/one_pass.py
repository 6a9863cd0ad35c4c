"""Final greedy returns of the one-pass agents, with their defaults or with one part taken out.

    python scripts/studies/one_pass.py runs.jsonl --tasks classic
    python scripts/studies/one_pass.py runs.jsonl --agents slstd-q --variants ablations
    python scripts/studies/one_pass.py runs.jsonl --tasks CartPole-v1+units --variants epsilon=0.3

It chooses slstd_agents/defaults/one_pass.py and, on the tasks with changed units and sensors,
slstd_agents/defaults/scaling.py. scripts/shared/tasks.py lists the groups of tasks and the changes.

A cell is the median return, with the number of collapsed runs in brackets. A run scores 0 at the
return of random play and 100 at the task's goal, and has collapsed under 50. Each finished run is
one line of the file, and is not run again.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results
from shared.tasks import expand_groups, make_envs, score
from shared.variants import Run, patched, print_differences, settings_of

from slstd_agents import Transitions, evaluate
from slstd_agents.harness.catalogue import build_agent
from slstd_agents.harness.tables import rounded

VARIANT_GROUPS = {
    "ablations": (
        "default",
        "forgetting=0",
        "shared_prior=0",
        "model=RandomFeatures(64)",
        "average_steps=1",
        "action_gap=0",
        "bonus=0",
        "optimistic=False",
        "restart=False",
    ),
    "network-ablations": (
        "default",
        "hidden_drift=0",
        "hidden_drift=0;hidden_prior=1",
        "no slow start of drift",
    ),
}


def final_return(run):
    env, scored_env = make_envs(run.task)
    spaces = env.observation_space, env.action_space
    with patched(run.variant):
        agent = build_agent(run.agent, *spaces, settings_of(run.variant), run.seed)
        if run.offline:
            agent.fit(Transitions.collect(env, None, steps=run.steps, seed=run.seed))
        else:
            play(agent, env, env.reset(seed=run.seed)[0], run.steps)
    return evaluate(agent.greedy_policy(), scored_env, episodes=20, seed=10_000 + run.seed).mean


def summary(task, returns):
    collapsed = np.count_nonzero(score(task, returns) < 50)
    return rounded(float(np.median(returns))) + (f" ({collapsed})" if collapsed else "")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--agents", nargs="+", default=["slstd-q", "neural-lstd", "ktd-q"])
    parser.add_argument("--tasks", nargs="+", default=["classic"], help="ids, ID+CHANGE, groups")
    parser.add_argument(
        "--variants", nargs="+", default=["default"], help="names, groups, or KEY=VALUE[;...]"
    )
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 109], metavar=("FROM", "TO"))
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--offline", action="store_true", help="fit a log of random play")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    tasks, seeds = expand_groups(args.tasks), range(args.seeds[0], args.seeds[1] + 1)
    variants = [variant for name in args.variants for variant in VARIANT_GROUPS.get(name, [name])]

    def runs(agent, variant, task):
        return [Run(agent, variant, task, seed, args.steps, args.offline) for seed in seeds]

    wanted = [run for case in product(args.agents, variants, tasks) for run in runs(*case)]
    done = complete_results(args.file, final_return, wanted, args.jobs)

    def returns(*case):
        return [done[run] for run in runs(*case)]

    def scores(agent, variant, task):
        # One run far below random play would otherwise outweigh all the others.
        return score(task, returns(agent, variant, task)).clip(min=0)

    print_header("Agent", "Variant", *tasks)
    for row in product(args.agents, variants):
        print_row(*row, *(summary(task, returns(*row, task)) for task in tasks))
    for agent in args.agents:
        print_differences(f"Final score of {agent}", variants, tasks, partial(scores, agent))


if __name__ == "__main__":
    main()
