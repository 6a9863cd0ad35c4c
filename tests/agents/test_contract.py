"""`check_agent` passes every agent of ours and a user's sound one, and fails broken ones."""

import itertools
import math
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from samples import MIXED, Q_AGENTS

from slstd_agents import AGENTS, ActorCritic, Planner
from slstd_agents.testing import check_agent
from slstd_agents.testing.checks import CHECKS


@pytest.mark.parametrize("name", Q_AGENTS)
def test_our_agents_keep_the_contract(name):
    assert len(check_agent(AGENTS[name])) == 3 * len(CHECKS)


def test_the_actor_critic_keeps_the_contract():
    assert len(check_agent(ActorCritic)) == 2 * (len(CHECKS) - 1)  # it has no q_std


@pytest.mark.usefixtures("short_fits")
def test_the_planner_keeps_the_contract():
    """Its fits are costly, so it gets one pair of spaces, and steps enough for one fit."""
    pair = MIXED, spaces.Box(-2, 1, (2,))
    assert len(check_agent(partial(Planner, warmup=120), *pair, steps=150)) == len(CHECKS) - 1


class Greedy:
    def __init__(self, table, first_state, first_action):
        self.table, self.first_state, self.first_action = table, first_state, first_action

    def __call__(self, obs):
        return int(self.table[obs - self.first_state].argmax() + self.first_action)


class Tabular:
    """Q-learning as a user might write it, with nothing of ours."""

    def __init__(self, observation_space, action_space, *, seed):
        self.states, self.moves = observation_space, action_space
        self.table = np.zeros((observation_space.n, action_space.n))
        self.visits = np.zeros_like(self.table)
        self.rng = np.random.default_rng(seed)

    def index(self, value, space):
        if not space.contains(value):
            raise ValueError(f"{value} is not in {space}")
        return value - space.start

    def act(self, obs, *, mask=None):
        values = self.table[self.index(obs, self.states)]
        allowed = np.arange(len(values)) if mask is None else np.flatnonzero(mask)
        best = allowed[values[allowed] == values[allowed].max()]
        return int(self.rng.choice(allowed if self.rng.random() < 0.1 else best) + self.moves.start)

    def observe(self, obs, action, reward, next_obs, terminated, truncated=False, next_mask=None):
        place = self.index(obs, self.states), self.index(action, self.moves)
        ahead = self.table[self.index(next_obs, self.states)]
        if not math.isfinite(reward):
            raise ValueError("reward must be finite")
        ahead = ahead if next_mask is None else ahead[next_mask == 1]
        self.table[place] += 0.1 * (
            reward + 0.9 * (not terminated) * ahead.max() - self.table[place]
        )
        self.visits[place] += 1

    def greedy_policy(self):
        return Greedy(self.table.copy(), self.states.start, self.moves.start)

    def q_values(self, obs):
        return self.table[obs - self.states.start].copy()

    def q_std(self, obs):
        return (1 + self.visits[obs - self.states.start]) ** -0.5

    def save(self, path):
        Path(path).write_bytes(pickle.dumps(vars(self)))

    @classmethod
    def load(cls, path):
        agent = cls.__new__(cls)
        vars(agent).update(pickle.loads(Path(path).read_bytes()))
        return agent


def test_a_users_own_agent_passes_on_the_spaces_that_it_takes():
    passed = check_agent(Tabular)
    assert len(passed) == len(CHECKS) - 3  # it has no predict, fit or learn
    assert all("Discrete(5, start=-1)" in title for title in passed)
    on_others = check_agent(Tabular, spaces.Discrete(3), spaces.Discrete(2))
    assert on_others == [f"{title.split()[0]} on Discrete(3), Discrete(2)" for title in passed]


def test_a_factory_that_makes_nothing_fails():
    with pytest.raises(AssertionError, match=r"made no agent.*seed"):
        check_agent(lambda observation_space, action_space: None)
    with pytest.raises(AssertionError, match="has no attribute 'observe'"):
        check_agent(lambda *spaces, seed: object())


act, observe, seeds = Tabular.act, Tabular.observe, itertools.count()


def draws_before_refusing(self, obs, *, mask=None):
    self.rng.random()
    return act(self, obs, mask=mask)


def loses_its_generator(self, path):
    Path(path).write_bytes(pickle.dumps(vars(self) | {"rng": np.random.default_rng(0)}))


BROKEN = [
    ("actions_in_space", "act", lambda *a, **k: np.int64(act(*a, **k))),
    ("actions_in_space", "act", lambda *a, **k: act(*a, **k) + 1),
    ("ties_broken_at_random", "act", lambda self, obs, mask=None: self.greedy_policy()(obs)),
    ("masks_in_acting", "act", lambda self, obs, mask=None: act(self, obs)),
    ("masks_in_learning", "observe", lambda *a, next_mask=None: observe(*a)),
    ("learning", "observe", lambda *a, **k: None),
    ("learning", "q_values", lambda self, obs: self.table[obs + 1] / 5),
    ("time_limits", "observe", lambda *a, **k: observe(*a[:5], any(a[5:]), **k)),
    ("time_limits", "observe", lambda *a, **k: observe(*a[:5], False, **k)),
    ("frozen_policy", "greedy_policy", lambda self: Greedy(self.table, -1, -1)),
    ("frozen_policy", "greedy_policy", lambda s: lambda o: Greedy(s.table, -1, -1)(o)),
    ("batches_of_values", "q_values", lambda self, obs: self.table[np.max(obs) + 1].copy()),
    ("repeatable", "__init__", lambda *a, seed: Tabular.__init__(*a, seed=next(seeds))),
    ("repeatable", "q_values", lambda self, obs: self.table[obs + 1]),
    ("bad_input", "observe", lambda *a, **k: observe(*a[:3], np.nan_to_num(a[3]), *a[4:], **k)),
    ("bad_input", "act", draws_before_refusing),
    ("uncertainty", "q_std", lambda self, obs: np.ones(3)),
    ("predicting", "predict", lambda self, obs, **k: (np.zeros_like(obs), None)),
    ("fitting", "fit", lambda self, transitions: self),
    ("training", "learn", lambda self, env, steps: self),
    ("saving", "save", loses_its_generator),
    ("saving", "save", lambda self, path: Tabular.save(self, f"{path}.zip")),
]


