"""The manual's speed figures for this checkout beside those of another revision, in one run.

    git worktree add ../release REVISION
    python scripts/benchmarks/beside_release.py ../release [--only observe fit] [--large] [--start]

Each round starts one process for each checkout, and the two take turns at every figure, so that
both meet the same load on the machine. A figure is the best of the rounds, in CPU time; start-up is
in wall time. A ratio above 1 means that this checkout is slower. Where the rounds' own ratios lie
on both sides of 1, the difference may be noise.

Both checkouts run this file, so it may use only names that the manuals of both show.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.loop import play
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.timing import columns_of, cpu_seconds, duration, feeder, microseconds, synthetic_steps
from shared.workloads import (
    ESTIMATORS,
    SIZES,
    estimator_step,
    paper_agent,
    start_seconds,
    synthetic_agent,
)

import slstd_agents
from slstd_agents import KTDQ, LSPI, SLSTDQ, FittedQ, NeuralLSTD, QLearning, Transitions, presets
from slstd_agents.harness.balancing import random_episodes, run_protocol

AGENT_TYPES = (SLSTDQ, NeuralLSTD, KTDQ, QLearning, FittedQ, LSPI)
LOOP_STEPS, WARM_UP_STEPS, PROTOCOL_TRIALS, FIT_ROWS = 10_000, 1_000, 5, 10_000


def paper_update(name, parameters):
    steps = columns_of(random_episodes(300, seed=0))
    return microseconds(feeder(paper_agent(name, parameters).observe, steps))


def protocol_trial():
    agents = {"slstd-q": partial(presets.pendulum, "slstd-q")}
    run = partial(run_protocol, agents, seed=0, jobs=1)
    run(trials=1)
    return 1e6 * cpu_seconds(partial(run, trials=PROTOCOL_TRIALS)) / PROTOCOL_TRIALS


def by_hand(agent, env, steps):
    play(agent, env, env.reset(seed=0)[0], steps)


def by_learn(agent, env, steps):
    agent.learn(env, steps)


@cache
def cartpole_run(agent_type, loop):
    """An agent after its first steps on CartPole, and the time of one, with `env.step`."""
    env = gym.make("CartPole-v1")
    new_agent = partial(agent_type, env.observation_space, env.action_space, seed=0)
    loop(new_agent(), env, WARM_UP_STEPS)
    agent = new_agent()
    return agent, 1e6 * cpu_seconds(partial(loop, agent, env, LOOP_STEPS)) / LOOP_STEPS


def cartpole_step(agent_type, loop):
    return cartpole_run(agent_type, loop)[1]


def cartpole_act(agent_type):
    return microseconds(partial(cartpole_run(agent_type, by_hand)[0].act, np.zeros(4, np.float32)))


@cache
def trained(size):
    return synthetic_agent(SLSTDQ, size)


def reading(method, rows, size):
    obs = np.random.default_rng(1).normal(size=(rows, size[0])).squeeze()
    call = trained(size).greedy_policy() if method == "policy" else getattr(trained(size), method)
    return microseconds(partial(call, obs))


def saving(size, *, loads):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "agent.npz")
        trained(size).save(path)
        return microseconds(partial(slstd_agents.load if loads else trained(size).save, path))


def fitting(agent_type, size):
    log = Transitions(*synthetic_steps(*size[:2], FIT_ROWS))
    synthetic_agent(agent_type, size, 0).fit(log[:WARM_UP_STEPS])
    return 1e6 * cpu_seconds(partial(synthetic_agent(agent_type, size, 0).fit, log))


def estimator_update(name):
    return microseconds(estimator_step(name))


def table_step(agent_type, env_id, *, acts):
    env = gym.make(env_id)
    agent = agent_type(env.observation_space, env.action_space, seed=0)
    steps = columns_of(Transitions.collect(env, steps=5_000, seed=0))
    observe = feeder(agent.observe, steps, warm_up=True)
    return microseconds(partial(agent.act, 0) if acts else observe)


@cache
def starting(agent_type):
    """The time of a first run, which compiles, and the best of some later starts."""
    with tempfile.TemporaryDirectory() as folder:
        start = partial(start_seconds, agent_type, folder)
        return 1e6 * start(learns=True), 1e6 * min(start(learns=False) for _ in range(3))


def figures(*, large, start):
    """Each figure's name, and a call that measures it in microseconds."""
    for parameters in (30, 120):
        for name in ("slstd-q", "ktd-q"):
            call = partial(paper_update, name, parameters)
            yield f"`{name}` preset's `observe`, {parameters} parameters", call
    yield "A trial of the paper's protocol", protocol_trial
    for agent_type in AGENT_TYPES:
        name, step = agent_type.__name__, partial(cartpole_step, agent_type)
        yield f"`{name}`: `act`, `env.step` and `observe`, CartPole", partial(step, by_hand)
        yield f"`{name}.act`, CartPole", partial(cartpole_act, agent_type)
        if agent_type in (SLSTDQ, QLearning):  # the others' updates would hide the loop's own cost
            yield f"`{name}.learn`, a step of CartPole", partial(step, by_learn)
    for size in SIZES if large else SIZES[:2]:
        yield from interface_figures(size)
    for name in ESTIMATORS:
        yield f"`prediction.{name}.observe`", partial(estimator_update, name)
    for agent_type in (FittedQ, QLearning):
        step = partial(table_step, agent_type, "FrozenLake8x8-v1")
        yield f"`{agent_type.__name__}.observe`, a table", partial(step, acts=False)
        yield f"`{agent_type.__name__}.act`, a table", partial(step, acts=True)
    for agent_type in AGENT_TYPES if start else ():
        name, times = agent_type.__name__, partial(starting, agent_type)
        yield f"`{name}`, first start: learn and evaluate", lambda times=times: times()[0]
        yield f"`{name}`, later start: to the first action", lambda times=times: times()[1]


