"""Fit FittedQ and LSPI to logs of controllers, and compare their policies with those controllers.

A cell is the mean return over the seeds. A case is unsafe if the greedy policy is over 10 % worse
than the controller as it was logged. Finished runs are kept, so a study can be resumed.
"""

import sys
import warnings
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared import discrete_logs as logs
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results

from slstd_agents import LSPI, FittedQ
from slstd_agents.defaults import fitted_q

AGENTS = {"FittedQ": FittedQ, "LSPI": LSPI}
latest_log = lru_cache(maxsize=1)(logs.controller_log)
logged_return = lru_cache(logs.logged_return)


def measure(run):
    task, quality, epsilon, seed, name, rows, steps, unguarded = run
    env, case = logs.make_env(task), (task, quality, epsilon, seed)
    agent = AGENTS[name](env.observation_space, env.action_space, seed=seed)
    least_rows = fitted_q.LEAST_LAW_ROWS
    fitted_q.LEAST_LAW_ROWS = np.inf if unguarded else least_rows
    with warnings.catch_warnings(action="ignore"):
        agent.fit(latest_log(*case, rows))
    fitted_q.LEAST_LAW_ROWS = least_rows
    if steps:
        agent.learn(env, steps)
    return {
        "logged": logged_return(*case),
        "law": logged_return(task, quality, 0.0, seed),
        "fitted": logs.mean_return(task, agent.greedy_policy(), seed),
        "epsilon": agent.epsilon,
        "from_log": agent.diagnostics["from_log"],
    }


def is_worse(result, than):
    return result["fitted"] < result[than] - 0.1 * abs(result[than])


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder of results")
    parser.add_argument("--tasks", nargs="+", default=[*logs.TUNING, *logs.HELD_OUT])
    parser.add_argument("--epsilons", nargs="+", type=float, default=logs.EPSILONS)
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 102], metavar=("FIRST", "STOP"))
    parser.add_argument("--rows", type=int, help="of a log, in place of the task's own")
    parser.add_argument("--steps", type=int, default=0, help="to learn online after the fit")
    parser.add_argument("--unguarded", action="store_true", help="solve as for random play")
    args = parser.parse_args()

    def runs_of(task, quality, epsilon, name):
        if name == "LSPI" and logs.is_table(task):  # the two share a table's learner
            return []
        rest = name, args.rows, args.steps, args.unguarded
        return [(task, quality, epsilon, seed, *rest) for seed in range(*args.seeds)]

    cases = list(product(args.tasks, logs.CONTROLLERS, args.epsilons))
    runs = [run for case in cases for name in AGENTS for run in runs_of(*case, name)]
    runs.sort(key=lambda run: run[3])  # a seed's agents run in a row, and share its log
    done = complete_results(args.out / "runs.jsonl", measure, runs)

    def mean(key, case, name):
        found = [done[run][key] for run in runs_of(*case, name)]
        return f"{np.mean(found):.3g}" if found else ""

    print_header("Task", "Controller", "ε", "Logged", *AGENTS)
    for case in cases:
        fitted = (mean("fitted", case, name) for name in AGENTS)
        print_row(*map(str, case), mean("logged", case, "FittedQ"), *fitted)
    for than, label in (("logged", "as logged"), ("law", "with no random actions")):
        worse = [run for run in runs if is_worse(done[run], than)]
        print(f"\nOver 10 % worse than the controller {label}: {len(worse)} of {len(runs)}")
        for run in worse:
            print(" ", *run[:5], f"{done[run]['fitted']:.3g} against {done[run][than]:.3g}")


if __name__ == "__main__":
    main()
