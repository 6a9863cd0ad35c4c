"""What a failure leaves of earlier results, and which of a run's policies is handed on."""

import json
import runpy
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
import tank

from slstd_agents import FittedQ, Transitions, evaluate, load
from slstd_agents.harness import training
from slstd_agents.harness.curves import NOTED_TESTS, CurvePoint, describe_decline

TRAIN = "train Tank-v0 --eval-episodes 3 --eval-every 200 --out run"
COMPARE = "compare Tank-v0 fitted-q --seeds 2 --eval-episodes 1 --jobs 1 --out run"


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name != "failures.txt"}


def fail(*_, **__):
    raise RuntimeError("the rig is offline")


def lock(monkeypatch, name):
    """As a program that holds the file open does on Windows."""

    def guarded(method):
        def call(path, *targets, **options):
            if name in [Path(each).name for each in (path, *targets)]:
                raise PermissionError(13, "Access is denied", name)
            return method(path, *targets, **options)

        return call

    for method in ("replace", "unlink"):
        monkeypatch.setattr(Path, method, guarded(getattr(Path, method)))


@pytest.mark.parametrize("line", [TRAIN, COMPARE])
@pytest.mark.parametrize("fault", ["reset", "step", "save"])
def test_overwrite_keeps_the_old_results_until_there_are_new_ones(slstd, monkeypatch, line, fault):
    slstd(f"{line} --steps 200")
    before = contents("run")
    with monkeypatch.context() as patch:
        if fault != "step":
            patch.setattr(*{"reset": (tank.Tank, "reset"), "save": (Path, "replace")}[fault], fail)
        slstd(f"{line} --steps 100 --overwrite" + " --env-arg fail_at=9" * (fault == "step"), 1)
    assert contents("run") == before


def test_overwrite_leaves_nothing_of_the_old_results(slstd):
    slstd(f"{TRAIN} --steps 200")
    slstd(f"{TRAIN} --steps 30 --overwrite --eval-episodes 0")
    assert not Path("run/best_policy.npz").exists() and pd.read_csv("run/curve.csv").empty
    assert pd.read_csv("run/episodes.csv").steps.tolist() == [20]
    slstd(f"{COMPARE} --steps 40 --seeds 3")
    slstd(f"{COMPARE} --steps 20 --overwrite")
    results = pd.read_csv("run/results.csv")
    assert (set(results.seed), results.steps.max()) == ({0, 1}, 20)
    assert json.loads(Path("run/study.json").read_text())["steps"] == 20


@pytest.mark.parametrize(
    "line",
    [
        "fit log.csv --out run",
        "reproduce chain --trials 1 --out run",
        "play run --steps 2 --video run/a.gif",
        "plot run",
        "export run run/a.h",
    ],
)
def test_no_other_command_deletes_before_it_has_written(slstd, monkeypatch, line):
    Transitions.collect(gym.make("Tank-v0"), steps=50, seed=0).to_csv("log.csv")
    slstd(f"{TRAIN} --steps 200")
    slstd(f"{line} --overwrite")
    before = contents("run")
    monkeypatch.setattr(Path, "replace", fail)
    slstd(f"{line} --overwrite", 1)
    assert contents("run") == before


@pytest.mark.parametrize(
    "name", ["curve.csv", "episodes.csv", "settings.json", "curve.png", "best_policy.npz"]
)
def test_a_run_outlives_a_file_that_is_held_open(slstd, monkeypatch, name):
    slstd(f"{TRAIN} --steps 20")
    lock(monkeypatch, name)
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    assert name in slstd(f"{TRAIN} --steps 40 --overwrite").partition("Warning")[2]
    assert load("run/agent.npz").steps == 40


@pytest.mark.parametrize(
    ("line", "name", "written"),
    [
        (f"{COMPARE} --steps 20", "results.csv", "summary.csv"),
        ("reproduce chain --trials 1 --out run", "results.csv", "chain.png"),
        ("fit log.csv --out run", "settings.json", "agent.npz"),
    ],
)
def test_so_do_the_other_jobs(slstd, monkeypatch, line, name, written):
    Transitions.collect(gym.make("Tank-v0"), steps=50, seed=0).to_csv("log.csv")
    lock(monkeypatch, name)
    assert name in slstd(line).partition("Warning")[2]
    assert Path("run", written).exists()


