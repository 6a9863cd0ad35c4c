"""A researcher's own subclass, named as `module:Class` or given as the class."""

import json
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tank

from slstd_agents import Transitions, evaluate, load
from slstd_agents.harness.catalogue import agent_class
from slstd_agents.harness.fitting import fit_log
from slstd_agents.harness.studies import compare
from slstd_agents.harness.training import train

SOURCE = '''
from slstd_agents import SLSTDQ
from slstd_agents.exploration import Exploration
from slstd_agents.settings import setting

class MineSettings(SLSTDQ.settings_type):
    lam: float = setting(0.5, "the chance of a random action", 0, 1)
    depth: int = setting(1, "a number with a range", 1, 3)
    shape: tuple = (1, 1)

class Mine(SLSTDQ, kind="mine"):
    """Explores as much as lam says."""
    settings_type = MineSettings

    def __init__(self, observation_space, action_space, lam=0.5, **settings):
        super().__init__(observation_space, action_space, **settings | dict(epsilon=lam, lam=lam))

class Always(Exploration):
    action: int = 0

    def __call__(self, agent, obs, allowed, rng):
        return self.action

class Nameless(SLSTDQ):
    pass
'''
PROBES = np.linspace(-1, 1, 9)[:, None]
SMALL = {"steps": 400, "eval_every": 200, "eval_episodes": 2, "progress": False}


@pytest.fixture(autouse=True)
def folder(slstd):
    Path("my agents").mkdir()
    Path("my agents/traces.py").write_text(SOURCE)
    Path("own_agents.py").write_text(SOURCE)
    shutil.copy(tank.__file__, "own_envs.py")
    yield
    for name in ("traces", "own_agents", "own_envs"):
        sys.modules.pop(name, None)


