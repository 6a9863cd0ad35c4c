"""Each way of calling the agents beside its floor, on synthetic tasks that no tuning used.

python scripts/benchmarks/interfaces.py [calls] [replay] [files] [python] [loops] [commands]
"""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.linalg import blas

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import run_sections
from shared.timing import (
    cpu_seconds,
    duration,
    feeder,
    microseconds,
    step_microseconds,
    synthetic_steps,
)
from shared.workloads import SIZES, synthetic_agent

from slstd_agents import KTDQ, LSPI, SLSTDQ, FittedQ, NeuralLSTD, QLearning, Transitions, load
from slstd_agents.models import Custom, Linear

HEADINGS = [f"{d} obs, {a} actions, {a * f:,} parameters" for d, a, f in SIZES]


def numpy_model(size):
    """The same linear model as a few NumPy calls, with no checks."""
    observations, actions, features = size
    rng = np.random.default_rng(0)
    weights, theta = rng.normal(size=(observations, features)), rng.normal(size=(features, actions))

    def encode(obs):
        return np.cos(obs @ weights + 1.0)

    return encode, lambda obs: encode(obs) @ theta


def blas_pass(parameters, matrices):
    held = [np.ones((parameters, parameters), order="F") for _ in range(matrices)]
    vector = np.full(parameters, 1e-6)
    return microseconds(lambda: [blas.dger(1, vector, vector, a=m, overwrite_a=1) for m in held])


def report(call, floor, measure, cases=SIZES):
    pairs = [measure(case) for case in cases]
    print_row(call, floor, *(f"{duration(ours)}, {ours / least:.1f}×" for ours, least in pairs))


def calls():
    print_header("Call", "Floor", *HEADINGS)
    agents = {size: synthetic_agent(SLSTDQ, size) for size in SIZES}
    step = step_microseconds(gym.make("CartPole-v1"))

    def reading(method, rows, size):
        obs = np.random.default_rng(1).normal(size=(rows, size[0])).squeeze()
        call = agents[size].greedy_policy() if method == "policy" else getattr(agents[size], method)
        values = numpy_model(size)[1]
        return microseconds(partial(call, obs)), microseconds(lambda: values(obs).argmax(axis=-1))

    for method in ("act", "policy", "predict", "q_values"):
        report(f"`{method}`", "NumPy, the same model", partial(reading, method, 1))
    for method in ("predict", "q_values"):
        report(f"`{method}`, 10,000 rows", "NumPy, the same model", partial(reading, method, 10**4))

    def observing(agent_type, matrices, size):
        agent = synthetic_agent(agent_type, size)
        ours = microseconds(feeder(agent.observe, synthetic_steps(*size[:2], 2_000, 1)), 0.9)
        return ours, step + blas_pass(agent.diagnostics["parameters"], matrices)

    for agent_type, matrices in ((SLSTDQ, 3), (NeuralLSTD, 3), (KTDQ, 1), (QLearning, 0)):
        floor = "`env.step`" + f" and {matrices} BLAS pass{'es' * (matrices > 1)}" * (matrices > 0)
        report(f"`{agent_type.__name__}.observe`", floor, partial(observing, agent_type, matrices))

    def fitting(size):
        data = Transitions(*synthetic_steps(*size[:2], 2_000, 1))
        return microseconds(partial(agents[size].fit, data)) / 2_000, blas_pass(
            np.prod(size[1:]), 3
        )

    report("`SLSTDQ.fit`, a row", "3 BLAS passes", fitting)


