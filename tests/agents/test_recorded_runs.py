"""Seeded runs of every agent and estimator give the numbers in `recorded_runs.json`.

A change that is meant to move them must keep the learning benchmarks. Then record them again with
`PYTHONPATH=tests/support python tests/agents/test_recorded_runs.py`.
"""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from samples import Q_AGENTS
from scripted import assert_as_recorded, log_of, outcome, trajectory

from slstd_agents import ActorCritic, models, prediction, presets

RECORD = Path(__file__).with_name("recorded_runs.json")
READINGS, STATES, THREE = spaces.Box(-2, 2, (2,)), spaces.Discrete(5, start=-2), spaces.Discrete(3)


def features(obs):
    return np.array([1.0, 300 + 10 * obs[0], obs[1] ** 2])


def curved(theta, obs):
    return theta[:3] + theta[3] * np.tanh(theta[4] + obs[0])


MODELS = {
    "default": None,
    "fourier": models.Linear(models.Fourier(2)),
    "function": models.Linear(features),
    "network": models.MLP((4,)),
    "custom": models.Custom(curved, np.zeros(5)),
}


def online(make, steps=500):
    subject = make()
    return outcome(subject, trajectory(subject, steps, 0, time_limits=True))


def from_a_log_then_online(make, *, lacking=None, more=150):
    subject = make()
    steps = [step for step in trajectory(subject, 400, 2, time_limits=True) if step[1] != lacking]
    with warnings.catch_warnings(action="ignore"):  # of the action that is lacking
        subject.fit(log_of(steps))
    return outcome(subject, trajectory(subject, 4 if lacking else more, 3))


def all_runs():
    for name, agent_type in Q_AGENTS.items():
        for label, model in MODELS.items():
            make = partial(agent_type, READINGS, THREE, model=model, gamma=0.9, seed=0)
            yield f"{name} {label}", partial(online, make)
            if label in ("default", "network"):
                yield f"{name} {label} log", partial(from_a_log_then_online, make)
                yield f"{name} {label} gappy log", partial(from_a_log_then_online, make, lacking=1)
        table = partial(agent_type, STATES, THREE, gamma=0.9, seed=0)
        yield f"{name} table", partial(online, table)
        yield f"{name} table gappy log", partial(from_a_log_then_online, table, lacking=1)
    # Planner has none: its training magnifies the last bits, which differ among libraries.
    make = partial(ActorCritic, READINGS, spaces.Box(-1, 3, (1,)), gamma=0.9, seed=0)
    yield "actor-critic default", partial(online, make)
    yield "actor-critic log", partial(from_a_log_then_online, make, more=10)
    for name in presets.PENDULUM_NAMES:
        yield f"preset {name}", partial(online, partial(presets.pendulum, name, seed=0))
    for name in ("SLSTD", "LSTD", "KTDV", "TD", "TDC", "GTD2", "ResidualGradient"):
        method = partial(getattr(prediction, name), gamma=0.9, seed=0)
        method = partial(method, lam=0.7) if name in ("LSTD", "TD") else method
        yield f"{name} default", partial(online, partial(method, READINGS, warmup=100))
        yield f"{name} log", partial(from_a_log_then_online, partial(method, READINGS, warmup=100))
        yield f"{name} table", partial(online, partial(method, STATES))
        for label in ("function", "network")[: 1 if name == "LSTD" else 2]:
            yield f"{name} {label}", partial(online, partial(method, READINGS, model=MODELS[label]))
    yield "QFunction", partial(online, partial(prediction.QFunction, READINGS, THREE, seed=0))


RUNS = dict(all_runs())


@pytest.mark.parametrize("name", RUNS)
def test_a_seeded_run_gives_the_recorded_numbers(name):
    assert_as_recorded(RUNS[name](), json.loads(RECORD.read_text())[name])


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(run())}" for name, run in RUNS.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
