import copy
import importlib
import io
import sys
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from samples import Q_AGENTS
from stable_baselines3 import DQN
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_tasks import (
    Corridor,
    OneState,
    assert_same_state,
    assert_true_corridor_steps,
    tasks_for,
    watch,
)

from slstd_agents import AGENTS, SLSTDQ, evaluate, load, models, sb3
from slstd_agents.harness.balancing import balance
from slstd_agents.harness.peers import Peer

every_class = pytest.mark.parametrize("kind", sb3.ALGORITHMS.values(), ids=sb3.ALGORITHMS)


def budget(kind, steps):
    """The planner's steps cost more, and it has no long warm-up to get past."""
    return steps // 5 if kind is sb3.Planner else steps


def test_each_agent_has_its_class():
    assert {name: kind.agent_type for name, kind in sb3.ALGORITHMS.items()} == AGENTS
    assert all(getattr(sb3, agent.__name__).agent_type is agent for agent in AGENTS.values())


@every_class
@pytest.mark.usefixtures("short_fits")
def test_it_learns_what_the_agent_learns(kind):
    env_id, steps = tasks_for(kind.agent_type)[0], budget(kind, 600)
    model = kind("MlpPolicy", env_id, seed=0, gamma=0.9).learn(steps)
    agent = kind.agent_type(model.observation_space, model.action_space, seed=0, gamma=0.9)
    env = gym.wrappers.TransformReward(gym.make(env_id), np.float32)  # as a VecEnv gives them
    assert_same_state(model.agent, agent.learn(env, steps))
    assert model.num_timesteps == steps

    theirs, _ = evaluate_policy(model, make_vec_env(env_id, seed=1), 3, True, False, None)
    for each in (agent, agent.greedy_policy()):
        assert evaluate_policy(each, make_vec_env(env_id, seed=1), 3)[0] == theirs
    assert evaluate(model, env_id, episodes=3, seed=1).mean == pytest.approx(theirs)


@every_class
def test_masks_reused_arrays_and_episode_ends(kind):
    corridor = tasks_for(kind.agent_type)[1]
    model = kind("MlpPolicy", DummyVecEnv([partial(corridor, i, True) for i in range(3)]), seed=0)
    seen = watch(model.agent)
    model.learn(59)
    assert len(seen) == model.num_timesteps == 60
    assert_true_corridor_steps(seen, masked=corridor is Corridor)


@pytest.mark.parametrize("name", Q_AGENTS)
def test_a_time_limit_is_not_a_terminal_state(name):
    kind = sb3.ALGORITHMS[name]
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(OneState(), 5), 2)
    model = kind("MlpPolicy", env, gamma=0.9, seed=0).learn(1_500)
    assert model.agent.q_values([0.0]) == pytest.approx([10], abs=0.5)


@every_class
@pytest.mark.usefixtures("short_fits")
def test_a_loaded_model_goes_on_as_the_original(kind, tmp_path):
    env_id, steps = tasks_for(kind.agent_type)[0], budget(kind, 500)
    model = kind("MlpPolicy", env_id, seed=0).learn(100)
    model.save(tmp_path / "model")
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(tmp_path / "model.zip").namelist())
    assert_same_state(load(tmp_path / "model.zip"), model.agent)

    loaded = kind.load(tmp_path / "model")
    with pytest.raises(ValueError, match="call set_env"):
        loaded.learn(1)
    for each in (model, loaded):
        each.set_env(make_vec_env(env_id, 2))
        each.learn(steps, reset_num_timesteps=False)
    assert_same_state(loaded.agent, model.agent)
    assert loaded.num_timesteps == 100 + steps


