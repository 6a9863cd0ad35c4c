"""The plants are valid envs, and their reference controllers are hard to beat."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from shared.plants import HELD_OUT, TUNING, Heater, Servo

PLANTS = TUNING + HELD_OUT
UNDER_LQR = [env_id for env_id in PLANTS if "Heater" not in env_id]


def mean_cost(env, policy, episodes=10):
    cost = 0.0
    for seed in range(episodes):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            cost, done = cost - reward, terminated or truncated
    return cost / episodes


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("env_id", PLANTS)
def test_a_plant_is_a_valid_env(env_id):
    check_env(gym.make(env_id).unwrapped)


@pytest.mark.parametrize("env_id", UNDER_LQR)
def test_the_trim_holds_a_plant_at_rest(env_id):
    plant = gym.make(env_id).unwrapped
    rest = plant.REST + np.zeros(len(plant.START))
    np.testing.assert_allclose(plant.advance(rest, plant.reference(rest)), rest, atol=1e-12)


@pytest.mark.parametrize("env_id", UNDER_LQR)
def test_lqr_beats_itself_at_half_and_twice_the_gain(env_id):
    plant = gym.make(env_id).unwrapped
    trim = plant.TRIM
    half, tuned, twice = (
        mean_cost(plant, lambda obs, gain=gain: trim + gain * (plant.reference(obs) - trim))
        for gain in (0.5, 1.0, 2.0)
    )
    assert tuned < min(half, twice)


def test_the_servos_gain_is_the_limit_of_the_riccati_recursion():
    A, B, P = Servo.A, Servo.B, Servo.Q
    for _ in range(2_000):
        gain = np.linalg.solve(Servo.R + B.T @ P @ B, B.T @ P @ A)
        P = Servo.Q + A.T @ P @ (A - B @ gain)
    np.testing.assert_allclose(Servo().gain, gain, rtol=1e-8)


def test_the_heaters_pi_removes_the_offset_that_a_load_leaves():
    heater = Heater()
    obs = heater.reset(seed=0, options={"error": 5.0})[0]
    assert obs[0] == pytest.approx(5.0)
    for _ in range(heater.LENGTH):
        obs = heater.step(heater.reference(obs))[0]
    assert abs(obs[0]) < 0.1
