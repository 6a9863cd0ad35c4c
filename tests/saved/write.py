"""Write the files that later releases must open: `python tests/saved/write.py`.

Run it once for each new format version. The folders of earlier versions stay as they are.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from samples import (
    ACTION_SPACES,
    CONTINUOUS_AGENTS,
    MIXED,
    MODELS,
    OBSERVATION_SPACES,
    Q_AGENTS,
    exercise,
    taught,
    values_of,
)
from scripted import continuation, follow, log_of, trajectory

from slstd_agents import AGENTS, load, models, prediction
from slstd_agents.persistence.saving import FORMAT_VERSION
from slstd_agents.testing.case import sample

TWO = spaces.Discrete(2, start=-1)
STATES = OBSERVATION_SPACES["discrete"]


def subjects():
    """Each with the number of steps to teach it."""
    for name, agent_type in Q_AGENTS.items():
        model = MODELS["mlp" if name == "neural-lstd" else "gaussian"]
        yield name, agent_type(MIXED, TWO, model=model, seed=0, warmup=30), 45
    for name in ("fitted-q", "lspi"):
        yield (
            f"{name}-network",
            AGENTS[name](MIXED, TWO, model=MODELS["mlp"], seed=0, warmup=30),
            45,
        )
    yield "warming-up", AGENTS["slstd-q"](MIXED, TWO, model=MODELS["raw"], seed=0, warmup=30), 10
    for name in ("slstd-q", "q-learning"):
        yield f"{name}-table", AGENTS[name](STATES, TWO, seed=0), 45
    for name in sorted(set(prediction.__all__) - {"ValueEstimator"}):
        pair = (MIXED, TWO) if name == "QFunction" else (MIXED,)
        options = {"model": MODELS["random"], "seed": 0, "warmup": 30}
        yield f"prediction-{name.lower()}", getattr(prediction, name)(*pair, **options), 45
    yield "prediction-table", prediction.LSTD(STATES, lam=0.5, seed=0), 45
    for model, observations, actions in [
        (MODELS["rbf"], "bytes", "box"),
        (MODELS["fourier"], "scalar", "multi-binary"),
        (MODELS["tiles"], "nested", "multi-discrete"),
        (MODELS["deep-action-input"], "matrix", "discrete"),
        (models.Table(), "multi-discrete", "discrete"),
    ]:
        pair = OBSERVATION_SPACES[observations], ACTION_SPACES[actions]
        agent = taught(AGENTS["q-learning"](*pair, model=model, seed=0), 45)
        yield f"policy-{observations}", agent.greedy_policy(), 0
    for name, agent_type in CONTINUOUS_AGENTS.items():
        agent = agent_type(MIXED, ACTION_SPACES["matrix"], seed=0)
        follow(agent, trajectory(agent, agent.settings.warmup + 40, 9))
        yield f"{name}-policy", agent.greedy_policy(), 0
        yield name, agent, 5
    agent = taught(AGENTS["fitted-q"](MIXED, TWO, model=MODELS["raw"], seed=0, memory=2), 45)
    yield "remembering-policy", agent.greedy_policy(), 0
    yield "remembering", agent, 5
    yield from unfinished_subjects()


def unfinished_subjects():
    """Those that hold rows of a log, masks, or episodes that are still under way."""
    box, options = OBSERVATION_SPACES["box"], {"model": MODELS["random"], "seed": 0}

    def in_turn(subject):
        walks = [trajectory(subject, 20, seed) for seed in (11, 12, 13)]
        follow(subject, [step for steps in zip(*walks, strict=True) for step in steps])
        return subject

    agent = AGENTS["fitted-q"](box, TWO, model=MODELS["gaussian"], seed=0)
    agent.fit(log_of(trajectory(agent, 60, 4)))
    follow(agent, trajectory(agent, 60, 5, time_limits=True))
    yield "fitted-q-log", in_turn(agent), 0
    for name, warmup in (("masked", 20), ("masked-warming-up", 100)):
        agent = AGENTS["slstd-q"](box, TWO, **options, warmup=warmup, shuffle=warmup == 20)
        for k, step in enumerate(trajectory(agent, 40, 6)):
            agent.observe(*step, next_mask=np.array([k % 3 > 0, 1]))
        yield name, agent, 0
    for name, warmup in (("traces", 20), ("traces-warming-up", 100)):
        estimator = prediction.TD(box, **options, lam=0.8, warmup=warmup)
        follow(estimator, trajectory(estimator, 25, 7))
        yield name, in_turn(estimator) if warmup == 20 else estimator, 0
    estimator = prediction.ResidualGradient(box, **options, warmup=100)
    for k, (obs, _, *rest) in enumerate(trajectory(estimator, 30, 8)):
        second = {"second_next_obs": -obs, "second_terminated": k % 6 == 0} if k % 2 == 0 else {}
        estimator.observe(obs, *rest, **second)
    yield "second-draws-warming-up", estimator, 0
    yield "q-function-warming-up", prediction.QFunction(box, TWO, **options, warmup=100), 30


def main(folder):
    shutil.rmtree(folder, ignore_errors=True)
    expected = {}
    for name, subject, steps in subjects():
        exercise(subject, steps)
        subject.save(folder / f"{name}.npz")
        codec, seen = subject.observation_codec, sample(subject.observation_space, 3)
        value = values_of(subject)
        rows = codec.read(seen, "obs")[0]
        expected[name] = {
            "kind": subject.kind,
            "rows": rows.tolist(),
            "values": value(seen).tolist(),
            "goes_on": continuation(load(folder / f"{name}.npz")),
        }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(item)}" for name, item in expected.items())
    (folder / "expected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main(Path(__file__).parent / f"version-{FORMAT_VERSION}")
