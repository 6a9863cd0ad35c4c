import importlib.util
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


@pytest.mark.parametrize("name", peers.PEERS)
@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"]
)
def test_the_settings_are_rl_zoos(name, env_id):
    yaml = pytest.importorskip("yaml")
    zoo = pytest.importorskip("rl_zoo3", minversion="2.9")
    path = Path(zoo.__file__).parent / "hyperparams" / f"{name}.yml"
    theirs = yaml.safe_load(path.read_text())[env_id]
    assert theirs.pop("policy") == "MlpPolicy"
    ours = zoo_settings(name, env_id)
    for key in ours.pop("linear_decay", []):
        ours[key] = f"lin_{ours[key]}"
    if "policy_kwargs" in ours:
        ours["policy_kwargs"] = f"dict(net_arch={ours['policy_kwargs']['net_arch']})"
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
    with pytest.raises(ValueError, match="choose one of dqn, ppo"):
        Peer("sac", "CartPole-v1")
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
