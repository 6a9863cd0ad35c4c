"""FittedQ with one part taken out at a time. Finished runs are kept, so a study can be resumed.

    python scripts/studies/fitted_q.py --out study --variants default --tasks all --seeds 100 110
    python scripts/studies/fitted_q.py --out study --tasks ablation --seeds 100 106

Each cell is the mean score over the run's checks, then the median score at the end on fresh
episodes. Random play scores 0; the task's threshold or reference controller scores 100.
"""

import argparse
import json
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import study_tasks

from slstd_agents import FittedQ, evaluate, models
from slstd_agents.learners.batch import adaptive_basis, fitted_q

CHECKS, CHECK_EPISODES, FINAL_EPISODES = 5, 5, 30
SCALES = study_tasks.BASELINES | {
    "CartPole-v1": (22, 475),
    "Acrobot-v1": (-500, -100),
    "MountainCar-v0": (-200, -110),
    "LunarLander-v3": (-180, 200),
    "Pendulum-v1": (-1200, -200),
}
WRAPPERS = {"units": study_tasks.OtherUnits, "sensors": study_tasks.ExtraSensors}
STEPS = {"CartPole-v1": 5_000, "MountainCar-v0": 5_000, "LunarLander-v3": 25_000}
GROUPS = {
    "ablation": ["CartPole-v1", "MountainCar-v0", "MountainCar-v0+sensors"],
    "all": ["Pendulum-v1", *study_tasks.TUNING, *study_tasks.HELD_OUT],
}
# A variant changes settings, fields of the basis, or a constant that is not a setting.
VARIANTS = {
    "default": {},
    "no shared prior": {"settings": {"shared_prior": 0}},
    "no action gap": {"settings": {"action_gap": 0}},
    "one-step targets": {"settings": {"trace": 0}},
    "traces never cut": {"constant": (fitted_q, "_DOUBT", 1e30)},
    "no recency": {"settings": {"recency": 0}},
    "no averaging": {"settings": {"averaging": 0}},
    "every sensor counts": {"constant": (adaptive_basis, "_LEAST_RELEVANCE", 1.0)},
    "Gaussian kernel": {"basis": {"kernel": "gaussian"}},
    "64 centres": {"basis": {"count": 64}},
}


def make(task):
    env_id, _, wrapper = task.partition("+")
    return WRAPPERS[wrapper](gym.make(env_id)) if wrapper else gym.make(env_id)


def run(variant, task, seed):
    change, env = VARIANTS[variant], make(task)
    spaces = env.observation_space, env.action_space
    basis = replace(FittedQ(*spaces).model.features, **change.get("basis", {}))
    agent = FittedQ(*spaces, model=models.Linear(basis), seed=seed, **change.get("settings", {}))
    steps, checks = STEPS.get(task.partition("+")[0], 10_000), []
    with patch.object(*change["constant"]) if "constant" in change else nullcontext():
        for check in range(CHECKS):
            agent.learn(env, steps // CHECKS)
            checks.append(evaluate(agent, make(task), episodes=CHECK_EPISODES, seed=check).mean)
    final = evaluate(agent, make(task), episodes=FINAL_EPISODES, seed=1_000 + seed).mean
    return {"checks": checks, "final": final}


def cell(task, runs):
    random, good = SCALES[task.partition("+")[0]]
    checks, finals = (np.array([run[key] for run in runs]) for key in ("checks", "final"))
    early = np.clip((checks - random) / (good - random), 0, 1).mean()
    return f"{100 * early:.0f}, {100 * (np.median(finals) - random) / (good - random):.0f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--tasks", nargs="+", default=["ablation"], help="ids, ID+sensors, groups")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 106], metavar=("FIRST", "STOP"))
    args = parser.parse_args()
    tasks = [task for name in args.tasks for task in GROUPS.get(name, [name])]
    args.out.mkdir(parents=True, exist_ok=True)

    def path(variant, task, seed):
        return args.out / f"{variant} {task.replace('/', '-')} {seed}.json".replace(" ", "_")

    for seed, variant, task in product(range(*args.seeds), args.variants, tasks):
        if not (piece := path(variant, task, seed)).exists():
            piece.with_suffix(".partial").write_text(json.dumps(run(variant, task, seed)))
            piece.with_suffix(".partial").replace(piece)
    print("| Variant |", " | ".join(tasks), "|\n|" + " --- |" * (len(tasks) + 1))
    for variant in args.variants:
        cells = (
            cell(task, [json.loads(path(variant, task, s).read_text()) for s in range(*args.seeds)])
            for task in tasks
        )
        print(f"| {variant} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
