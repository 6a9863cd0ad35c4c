import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv
from training_tasks import MODES, WAYS_IN, Corridor, OneState, assert_same_state, vectorised

from slstd_agents import SLSTDQ, ActorCritic, evaluate


def lean(obs):
    return int(obs[2] > 0)


def test_it_matches_a_plain_loop():
    env, lengths = gym.make("CartPole-v1"), []
    for episode in range(5):
        obs, ended, length = env.reset(seed=None if episode else 3)[0], False, 0
        while not ended:
            obs, _, ended, _, _ = env.step(lean(obs))
            length += 1
        lengths.append(length)
    result = evaluate(lean, "CartPole-v1", episodes=5, seed=np.int64(3))
    assert result.lengths.tolist() == result.returns.tolist() == lengths
    assert (result.mean, result.std) == (np.mean(lengths), np.std(lengths))
    assert f"{np.mean(lengths):.4g} ±" in str(result) and "cut off" not in str(result)


@pytest.mark.parametrize("sampled", [False, True])
def test_random_play_follows_the_seed(sampled):
    env = gym.make("CartPole-v1")
    policy = (lambda _: env.action_space.sample()) if sampled else None
    first, again, other = (evaluate(policy, env, seed=s).returns.tolist() for s in (1, 1, 2))
    assert first == again != other


def test_an_endless_episode_ends_at_a_cap_and_says_so():
    result = evaluate(lambda _: 0, gym.make("CliffWalking-v1"), episodes=1)
    assert (result.returns[0], result.capped[0]) == (-10_000, True)
    assert "1 cut off at the cap of 10,000 steps" in str(result)


def test_the_envs_own_time_limit_is_not_the_cap():
    env = gym.make("CliffWalking-v1", max_episode_steps=10_500)
    result = evaluate(lambda _: 0, env, episodes=1)
    assert (result.lengths[0], result.capped[0]) == (10_500, False)
    assert evaluate(lambda _: 0, env, episodes=2, max_steps=7).capped.tolist() == [True, True]


def test_a_time_limit_counts_wherever_it_was_set():
    def endless():
        return gym.wrappers.TimeLimit(OneState(), 10_100)

    for env in (endless(), gym.vector.SyncVectorEnv([endless]), DummyVecEnv([endless])):
        assert evaluate(lambda _: 0, env, episodes=1).lengths.tolist() == [10_100]
    longer = gym.make_vec("MountainCar-v0", 2, max_episode_steps=300)  # its spec still says 200
    assert evaluate(lambda _: 0, longer, episodes=1).lengths.tolist() == [300]


@pytest.mark.parametrize("way", MODES)
def test_masks_are_read_from_a_list_of_infos(way):
    env = gym.wrappers.vector.DictInfoToList(vectorised(way, [Corridor, partial(Corridor, 2)]))
    agent = SLSTDQ(Corridor.observation_space, Corridor.action_space, seed=0).learn(env, 60)
    assert set(agent.history.lengths) == set(evaluate(agent, env).lengths) == {3, 5}


@pytest.mark.parametrize("way", WAYS_IN)
def test_masks_are_kept_and_short_episodes_are_not_favoured(way):
    env = vectorised(way, [partial(Corridor, index, reuse=True) for index in (0, 9)])
    agent = SLSTDQ(Corridor.observation_space, Corridor.action_space, seed=0)
    result = evaluate(agent, env, episodes=5)
    assert result.lengths.tolist() == ([3] * 5 if way == "env" else [3, 12, 3, 12, 3])
    assert result.returns.tolist() == [n * (n + 1) / 2 for n in result.lengths]


@pytest.mark.parametrize("steps", [50, 700])
def test_an_agent_is_left_as_it_was(steps):
    env = gym.make("CartPole-v1")
    agent = SLSTDQ(env.observation_space, env.action_space, seed=0).learn(env, steps)
    before, policy = copy.copy(agent), agent.greedy_policy()
    results = [evaluate(each, env, episodes=3, seed=0) for each in (agent, policy, agent.predict)]
    assert_same_state(agent, before)
    assert len({tuple(result.returns) for result in results}) == 1


def test_a_recurrent_policy_has_a_memory_for_each_episode():
    calls = []

    class Recurrent:
        def predict(self, obs, state=None, episode_start=None, deterministic=False):
            calls.append((state, bool(episode_start[0]), deterministic))
            return np.array(0), (state or 0) + 1

    evaluate(Recurrent(), OneState(), episodes=2, max_steps=2)
    assert calls == [(None, True, True), (1, False, True)] * 2


def test_bad_input_is_named():
    env = gym.make("MountainCar-v0")
    other = SLSTDQ(env.observation_space, gym.spaces.Discrete(4))
    nan = gym.wrappers.TransformReward(OneState(), lambda _: np.nan)
    for message, call in {
        "episodes must be": lambda: evaluate(None, env, episodes=0),
        "max_steps must be": lambda: evaluate(None, env, max_steps=2.5),
        "policy must be": lambda: evaluate(3, env),
        "is the class SLSTDQ": lambda: evaluate(SLSTDQ, env),
        "env must be": lambda: evaluate(env, lean),
        r"Discrete\(4\), but the env takes Discrete\(3\)": lambda: evaluate(other, env),
        "reward that is not finite": lambda: evaluate(None, nan, max_steps=2),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_continuous_policy_must_keep_within_the_envs_actions():
    env = gym.make("Pendulum-v1", max_episode_steps=3)

    def policy(bound):
        return ActorCritic(env.observation_space, gym.spaces.Box(-bound, bound)).greedy_policy()

    assert evaluate(policy(1.5), env, episodes=1).lengths.tolist() == [3]
    with pytest.raises(ValueError, match="the policy's actions are in Box"):
        evaluate(policy(3), env)