def test_an_agent_with_no_network_refuses_its_shape():
    with pytest.raises(ValueError, match="Planner has no network"):
        sb3.Planner("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [8]})


def test_a_users_agent_becomes_an_algorithm_by_naming_it(tmp_path):
    class Mine(SLSTDQ, kind="own-agent-under-sb3"):
        def act(self, obs, *, mask=None):
            return 1

    class MyAlgorithm(sb3.Algorithm):
        agent_type = Mine

    model = MyAlgorithm("MlpPolicy", "CartPole-v1", seed=0, gamma=0.9)
    seen = watch(model.agent)
    model.learn(20).save(tmp_path / "model")
    assert [step[1] for step in seen] == [1] * 20
    loaded = MyAlgorithm.load(tmp_path / "model", "CartPole-v1")
    assert (type(loaded.agent), loaded.gamma) == (Mine, 0.9)
    assert_same_state(loaded.agent, model.agent)
    assert loaded.learn(5, reset_num_timesteps=False).num_timesteps == 25
    with pytest.raises(TypeError, match="Algorithm must set agent_type"):
        sb3.Algorithm("MlpPolicy", "CartPole-v1")


def test_saving_to_a_buffer_with_ones_own_features():
    own = models.Linear(lambda obs: np.append(obs, 1.0))
    model, buffer = sb3.QLearning("MlpPolicy", Corridor(), model=own).learn(30), io.BytesIO()
    model.save(buffer)
    assert_same_state(sb3.QLearning.load(buffer, model=own).agent, model.agent)


def test_parameters_can_be_put_back():
    model = sb3.SLSTDQ("MlpPolicy", Corridor(), seed=0).learn(10)
    kept = model.get_parameters()
    model.learn(10).set_parameters(kept)
    assert_same_state(model.agent, sb3.SLSTDQ("MlpPolicy", Corridor(), seed=0).learn(10).agent)


def test_going_on_stays_within_the_episode():
    whole = sb3.SLSTDQ("MlpPolicy", "CartPole-v1", seed=0).learn(50)
    parts = sb3.SLSTDQ("MlpPolicy", "CartPole-v1", seed=0).learn(7)
    assert parts.learn(43, reset_num_timesteps=False).num_timesteps == 50
    assert_same_state(parts.agent, whole.agent)
    assert (parts.learn(5).num_timesteps, parts.agent.steps) == (5, 55)


def test_going_on_after_ctrl_c_starts_a_new_episode():
    class Interrupted(gym.Wrapper):
        def step(self, action):
            result = self.env.step(action)
            if result[0].tolist() == [0, 1, 2]:
                raise KeyboardInterrupt
            return result

    model = sb3.SLSTDQ("MlpPolicy", Interrupted(Corridor()), seed=0)
    seen = watch(model.agent)
    with pytest.raises(KeyboardInterrupt):
        model.learn(10)
    assert model.learn(10, reset_num_timesteps=False).num_timesteps == 11
    assert_true_corridor_steps(seen)


def test_evaluation_checkpoint_and_stop_callbacks(tmp_path):
    evaluating = callbacks.EvalCallback(
        make_vec_env("CartPole-v1", seed=1),
        callbacks.StopTrainingOnRewardThreshold(100),
        eval_freq=250,
        best_model_save_path=tmp_path,
    )
    model = sb3.SLSTDQ("MlpPolicy", make_vec_env("CartPole-v1", 2), seed=0)
    model.learn(20_000, [evaluating, callbacks.CheckpointCallback(100, tmp_path)])
    assert model.num_timesteps < 20_000 and evaluating.best_mean_reward >= 100
    assert_same_state(sb3.SLSTDQ.load(tmp_path / "best_model").agent, model.agent)
    assert sb3.SLSTDQ.load(tmp_path / "rl_model_400_steps.zip").num_timesteps == 400


@pytest.mark.filterwarnings("ignore:rich is experimental")
def test_episode_limit_progress_bar_and_plain_function(capsys):
    model, seen = sb3.SLSTDQ("MlpPolicy", Corridor()), []
    assert model.learn(99, callbacks.StopTrainingOnMaxEpisodes(4)).num_timesteps == 12
    model.learn(99, lambda shown, _: seen.append(shown["rewards"][0]) or len(seen) < 4)
    assert seen == [1, 2, 3, 1]
    model.learn(21, progress_bar=True)
    assert "21/21" in "".join(capsys.readouterr())


def test_logger_monitor_and_tensorboard(tmp_path):
    env = Monitor(Corridor(), str(tmp_path))
    model = sb3.SLSTDQ("MlpPolicy", env, tensorboard_log=str(tmp_path)).learn(30)
    events = EventAccumulator(str(tmp_path / "SLSTDQ_1")).Reload().Scalars("rollout/ep_rew_mean")
    assert [(event.step, event.value) for event in events] == [(12, 6), (24, 6), (30, 6)]
    assert load_results(tmp_path).r.tolist() == model.agent.history.returns == [6] * 10

    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(20, callbacks.LogEveryNTimesteps(10), log_interval=None)
    table = pd.read_csv(tmp_path / "progress.csv")
    assert table["time/total_timesteps"].tolist() == [10, 20]
    assert table["train/steps"].tolist() == [40, 50]


@pytest.mark.parametrize("policy", ["MlpPolicy", "MultiInputPolicy"])
def test_dict_observations(policy):
    def make():
        space = gym.spaces.Dict(state=Corridor.observation_space, odd=gym.spaces.Discrete(2))
        env = Corridor(reuse=True)
        return gym.wrappers.TransformObservation(
            env, lambda obs: {"state": obs, "odd": int(obs[2]) % 2}, space
        )

    model = sb3.SLSTDQ(policy, make(), seed=0).learn(30)
    agent = SLSTDQ(model.observation_space, model.action_space, seed=0).learn(make(), 30)
    assert_same_state(model.agent, agent)
    first = agent.greedy_policy()(make().reset()[0])
    assert model.predict(make_vec_env(make, 2).reset())[0].tolist() == [first, first]


def test_a_small_picture_is_not_transposed():
    space = gym.spaces.Box(0, 255, (4, 5, 1), np.uint8)
    env = gym.wrappers.TransformObservation(OneState(), lambda _: space.sample(), space)
    model = sb3.QLearning("MlpPolicy", env).learn(5)
    assert model.observation_space == space and model.predict(space.sample())[0] == 0


def test_settings_as_sb3_and_yaml_give_them():
    model = sb3.QLearning(
        "MlpPolicy",
        Corridor(),
        policy_kwargs={"net_arch": [5]},
        epsilon="1e-1",
        learning_rate=lambda _: 0.25,
    )
    settings = model.agent.settings
    assert (model.agent.model.hidden, settings.epsilon, settings.learning_rate) == ((5,), 0.1, 0.25)


def test_bad_input_is_named(tmp_path):
    model, path = sb3.SLSTDQ("MlpPolicy", "CartPole-v1"), tmp_path / "model.zip"
    model.save(path)
    DQN("MlpPolicy", "CartPole-v1", buffer_size=1).save(tmp_path / "dqn")
    make = partial(sb3.SLSTDQ, "MlpPolicy")
    for message, call in {
        "policy cannot be 'CnnPolicy'": lambda: sb3.SLSTDQ("CnnPolicy", "CartPole-v1"),
        "no setting 'train_freq'": lambda: make("CartPole-v1", train_freq=4),
        "only net_arch": lambda: make("CartPole-v1", policy_kwargs={"activation_fn": None}),
        "norm_obs=False": lambda: make(VecNormalize(make_vec_env("CartPole-v1"))),
        "agent's observations": lambda: model.set_env(Corridor()),
        "but env's are in": lambda: sb3.SLSTDQ.load(path, "Acrobot-v1"),
        "holds a SLSTDQ, not a KTDQ": lambda: sb3.KTDQ.load(path),
        "gamma=0.99, which cannot change": lambda: sb3.SLSTDQ.load(path, gamma=0.5),
        "not a file saved by slstd": lambda: sb3.SLSTDQ.load(tmp_path / "dqn"),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert model.learn(3).agent.steps == 3


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    monkeypatch.delitem(sys.modules, "slstd_agents.sb3")
    with pytest.raises(ImportError, match="'sb3' extra"):
        importlib.import_module("slstd_agents.sb3")


def test_our_harness_tests_dqn_on_our_pendulum():
    name = "slstd/InvertedPendulum-v0"
    model = DQN("MlpPolicy", name, buffer_size=500, seed=0).learn(400)
    ours = evaluate(model, name, episodes=5, seed=0)
    env = make_vec_env(name, seed=0)
    returns, lengths = evaluate_policy(model, env, 5, return_episode_rewards=True)
    assert (ours.returns.tolist(), ours.lengths.tolist()) == (returns, lengths)
    as_function = lambda obs: int(model.predict(obs, deterministic=True)[0])  # noqa: E731
    np.testing.assert_equal(*(balance(each, tests=3, seed=0) for each in (model, as_function)))


def test_evaluate_takes_a_peer():
    peer = Peer("ppo", "CartPole-v1", seed=0)
    theirs, _ = evaluate_policy(peer, make_vec_env("CartPole-v1", seed=0), 3)
    assert evaluate(peer, "CartPole-v1", episodes=3, seed=0).mean == theirs


class Clock(OneState):
    observation_space = gym.spaces.Box(0, 7, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros(1, np.float32)
        return self.time, {}

    def step(self, action):
        self.time = self.time + 1
        return self.time, 1.0, False, bool(self.time == 7), {}


def test_evaluating_in_the_training_env_joins_no_episodes():
    model = sb3.QLearning("MlpPolicy", make_vec_env(Clock, 2))
    seen, observe = [], model.agent.observe
    model.agent.observe = lambda *step, **mask: (seen.append(step), observe(*step, **mask))
    evaluate_policy(model.learn(20), model.get_env(), 2)
    checks = callbacks.EvalCallback(model.get_env(), eval_freq=10, verbose=0)
    model.learn(80, checks, reset_num_timesteps=False)
    assert [float(step[3][0] - step[0][0]) for step in seen] == [1] * 100
    assert set(model.agent.history.lengths) == {7}


def test_learn_evaluates_in_a_copy_of_wrapped_envs():
    env = VecNormalize(VecFrameStack(make_vec_env(Clock, 2), 2), norm_obs=False)
    agent = SLSTDQ(env.observation_space, env.action_space).learn(env, 60, eval_every=10)
    assert set(agent.history.lengths) == {7}
    assert [each.mean for each in agent.history.evaluations.values()] == [7] * 6


def test_a_deep_copy_learns_on_its_own():
    model = sb3.QLearning("MlpPolicy", "CartPole-v1", seed=0).learn(50)
    twin = copy.deepcopy(model).learn(50, reset_num_timesteps=False)
    assert_same_state(twin.agent, model.learn(50, reset_num_timesteps=False).agent)


def test_with_no_seed_the_env_keeps_its_own(tmp_path):
    def first_observation(model):
        seen = watch(model.agent)
        model.learn(1)
        return seen[0][0].tolist()

    make, expected = partial(make_vec_env, "CartPole-v1", seed=7), gym.make("CartPole-v1")
    model = sb3.FittedQ("MlpPolicy", make())
    model.save(tmp_path / "model")
    for each in (model, sb3.FittedQ.load(tmp_path / "model", make())):
        assert first_observation(each) == expected.reset(seed=7)[0].tolist()


def test_the_policy_predicts_as_the_model_does():
    model = sb3.SLSTDQ("MlpPolicy", "CartPole-v1", seed=0)
    policy, rows = model.policy, np.random.default_rng(0).normal(0, 0.1, (50, 4))
    actions = model.learn(600).predict(rows)[0].tolist()
    assert (
        policy.predict(rows, deterministic=True)[0].tolist() == actions and len(set(actions)) == 2
    )


def test_assigning_a_discount_is_refused():
    model = sb3.QLearning("MlpPolicy", "CartPole-v1", gamma=0.9)
    with pytest.raises(AttributeError, match="gamma cannot change"):
        model.gamma = 0.5
    assert model.gamma == 0.9
