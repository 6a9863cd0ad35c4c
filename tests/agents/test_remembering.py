"""`memory=` on an agent: its episodes, its policy, its files and its exports."""

import copy
import pickle
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
from exports import assert_has_no_doubles, load_python, run_header
from gymnasium import spaces
from samples import MIXED, as_log, random_steps, state, taught
from valve import READINGS, VALVE, Valve, valve_log

from slstd_agents import (
    AGENTS,
    ActorPolicy,
    Agent,
    FittedQ,
    Planner,
    RememberingPolicy,
    Transitions,
    evaluate,
    load,
    models,
    setting,
)
from slstd_agents.harness.picture import draw_values
from slstd_agents.harness.training import train
from slstd_agents.prediction import QFunction
from slstd_agents.settings import Settings
from slstd_agents.testing import check_agent

# Runs one episode from `START`, and writes (far readings, what `act` returns, action) at each step.
DRIVER = """
#include <stdio.h>
#include "pilot.h"
int main(void) {
    REAL obs[PILOT_OBSERVATION_SIZE];
    ACTION action[PILOT_ACTION_SIZE] = {FIRST};
    pilot_state state;
    if (pilot_reset(&state, START) < 0) return 1;
    while (fread(obs, sizeof obs, 1, stdin)) {
        double out[2 + PILOT_ACTION_SIZE] = {pilot_far_readings(obs)};
        out[1] = pilot_act(&state, obs, NULL, action);
        for (int i = 0; i < PILOT_ACTION_SIZE; i++) out[2 + i] = action[i];
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""


class Recorder(Agent, kind="recorder"):
    """Keeps what it is shown, and acts at random."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.acted, self.seen, self.rng = [], [], np.random.default_rng(0)

    def act(self, obs, *, mask=None):
        self.acted.append(obs)
        return self.rng.uniform(0, 100, 1)

    def observe(self, obs, action, reward, next_obs, terminated, truncated=False, **_):
        self.seen.append((obs, action, reward, next_obs, terminated, truncated))

    def fit(self, transitions):
        return self

    def greedy_policy(self):
        return lambda obs: np.clip(obs[-2:-1] + obs[0] - obs[1], 0, 100)


@cache
def fitted():
    return FittedQ(READINGS, VALVE, seed=0, memory=3).fit(valve_log(300))


def blind_cartpole():
    env = gym.make("CartPole-v1")
    return gym.wrappers.TransformObservation(env, lambda obs: np.float64(obs[::2]), READINGS)


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_takes_a_memory_and_goes_on_from_a_file(name, tmp_path):
    plain = AGENTS[name](READINGS, VALVE, memory=None)
    assert (type(plain), plain.settings.memory) == (AGENTS[name], None)
    agent = AGENTS[name](READINGS, VALVE, seed=0, memory=2).learn(Valve(), 10)
    assert (agent.kind, agent.settings.memory, agent.diagnostics["memory"]) == (name, 2, 2)
    agent.save(tmp_path / "agent")
    twins = load(tmp_path / "agent"), pickle.loads(pickle.dumps(agent))
    assert [state(twin) for twin in twins] == [state(agent)] * 2


@pytest.mark.parametrize("memory", [-1, 1.5, True, "all", 10**6])
def test_a_bad_memory_is_refused(memory):
    with pytest.raises((TypeError, ValueError), match="memory"):
        FittedQ(READINGS, VALVE, memory=memory)


def test_a_setting_cannot_be_assigned():
    with pytest.raises(AttributeError, match="cannot change"):
        FittedQ(READINGS, VALVE, memory=1).capacity = 100


def test_a_log_with_no_sequences_is_refused():
    with pytest.raises(ValueError, match="no history"):
        FittedQ(READINGS, VALVE, memory=1).fit(valve_log(300)[::2])


def test_a_users_own_setting_of_that_name_is_left_alone():
    class OwnSettings(Settings):
        memory: int = setting(5, "rows kept")

    class Own(Recorder):
        settings_type = OwnSettings

    assert type(agent := Own(READINGS, VALVE, memory=7)) is Own
    assert agent.settings.memory == 7