def in_a_shell(line, status=0):
    """Run a command in a new process, which has imported nothing of the user's."""
    # Unlike the `slstd` script, `python -m` would put the current folder on the path.
    command = [sys.executable, "-P", "-m", "slstd_agents", *shlex.split(line)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


def suggested(printed):
    return [line.removeprefix("  slstd ") for line in printed.splitlines() if "  slstd " in line]


def untrained(**settings):
    env = gym.make("Tank-v0")
    kind = agent_class("own_agents:Mine")
    return kind(env.observation_space, env.action_space, seed=0, **settings)


def test_a_run_is_trained_used_and_resumed_with_the_printed_commands():
    named = "--agent 'my agents/traces.py:Mine'"
    printed = in_a_shell(
        f"train own_envs:Tank-v0 {named} --set lam=0.9 --steps 400 --eval-every 400"
    )
    run = "runs/Tank-v0_mine_0"
    twin = untrained(lam=0.9).learn("Tank-v0", 400)
    assert np.array_equal(load(f"{run}/agent.npz").q_values(PROBES), twin.q_values(PROBES))
    record = json.loads(Path(run, "settings.json").read_text())
    assert (record["agent"], record["settings"]["lam"]) == ("mine", 0.9)

    evaluating, playing = suggested(printed)
    assert str(evaluate(twin, "Tank-v0", episodes=100, seed=0)) in in_a_shell(evaluating)
    assert "20 steps" in in_a_shell(f"{playing} --video a.gif")
    in_a_shell(f"plot {run} {named}")
    assert Path(run, "values.png").read_bytes().startswith(b"\x89PNG")
    in_a_shell(f"export {run} controller.py {named}")
    act = runpy.run_path("controller.py")["act"]
    assert [act(obs) for obs in PROBES.tolist()] == twin.predict(PROBES)[0].tolist()
    in_a_shell(f"export {run}/best_policy.npz best.py")  # a policy needs no class

    resuming = f"train own_envs:Tank-v0 --out {run} --resume --steps 500"
    for line in (f"plot {run} other.png", resuming):
        refusal = in_a_shell(line, 1)
        assert "'mine'" in refusal and "--agent module:Class" in refusal
    assert "lam 0.9, not 0.1" in in_a_shell(f"{resuming} {named} --set lam=0.1", 1)
    in_a_shell(f"{resuming} {named} --set lam=0.9 --set shape=1,1")
    resumed = load(f"{run}/agent.npz")
    assert (resumed.steps, resumed.settings.lam) == (500, 0.9)


def test_a_setting_may_name_a_rule_from_the_agents_module(slstd, monkeypatch):
    taken, step = set(), tank.Tank.step
    monkeypatch.setattr(tank.Tank, "step", lambda env, a: taken.add(int(a)) or step(env, a))
    line = "train Tank-v0 --agent own_agents:Mine --steps 30 --eval-episodes 0"
    slstd(f"{line} --set exploration=Always(1)")
    assert taken == {1}


def test_a_stopped_run_goes_on_with_the_printed_command(slstd, monkeypatch):
    def step(env, action, step=tank.Tank.step):
        if env.steps == 50:
            raise KeyboardInterrupt
        return step(env, action)

    monkeypatch.setattr(tank.Tank, "step", step)
    line = "train tank:Tank --agent own_agents:Mine --steps 70 --eval-episodes 0 --out run"
    (resuming,) = suggested(slstd(line, 130))
    shutil.copy(tank.__file__, ".")
    in_a_shell(resuming)
    assert load("run/agent.npz").steps == 70


def test_an_env_that_cannot_be_drawn_is_not_offered_to_play(slstd, monkeypatch):
    monkeypatch.setattr(tank.Tank, "metadata", {"render_modes": []})
    commands = suggested(slstd("train Tank-v0 --steps 20 --out run"))
    assert [command.split()[0] for command in commands] == ["evaluate"]


def test_a_log_is_fitted_and_exported_with_an_own_agent(slstd):
    log = Transitions.collect(gym.make("Tank-v0"), steps=400, seed=0)
    log.to_csv("log.csv")
    printed = slstd("fit log.csv --agent own_agents:Mine --set lam=0.9 --env Tank-v0")
    fitted, twin = load("runs/log_mine_0/agent.npz"), untrained(lam=0.9).fit(log)
    assert fitted.settings.lam == 0.9
    assert np.allclose(fitted.q_values(PROBES), twin.q_values(PROBES))
    assert not suggested(printed)  # so short a log gives no verdict
    in_a_shell("export runs/log_mine_0 controller.h --agent=own_agents:Mine")
    assert Path("controller.h").exists()


def test_workers_find_each_module_that_is_named(slstd):
    options = "--seeds 2 --steps 400 --eval-every 100 --eval-episodes 2 --jobs 2 --out study"
    slstd(f"compare Tank-v0 'slstd-q(epsilon=0.9)' own_agents:Mine {options}")
    # The workers of the first command are still there, and started without this folder.
    slstd(f"compare Tank-v0 'my agents/traces.py:Mine(lam=0.9)' {options}")
    returns = pd.read_csv("study/results.csv").groupby("agent").mean_return.apply(list)
    assert returns["my agents/traces.py:Mine(lam=0.9)"] == returns["slstd-q(epsilon=0.9)"]
    assert returns["own_agents:Mine"] != returns["slstd-q(epsilon=0.9)"]


def test_its_settings_are_listed(slstd):
    lines = [" ".join(line.split()) for line in slstd("settings own_agents:Mine").splitlines()]
    assert lines[0] == "Explores as much as lam says."
    assert "lam 0.5 the chance of a random action" in lines and "gamma 0.99 the discount" in lines


def test_python_takes_the_class_itself():
    kind, settings = agent_class("own_agents:Mine"), {"lam": 0.9}
    run = train("Tank-v0", kind, out="run", settings=settings, **SMALL)
    assert type(run.agent) is kind and run.agent.settings.lam == 0.9
    study = compare("Tank-v0", [kind], out="study", seeds=1, settings=settings, **SMALL)
    assert study.curves["Mine"][0, :, 1].tolist() == [row[1] for row in run.curve]
    assert train("Tank-v0", kind, out="run", resume=True, steps=450).agent.steps == 450
    Transitions.collect(gym.make("Tank-v0"), steps=50, seed=0).to_csv("log.csv")
    fitted = fit_log("log.csv", kind, out="fit", settings=settings)
    assert type(fitted) is kind and fitted.settings.lam == 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("own_agents:Namless", "Did you mean 'Nameless'"),
        ("own_envs:Mine", "no agent 'Mine'"),
        ("own_envs:Tank", "not a subclass of slstd_agents.Agent"),
        ("nowhere:Mine", "No module named 'nowhere'"),
        ("own_agents:Nameless", 'class Nameless(SLSTDQ, kind="my-agent")'),
        ("own_agents:Mine --set lamb=1", "Did you mean 'lam'"),
        ("own_agents:Mine --set depth=4", "depth must be a whole number, at least 1 and at most 3"),
    ],
)
def test_a_mistake_is_named(slstd, options, message):
    assert message in slstd(f"train Tank-v0 --agent {options}", 1)
    assert not Path("runs").exists()
