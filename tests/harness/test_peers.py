import importlib.util
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from slstd_agents.harness import peers
from slstd_agents.harness.peers import Peer, zoo_settings

pytest.importorskip("stable_baselines3")


@pytest.fixture(scope="module")
def benchmark():
    path = Path(__file__).parents[2] / "scripts" / "benchmarks" / "learning.py"
    spec = importlib.util.spec_from_file_location("benchmark_learning", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


SHIPPED = json.loads(Path(peers.__file__).with_name("zoo_settings.json").read_text())


@pytest.mark.parametrize(("name", "env_id"), [(n, i) for n in peers.PEERS for i in SHIPPED[n]])
def test_the_settings_are_rl_zoos(name, env_id):
    yaml = pytest.importorskip("yaml")
    zoo = pytest.importorskip("rl_zoo3", minversion="2.9")
    path = Path(zoo.__file__).parent / "hyperparams" / f"{name}.yml"
    theirs = yaml.safe_load(path.read_text())[env_id]
    assert theirs.pop("policy") == "MlpPolicy"
    ours = zoo_settings(name, env_id)
    for key in ours.pop("linear_decay", []):
        assert theirs[key].startswith("lin_")
        theirs[key] = float(theirs[key].removeprefix("lin_"))
    if "policy_kwargs" in theirs:
        theirs["policy_kwargs"] = eval(theirs["policy_kwargs"])  # as RL Zoo does
    assert ours == theirs


def test_a_short_run_is_the_start_of_the_tuned_one():
    peer = Peer("dqn", gym.spec("CartPole-v1"), seed=0)
    checks = []
    assert peer.train(800, every=300, check=checks.append) == 800
    assert (peer.zoo_steps, checks) == (50_000, [300, 600])
    # Exploration falls from 1 to 0.04 over 16 % of 50,000 steps.
    assert peer.model.exploration_rate == pytest.approx(1 - 0.96 * 800 / 8_000, abs=1e-3)


def test_other_envs_get_the_defaults_and_a_check_can_stop_the_run():
    peer = Peer("ppo", lambda: gym.make("FrozenLake-v1"), seed=0)
    assert (peer.zoo_steps, peer.model.n_steps) == (None, 2048)
    assert peer.train(1_000, every=10, check=lambda steps: steps < 30) == 30


@pytest.mark.parametrize(
    ("env_id", "rate"), [("Pendulum-v1", 1e-3), ("MountainCarContinuous-v0", 3e-4)]
)
def test_sac_runs_with_its_tuned_settings(env_id, rate):
    peer = Peer("sac", env_id, seed=0)
    assert peer.train(20, every=20, check=lambda _: None) == 20
    assert (type(peer.model).__name__, peer.model.learning_rate) == ("SAC", rate)
    assert peer.predict(peer.model.observation_space.sample())[0] in peer.model.action_space


def test_predict_takes_raw_observations():
    peer = Peer("ppo", "MountainCar-v0", seed=0)
    peer.train(512, every=512, check=lambda _: None)
    raw = np.random.default_rng(0).uniform([-0.6, -0.01], [-0.4, 0.01], (50, 2))
    statistics = peer.model.get_vec_normalize_env().obs_rms
    scaled = (raw - statistics.mean) / np.sqrt(statistics.var + 1e-8)
    actions = peer.predict(raw)[0].tolist()
    assert actions == peer.model.predict(scaled, deterministic=True)[0].tolist()
    assert actions != peer.model.predict(raw, deterministic=True)[0].tolist()


def test_refusals(monkeypatch):
    with pytest.raises(ValueError, match="choose one of dqn, ppo, sac"):
        Peer("td3", "CartPole-v1")
    with pytest.raises(ValueError, match="sac needs a Box of float actions"):
        Peer("sac", "CartPole-v1")
    with pytest.raises(ValueError, match="ppo cannot take observations in Tuple"):
        Peer("ppo", "Blackjack-v1")
    with pytest.raises(ValueError, match="sac needs actions in one bounded array"):
        Peer("sac", lambda: gym.wrappers.ClipAction(gym.make("Pendulum-v1")))
    with pytest.raises(ValueError, match="dqn needs Discrete actions"):
        Peer("dqn", "Pendulum-v1")
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(ImportError, match="'sb3' extra"):
        Peer("ppo", "CartPole-v1")


def test_a_peer_that_was_stopped_early_only_bounds_the_ratio(benchmark):
    def solved(cpu_s):
        return [{"solved": {"cpu_s": cpu_s}}]

    stopped = [{"solved": None, "curve": [{"cpu_s": 30}]}]
    by_agent = {"fitted-q": solved(2), "dqn": solved(100), "ppo": stopped}
    assert benchmark.ratio_cell(by_agent, "fitted-q", "cpu_s") == "over 15.0×"