def test_it_keeps_the_contract():
    check_agent(partial(FittedQ, memory=1), spaces.Discrete(3), steps=150)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_each_env_has_its_own_history(mode):
    makers = [partial(Valve, length=length) for length in (7, 11)]
    agent = Recorder(READINGS, VALVE, memory=2)
    agent.learn(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), 60)
    acted, under_way = {obs.tobytes() for obs in agent.acted}, set()
    for obs, _, _, next_obs, _, truncated in agent.seen:
        assert obs.tobytes() in acted
        assert (obs.tobytes() in under_way) == obs[2:6].any()
        under_way |= set() if truncated else {next_obs.tobytes()}
    assert sum(not step[0][2:6].any() for step in agent.seen) <= len(agent.history.returns) + 2


def test_a_plain_loop_is_followed_as_learn_is_and_through_a_file(tmp_path):
    env, agent = Valve(), Recorder(READINGS, VALVE, memory=2)
    obs = env.reset(seed=1)[0]
    for step in range(40):
        next_obs, reward, *ends, _ = env.step(action := agent.act(obs))
        agent.observe(obs, action, reward, next_obs, *ends)
        obs = env.reset()[0] if any(ends) else next_obs
        if step == 20:
            agent.save(tmp_path / "agent")
            agent = load(tmp_path / "agent")
    trained = Recorder(READINGS, VALVE, memory=2).learn(Valve(), 40, seed=1)
    assert np.array_equal(agent.acted, trained.acted)


def test_auto_becomes_the_agent_that_always_had_that_memory():
    env = blind_cartpole()
    log = Transitions.collect(env, steps=520, seed=0)
    auto, fixed = (FittedQ(READINGS, env.action_space, seed=0, memory=m) for m in ("auto", 1))
    fields = log.observations, log.actions, log.rewards, log.next_observations, log.terminated
    for count, step in enumerate(zip(*fields, strict=True)):
        auto.observe(*step)
        fixed.observe(*step)
        auto = copy.copy(auto) if count == 400 else auto
    assert auto.diagnostics["memory"] == 1
    assert np.array_equal(auto.q_values(step[3]), fixed.q_values(step[3]))


def test_auto_changes_nothing_on_a_markov_task():
    env = gym.make("CartPole-v1")
    plain, auto = (
        FittedQ(env.observation_space, env.action_space, seed=0, memory=memory).learn(env, 600)
        for memory in (None, "auto")
    )
    assert state(auto.greedy_policy()) == state(plain.greedy_policy())


def test_the_start_is_bumpless():
    agent, obs = fitted(), np.array([50.0, 44.0])
    policy, (reach,) = agent.greedy_policy(), agent.memory.moves
    assert policy(obs) == pytest.approx(
        agent.memory.resting_actions(obs[None])[0], abs=1.01 * reach
    )
    policy.reset([5.0])
    assert policy(obs) == pytest.approx(5, abs=1.01 * reach)
    agent = copy.copy(agent)
    agent.reset([5.0])
    assert agent.act(obs) == pytest.approx(5, abs=1.01 * reach)


def test_values_are_in_the_envs_terms():
    agent, seen = fitted(), valve_log(300).observations[:3]
    assert np.array_equal(agent.q_values(seen), agent.inner.q_values(agent.memory.start(seen)))
    planner = Planner(READINGS, VALVE, seed=0, memory=3).learn(Valve(), 50)
    assert planner.value(seen, planner.predict(seen)[0]) == pytest.approx(planner.value(seen))
    assert planner.forecast(seen[0], [50.0]).next_obs.shape == (2,)
    assert planner.model_errors(valve_log(300)).changes.shape == (2,)


def test_predict_keeps_its_history_in_state():
    agent, seen = fitted(), valve_log(300).observations[:12]
    steady, restarted, held = agent.greedy_policy(), agent.greedy_policy(), None
    for step, obs in enumerate(seen):
        if step == 6:
            restarted.reset()
        actions, held = agent.predict(np.array([obs, obs]), held, [False, step == 6])
        assert np.allclose(actions, [steady(obs), restarted(obs)])


