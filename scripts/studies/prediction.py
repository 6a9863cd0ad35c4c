"""How near the estimators come to their exact solutions on a ring of states, by its features.

    python scripts/studies/prediction.py --out study --variants default rate_power=0.5

It checks the automatic step sizes of slstd_agents/defaults/prediction.py. A cell is the mean over
seeds of the values' root-mean-square distance from the solution, in per cent of the solution's
own spread over the states. A task names the features and γ.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results
from shared.variants import patched, print_differences, settings_of

from slstd_agents import Transitions, analysis, models, prediction

STATES = 20
ANGLES = 2 * np.pi * np.arange(STATES) / STATES
MOVES = (-1, 0, 1, 2, 3)  # equally likely
REWARDS = 1 + np.sin(ANGLES) + 0.5 * np.cos(2 * ANGLES)
PHASES = np.outer(ANGLES, [1, 2])
WAVES = np.column_stack([np.ones(STATES), np.sin(PHASES), np.cos(PHASES)])
TASKS = {
    "like units, 0.9": (WAVES, 0.9),
    "like units, 0.99": (WAVES, 0.99),
    "unlike units, 0.9": (WAVES * [1, 100, 0.01, 10, 1], 0.9),
}
# The solution of `analysis.solve` at which each estimator ends.
LIMITS = {"TD": "td", "TDC": "td", "GTD2": "td", "ResidualGradient": "single_sample"}


def error(run):
    name, variant, task, seed, steps = run
    features, gamma = TASKS[task]
    chain = np.mean([np.roll(np.eye(STATES), move, axis=1) for move in MOVES], axis=0)
    limit = getattr(analysis.solve(chain, REWARDS, features, gamma=gamma), LIMITS[name]).values
    path = np.random.default_rng(seed).choice(MOVES, steps + 1).cumsum() % STATES
    actions, ends = np.zeros(steps, int), np.zeros(steps, bool)
    log = Transitions(path[:-1], actions, REWARDS[path[:-1]], path[1:], ends)
    options = {"model": models.Linear(features), "gamma": gamma, "seed": seed}
    with patched(variant):
        estimator_type = getattr(prediction, name)
        estimator = estimator_type(gym.spaces.Discrete(STATES), **options, **settings_of(variant))
        values = estimator.fit(log).value(np.arange(STATES))
    return 100 * np.sqrt(np.mean((values - limit) ** 2)) / limit.std()


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder of results")
    parser.add_argument("--estimators", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--variants", nargs="+", default=["default"], help="KEY=VALUE[;...]")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 120], metavar=("FIRST", "STOP"))
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    seeds, tasks = range(*args.seeds), list(TASKS)
    runs = product(args.estimators, args.variants, tasks, seeds, [args.steps])
    done = complete_results(args.out / "runs.jsonl", error, runs)

    def errors(*case):
        return [done[*case, seed, args.steps] for seed in seeds]

    print_header("Estimator", "Variant", *tasks)
    for row in product(args.estimators, args.variants):
        print_row(*row, *(f"{np.mean(errors(*row, task)):.1f}" for task in tasks))
    for name in args.estimators:
        print_differences(f"Error of {name}", args.variants, tasks, partial(errors, name))


if __name__ == "__main__":
    main()
