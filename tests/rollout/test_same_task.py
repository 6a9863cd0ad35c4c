"""Training, testing and an export all meet the task that the user made."""

import runpy
import threading
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from training_tasks import (
    WAYS_IN,
    Corridor,
    OneState,
    assert_true_corridor_steps,
    vectorised,
    watch,
)

from slstd_agents import SLSTDQ, Transitions, evaluate, load, sb3
from slstd_agents.rollout.evaluation import evaluation_seed

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
REMOTE = ["async NEXT_STEP", "SubprocVecEnv"]


def made_for(env):
    return SLSTDQ(env.observation_space, env.action_space, seed=0)


class Rig(OneState, EzPickle):
    def __init__(self):
        EzPickle.__init__(self)
        self.pay, self.device = 1.0, SimpleNamespace(handle=threading.Lock(), gains=[1.0])

    def step(self, action):
        return self.reset()[0], self.pay * self.device.gains[0], True, False, {}


@pytest.mark.parametrize("way", WAYS_IN)
def test_tests_see_changes_to_an_env_that_copying_builds_anew(way):
    def changed():
        rig = Rig()
        rig.pay, rig.device.gains[0] = 2.0, 3.0
        return TimeLimit(rig, 5)

    history = made_for(Rig).learn(vectorised(way, [changed]), 4, eval_every=4).history
    assert history.evaluations[4].mean == 6


@pytest.mark.filterwarnings("ignore:builtin type")
@pytest.mark.parametrize("env_id", ["LunarLander-v3", "BipedalWalker-v3"])
def test_tests_see_a_changed_gravity(env_id):
    pytest.importorskip("Box2D")
    make = partial(gym.make, env_id, max_episode_steps=60)

    def changed():
        env = make()
        env.unwrapped.gravity, env.unwrapped.world.gravity = -2.0, (0, -2.0)  # each reads one
        return env

    env, within = changed(), []
    test = partial(evaluate, episodes=2, seed=evaluation_seed(0))
    agent = made_for(env).learn(
        env, 3, eval_every=3, eval_episodes=2, callback=lambda a: within.append(test(a, env).mean)
    )
    expected = test(agent, changed()).mean
    assert agent.history.evaluations[3].mean == within[-1] == expected != test(agent, make()).mean


@pytest.mark.parametrize("is_global", [False, True])
def test_a_function_that_reads_the_env_reads_the_copy_in_tests(is_global):
    inner = Corridor()
    pay = (
        eval("lambda _: inner.state[2]", {"inner": inner})
        if is_global
        else lambda _: inner.state[2]
    )
    env = gym.wrappers.TransformReward(inner, pay)
    assert made_for(env).learn(env, 1, eval_every=1).history.evaluations[1].mean == 1 + 2 + 3


def test_a_replaced_method_that_calls_the_original_calls_the_copy_s():
    env = Corridor()
    step = env.step
    env.step = lambda action: step(action)
    agent = made_for(env).learn(env, 1, eval_every=1, eval_episodes=1)
    assert agent.history.evaluations[1].lengths.tolist() == [3]
    assert env.state[2] == 1  # the test left the training episode where it was


def normalized(moving=True):
    env = NormalizeObservation(gym.make("CartPole-v1"))
    if not moving:
        evaluate(None, env, episodes=3, seed=0)
    env.update_running_mean = moving
    return NormalizeReward(env)  # which has an `update_running_mean` of its own


@pytest.mark.parametrize("way", [*WAYS_IN, *REMOTE])
def test_moving_statistics_are_refused_and_frozen_ones_are_not(way):
    agent = made_for(normalized())
    moving, frozen = (vectorised(way, [partial(normalized, each)]) for each in (True, False))
    with pytest.raises(ValueError, match="update_running_mean"):
        agent.learn(moving, 10)
    assert agent.steps == 0
    assert agent.learn(frozen, 10).steps == 10
    with pytest.raises(ValueError, match="as it did before"):
        agent.learn("CartPole-v1", 10)
    moving.close(), frozen.close()


def test_a_vector_envs_own_moving_statistics_are_refused():
    env = gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", 2))
    with pytest.raises(ValueError, match="moving statistics"):
        made_for(normalized()).learn(env, 10)


def frozen_vec_env(env_id="CartPole-v1", **options):
    env = VecNormalize(make_vec_env(env_id, 2), **options)
    evaluate(None, env, episodes=4, seed=0)
    env.training = False
    return env


def test_statistics_that_start_to_move_later_are_refused():
    env = frozen_vec_env()
    model = sb3.SLSTDQ("MlpPolicy", env).learn(10)
    with pytest.raises(ValueError, match="moving statistics"):
        model.learn(10, lambda *_: setattr(env, "training", True) or True)
    assert model.agent.steps == 12
    env.reset()
    env.training = False
    with pytest.raises(ValueError, match="as it did before"):
        model.learn(10)


