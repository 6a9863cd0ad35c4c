"""Continuous control: Planner and ActorCritic beside SB3's SAC and classical controllers.

    python scripts/benchmarks/control.py run --out results --tasks goals held-out
    python scripts/benchmarks/control.py run --out results --tasks dm-control --seeds 100 101 102
    python scripts/benchmarks/control.py report --out results

At each check the greedy policy plays the same episodes, and a task is solved at the first check
whose mean return reaches the goal. The clock covers learning and `env.step`, on one thread;
imports, compilation, construction and checks are left out. The last policy is also scored on
fresh episodes, and its actions are timed.

Every agent runs for the task's budget. ActorCritic goes on to 30,000 steps. SAC goes on until five
checks after it has solved the task, or to 20,000 steps. Past the budget, checks are at least 1,000
steps apart. Agents for continuous actions skip the tasks with discrete ones.

`run` skips the runs that the folder already has. MuJoCo's tasks need the benchmarks extra.
"""

import itertools
import math
import sys
import time
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.learning import cost_cell, costs, least_cost
from shared import plants
from shared.dm_control_tasks import HOLD, TD_MPC2, make_dm_control
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results, read_results
from shared.timing import duration, microseconds

from slstd_agents import AGENTS, evaluate
from slstd_agents.harness.peers import Peer


@dataclass(frozen=True)
class Task:
    due: int  # the step by which Planner should reach the goal
    budget: int
    check_every: int
    goal: float | None = None  # a return
    cost_ratio: float | None = None  # or the most that it may cost, over its reference's cost
    episodes: int = 20
    discrete: bool = False


