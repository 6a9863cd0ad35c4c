"""How near the estimators come to their exact solutions on a ring of states, by their model.

    python scripts/studies/prediction.py --out study --variants default rate_power=0.5

It checks the automatic step sizes of slstd_agents/defaults/prediction.py. A cell is the mean over
seeds of the values' root-mean-square distance from the solution, in per cent of the solution's
own spread over the states. A task names the model and γ. The spiral's values should be zero, so
its error is in per cent of that at the start. A divergence counts as infinite.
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
    "network, 0.9": (None, 0.9),
    "network, 0.99": (None, 0.99),
}
SPIRAL_MOVES = {"spiral, 0.9": (0, -1), "spiral walked backwards, 0.9": (0, 1)}
# The solution of `analysis.solve` at which each estimator ends.
LIMITS = {"TD": "td", "TDC": "td", "GTD2": "td", "ResidualGradient": "single_sample"}


def walk(moves, rewards, seed, steps, observations):
    path = np.random.default_rng(seed).choice(moves, steps + 1).cumsum() % len(rewards)
    seen, actions, ends = observations[path], np.zeros(steps, int), np.zeros(steps, bool)
    return Transitions(seen[:-1], actions, rewards[path[:-1]], seen[1:], ends)


def spiral_error(build, task, seed, steps):
    estimator, states = (
        build(gym.spaces.Discrete(3), model=models.Spiral(), gamma=0.9),
        np.arange(3),
    )
    start = np.linalg.norm(estimator.value(states))
    estimator.fit(walk(SPIRAL_MOVES[task], np.zeros(3), seed, steps, states))
    return np.linalg.norm(estimator.value(states)) / start


def ring_error(build, solution, task, seed, steps):
    features, gamma = TASKS[task]
    if features is None:  # a network can come near any values, as a table does
        space, observations = gym.spaces.Box(-1, 1, (2,), float), WAVES[:, [1, 3]]
        model, features = models.MLP(), np.eye(STATES)
    else:
        space, observations = gym.spaces.Discrete(STATES), np.arange(STATES)
        model = models.Linear(features)
    chain = np.mean([np.roll(np.eye(STATES), move, axis=1) for move in MOVES], axis=0)
    limit = getattr(analysis.solve(chain, REWARDS, features, gamma=gamma), solution).values
    log = walk(MOVES, REWARDS, seed, steps, observations)
    values = build(space, model=model, gamma=gamma).fit(log).value(observations)
    return np.sqrt(np.mean((values - limit) ** 2)) / limit.std()


def error(run):
    name, variant, task, seed, steps = run
    build = partial(getattr(prediction, name), seed=seed, **settings_of(variant))
    with patched(variant):
        try:
            if task in SPIRAL_MOVES:
                return 100 * spiral_error(build, task, seed, steps)
            return 100 * ring_error(build, LIMITS[name], task, seed, steps)
        except FloatingPointError:
            return np.inf


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder of results")
    parser.add_argument("--estimators", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--variants", nargs="+", default=["default"], help="KEY=VALUE[;...]")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 120], metavar=("FIRST", "STOP"))
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()
    seeds, tasks = range(*args.seeds), [*TASKS, *SPIRAL_MOVES]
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
