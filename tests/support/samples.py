"""Spaces and models of every kind, shared by the tests of export, faults and saving."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from slstd_agents import AGENTS, Agent, QAgent, Transitions, models
from slstd_agents.models.acting import Acting
from slstd_agents.testing.case import sample

Q_AGENTS = {name: kind for name, kind in AGENTS.items() if issubclass(kind, QAgent)}
CONTINUOUS_AGENTS = {name: kind for name, kind in AGENTS.items() if name not in Q_AGENTS}
MIXED = spaces.Dict([("z", spaces.Box(-np.inf, np.inf, (2,))), ("a", spaces.Discrete(3, start=-1))])
OBSERVATION_SPACES = {
    "box": spaces.Box(-1, 1, (2,)),
    "scalar": spaces.Box(0, np.inf, (), np.float64),
    "matrix": spaces.Box(-3.4e38, 3.4e38, (2, 2)),
    "bytes": spaces.Box(0, 255, (2,), np.uint8),
    "discrete": spaces.Discrete(5, start=-2),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[0, -1], [4, 7]]),
    "multi-binary": spaces.MultiBinary(3),
    "tuple": spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2, start=1)]),
    "dict": MIXED,
    "nested": spaces.Tuple([spaces.Dict({(1, "b"): spaces.MultiBinary(1)}), MIXED]),
}
ACTION_SPACES = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([2, 3], start=[5, -1]),
    "box": spaces.Box(-0.3, 0.7, (1,)),
    "multi-binary": spaces.MultiBinary(2),
    "matrix": spaces.Box(-2, 2, (1, 2), np.float64),
    "whole-box": spaces.Box(0, 100_000, (1,), np.int32),
    "one": spaces.Discrete(1),
}
# Each takes any of the spaces.
MODELS = {
    "rbf": models.Linear(models.RBFGrid(2)),
    "fourier": models.Linear(models.Fourier(1)),
    "tiles": models.Linear(models.TileCoding(2, 3)),
    "random": models.Linear(models.RandomFeatures(6)),
    "gaussian": models.Linear(models.Nystroem(6)),
    "matern": models.Linear(models.Nystroem(6, kernel="matern", linear_gain=0.0)),
    "raw": models.Linear(models.Raw(constant=True)),
    "mlp": models.MLP((4,)),
    "deep": models.MLP((4, 3, 2), standardize=False, tanh_output=True),
    "action-input": models.MLP((3,), action_input=True),
    "deep-action-input": models.MLP((3, 3), action_input=True, action_scale=0.5, tanh_output=True),
}


def random_steps(agent, count, seed=0):
    """Arguments for `observe`: episodes of random observations, actions and rewards."""
    rng = np.random.default_rng(seed)
    seen = sample(agent.observation_space, count + 1, seed)
    actions = sample(agent.action_space, count, seed + 1)
    rewards, ends = rng.normal(1, 2, count).tolist(), (rng.random((2, count)) < 0.05).tolist()
    return list(zip(seen[:-1], actions, rewards, seen[1:], *ends, strict=True))


def taught(agent, count, seed=0):
    for step in random_steps(agent, count, seed):
        agent.observe(*step)
    return agent


def state(saveable):
    """Every bit that would be saved."""
    return {name: np.asarray(array).tobytes() for name, array in saveable._snapshot().items()}


def as_log(steps):
    return Transitions(*map(list, zip(*steps, strict=True)))


def rewrite(path, header=None, **changes):
    """Change a saved file's arrays, and its header through a function."""
    with np.load(path) as file:
        arrays = dict(file) | changes
    content = json.loads(arrays["header"].tobytes())
    if header:
        header(content)
    arrays["header"] = np.frombuffer(json.dumps(content).encode(), np.uint8)
    with open(path, "wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def run_python(code, *arguments, **options):
    """Run code in a new process that can import the tests' modules."""
    folders = [str(Path(__file__).parents[1] / name) for name in ("support", "persistence")]
    start = f"import sys; sys.path += {folders!r}\n"
    command = [sys.executable, "-c", start + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def values_of(subject):
    """The function that best shows what it has learned. A continuous policy has only actions."""
    for name in ("q_values", "value"):
        if hasattr(subject, name):
            return getattr(subject, name)
    return lambda obs: subject.predict(obs)[0]


def exercise(subject, count, seed=0, like=None):
    """Teach an agent or estimator `count` random steps, and return its values at the first few."""
    like, has_actions = like or subject, hasattr(subject, "action_space")
    actions = getattr(like, "action_space", spaces.Discrete(1))
    pair = SimpleNamespace(observation_space=like.observation_space, action_space=actions)
    steps = random_steps(pair, max(count, 5), seed)
    for obs, action, *rest in steps[:count]:
        if isinstance(subject, Agent):
            subject.act(obs)
            subject.observe(obs, action, *rest)
        elif isinstance(subject, Acting):
            subject(obs)
        elif has_actions:
            subject.observe(obs, action, *rest, next_action=action)
        else:
            subject.observe(obs, *rest)
    value = values_of(subject)
    return np.array([value(step[0]) for step in steps[:5]])


# For the planner's defaults, where its networks need not be well trained.
SHORT_FITS = {"MODEL_STEPS": 100, "MOST_MODEL_STEPS": 150, "ITERATIONS": 2, "MOST_ITERATIONS": 2}
