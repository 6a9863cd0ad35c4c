"""Steps and CPU time to solve four Gymnasium tasks: our defaults beside tuned DQN and PPO.

    python scripts/benchmarks/learning.py run --out results
    python scripts/benchmarks/learning.py report --out results --plot learning.png

A task is solved at the first check at which the greedy policy's mean return over 20 fixed
episodes reaches the env's threshold. The clock covers learning and `env.step`, on one thread;
imports, compilation, construction and checks are left out. A first crossing flatters, so the
policy at the end of each run is also scored on 100 fresh episodes.

Our agents run for the task's budget. A peer runs for the budget too, and then on until it has
solved the task or reached its cap. `run` skips the runs that the folder already has.
"""

import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.results import complete_results, read_results

import slstd_agents
from slstd_agents.harness.peers import Peer


@dataclass(frozen=True)
class Task:
    budget: int
    check_every: int = 1_000
    peer_cap: int = 150_000  # RL Zoo's own length of run applies where that is shorter


TASKS = {
    "CartPole-v1": Task(10_000),
    "Acrobot-v1": Task(20_000),
    "MountainCar-v0": Task(15_000),
    "LunarLander-v3": Task(50_000, check_every=5_000, peer_cap=400_000),
}
OURS = ("fitted-q", "slstd-q", "ktd-q", "neural-lstd")
PEERS = ("dqn", "ppo")  # those that take discrete actions
CHECK_SEEDS = range(10_000, 10_020)
FRESH_SEEDS = range(20_000, 20_100)
WARM_UP_STEPS = 2_000
RESAMPLES = 2_000
LOOKS = {
    "fitted-q": ("FittedQ", "#d55e00"),
    "slstd-q": ("SLSTDQ", "#0072b2"),
    "ktd-q": ("KTDQ", "#009e73"),
    "neural-lstd": ("NeuralLSTD", "#cc79a7"),
    "dqn": ("SB3 DQN, tuned", "#222222"),
    "ppo": ("SB3 PPO, tuned", "#999999"),
}