@pytest.mark.parametrize(("check", "member", "broken"), BROKEN)
def test_a_broken_agent_fails_the_check_for_its_fault(check, member, broken):
    with pytest.raises(AssertionError, match=f"\n{check} on "):
        check_agent(type("Broken", (Tabular,), {member: broken}))


class KeepsArrays(Tabular):
    """Learns one step late, from an array that the env may have changed since."""

    waiting = None

    def observe(self, *step, **options):
        if self.waiting:
            observe(self, *self.waiting)
        self.waiting = step

    def index(self, value, space):
        return int(np.ravel(value)[0] > 0) if space is self.states else super().index(value, space)

    def q_values(self, obs):
        return self.table[self.index(obs, self.states)].copy()


def test_an_agent_that_keeps_the_envs_array_fails():
    with pytest.raises(AssertionError, match="kept an array without copying"):
        check_agent(
            lambda _, actions, seed: KeepsArrays(spaces.Discrete(2), actions, seed=seed),
            spaces.Box(-1, 1, (1,)),
        )


class Aimed:
    def __init__(self, actions):
        self.actions = actions

    def __call__(self, obs):
        return self.actions[obs].copy()


class Parabolic:
    """A user's agent for one continuous action: in each state, the value is a parabola in it."""

    def __init__(self, observation_space, action_space, *, seed):
        self.states, self.moves = observation_space, action_space
        self.weights = np.zeros((observation_space.n, 3))
        self.grams = np.tile(0.1 * np.eye(3), (observation_space.n, 1, 1))
        self.rng = np.random.default_rng(seed)

    def best(self, obs):
        _, slope, curve = self.weights[obs]
        return np.clip([-slope / min(2 * curve, -1e-9)], -1, 1).astype(np.float32)

    def act(self, obs, *, mask=None):
        if mask is not None or obs not in self.states:
            raise ValueError("bad input")
        return np.clip(self.best(obs) + self.rng.normal(0, 0.3), -1, 1).astype(np.float32)

    def observe(self, obs, action, reward, next_obs, terminated, truncated=False, next_mask=None):
        is_inside = obs in self.states and next_obs in self.states and abs(action) <= 1
        if next_mask is not None or not (is_inside and math.isfinite(reward)):
            raise ValueError("bad input")
        error = reward + 0.9 * (not terminated) * self.value(next_obs) - self.value(obs, action)
        powers = action ** np.arange(3)
        self.grams[obs] += np.outer(powers, powers)
        self.weights[obs] += error * np.linalg.solve(self.grams[obs], powers)

    def value(self, obs, action=None):
        if np.ndim(obs):
            actions = itertools.repeat(None) if action is None else action
            return np.array(list(map(self.value, obs, actions, strict=False)))
        return self.weights[obs] @ (self.best(obs) if action is None else action) ** np.arange(3)

    def greedy_policy(self):
        return Aimed([self.best(obs) for obs in range(self.states.n)])


PARABOLIC = spaces.Discrete(3), spaces.Box(-1, 1, (1,))


def test_a_users_own_continuous_agent_passes():
    assert len(check_agent(Parabolic, *PARABOLIC)) == len(CHECKS) - 5  # it has no optional method


def ignores_a_batchs_actions(self, obs, action=None):
    return Parabolic.value(self, obs, None if np.ndim(obs) else action)


@pytest.mark.parametrize(
    ("check", "member", "broken"),
    [
        ("actions_in_space", "act", lambda *a, **k: 3 * Parabolic.act(*a, **k)),
        ("ties_broken_at_random", "act", lambda self, obs, mask=None: self.best(obs)),
        ("masks_in_acting", "act", lambda self, obs, mask=None: Parabolic.act(self, obs)),
        ("masks_in_learning", "observe", lambda *a, next_mask=None: Parabolic.observe(*a)),
        ("learning", "best", lambda self, obs: np.sign(Parabolic.best(self, obs))),
        ("batches_of_values", "value", ignores_a_batchs_actions),
    ],
)
def test_a_broken_continuous_agent_fails_the_check_for_its_fault(check, member, broken):
    with pytest.raises(AssertionError, match=f"\n{check} on "):
        check_agent(type("Broken", (Parabolic,), {member: broken}), *PARABOLIC)


def test_every_check_has_been_seen_to_fail():
    assert {row[0] for row in BROKEN} | {"reused_arrays"} == {check.__name__ for check in CHECKS}
