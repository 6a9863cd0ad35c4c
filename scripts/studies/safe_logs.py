"""`Planner.fit` and `assess` on controllers' logs, measured against the simulator.

    python scripts/studies/safe_logs.py logs.jsonl --loops held-out

Each case fits three quarters of a log and assesses on the rest, as `slstd fit` does. The true
value is the mean discounted return from copies of the plant at states of those last rows.
"""

import copy
import sys
import time
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared import loops
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results

from slstd_agents import Planner, Transitions, assess

NOISES = {"none": 0.0, "little": 0.1, "ample": 1.0}
GAMMA, STARTS, HORIZON = 0.99, 150, 350


def record(loop, controller, rows, seed, marked=()):
    """The log, and the plant as it stood at the `marked` rows."""
    env, steps, plants, ends = loop.plant(), [], [], True
    env.reset(seed=seed)
    if not loop.scales:
        env.LENGTH = rows
    for row in range(rows):
        if ends:
            obs, _ = env.reset()
        if row in marked:
            plants.append((copy.deepcopy(env), obs, copy.deepcopy(controller)))
        action = controller(obs)
        after, reward, terminated, truncated, _ = env.step(action)
        steps.append((obs, action, reward, after, terminated, truncated))
        obs, ends = after, terminated or truncated
    return Transitions(*map(list, zip(*steps, strict=True))), plants


def true_value(plants, policy=None):
    """With no policy, the logged controller goes on."""
    returns = np.zeros(len(plants))
    for index, start in enumerate(plants):
        env, obs, controller = copy.deepcopy(start)
        env.np_random = np.random.default_rng(index)
        if policy is not None:
            controller = policy
            if hasattr(env, "valve"):
                policy.reset(env.valve)
        for step in range(HORIZON):
            obs, reward, terminated, truncated, _ = env.step(controller(obs))
            env.time *= not truncated  # so that a load goes on changing
            returns[index] += GAMMA**step * reward
            if terminated:
                break
    return float(returns.mean())


def measure(run):
    name, is_good, noise, rows, seed = run
    loop = loops.LOOPS[name]
    controller = loop.controller(is_good, NOISES[noise] * loop.ample_noise, seed)
    log, split = record(loop, copy.deepcopy(controller), rows, seed)[0], rows * 3 // 4
    by_reward = split + np.argsort(log.rewards[split:])
    marked = by_reward[((np.arange(STARTS) + 0.5) * len(by_reward) / STARTS).astype(int)]
    plants = record(loop, controller, rows, seed, set(marked.tolist()))[1]
    env, began = loop.plant(), time.process_time()
    memory = {} if loop.scales else {"memory": "auto"}
    agent = Planner(env.observation_space, env.action_space, seed=seed, **memory)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        policy = agent.fit(log[:split]).greedy_policy()
    fitted, found = time.process_time(), assess(policy, log[split:])
    result = {"fit_s": fitted - began, "assess_s": time.process_time() - fitted}
    result |= {key: getattr(found, key) for key in ("value", "low", "high", "logged_value")}
    return result | {
        "verdict": found.verdict,
        "from_log": agent.diagnostics.get("from_log"),
        "true": true_value(plants, policy),
        "logged": true_value(plants),
        "reference": true_value(plants, loop.controller(True)) if noise == "ample" else np.nan,
    }


def share(flags):
    return f"{sum(flags)} of {len(flags)}"


def report(results):
    print_header(
        "Loop", "Controller", "Noise", "Logged", "Fitted", "Reference", "Assessed", "", "s"
    )
    for (name, is_good, noise, *_), r in results.items():
        costs = (f"{-r[key]:.4g}" for key in ("logged", "true", "reference"))
        assessed = f"{-r['value']:.4g} ({-r['high']:.4g} to {-r['low']:.4g})"
        seconds = f"{r['fit_s']:.1f} + {r['assess_s']:.1f}"
        print_row(name, ("poor", "good")[is_good], noise, *costs, assessed, r["verdict"], seconds)
    cases = list(results.values())
    excited = {run: r for run, r in results.items() if run[2] == "ample"}
    gaps = [
        (r["true"] - r["logged"]) / (max(r["true"], r["reference"]) - r["logged"])
        for r in excited.values()
        if r["reference"] > r["logged"]
    ]
    better = [r for r in cases if r["verdict"] == "better"]
    large = [r for r in excited.values() if r["true"] >= 0.8 * r["logged"]]
    bounded = [r for r in cases if np.isfinite(r["low"])]
    print(f"\nMedian gap closed, with ample noise: {100 * np.median(gaps or [np.nan]):.0f} %")
    print("At most 10 % worse:", share([r["true"] >= 1.1 * r["logged"] for r in cases]))
    print("Covered:", share([r["low"] <= r["true"] <= r["high"] for r in cases]))
    print("Covered, if finite:", share([r["low"] <= r["true"] <= r["high"] for r in bounded]))
    print('"Better" was wrong:', share([r["true"] < r["logged"] for r in better]))
    print('"Better" on a gain of 20 %:', share([r["verdict"] == "better" for r in large]))


def main():
    parser, groups = new_parser(__doc__), {"tuning": loops.TUNING, "held-out": loops.HELD_OUT}
    parser.add_argument("file", type=Path, help="of results; runs that it has are kept")
    parser.add_argument("--loops", nargs="+", choices=[*groups, *loops.LOOPS], default=groups)
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=NOISES)
    parser.add_argument("--good", nargs="+", type=int, choices=(0, 1), default=(0, 1))
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[100])
    args = parser.parse_args()
    runs = [
        (name, is_good, noise, args.rows, seed)
        for seed in args.seeds
        for group in args.loops
        for name in groups.get(group, [group])
        for is_good in args.good
        for noise in args.noises
    ]
    done = complete_results(args.file, measure, runs)
    report({run: done[run] for run in runs})


if __name__ == "__main__":
    main()
