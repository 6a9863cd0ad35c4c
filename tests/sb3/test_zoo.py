import re
import runpy
import sys
from pathlib import Path

import pytest
from samples import CONTINUOUS_AGENTS, Q_AGENTS

from slstd_agents import AGENTS, load

rl_zoo3 = pytest.importorskip("rl_zoo3", minversion="2.9")  # for `default` settings
SCRIPT = str(Path(__file__).parents[2] / "scripts" / "zoo.py")


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    def run(command):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *command.split(), "-f", "logs", "--seed", "0"])
        runpy.run_path(SCRIPT, run_name="__main__")

    monkeypatch.chdir(tmp_path)
    yield run
    for name in AGENTS:
        rl_zoo3.ALGOS.pop(name, None)


@pytest.mark.parametrize("name", Q_AGENTS)
def test_zoo_trains_and_enjoys_each_agent(zoo, name, capsys):
    task = f"--algo {name} --env CartPole-v1"
    zoo(f"train {task} -n 300 --eval-freq 300 --eval-episodes 1 -params epsilon:0.25")
    agent = load(f"logs/{name}/CartPole-v1_1/CartPole-v1.zip")
    assert (agent.kind, agent.steps, agent.settings.epsilon) == (name, 300, 0.25)
    zoo(f"enjoy {task} -n 500 --no-render --load-best")
    means = dict(re.findall(r"Mean (reward|episode length): ([\d.]+)", capsys.readouterr().out))
    assert means["reward"] == means["episode length"]  # CartPole pays 1 a step


@pytest.mark.parametrize("name", CONTINUOUS_AGENTS)
def test_zoo_trains_enjoys_and_goes_on_with_continuous_actions(zoo, name, capsys):
    task = f"--algo {name} --env slstd/InvertedPendulumContinuous-v0"
    saved = "logs/{}/slstd-InvertedPendulumContinuous-v0_{}/slstd-InvertedPendulumContinuous-v0.zip"
    zoo(f"train {task} -n 40 --eval-freq 40 --eval-episodes 1")
    capsys.readouterr()
    zoo(f"enjoy {task} -n 50 --no-render --load-best")
    assert "best_model.zip" in capsys.readouterr().out
    zoo(f"train {task} -n 20 -i {saved.format(name, 1)}")
    agent = load(saved.format(name, 2))
    assert (agent.kind, agent.steps, agent.gamma) == (name, 60, 0.95)


def test_zoo_goes_on_from_a_file_on_our_pendulum(zoo):
    train = "train --algo slstd-q --env slstd/InvertedPendulum-v0 -n 50"
    saved = "logs/slstd-q/slstd-InvertedPendulum-v0_{}/slstd-InvertedPendulum-v0.zip"
    zoo(train)
    zoo(f"{train} -i {saved.format(1)}")
    agent = load(saved.format(2))
    assert (agent.steps, agent.gamma) == (100, 0.95)


def test_ones_own_settings_file_comes_first(zoo):
    Path("mine.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 20, epsilon: 1e-3}")
    zoo("train --algo ktd-q --env CartPole-v1 -c mine.yml")
    agent = load("logs/ktd-q/CartPole-v1_1/CartPole-v1.zip")
    assert (agent.steps, agent.settings.epsilon) == (20, 0.001)
