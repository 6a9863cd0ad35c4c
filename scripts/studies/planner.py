"""Planner without each of its parts, on the tasks that the part is for.

python scripts/studies/planner.py ablations.jsonl
"""

import math
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.control import FRESH_SEED, Checks, make_env, number
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results, read_results

from slstd_agents import Planner
from slstd_agents.defaults import planner as tuned
from slstd_agents.learners.planning import solving, world

QUADROTOR, PENDULUM = ("plant/Quadrotor-v0", 500), ("Pendulum-v1", 400)
CART, CAR = ("CartPole-v1", 200), ("MountainCarContinuous-v0", 1_500)
REACHER = "Reacher-v5", 3_000
ABLATIONS = {
    "The law": ((QUADROTOR, CART), patch.object(solving, "regulators", lambda *_, **__: ())),
    "The search": ((PENDULUM, REACHER), patch.object(tuned, "SEARCH_MARGIN", 1e9)),
    "The search's margin": ((PENDULUM,), patch.object(tuned, "SEARCH_MARGIN", 0.0)),
    "Rollouts that go on": ((PENDULUM,), patch.object(tuned, "GOES_ON", 0.0)),
    "Seeking new states": ((CAR,), patch.object(solving, "_state_matters", lambda data: True)),
    "Identities": (
        (PENDULUM, REACHER),
        patch.object(world, "find_identities", lambda states, _: world.no_identities(len(states))),
    ),
    "Shrinking the old units": ((REACHER,), patch.multiple(tuned, KEPT=1.0, FRESH=0.0)),
    "Less weight on large errors": (
        (REACHER,),
        patch.object(tuned, "DYNAMICS", tuned.DYNAMICS._replace(huber=math.inf, outlying=math.inf)),
    ),
}


def measure(run):
    part, env_id, steps, seed = run
    with ABLATIONS[part][1] if part else nullcontext(), make_env(env_id) as env:
        agent = Planner(env.observation_space, env.action_space, seed=seed)
        play(agent, env, env.reset(seed=seed)[0], steps)
    return {"return": Checks(env_id).mean_return(agent.greedy_policy(), FRESH_SEED)}


def main():
    parser = new_parser(__doc__)
    parser.add_argument("file", type=Path, help="of results; runs that it has are kept")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 103))
    args = parser.parse_args()
    rows = [(part, task) for part, (tasks, _) in ABLATIONS.items() for task in tasks]
    runs = [(name, *task, s) for part, task in rows for name in ("", part) for s in args.seeds]
    complete_results(args.file, measure, list(dict.fromkeys(runs)), 1)
    done = read_results(args.file)

    def cell(part, task):
        returns = [done[part, *task, seed]["return"] for seed in args.seeds]
        return f"{number(np.median(returns))} ({number(min(returns))})"

    print_header("Taken out", "Task", "Steps", "With it", "Without it")
    for part, task in rows:
        print_row(part, task[0], f"{task[1]:,}", cell("", task), cell(part, task))


if __name__ == "__main__":
    main()