def test_a_policy_goes_on_from_a_file_or_a_copy(tmp_path):
    policy, seen = fitted().greedy_policy(), valve_log(300).observations[:9]
    list(map(policy, seen[:4]))
    policy.save(tmp_path / "policy")
    twins = load(tmp_path / "policy"), pickle.loads(pickle.dumps(policy)), copy.copy(policy)
    expected = list(map(policy, seen[4:]))
    assert all(np.array_equal(list(map(twin, seen[4:])), expected) for twin in twins)


class Integrator:
    def reset(self):
        self.valve = 50.0

    def __call__(self, obs):
        self.valve += 0.1 * (obs[0] - obs[1])
        return np.clip([self.valve], 0, 100)


@pytest.mark.parametrize("make", [Integrator, Recorder(READINGS, VALVE, memory=2).greedy_policy])
def test_each_episode_of_a_rollout_starts_afresh(make):
    policy = make()
    alone = [evaluate(policy, Valve(), episodes=1, seed=seed).mean for seed in (0, 1)]
    together = evaluate(policy, gym.vector.SyncVectorEnv([Valve] * 2), episodes=2, seed=0)
    assert together.returns.tolist() == alone
    log = Transitions.collect(Valve(), policy, episodes=2, seed=0)
    policy.reset()
    assert np.array_equal(list(map(policy, log.observations[30:])), log.actions[30:])


def test_a_caller_with_no_episodes_refuses_a_memory():
    agent = FittedQ(spaces.Discrete(2), spaces.Discrete(2), memory=1)
    estimator = QFunction(agent.observation_space, agent.action_space)
    with pytest.raises(ValueError, match="has a memory"):
        estimator.fit(as_log(random_steps(agent, 5)), policy=agent)


@pytest.mark.parametrize("case", ["actor", "law", "grid", "discrete"])
def test_exports_take_the_policys_actions_over_an_episode(case, tmp_path):
    if case == "discrete":
        agent = taught(FittedQ(MIXED, spaces.MultiDiscrete([2, 2]), seed=0, memory=2), 300)
        seen, position = [step[0] for step in random_steps(agent, 40)], [1, 0]
    else:
        agent = copy.deepcopy(fitted())
        if case == "grid":
            agent.inner.planner = None
        seen, position = list(valve_log(300).observations[:40]), [31.0]
    policy = agent.greedy_policy()
    if case == "actor":
        memory = policy.memory
        model = models.Linear(models.Raw())
        actor = ActorPolicy(memory.observation_space, memory.action_space, model=model)
        actor._theta[:] = np.random.default_rng(0).normal(0, 0.005, actor.function.size)
        policy = RememberingPolicy(memory, actor)
    rows, python = policy.observation_codec.read(seen, "obs")[0], load_python(policy, tmp_path)
    for start, precision in ((None, "double"), (position, "single")):
        policy.reset(start)
        expected, held = list(map(policy, seen)), python["reset"](start)
        assert np.allclose([python["act"](held, obs) for obs in seen], expected, atol=1e-3)
        driver = DRIVER.replace("FIRST", str(position)[1:-1])
        driver = driver.replace("START", "NULL" if start is None else "action")
        written = run_header(policy, tmp_path, rows, precision, driver)
        assert np.allclose(written[:, 2:], expected, atol=1e-2)
        if case != "actor":
            assert written[:, 0].tolist() == list(map(python["far_readings"], seen))
    assert_has_no_doubles(tmp_path / "pilot.h")
    if case in ("grid", "discrete"):
        assert np.allclose(python["q_values"](python["reset"](), seen[0]), agent.q_values(seen)[0])


def test_a_run_resumes_and_is_drawn(tmp_path):
    options = {"out": tmp_path, "eval_episodes": 0, "progress": False}
    train("FrozenLake-v1", steps=20, settings={"memory": 1}, **options)
    with pytest.raises(ValueError, match="memory 1, not 2"):
        train("FrozenLake-v1", steps=40, settings={"memory": 2}, resume=True, **options)
    run = train("FrozenLake-v1", steps=40, settings={"gamma": 0.99}, resume=True, **options)
    assert (run.agent.steps, run.agent.memory.steps) == (40, 1)
    assert len(draw_values(run.agent).axes) == 2