REGULATION = Task(2_000, 5_000, 250, cost_ratio=1.05)
GOALS = {
    "plant/Servo-v0": REGULATION,
    "plant/Quadrotor-v0": REGULATION,
    "plant/Heater-v0": Task(2_000, 5_000, 250, goal=-80),
    "Pendulum-v1": Task(600, 2_000, 200, goal=-200),
    "CartPole-v1": Task(500, 2_000, 100, goal=475, episodes=10, discrete=True),
    "MountainCarContinuous-v0": Task(3_000, 6_000, 500, goal=90, episodes=10),
    "InvertedDoublePendulum-v5": Task(5_000, 10_000, 1_000, goal=9_100, episodes=10),
    "Reacher-v5": Task(5_000, 10_000, 1_000, goal=-5),
    "LunarLander-v3": Task(10_000, 20_000, 2_000, goal=200, discrete=True),
    "LunarLanderContinuous-v3": Task(10_000, 20_000, 2_000, goal=200),
}
GROUPS = {
    "goals": GOALS,
    "held-out": dict.fromkeys(plants.HELD_OUT, REGULATION),
    "dm-control": dict.fromkeys(TD_MPC2, Task(50_000 // HOLD, 100_000 // HOLD, 5_000, episodes=10)),
}
TASKS = {env_id: task for group in GROUPS.values() for env_id, task in group.items()}
COMPARED = ("planner", "actor-critic", "sac")
TAKE_DISCRETE = ("planner", "fitted-q")
LONGER_RUNS = {"actor-critic": 30_000, "sac": 20_000}
LATE_CHECK_EVERY, SAC_LATER_CHECKS = 1_000, 5
CHECK_SEED, FRESH_SEED = 10_000, 20_000  # of the first episode
NEAR_REFERENCE = 1.25  # ActorCritic's goal, as a ratio of costs
WARM_UP_STEPS = 1_000


def make_env(env_id):
    if env_id in TD_MPC2:
        return make_dm_control(env_id)
    return gym.make(env_id, disable_env_checker=True)


class Checks:
    """A run's learning curve, with a CPU clock that stands still during each check."""

    def __init__(self, env_id):
        self.task, self.env = TASKS[env_id], make_env(env_id)
        self.reference = getattr(self.env.unwrapped, "reference", None)
        self.reference_return = self.reference and self.mean_return(self.reference, CHECK_SEED)
        ratio = self.task.cost_ratio
        self.goal = self.task.goal if ratio is None else ratio * self.reference_return
        self.curve, self.cpu_s, self.resumed = [], 0.0, time.process_time()

    def mean_return(self, policy, first_seed):
        seeds = range(first_seed, first_seed + self.task.episodes)
        return np.mean([evaluate(policy, self.env, episodes=1, seed=seed).mean for seed in seeds])

    def add(self, steps, get_policy):
        # Taking the policy is timed, in case an agent puts off work until then.
        self.policy = get_policy()
        self.cpu_s += time.process_time() - self.resumed
        score = self.mean_return(self.policy, CHECK_SEED)
        self.curve.append({"steps": steps, "cpu_s": round(self.cpu_s, 4), "return": score})
        self.resumed = time.process_time()

    def result(self):
        seen, actions = one_episode(self.policy, self.env)
        observations = itertools.cycle(seen)
        result = {
            "goal": self.goal,
            "curve": self.curve,
            "final_return": self.mean_return(self.policy, FRESH_SEED),
            "action_us": microseconds(lambda: self.policy(next(observations))),
        }
        if self.reference:
            result["reference"] = self.reference_return
            result["final_reference"] = self.mean_return(self.reference, FRESH_SEED)
        plant = self.env.unwrapped
        if isinstance(plant, plants.Regulated) and not np.any(plant.NOISE):
            reach = plant.action_space.high - plant.action_space.low
            result["offset"] = np.max(abs(seen[-1] - plant.REST) / plant.START)
            result["chatter"] = np.max(np.ptp(actions[-10:], axis=0) / reach)
        self.env.close()
        return result


def one_episode(policy, env):
    seen, actions, done = [env.reset(seed=FRESH_SEED)[0]], [], False
    while not done:
        actions.append(policy(seen[-1]))
        obs, _, terminated, truncated, _ = env.step(actions[-1])
        seen.append(obs)
        done = terminated or truncated
    return seen, actions


def from_goal(curve, goal):
    """The first check that reaches the goal, and all later ones."""
    return list(itertools.dropwhile(lambda check: goal is None or check["return"] < goal, curve))


def check_steps(task, name, most):
    late = max(task.check_every, LATE_CHECK_EVERY)
    steps = [
        *range(task.check_every, task.budget + 1, task.check_every),
        *range(task.budget + late, LONGER_RUNS.get(name, 0) + 1, late),
    ]
    return steps if most is None else sorted({min(step, most) for step in steps})


def run_sac(env_id, seed, schedule):
    import torch

    torch.set_num_threads(1)
    peer = Peer("sac", partial(make_env, env_id), seed=seed)
    checks = Checks(env_id)

    def check(steps):
        if steps in schedule:
            checks.add(steps, lambda: lambda obs: peer.predict(obs)[0])
        has_settled = len(from_goal(checks.curve, checks.goal)) > SAC_LATER_CHECKS
        return steps < checks.task.budget or not has_settled

    peer.train(schedule[-1], every=math.gcd(*schedule), check=check)
    peer.close()
    return checks.result()


@cache
def compile_agent(name, env_id, steps):
    """A throwaway agent takes the cost of compiling."""
    with make_env(env_id) as env:
        agent = AGENTS[name](env.observation_space, env.action_space, seed=0)
        obs = play(agent, env, env.reset(seed=0)[0], steps)
        agent.greedy_policy()(obs)


def run_ours(name, env_id, seed, schedule):
    compile_agent(name, env_id, min(WARM_UP_STEPS, schedule[-1]))
    with make_env(env_id) as env:
        agent = AGENTS[name](env.observation_space, env.action_space, seed=seed)
        obs, _ = env.reset(seed=seed)
        checks = Checks(env_id)
        for before, steps in itertools.pairwise([0, *schedule]):
            obs = play(agent, env, obs, steps - before)
            checks.add(steps, agent.greedy_policy)
    return checks.result()


def measure_run(run):
    seed, env_id, name, most = run
    train = run_sac if name == "sac" else partial(run_ours, name)
    result = train(env_id, seed, check_steps(TASKS[env_id], name, most))
    packages = ("gymnasium", "stable-baselines3" if name == "sac" else "slstd")
    return result | {"versions": {package: version(package) for package in packages}}


def run(args):
    runs = [
        (seed, env_id, name, args.steps)
        for seed, env_id, name in itertools.product(args.seeds, args.tasks, args.agents)
        if name in TAKE_DISCRETE or not TASKS[env_id].discrete
    ]
    complete_results(args.out / "runs.jsonl", measure_run, runs, args.jobs)


def load(args):
    """The finished runs, by task and agent."""
    done, results = read_results(args.out / "runs.jsonl"), {}
    for env_id, name, seed in itertools.product(args.tasks, args.agents, args.seeds):
        if found := done.get((seed, env_id, name, args.steps)):
            results.setdefault(env_id, {}).setdefault(name, []).append(found)
    if not results:
        raise SystemExit(f"{args.out} has no finished runs of these: use `run` first.")
    return results


def judged(runs, goal_of=lambda run: run["goal"]):
    """The runs, each with its first check that reaches a goal and whether later ones keep it."""
    for run in runs:
        first, *later = from_goal(run["curve"], goal_of(run)) or [None]
        yield run | {"solved": first, "kept": [c["return"] >= goal_of(run) for c in later]}


def return_at(run, steps):
    return next((check["return"] for check in run["curve"] if check["steps"] == steps), np.nan)


def number(value):
    return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def median(values):
    return number(np.median(list(values)))


def steps_cell(runs):
    return cost_cell(runs, "steps", lambda steps: f"{steps:,.0f}")


def action_cell(runs):
    return duration(np.median([run["action_us"] for run in runs]))


def saving_cell(runs, sac_runs):
    """How many times less CPU time than SAC. If SAC was stopped, this is a lower bound."""
    cost = np.median(costs(runs, "cpu_s"))
    if not sac_runs or runs == sac_runs or np.isinf(cost):
        return ""
    bound = least_cost(sac_runs, "cpu_s")
    return f"{'over ' if bound < np.median(costs(sac_runs, 'cpu_s')) else ''}{bound / cost:.1f}×"


def print_goals(results):
    print("Medians over seeds, with 95 % bootstrap intervals.\n")
    spent = "Steps to solve", "CPU s to solve", "SAC's ÷ this", "Later checks kept"
    scores = "Return when due", "Final return", "An action"
    print_header("Task (goal, due)", "Agent", "Seeds solved", *spent, *scores)
    for env_id, by_agent in results.items():
        due, sac_runs = TASKS[env_id].due, list(judged(by_agent.get("sac", [])))
        for row, (name, runs) in enumerate(by_agent.items()):
            runs = list(judged(runs))
            kept = [flag for run in runs for flag in run["kept"]]
            print_row(
                "" if row else f"{env_id} ({number(runs[0]['goal'])}, {due:,})",
                f"`{name}`",
                f"{sum(run['solved'] is not None for run in runs)} of {len(runs)}",
                steps_cell(runs),
                cost_cell(runs, "cpu_s", number),
                saving_cell(runs, sac_runs),
                f"{100 * np.mean(kept):.0f} %" if kept else "",
                median(return_at(run, due) for run in runs),
                median(run["final_return"] for run in runs),
                action_cell(runs),
            )


def print_plants(results):
    print("Costs over the reference controller's. At an episode's end, the offset is a share of")
    print(
        "the widest start, and chatter is the last ten actions' spread as a share of the range.\n"
    )
    near = f"Steps to {NEAR_REFERENCE}"
    print_header("Plant", "Agent", "When due", "Final", near, "Offset", "Chatter")
    for env_id, by_agent in results.items():
        due = TASKS[env_id].due
        for row, (name, runs) in enumerate(by_agent.items()):
            print_row(
                "" if row else env_id,
                f"`{name}`",
                median(return_at(run, due) / run["reference"] for run in runs),
                median(run["final_return"] / run["final_reference"] for run in runs),
                steps_cell(list(judged(runs, lambda run: NEAR_REFERENCE * run["reference"]))),
                *(median(run.get(key, np.nan) for run in runs) for key in ("offset", "chatter")),
            )


def print_dm_control(results):
    print("Means over seeds, after so many simulator steps.\n")
    print_header("Agent", "Task", "Seeds", "50,000", "100,000", "TD-MPC2", "CPU s", "An action")
    for name in dict.fromkeys(name for by_agent in results.values() for name in by_agent):
        rows = []
        for env_id, by_agent in results.items():
            if runs := by_agent.get(name):
                steps = TASKS[env_id].due, TASKS[env_id].budget
                returns = [np.mean([return_at(run, step) for run in runs]) for step in steps]
                cpu_s = np.mean([run["curve"][-1]["cpu_s"] for run in runs])
                rows.append([*returns, TD_MPC2[env_id], cpu_s])
                print_row(f"`{name}`", env_id, len(runs), *map(number, rows[-1]), action_cell(runs))
        print_row(f"`{name}`", f"Mean of {len(rows)}", "", *map(number, np.mean(rows, axis=0)), "")


def print_curves(results):
    print("The median return at each check that every seed has.\n")
    print_header("Task", "Agent", "Steps: return")
    for env_id, by_agent in results.items():
        for name, runs in by_agent.items():
            checks = zip(*(run["curve"] for run in runs), strict=False)
            cells = [f"{c[0]['steps']:,}: {median(one['return'] for one in c)}" for c in checks]
            print_row(env_id, f"`{name}`", "; ".join(cells))


def report(args):
    results = load(args)
    for print_table, env_ids in (
        (print_goals, TASKS.keys() - TD_MPC2.keys()),
        (print_plants, plants.TUNING + plants.HELD_OUT),
        (print_dm_control, TD_MPC2),
        (print_curves, TASKS),
    ):
        if chosen := {env_id: runs for env_id, runs in results.items() if env_id in env_ids}:
            print_table(chosen)
            print()


def main(arguments=None):
    parser = new_parser(__doc__)
    parser.add_argument("mode", choices=("run", "report"))
    parser.add_argument("--out", type=Path, required=True, help="the folder of results")
    parser.add_argument("--agents", nargs="+", choices=(*COMPARED, "fitted-q"), default=COMPARED)
    tasks = [*GROUPS, *TASKS]
    parser.add_argument(
        "--tasks", nargs="+", choices=tasks, default=GROUPS, metavar="TASK", help=", ".join(tasks)
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    parser.add_argument("--steps", type=int, help="stop each run here; such runs are kept apart")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    args = parser.parse_args(arguments)
    args.tasks = list(dict.fromkeys(one for name in args.tasks for one in GROUPS.get(name, [name])))
    (run if args.mode == "run" else report)(args)


if __name__ == "__main__":
    main()
