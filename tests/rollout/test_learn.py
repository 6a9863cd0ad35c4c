import copy
import signal
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import Q_AGENTS
from training_tasks import (
    MODES,
    WAYS_IN,
    Corridor,
    OneState,
    assert_same_state,
    assert_true_corridor_steps,
    tasks_for,
    vectorised,
    watch,
)

from slstd_agents import AGENTS, SLSTDQ, Planner, evaluate, load

every_agent = pytest.mark.parametrize("kind", AGENTS.values(), ids=AGENTS)
every_q_agent = pytest.mark.parametrize("kind", Q_AGENTS.values(), ids=Q_AGENTS)


def made_for(env, kind=SLSTDQ, seed=0, **settings):
    return kind(env.observation_space, env.action_space, seed=seed, **settings)


@every_agent
def test_learn_is_the_plain_loop(kind):
    env = gym.make(tasks_for(kind)[0], max_episode_steps=50)
    plain, returns, lengths = made_for(env, kind), [0], [0]
    steps = 120 if kind is Planner else 600
    obs, _ = env.reset(seed=5)
    for _ in range(steps):
        action = plain.act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        plain.observe(obs, action, reward, next_obs, terminated, truncated)
        returns[-1] += reward
        lengths[-1] += 1
        returns += [0] * (terminated or truncated)
        lengths += [0] * (terminated or truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    agent = made_for(env, kind).learn(env, steps, seed=5)
    assert_same_state(agent, plain)
    assert (agent.history.returns, agent.history.lengths) == (returns[:-1], lengths[:-1])
    assert agent.history.steps == np.cumsum(lengths[:-1]).tolist()


@every_agent
@pytest.mark.usefixtures("short_fits")
def test_every_way_in_teaches_the_same_whether_or_not_arrays_are_reused(kind):
    corridor = tasks_for(kind)[1]
    expected = made_for(corridor, kind).learn(corridor(), 60)
    for way in WAYS_IN:
        env = vectorised(way, [partial(corridor, reuse=True)])
        assert_same_state(made_for(corridor, kind).learn(env, 60), expected)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(WAYS_IN), st.integers(1, 5), st.integers(0, 90), st.booleans())
def test_transitions_never_cross_episodes_or_envs(way, num_envs, steps, reuse):
    env = vectorised(way, [partial(Corridor, index, reuse) for index in range(num_envs)])
    agent = made_for(Corridor)
    seen = watch(agent)
    agent.learn(env, steps)
    assert len({tuple(step[0]) for step in seen}) == len(seen) == agent.steps == steps
    assert_true_corridor_steps(seen)
    lengths = [step[3][2] for step in seen if step[4] or step[5]]
    assert agent.history.lengths == lengths
    assert agent.history.returns == [n * (n + 1) / 2 for n in lengths]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("way", [*(f"async {mode}" for mode in MODES), "SubprocVecEnv"])
def test_envs_in_other_processes(way, reuse):
    env = vectorised(way, [partial(Corridor, index, reuse) for index in range(2)])
    agent = made_for(Corridor)
    seen = watch(agent)
    with pytest.raises(ValueError, match="pass a second one as eval_env"):
        agent.learn(env, 40, eval_every=20)
    agent.learn(env, 40)
    env.close()
    overwrites = reuse and way in ("async SAME_STEP", "SubprocVecEnv")
    assert any(step[5] for step in seen) != overwrites
    # Nothing is learned from what follows a terminal state.
    assert_true_corridor_steps([step for step in seen if not (overwrites and step[4])])
    assert set(agent.history.lengths) == {3, 4}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_losing_every_step_is_an_error_and_no_hang():
    env = vectorised("async SAME_STEP", [lambda: gym.wrappers.TimeLimit(Corridor(reuse=True), 1)])
    with pytest.raises(ValueError, match="return a copy"):
        made_for(Corridor).learn(env, 10)
    env.close()


@every_q_agent
@pytest.mark.parametrize("way", WAYS_IN)
def test_a_time_limit_is_not_a_terminal_state(kind, way):
    env = vectorised(way, [lambda: gym.wrappers.TimeLimit(OneState(), 5)] * 2)
    agent = made_for(OneState, kind, gamma=0.9).learn(env, 1_500)
    assert agent.q_values([0.0]) == pytest.approx([10], abs=0.5)  # 3.6 if it were


@pytest.mark.parametrize("env_id", ["Blackjack-v1", "Taxi-v4", "Pendulum-v1"])
@pytest.mark.parametrize("way", WAYS_IN[1:])
def test_other_spaces_pass_through_vector_envs(env_id, way):
    make = partial(gym.make, env_id, max_episode_steps=9)
    expected = made_for(make())
    agent = copy.copy(expected)
    wanted, seen = watch(expected), watch(agent)
    expected.learn(make(), 30)
    agent.learn(vectorised(way, [make]), 30)
    for step, other in zip(seen, wanted, strict=True):
        np.testing.assert_equal(step[:2] + step[3:5], other[:2] + other[3:5])
        assert step[2] == pytest.approx(other[2])


def test_a_natively_vectorised_env():
    env = gym.make_vec("CartPole-v1", 64, vectorization_mode="vector_entry_point")
    agent = made_for(gym.make("CartPole-v1"))
    seen = watch(agent)
    agent.learn(env, 2_000, eval_every=2_000)
    assert len(agent.history.returns) > 10
    for obs, _, reward, next_obs, *_ in seen:
        assert (reward, next_obs[0]) == pytest.approx((1, obs[0] + 0.02 * obs[1]), abs=1e-6)