def interface_figures(size):
    where = f"{size[1] * size[2]:,} parameters"
    for method in ("policy", "predict", "q_values"):
        yield f"`{method}`, {where}", partial(reading, method, 1, size)
    for method in ("predict", "q_values"):
        yield f"`{method}`, 10,000 rows, {where}", partial(reading, method, 10_000, size)
    for agent_type in (FittedQ, LSPI, SLSTDQ):
        name = f"`{agent_type.__name__}.fit`, {FIT_ROWS:,} rows, {where}"
        yield name, partial(fitting, agent_type, size)
    yield f"`save`, {where}", partial(saving, size, loads=False)
    yield f"`load`, {where}", partial(saving, size, loads=True)


def serve(checkout):
    """Answer each figure's name on standard input with its time."""
    imported = Path(slstd_agents.__file__).resolve().parents[1]
    if imported != checkout:
        raise SystemExit(f"slstd_agents came from {imported}, and not from {checkout}")
    calls = dict(figures(large=True, start=True))
    print("ready", flush=True)
    with threadpool_limits(1):
        for name in sys.stdin:
            print(calls[name.strip()](), flush=True)


@contextmanager
def worker(checkout):
    """A function that measures a figure, by its name, in a new process on this checkout."""
    command = [sys.executable, "-X", "utf8", __file__, checkout, "--serve"]
    variables = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'envs'}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}

    def answer():
        if not (line := process.stdout.readline()):
            raise SystemExit(f"The process for {checkout} stopped with the error above.")
        return line

    def measure(name):
        print(name, file=process.stdin, flush=True)
        return float(answer())

    with subprocess.Popen(command, env=variables, **pipes) as process:
        answer()  # its imports must not run beside the other's measurements
        yield measure


def compare(other, names, rounds):
    times = {name: np.empty((rounds, 2)) for name in names}
    for turn in range(rounds):
        print(f"Round {turn + 1} of {rounds}", file=sys.stderr)
        with worker(other) as theirs, worker(Path(__file__).resolve().parents[2]) as ours:
            for name in names:
                for side in (1, 0) if turn % 2 else (0, 1):
                    times[name][turn, side] = (theirs, ours)[side](name)
    print_header("Figure", "Other", "This checkout", "Ratio", "Ratios of the rounds")
    for name, found in times.items():
        best, ratios = found.min(axis=0), found[:, 1] / found[:, 0]
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print_row(name, *map(duration, best), f"{best[1] / best[0]:.2f}×", spread)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("checkout", type=Path, help="the root of the other revision's checkout")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--only", nargs="+", default=[""], help="figures with one of these texts")
    parser.add_argument("--large", action="store_true", help="add 2,000 parameters, which is slow")
    parser.add_argument("--start", action="store_true", help="add compiling and start-up")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    checkout = args.checkout.resolve()
    if args.serve:
        return serve(checkout)
    if not (checkout / "slstd_agents").is_dir():
        parser.error(f"{checkout} has no folder slstd_agents; give the root of a checkout")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    offered = dict(figures(large=args.large, start=args.start))
    names = [name for name in offered if any(text in name for text in args.only)]
    if not names:
        parser.error("no figure's name has any of the texts of --only")
    compare(checkout, names, args.rounds)


if __name__ == "__main__":
    main()