def replay():
    print_header("Call", "Floor", *HEADINGS)
    step = step_microseconds(gym.make("CartPole-v1"))

    def observing(agent_type, size):
        synthetic_agent(agent_type, size)
        return 1e6 * cpu_seconds(partial(synthetic_agent, agent_type, size, 20_000)) / 20_000, step

    def fitting(agent_type, rows, size):
        data, encode = Transitions(*synthetic_steps(*size[:2], rows)), numpy_model(size)[0]

        def least_squares():
            features, following = encode(data.observations), encode(data.next_observations)
            return np.linalg.solve(features.T @ (features - 0.99 * following), features.sum(0))

        ours = cpu_seconds(partial(synthetic_agent(agent_type, size, 0).fit, data))
        return 1e6 * ours, microseconds(least_squares)

    for agent_type in (FittedQ, LSPI):
        name = agent_type.__name__
        report(f"`{name}.observe`, with its solves", "`env.step`", partial(observing, agent_type))
        for rows in (10**4, 10**5):
            measure = partial(fitting, agent_type, rows)
            report(f"`{name}.fit`, {rows:,} rows", "NumPy, one LSTD solve", measure)


def files():
    print_header("Call", "Floor", *HEADINGS)
    agents = {size: synthetic_agent(SLSTDQ, size) for size in SIZES}

    def read(path):
        with np.load(path) as arrays:
            return dict(arrays)

    def write(path, arrays):
        with path.open("wb") as file:
            np.savez(file, **arrays)
            os.fsync(file)

    with tempfile.TemporaryDirectory() as folder:
        paths = {size: Path(folder, f"{size}.npz") for size in SIZES}

        def saving(size):
            ours = microseconds(partial(agents[size].save, paths[size]))
            return ours, microseconds(partial(write, Path(folder, "plain"), read(paths[size])))

        def loading(size):
            return [microseconds(partial(call, paths[size])) for call in (load, read)]

        report("`save`", "`numpy.savez`", saving)
        report("`load`", "`numpy.load`", loading)


def python():
    print_header("Call", "Floor", *HEADINGS[:2])

    def timed(size, model):
        agent = synthetic_agent(SLSTDQ, size, model=model)
        return microseconds(feeder(agent.observe, synthetic_steps(*size[:2], 2_000, 1)), 0.6)

    def features(size):
        encode = numpy_model(size)[0]
        own = 2 * microseconds(partial(encode, np.ones(size[0])))
        return timed(size, Linear(encode)), own + timed(size, None)

    def custom(size):
        encode, theta = numpy_model(size)[0], np.zeros(size[1:])

        def function(theta, obs):
            return theta @ encode(obs)

        own = microseconds(partial(function, theta, np.ones(size[0])))
        return timed(size, Custom(function, theta)), 2 * (2 * theta.size + 1) * own

    report("`observe`, `Linear(function)`", "Two calls and a built-in update", features, SIZES[:2])
    report("`observe`, `Custom`", "The function at two sets of sigma points", custom, SIZES[:2])


def loops():
    subprocess.run([sys.executable, Path(__file__).with_name("training_loop.py")], check=True)


def commands():
    def spent(*arguments):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        return 1e6 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    core = "gymnasium, numba, scipy.linalg"
    drawing = f"{core}, matplotlib.figure"
    cases = {
        "--help": "gymnasium, typer",
        "train CartPole-v1 --steps 10000 --out run --overwrite": drawing,
        "fit log.csv --out fit --overwrite": f"{core}, pandas",
        "evaluate run": core,
        "play run --video run.mp4 --steps 200 --overwrite": f"{core}, pygame",
        "plot run values.png --overwrite": drawing,
        "export run run.h --overwrite": core,
        "compare CartPole-v1 fitted-q ktd-q --seeds 2 --steps 5000 --jobs 1 --overwrite": drawing,
    }
    print_header("Command", "Floor: importing", "CPU time")
    with tempfile.TemporaryDirectory() as folder:
        Transitions(*synthetic_steps(4, 3, 10_000)).to_csv(Path(folder, "log.csv"))
        for command, imports in cases.items():
            ours = min(spent("-m", "slstd_agents", *command.split()) for _ in range(2))
            pair = ours, min(spent("-c", f"import {imports}") for _ in range(2))
            report(f"`slstd {command.removesuffix(' --overwrite')}`", imports, tuple, [pair])


if __name__ == "__main__":
    run_sections(__doc__, calls, replay, files, python, loops, commands)