def exported_values(agent, folder):
    agent.save(folder / "agent")
    load(folder / "agent").greedy_policy().export(folder / "pilot.py")
    return runpy.run_path(str(folder / "pilot.py"))["q_values"]


def in_a_dict():
    env = gym.make("CartPole-v1")
    space = gym.spaces.Dict(side=gym.spaces.Discrete(2), state=env.observation_space)
    return gym.wrappers.TransformObservation(
        env, lambda obs: {"side": int(obs[2] > 0), "state": obs}, space
    )


@pytest.mark.parametrize("kind", ["gymnasium", "sb3", "sb3 dict"])
def test_an_export_takes_raw_readings(kind, tmp_path):
    raw = in_a_dict() if kind == "sb3 dict" else gym.make("CartPole-v1")
    if kind == "gymnasium":
        env = normalized(moving=False)
        normalize = env.env.observation
    else:
        keys = ["state"] if kind == "sb3 dict" else None
        env = frozen_vec_env(in_a_dict if keys else "CartPole-v1", clip_obs=1.0, norm_obs_keys=keys)
        normalize = env.normalize_obs
    agent = made_for(env).learn(env, 400)
    q_values = exported_values(agent, tmp_path)
    obs, _ = raw.reset(seed=0)
    for _ in range(8):
        assert q_values(obs) == pytest.approx(agent.q_values(normalize(obs)), rel=1e-4)
        obs = raw.step(0)[0]


def test_an_export_is_refused_if_more_was_done_to_the_readings(tmp_path):
    env = normalized(moving=False)
    env = gym.wrappers.TransformObservation(env, np.tanh, env.observation_space)
    with pytest.raises(ValueError, match="cannot export this policy for raw readings"):
        exported_values(made_for(env).learn(env, 10), tmp_path)


class OneInfo(gym.Wrapper):
    """Returns the same dict every time."""

    def __init__(self, env, clears=False):
        super().__init__(env)
        self.info, self.clears = {}, clears

    def refill(self, *result):
        if self.clears:
            self.info.clear()
        self.info.update(result[-1])
        return *result[:-1], self.info

    def reset(self, **options):
        return self.refill(*self.env.reset(**options))

    def step(self, action):
        return self.refill(*self.env.step(action))


@pytest.mark.parametrize("clears", [False, True])
@pytest.mark.parametrize("way", [*WAYS_IN, "async SAME_STEP", "SubprocVecEnv"])
def test_a_reused_info_gives_no_false_transition(way, clears):
    env, agent = vectorised(way, [lambda: OneInfo(Corridor(), clears)]), made_for(Corridor)
    seen = watch(agent)
    agent.learn(env, 40)
    env.close()
    # Nothing is learned from the mask of a terminal state.
    assert_true_corridor_steps([step for step in seen if way in WAYS_IN or not step[4]])


def test_a_reused_info_does_not_hide_a_test_in_the_training_env():
    env = make_vec_env(lambda: OneInfo(TimeLimit(gym.make("MountainCar-v0"), 7)))
    model = sb3.SLSTDQ("MlpPolicy", env, seed=0)
    seen = watch(model.agent)
    evaluate_policy(model.learn(3), env, 1)
    model.learn(10, reset_num_timesteps=False)
    for obs, _, _, next_obs, *_ in seen:
        assert next_obs[0] == pytest.approx(obs[0] + next_obs[1], abs=1e-6)


@pytest.mark.parametrize("way", REMOTE)
def test_a_wrapper_in_another_process_may_hold_a_lambda(way):
    def make():
        env = gym.make("MountainCar-v0", max_episode_steps=10_010)
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    env = vectorised(way, [make])
    result = evaluate(lambda _: 1, env, episodes=1)
    env.close()
    assert (result.mean, result.capped[0]) == (-20_020, False)


class OldStep(OneState):
    def step(self, action):
        return np.zeros(1), 0.0, False, {}


class OldReset(OldStep):
    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32)


class NoSeed(OldStep):
    def reset(self):
        return np.zeros(1)


@pytest.mark.parametrize(
    "env",
    [OldStep(), TimeLimit(OldStep(), 5), OldReset(), NoSeed(), SimpleNamespace(step=print)],
    ids=lambda env: type(env).__name__,
)
def test_the_old_gym_api_is_named_with_its_wrapper(env):
    collect = partial(Transitions.collect, steps=3)
    for run in (partial(made_for(OneState).learn, steps=3), partial(evaluate, None), collect):
        if run is not collect or isinstance(env, gym.Env):
            with pytest.raises(TypeError, match=r"old Gym API.*GymV21CompatibilityV0"):
                run(env)


@pytest.mark.parametrize("make", [OldStep, OldReset, NoSeed])
def test_the_old_gym_api_is_named_within_a_vector_env(make):
    for way in WAYS_IN:
        with pytest.raises(TypeError, match="old Gym API"):
            evaluate(None, vectorised(way, [make]))
    with pytest.raises(TypeError, match="old Gym API"):
        sb3.SLSTDQ("MlpPolicy", make()).learn(3)