def mean_return(policy, env_id, seeds):
    """The greedy policy's mean return over one episode a seed, run in lockstep."""
    envs = [gym.make(env_id, disable_env_checker=True) for _ in seeds]
    running = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)}
    total = 0.0
    while running:
        actions, _ = policy.predict(np.stack(list(running.values())), deterministic=True)
        for env, action in zip(list(running), actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(int(action))
            total += float(reward)
            if terminated or truncated:
                del running[env]
                env.close()
    return total / len(seeds)


class Checks:
    """A run's learning curve, with a CPU clock that stands still during each check."""

    def __init__(self, env_id):
        self.env_id = env_id
        self.threshold = gym.spec(env_id).reward_threshold
        self.curve = []
        self.solved = None
        self.cpu_s = 0.0
        self.resumed = time.process_time()

    def add(self, steps, get_policy):
        # Taking the policy is timed, in case an agent puts off work until then.
        policy = get_policy()
        self.cpu_s += time.process_time() - self.resumed
        score = mean_return(policy, self.env_id, CHECK_SEEDS)
        self.curve.append({"steps": steps, "cpu_s": round(self.cpu_s, 4), "return": score})
        if self.solved is None and score >= self.threshold:
            self.solved = self.curve[-1]
        self.resumed = time.process_time()

    def result(self, policy):
        return {
            "threshold": self.threshold,
            "solved": self.solved,
            "final_return": mean_return(policy, self.env_id, FRESH_SEEDS),
            "curve": self.curve,
        }


def run_peer(name, env_id, seed):
    import torch

    torch.set_num_threads(1)
    task = TASKS[env_id]
    peer = Peer(name, env_id, seed=seed)
    checks = Checks(env_id)

    def check(steps):
        checks.add(steps, lambda: peer)
        return steps < task.budget or checks.solved is None

    peer.train(min(task.peer_cap, peer.zoo_steps), every=task.check_every, check=check)
    peer.close()
    return checks.result(peer)


def run_ours(name, env_id, seed):
    task = TASKS[env_id]
    agent_class = slstd_agents.AGENTS[name]
    with gym.make(env_id) as env:
        # A throwaway agent takes the cost of compiling.
        agent = agent_class(env.observation_space, env.action_space, seed=seed)
        play(agent, env, env.reset(seed=seed)[0], WARM_UP_STEPS)
        agent.greedy_policy()

        agent = agent_class(env.observation_space, env.action_space, seed=seed)
        observation, _ = env.reset(seed=seed)
        checks = Checks(env_id)
        for steps in range(task.check_every, task.budget + 1, task.check_every):
            observation = play(agent, env, observation, task.check_every)
            checks.add(steps, agent.greedy_policy)
    return checks.result(agent.greedy_policy())


def measure_run(run):
    seed, env_id, name = run
    is_peer = name in PEERS
    result = (run_peer if is_peer else run_ours)(name, env_id, seed)
    packages = ("gymnasium", "stable-baselines3" if is_peer else "slstd")
    return result | {"versions": {package: version(package) for package in packages}}


def run(args):
    runs = product(args.seeds, args.tasks, args.agents)
    complete_results(args.out / "runs.jsonl", measure_run, runs)


def load(args):
    """The finished runs, by task and agent, on the seeds that every agent has for that task."""
    done, results = read_results(args.out / "runs.jsonl"), {}
    for env_id in args.tasks:
        names = [name for name in args.agents if any((s, env_id, name) in done for s in args.seeds)]
        seeds = [s for s in args.seeds if all((s, env_id, name) in done for name in names)]
        if names and seeds:
            results[env_id] = {name: [done[s, env_id, name] for s in seeds] for name in names}
    if not results:
        raise SystemExit(f"{args.out} has no finished runs on shared seeds: use `run` first.")
    return results


def resample(values):
    return np.random.default_rng(0).choice(values, (RESAMPLES, len(values)))


def interval(estimates):
    return np.quantile(estimates, [0.025, 0.975], axis=0, method="inverted_cdf")


def costs(runs, measure):
    """Each run's cost to solve the task. An unsolved run ranks after every solved one."""
    return np.array([run["solved"][measure] if run["solved"] else np.inf for run in runs])


def least_cost(runs, measure):
    """The median cost, with each unsolved run counted at what it had spent when it stopped."""
    return np.median([(run["solved"] or run["curve"][-1])[measure] for run in runs])


def cost_cell(runs, measure, show):
    values = costs(runs, measure)
    if np.isinf(np.median(values)):
        return f"over {show(least_cost(runs, measure))}"
    low, high = interval(np.median(resample(values), axis=1))
    return (
        f"{show(np.median(values))} ({show(low)} to {show(high) if high < np.inf else 'unsolved'})"
    )


def ratio_cell(by_agent, name, measure):
    """How many times cheaper than the best peer. One that was stopped gives a lower bound."""
    peers = [runs for agent, runs in by_agent.items() if agent in PEERS]
    cost = np.median(costs(by_agent[name], measure))
    if name in PEERS or not peers or np.isinf(cost):
        return ""
    best = min(peers, key=lambda runs: least_cost(runs, measure))
    bound = least_cost(best, measure)
    return f"{'over ' if bound < np.median(costs(best, measure)) else ''}{bound / cost:.1f}×"


def print_table(results):
    print("Medians over seeds, with 95 % bootstrap intervals.\n")
    spent = "Steps to solve", "Best peer ÷ this", "CPU s to solve", "Best peer ÷ this"
    at_the_end = "Final return", "Finals at threshold"
    print_header("Task (threshold)", "Agent", "Seeds solved", *spent, *at_the_end)
    for env_id, by_agent in results.items():
        threshold = gym.spec(env_id).reward_threshold
        for row, (name, runs) in enumerate(by_agent.items()):
            finals = np.array([run["final_return"] for run in runs])
            low, high = interval(np.median(resample(finals), axis=1))
            cells = [
                "" if row else f"{env_id} ({threshold:g})",
                f"`{name}`",
                f"{sum(run['solved'] is not None for run in runs)} of {len(runs)}",
                cost_cell(runs, "steps", lambda steps: f"{round(steps, -2):,.0f}"),
                ratio_cell(by_agent, name, "steps"),
                cost_cell(runs, "cpu_s", lambda s: f"{s:.2g}" if s < 10 else f"{s:.0f}"),
                ratio_cell(by_agent, name, "cpu_s"),
                f"{np.median(finals):.0f} ({low:.0f} to {high:.0f})",
                f"{(finals >= threshold).sum()} of {len(runs)}",
            ]
            print_row(*cells)


def draw_curves(axes, runs, measure, name):
    """The median over seeds and its interval. A run that has stopped keeps its last return."""
    curves = [np.array([(c[measure], c["return"]) for c in run["curve"]]).T for run in runs]
    start = max(max(spent[0] for spent, _ in curves), 1e-3)
    end = max(spent[-1] for spent, _ in curves)
    grid = np.geomspace(start, max(start, end), 80)
    returns = np.array([np.interp(grid, *curve) for curve in curves])
    band = interval(np.median(returns[resample(range(len(runs)))], axis=1))
    label, colour = LOOKS[name]
    is_peer = name in PEERS
    axes.fill_between(grid, *band, color=colour, alpha=0.12, linewidth=0)
    axes.plot(
        grid,
        np.median(returns, axis=0),
        color=colour,
        label=label,
        linewidth=1.3 if is_peer else 2,
        zorder=2 if is_peer else 3,
    )


def plot(results, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, FormatStrFormatter, NullFormatter

    figure = Figure(figsize=(max(7, 3.1 * len(results)), 5.6), layout="constrained")
    grid = figure.subplots(2, len(results), sharey="col", squeeze=False)
    measures = [
        ("steps", "Environment steps", EngFormatter(sep="")),
        ("cpu_s", "CPU seconds", FormatStrFormatter("%g")),
    ]
    legend = {}
    for column, (env_id, by_agent) in zip(grid.T, results.items(), strict=True):
        threshold = gym.spec(env_id).reward_threshold
        column[0].set_title(f"{env_id} (n = {len(next(iter(by_agent.values())))})", fontsize=11)
        for axes, (measure, title, ticks) in zip(column, measures, strict=True):
            for name, runs in by_agent.items():
                draw_curves(axes, runs, measure, name)
                if np.isfinite(solved := np.median(costs(runs, measure))):
                    axes.scatter(
                        solved, threshold, color=LOOKS[name][1], ec="white", s=60, zorder=4
                    )
            axes.axhline(
                threshold,
                color="black",
                linestyle=":",
                linewidth=1,
                label="Threshold (dot: median first crossing)",
            )
            axes.set(xscale="log", xlabel=title)
            axes.xaxis.set(major_formatter=ticks, minor_formatter=NullFormatter())
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.2)
            legend |= {line.get_label(): line for line in axes.lines}
        # A few early crashes would otherwise flatten everything else.
        column[0].set_ylim(bottom=max(column[0].get_ylim()[0], threshold - 600))
    for axes in grid[:, 0]:
        axes.set_ylabel("Greedy return (median)")
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=7, frameon=False)
    figure.savefig(path, dpi=130)


def report(args):
    results = load(args)
    print_table(results)
    if args.plot:
        plot(results, args.plot)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("mode", choices=("run", "report"))
    parser.add_argument("--out", type=Path, required=True, help="the folder of results")
    parser.add_argument("--agents", nargs="+", choices=OURS + PEERS, default=OURS + PEERS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    parser.add_argument("--plot", type=Path, help="where `report` draws the learning curves")
    args = parser.parse_args()
    (run if args.mode == "run" else report)(args)


if __name__ == "__main__":
    main()
