"""Remembered states, and the choice of a memory from a log."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from samples import ACTION_SPACES, OBSERVATION_SPACES
from valve import READINGS, VALVE, Valve, valve_log

from slstd_agents import Transitions
from slstd_agents.experience.memory import Memory
from slstd_agents.experience.memory_choice import chosen_memory
from slstd_agents.spaces import ObservationCodec
from slstd_agents.testing.case import sample


def test_a_state_holds_changes_and_the_last_action():
    memory = Memory(READINGS, VALVE, 2, moves=5)
    states = memory.start(np.array([[50.0, 40]]), [[97]])
    assert states.tolist() == [[50, 40, 0, 0, 0, 0, 97, 0]]
    assert memory.outer_actions(states, [[5]]).tolist() == [[100]]
    assert memory.inner_actions(states, [[95]]).tolist() == [[-2]]
    states = memory.advance(states, [[95]], np.array([[50.0, 41]]))
    states = memory.advance(states, [[98]], np.array([[52.0, 44]]))
    assert states.tolist() == [[52, 44, 2, 3, 0, 1, 98, 3]]


def test_discrete_values_are_kept_and_a_mask_stays_in_reach():
    space = spaces.Dict(action_mask=spaces.MultiBinary(2), memory=spaces.Discrete(3, start=1))
    memory = Memory(space, spaces.Discrete(2), 2)
    states = memory.advance(memory.start(np.array([[1.0, 1, 3]])), [1], np.array([[0.0, 1, 2]]))
    assert states.tolist() == [[0, 1, 2, 3, 3, 1, 2]]
    state = memory.decode(states[0])
    assert memory.observation_space.contains(state)
    assert state["action_mask"].tolist() == [0, 1]


@pytest.mark.parametrize("actions", ["multi-discrete", "matrix"])
@pytest.mark.parametrize("observations", OBSERVATION_SPACES)
def test_a_shuffled_log_gives_the_states_of_its_episodes(observations, actions):
    space, action_space = OBSERVATION_SPACES[observations], ACTION_SPACES[actions]
    seen, taken = sample(space, 13), sample(action_space, 12)
    episodes, steps = np.divmod(np.arange(12), 6)
    places = {"episodes": episodes, "steps": steps}
    log = Transitions(seen[:-1], taken, np.arange(12.0), seen[1:], np.zeros(12), **places)
    memory = Memory(space, action_space, 3)
    remembered = memory.remember(log[np.random.default_rng(0).permutation(12)])
    codec = ObservationCodec(memory.observation_space)
    before = codec.read(remembered.observations, "states", 12)[0]
    after = codec.read(remembered.next_observations, "states", 12)[0]
    rows = ObservationCodec(space).read(log.arranged_for(space).observations, "rows", 12)[0]
    assert remembered.rewards.tolist() == list(range(12))
    assert np.array_equal(before[steps == 0], memory.start(rows[steps == 0]))
    assert np.allclose(before[1:][steps[1:] > 0], after[:-1][steps[1:] > 0])


def test_rows_of_unknown_history_are_dropped_after_a_gap():
    log = valve_log(400)[np.r_[:200, 210:400]]
    remembered = Memory(READINGS, VALVE, 4, moves=100).remember(log)
    assert np.array_equal(remembered.rewards, log.rewards[np.r_[4:200, 204:390]])
    assert np.allclose(remembered.actions[:196], np.diff(log.actions, axis=0)[3:199])
    assert np.flatnonzero(remembered.steps == 0).tolist() == [0, 196]


@pytest.mark.parametrize("delay", [3, 25])
def test_a_dead_time_is_found_in_a_controllers_log(delay):
    memory = chosen_memory(log := valve_log(4_000, delay), READINGS, VALVE)
    assert delay <= memory.steps <= delay + 7
    assert memory.moves == pytest.approx(np.abs(np.diff(log.actions, axis=0)).max())


def test_the_resting_action_is_the_plants():
    memory = chosen_memory(valve_log(4_000), READINGS, VALVE)
    assert memory.resting_actions(np.array([[56.0, 56]])) == pytest.approx(60, abs=2)


def test_random_actions_are_not_taken_as_moves():
    memory = chosen_memory(Transitions.collect(Valve(), steps=1_000, seed=0), READINGS, VALVE)
    assert (memory.steps >= 3, memory.moves) == (True, None)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1"])
def test_a_markov_log_needs_no_memory(env_id):
    log = Transitions.collect(env := gym.make(env_id), steps=2_000, seed=0)
    assert chosen_memory(log, env.observation_space, env.action_space).steps == 0


def test_a_cue_is_kept_until_it_pays():
    rng, steps = np.random.default_rng(0), np.arange(2_000) % 4
    cues, actions = np.repeat(rng.integers(2, size=500), 4), rng.integers(2, size=2_000)
    seen, ends = np.where(steps == 0, cues, steps + 1), steps == 3
    places = {"episodes": np.arange(2_000) // 4, "steps": steps}
    log = Transitions(seen, actions, 1.0 * ends * (actions == cues), steps + 2, ends, **places)
    assert chosen_memory(log, spaces.Discrete(6), spaces.Discrete(2)).steps == 3
