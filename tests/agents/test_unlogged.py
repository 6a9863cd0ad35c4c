"""A log that lacks some actions teaches the values of those that it has."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from slstd_agents import KTDQ, LSPI, SLSTDQ, FittedQ, NeuralLSTD, QLearning, Transitions
from slstd_agents.models import MLP, Custom

pytestmark = pytest.mark.filterwarnings("ignore:the transitions have no data")

ONE_PASS = [SLSTDQ, NeuralLSTD, KTDQ, QLearning]
LINE, GRID = Box(-1, 1, (1,)), Box(-2, 2, (1,))  # the grid's points are −2, −1, 0, 1 and 2


def log_of(space, forces, rows, level=-3.0):
    """Each step pays level − |force|, and leads to a random state."""
    rng = np.random.default_rng(0)
    size = rows + 1
    states = rng.uniform(-1, 1, (size, 1)) if space is LINE else rng.integers(space.n, size=size)
    actions = rng.choice(forces, (rows, 1))
    rewards = level - np.abs(actions[:, 0])
    return Transitions(states[:-1], actions, rewards, states[1:], np.zeros(rows, bool))


@pytest.mark.parametrize("make", ONE_PASS)
@pytest.mark.parametrize("space", [LINE, Discrete(3)], ids=["line", "table"])
def test_the_max_leaves_out_actions_with_no_data(make, space):
    log = log_of(space, [-2.0, 0.0, 2.0], 3000)
    agent = make(space, GRID, gamma=0.5, seed=0).fit(log)
    values = agent.q_values(log.observations).mean(axis=0)
    assert values[::2] == pytest.approx([-8, -6, -8], abs=0.2)
    assert not agent.predict(log.observations)[0].any()


@pytest.mark.parametrize("make", ONE_PASS)
@pytest.mark.parametrize("rows", [100, 1000], ids=["within the warm-up", "past it"])
@pytest.mark.parametrize("level", [-3.0, 5.0])
def test_the_only_logged_action_is_the_policy(make, rows, level):
    log = log_of(LINE, [1.0], rows, level)
    agent = make(LINE, GRID, gamma=0.9, seed=0).fit(log)
    assert (agent.greedy_policy().predict(log.observations)[0] == 1).all()


def test_a_log_does_not_demote_what_earlier_steps_tried():
    agent = QLearning(LINE, GRID, gamma=0.5, seed=0).fit(log_of(LINE, np.arange(-2.0, 3), 3000))
    log = log_of(LINE, [2.0], 500)
    assert not agent.fit(log).predict(log.observations)[0].any()


@pytest.mark.parametrize(
    ("make", "space"),
    [(FittedQ, LINE), (LSPI, LINE), (FittedQ, Discrete(3)), (QLearning, Discrete(3))],
)
@pytest.mark.parametrize("force", [1.0, -2.0], ids=["logged", "unlogged"])
def test_one_step_before_a_log_does_not_change_the_answer(make, space, force):
    log, agent = log_of(space, [1.0], 1000), make(space, GRID, gamma=0.9, seed=0)
    agent.observe(log.observations[0], [force], -3 - abs(force), log.observations[1], False)
    assert (agent.fit(log).predict(log.observations)[0] == 1).all()
    assert agent.q_values(log.observations)[:, 3] == pytest.approx(-40, rel=0.03)
    agent.observe(log.observations[0], [1.0], -20.0, log.observations[1], False)
    assert (agent.predict(log.observations)[0] == 1).all()


SHARED_OUTPUTS = {
    "custom": Custom(lambda theta, obs: theta[:5] + theta[5] * obs[0], np.zeros(6)),
    "action input": MLP((3,), action_input=True, output_scale=0.1),
    "tanh output": MLP((3,), tanh_output=True),
}


@pytest.mark.parametrize("make", [QLearning, FittedQ])
@pytest.mark.parametrize("model", SHARED_OUTPUTS.values(), ids=SHARED_OUTPUTS)
def test_any_model_keeps_to_the_logged_actions(make, model):
    log, agent = log_of(LINE, [-1.0, 1.0], 400), make(LINE, GRID, gamma=0.5, model=model, seed=0)
    agent.observe([0.0], [2.0], -5.0, [0.0], False)
    agent.fit(log)
    states = log.observations[:20]
    for source in (agent, copy.deepcopy(agent), policy := agent.greedy_policy()):
        assert (abs(source.predict(states)[0]) == 1).all()
        values = source.q_values(states)
        assert (values[:, ::2].max(axis=1) < values[:, 1::2].max(axis=1)).all()
    assert all(abs(policy(state)) == 1 for state in states)
    assert policy(states[0], mask=[0, 0, 1, 0, 0]) == 0


def test_an_unlogged_action_is_chosen_once_it_has_proved_better():
    agent = QLearning(LINE, GRID, gamma=0.0, model=SHARED_OUTPUTS["custom"], seed=0)
    agent.fit(log_of(LINE, [1.0], 400))
    for _ in range(50):
        agent.observe([0.0], [0.0], -3.0, [0.0], False)
    assert agent.greedy_policy()([0.0]) == 0