def test_the_advice_for_a_folder_with_no_agent_works(slstd):
    slstd(f"{TRAIN} --steps 20")
    Path("run/agent.npz").unlink()
    assert "--overwrite in place of --resume" in slstd(f"{TRAIN} --steps 40 --resume", 1)
    Path("run/best_policy.npz").unlink()
    assert "go on with --resume" in slstd(f"{TRAIN} --steps 40", 1)
    slstd(f"{TRAIN} --steps 40 --resume")
    assert pd.read_csv("run/curve.csv").steps.tolist() == [load("run/agent.npz").steps] == [40]


@pytest.fixture
def collapsed(slstd, monkeypatch):
    """What `train` prints of a run whose agent learns the opposite of the task after step 400."""

    def observe(agent, obs, action, reward, *rest, observe=FittedQ.observe, **options):
        observe(agent, obs, action, reward if agent.steps < 400 else -9 * reward, *rest, **options)

    monkeypatch.setattr(FittedQ, "observe", observe)
    return slstd(f"{TRAIN} --steps 1600")


@pytest.mark.parametrize("lost", [None, "notes", "curve"])
def test_a_collapsed_agent_is_not_handed_on(slstd, collapsed, lost):
    best, last = load("run/best_policy.npz"), load("run/agent.npz")
    scores = [evaluate(each, "Tank-v0", episodes=100, seed=0) for each in (best, last)]
    assert scores[0].mean > -6 and scores[1].mean < -12
    if lost == "notes":
        del last.notes[NOTED_TESTS]
        last.save("run/agent.npz")
    if lost == "curve":
        Path("run/curve.csv").unlink()

    evaluating = collapsed.partition("  slstd ")[2].splitlines()[0]
    assert str(scores[0]) in slstd(evaluating)
    printed = slstd("evaluate run")
    assert str(scores[0]) in printed and "best_policy.npz" in printed
    assert "best_policy.npz" in slstd("play run --video a.gif --steps 2")
    assert "best_policy.npz" in slstd("export run controller.py")
    assert [runpy.run_path("controller.py")["act"]([x]) for x in (-0.5, 0.5)] == [1, 0]
    assert str(scores[1]) in slstd("evaluate run/agent.npz")


def test_a_sound_agent_is_handed_on_and_named(slstd):
    assert "slstd evaluate run\n" in slstd(f"{TRAIN} --steps 200")
    assert "agent.npz" in slstd("evaluate run --episodes 1")


@pytest.mark.parametrize(("mean", "std", "is_clear"), [(-11, 2, False), (-40, 90, True)])
def test_a_decline_must_exceed_the_noise_of_the_best_test(mean, std, is_clear):
    curve = [CurvePoint(1, -10, 2, 20), CurvePoint(2, mean, std, 20)]
    assert bool(describe_decline(curve, 10, {"steps": 1})) == is_clear


def test_reports_say_when_the_shared_tabular_learner_ran(slstd):
    options = "--steps 20 --seeds 1 --eval-episodes 1 --jobs 1 --out study"
    assert "tabular" not in slstd(f"compare FrozenLake-v1 q-learning {options}")
    slstd(f"compare FrozenLake-v1 fitted-q slstd-q {options}")
    printed = slstd(f"compare FrozenLake-v1 ktd-q 'lspi(model=Raw)' {options}")
    assert "\nfitted-q, slstd-q, ktd-q ran the tabular learner" in printed
    assert "the tabular learner" in slstd("train FrozenLake-v1 --agent ktd-q --steps 20")


def test_play_leaves_open_a_window_that_the_env_made_at_once(slstd, monkeypatch):
    import pygame

    def open_window(env, render_mode=None, build=tank.Tank.__init__):
        build(env, render_mode=render_mode)
        env.window = pygame.display.set_mode((8, 8))

    slstd(f"{TRAIN} --steps 20")
    monkeypatch.setattr(tank.Tank, "metadata", {"render_modes": ["human"], "render_fps": 25})
    monkeypatch.setattr(tank.Tank, "__init__", open_window)
    monkeypatch.setattr(
        tank.Tank,
        "step",
        lambda env, a, step=tank.Tank.step: (env.window.fill("red"), step(env, a))[1],
    )
    assert "in 3 steps" in slstd("play run --steps 3")
