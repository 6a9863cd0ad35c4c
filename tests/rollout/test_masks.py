"""Every way in which an env gives its mask, in every form, reaches every loop."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from samples import Q_AGENTS
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from training_tasks import MODES, WAYS_IN, vectorised, watch

from slstd_agents import SLSTDQ, Transitions, evaluate, load, sb3

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
REMOTE = [*(f"async {mode}" for mode in MODES), "SubprocVecEnv"]


class Switches(gym.Env):
    """Observes the time. In each dimension one value is forbidden, and taking it is an error."""

    def __init__(self, source, form, levels=(2, 2), ends="truncated"):
        self.source, self.form, self.levels, self.ends = source, form, levels, ends
        self.action_space = spaces.MultiDiscrete(levels)
        if form == "binary":
            self.action_space = spaces.MultiBinary(len(levels))
        elif len(levels) == 1:
            self.action_space = spaces.Discrete(levels[0])
        self.time, self.observation_space = 0, spaces.Box(0, 9, (1,))
        if source == "obs":
            sizes = tuple(map(spaces.MultiBinary, levels))
            mask = spaces.Tuple(sizes) if form == "tuple" else spaces.MultiBinary(len(self.mask()))
            self.observation_space = spaces.Dict(action_mask=mask, time=self.observation_space)
        if "method" in source:
            self.action_masks = lambda: self.mask().astype(bool)

    def allows(self, action, time):
        values = enumerate(zip(np.ravel(action), self.levels, strict=True))
        return all(value != (time >> place) % size for place, (value, size) in values)

    def flags(self, time):
        actions = itertools.product(*map(range, self.levels))
        return [int(self.allows(action, time)) for action in actions]

    def mask(self):
        assert not (self.source == "method" and self.ends == "terminated" and self.time == 5)
        parts = tuple(
            (np.arange(size) != (self.time >> place) % size).astype(np.int8)
            for place, size in enumerate(self.levels)
        )
        return {
            "tuple": parts,
            "concatenated": np.concatenate(parts),
            "flat": np.array(self.flags(self.time), np.int8),
            "binary": np.array([part.argmax() for part in parts], np.int8),
        }[self.form]

    def show(self):
        obs = np.array([self.time], np.float32)
        if self.source == "obs":
            obs = {"action_mask": self.mask(), "time": obs}
        return obs, {"action_mask": self.mask()} if "info" in self.source else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.allows(action, self.time), "a masked action was taken"
        self.time += 1
        (obs, info), is_over = self.show(), self.time == 5
        ends = (is_over and self.ends == name for name in ("terminated", "truncated"))
        return obs, float(np.sum(action)), *ends, info


KINDS = [
    ("method", "flat", (3,)),
    ("method", "concatenated", (2, 2)),
    ("method", "concatenated", (2, 3)),
    ("method", "flat", (2, 3)),
    ("method and info", "concatenated", (2, 2)),
    ("info", "flat", (2, 2)),
    ("info", "concatenated", (2, 3)),
    ("info", "tuple", (2, 2)),
    ("info", "tuple", (2, 3)),
    ("info", "binary", (2, 2, 2)),
    ("obs", "flat", (3,)),
    ("obs", "flat", (2, 2)),
    ("obs", "concatenated", (2, 3)),
]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def made_for(env, agent_type=SLSTDQ):
    return agent_type(env.observation_space, env.action_space, seed=0)


def assert_true_masks(env, seen):
    for *_, next_obs, terminated, _, mask in seen:
        time = int((next_obs["time"] if env.source == "obs" else next_obs)[0])
        assert terminated or mask.tolist() == env.flags(time)


@every_kind
@pytest.mark.parametrize("ends", ["terminated", "truncated"])
@pytest.mark.parametrize("way", WAYS_IN)
def test_learning_and_evaluating_keep_to_the_mask(kind, ends, way):
    make = partial(Switches, *kind, ends)
    env, agent = vectorised(way, [make] * 2), made_for(make())
    seen = watch(agent)
    agent.learn(env, 40, eval_every=40)
    assert_true_masks(make(), seen)
    assert sum(step[4] or step[5] for step in seen) == 8
    for policy in (agent, agent.predict, None):
        assert evaluate(policy, env, episodes=4, seed=0).lengths.tolist() == [5] * 4


@pytest.mark.parametrize("agent_type", Q_AGENTS.values(), ids=Q_AGENTS)
def test_every_agent_keeps_to_the_method_of_a_wrapped_env(agent_type):
    env = gym.wrappers.TimeLimit(Switches(*KINDS[1]), 4)
    assert set(made_for(env, agent_type).learn(env, 40).history.lengths) == {4}


@pytest.mark.parametrize("way", REMOTE)
def test_the_method_is_asked_in_other_processes(way):
    make = partial(Switches, *KINDS[1])
    env, agent = vectorised(way, [make] * 2), made_for(make())
    seen = watch(agent)
    agent.learn(env, 40)
    assert evaluate(agent, env, episodes=2).lengths.tolist() == [5, 5]
    env.close()
    assert_true_masks(make(), seen)


@every_kind
def test_a_collected_log_has_a_flag_for_each_action(kind):
    env = Switches(*kind, "terminated")
    log = Transitions.collect(env, steps=20, seed=0)
    live = ~log.terminated
    assert log.next_masks[live].tolist() == [env.flags(time + 1) for time in log.steps[live]]


@pytest.mark.parametrize("form", ["tuple", "concatenated", "flat"])
def test_random_play_takes_every_allowed_action(form):
    env = Switches("info", form, (3, 4))
    log = Transitions.collect(env, episodes=60, seed=0)
    expected = set(itertools.product((1, 2), (1, 2, 3)))
    assert set(map(tuple, log.actions[log.steps == 0].tolist())) == expected


def test_sb3_contribs_form_goes_to_predict_and_is_read_by_ours():
    env = Switches("info", "tuple")
    agent = made_for(env)

    class Maskable:
        def predict(self, obs, action_masks):
            return action_masks.reshape(2, 2).argmax(axis=1), None

    assert evaluate(Maskable(), env, episodes=1).lengths.tolist() == [5]
    masks = [[1, 0, 0, 1], [0, 1, 1, 0]]
    assert agent.predict([[0.0], [0.0]], action_masks=masks)[0].tolist() == [[0, 1], [1, 0]]
    assert agent.predict([0.0], action_masks=([0, 1], [1, 0]))[0].tolist() == [1, 0]


@pytest.mark.parametrize("kind", [*KINDS[-3:], ("obs", "tuple", (2, 2))], ids=str)
def test_an_observed_mask_needs_no_argument(kind):
    env = Switches(*kind)
    agent = made_for(env).learn(env, 50)
    expected, policy = evaluate(agent, env, episodes=1).mean, agent.greedy_policy()
    for function in (lambda obs: policy(obs), lambda obs: agent.predict(obs)[0]):
        assert evaluate(function, env, episodes=1).mean == expected
    if kind[1] != "tuple":  # SB3 takes no nested spaces
        assert evaluate_policy(agent, make_vec_env(lambda: env), 1)[0] == expected


def test_sb3s_evaluation_is_refused_where_it_would_drop_the_mask(tmp_path):
    make = partial(Switches, *KINDS[0])
    model = sb3.SLSTDQ("MlpPolicy", make(), seed=0).learn(20)
    model.greedy_policy().save(tmp_path / "policy")
    for each in (model, model.agent, load(tmp_path / "policy")):
        with pytest.raises(ValueError, match=r"Use slstd_agents\.evaluate"):
            evaluate_policy(each, make_vec_env(make))
    with pytest.raises(ValueError, match="MaskableEvalCallback"):
        model.learn(20, EvalCallback(make_vec_env(make), eval_freq=10))


def test_sb3_contribs_evaluation_gives_our_score():
    maskable = pytest.importorskip("sb3_contrib.common.maskable.callbacks")
    make = partial(Switches, *KINDS[1])
    callback = maskable.MaskableEvalCallback(make_vec_env(make), eval_freq=20, verbose=0)
    model = sb3.SLSTDQ("MlpPolicy", make(), seed=0).learn(20, callback)
    assert callback.last_mean_reward == evaluate(model, make()).mean == 6