@pytest.mark.parametrize("way", WAYS_IN)
def test_the_agents_seed_decides_the_run_and_episodes_do_not_repeat(way):
    def starts(seed):
        agent = made_for(gym.make("CartPole-v1"), seed=seed)
        seen = watch(agent)
        env = vectorised(way, [partial(gym.make, "CartPole-v1")] * 2)
        agent.learn(env, 50).learn(env, 50)
        return [tuple(step[0]) for step in seen]

    assert starts(0) == starts(0)
    assert len({*starts(0), *starts(1)}) == 200


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("same_env", [False, True])
def test_evaluation_does_not_disturb_training(way, same_env):
    def run(**options):
        env = vectorised(way, [partial(gym.make, "CartPole-v1")] * 2)
        if options and same_env:
            options["eval_env"] = env
        return made_for(gym.make("CartPole-v1")).learn(env, 100, **options)

    assert_same_state(run(eval_every=30, eval_episodes=2), run())


def test_a_callback_may_evaluate_on_the_training_env():
    env = Corridor()
    agent = made_for(env).learn(env, 20, callback=lambda agent: evaluate(agent, env, episodes=1))
    assert_same_state(agent, made_for(env).learn(Corridor(), 20))


def test_the_best_policy_is_kept():
    env = gym.make("MountainCar-v0", max_episode_steps=5)
    scores = iter([1, 5, 5, 2])

    class Scripted(gym.Wrapper):
        def step(self, action):
            return self.env.step(action)[0], next(scores), True, False, {}

    eval_env, values = Scripted(gym.make("MountainCar-v0")), {}
    agent = made_for(env).learn(
        env,
        70,
        eval_every=20,
        eval_env=eval_env,
        eval_episodes=1,
        callback=lambda agent: values.update({agent.steps: agent.q_values([0, 0]).tolist()}),
    )
    history = agent.history
    assert {step: e.mean for step, e in history.evaluations.items()} == {20: 1, 40: 5, 60: 5, 70: 2}
    assert history.best_step == 60
    assert history.best_policy.q_values([0, 0]).tolist() == values[60] != values[70]


def test_evaluation_sees_the_envs_wrappers_and_changes():
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: -reward)
    env.unwrapped.theta_threshold_radians = 0.0
    history = made_for(env).learn(env, 10, eval_every=10).history
    assert history.evaluations[10].mean == -1


@pytest.mark.parametrize("no", [False, np.False_])
def test_a_callback_can_stop_the_run(no):
    agent = made_for(Corridor)
    agent.learn(Corridor(), 100, callback=lambda agent: no if agent.steps == 7 else None)
    assert agent.steps == 7


def test_the_progress_bar_shows_the_latest_return(capsys):
    made_for(Corridor).learn(Corridor(), 30, progress=True, eval_every=30)
    printed = capsys.readouterr()
    assert "30/30" in printed.err and "return 6, greedy 6" in printed.err and not printed.out


@every_q_agent
def test_ctrl_c_within_an_update_leaves_a_whole_agent(kind, tmp_path):
    handler, agent = signal.getsignal(signal.SIGINT), made_for(Corridor, kind)
    learn = agent.learner.learn

    def interrupted(batch):
        learn(batch)
        if agent.steps == 20:
            signal.raise_signal(signal.SIGINT)

    agent.learner.learn = interrupted
    with pytest.raises(KeyboardInterrupt):
        agent.learn(Corridor(), 100)
    assert signal.getsignal(signal.SIGINT) is handler
    agent.save(tmp_path / "agent")
    assert_same_state(load(tmp_path / "agent"), made_for(Corridor, kind).learn(Corridor(), 21))
    assert agent.history.steps[-1] == 21


def test_ctrl_c_does_not_wait_for_the_env():
    env = gym.wrappers.TransformReward(OneState(), lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        made_for(env).learn(env, 10)


def test_learning_in_a_thread():
    agent = made_for(Corridor)
    thread = threading.Thread(target=agent.learn, args=(Corridor(), 10))
    thread.start()
    thread.join()
    assert agent.steps == 10


def test_vec_normalize_gives_raw_rewards_and_moving_observations_are_refused():
    from stable_baselines3.common.vec_env import VecNormalize

    agent = made_for(Corridor)
    with pytest.raises(ValueError, match="norm_obs=False"):
        agent.learn(VecNormalize(vectorised("VecEnv", [Corridor])), 30)
    env = VecNormalize(vectorised("VecEnv", [Corridor]), norm_obs=False)
    assert_same_state(agent.learn(env, 30), made_for(Corridor).learn(Corridor(), 30))
    assert evaluate(agent, env, episodes=2).returns.tolist() == [6, 6]


def test_bad_input_is_refused_before_any_step():
    env, batched = gym.make("CartPole-v1"), gym.make_vec("CartPole-v1", 2)
    agent, locked = made_for(env), gym.make("CartPole-v1")
    locked.unwrapped.device = threading.Lock()
    three_actions = SLSTDQ(env.observation_space, gym.spaces.Discrete(3))
    for message, call in {
        "observations are in Box.*but env's": lambda: agent.learn("Acrobot-v1", 9),
        r"Discrete\(3\), but env's are in Discrete\(2\)": lambda: three_actions.learn(env, 9),
        "single_observation_space": lambda: made_for(batched).learn(batched, 9),
        "but eval_env's": lambda: agent.learn(env, 9, eval_every=3, eval_env=Corridor()),
        "eval_env needs eval_every": lambda: agent.learn(env, 9, eval_env=env),
        "cannot be copied": lambda: agent.learn(locked, 9, eval_every=3),
        "steps must be": lambda: agent.learn(env, -1),
        "env must be": lambda: agent.learn(9, 9),
        "callback must be a function": lambda: agent.learn(env, 9, callback=[print]),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message.replace(".*", "(?s:.*)")):
            call()
    assert agent.steps == 0
