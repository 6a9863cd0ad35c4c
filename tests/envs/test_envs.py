import math
import os
import pickle
import subprocess
import sys

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

from slstd_envs.pendulum import InvertedPendulum, Physics, advance, has_fallen

PENDULUM = "slstd/InvertedPendulum-v0"
CONTINUOUS = "slstd/InvertedPendulumContinuous-v0"
CHAINS = ["slstd/TsitsiklisChain-v0", "slstd/BoyanChain-v0", "slstd/BairdStar-v0"]


@pytest.fixture(autouse=True)
def invisible_windows(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", [PENDULUM, CONTINUOUS, *CHAINS])
def test_gymnasiums_checks_pass_with_no_warning(env_id):
    check_env(gym.make(env_id).unwrapped)


def test_import_is_light():
    code = "import sys, slstd_envs; print({'numba', 'pygame', 'slstd_agents'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_dynamics_solve_the_equations_of_a_rod_on_a_cart():
    physics = Physics(gravity=9.0, pole_mass=1.5, cart_mass=5.0, length=0.7, force=30.0, dt=0.05)
    m, length = physics.pole_mass, physics.length
    for angle, velocity, noise in np.random.default_rng(0).uniform(-1.5, 1.5, (20, 3)):
        coupling = m * length * math.cos(angle)
        inertia = [[m + 5, coupling], [coupling, 4 / 3 * m * length**2]]
        forces = m * length * math.sin(angle) * np.array([velocity**2, 9]) + (30 + noise, 0)
        acceleration = np.linalg.solve(inertia, forces)[1]
        expected = angle + 0.05 * velocity, velocity + 0.05 * acceleration
        assert_allclose(advance(physics, angle, velocity, 2, noise), expected)


def test_compiled_dynamics_replay_an_episode_from_its_seed():
    compiled_advance, compiled_has_fallen = numba.njit(advance), numba.njit(has_fallen)
    env, rng = gym.make(PENDULUM), np.random.default_rng(3)
    obs, _ = env.reset(seed=3)
    assert_array_equal(obs, rng.uniform(-0.2, 0.2, 2))
    for step in range(100):
        action = 2 if step > 50 or obs[0] + 0.3 * obs[1] > 0 else 0
        expected = compiled_advance(env.unwrapped.physics, *obs, action, rng.uniform(-10, 10))
        obs, reward, terminated, _, _ = env.step(action)
        assert_allclose(obs, expected, rtol=1e-12)
        assert terminated == compiled_has_fallen(obs[0]) == (reward == -1)
        if terminated:
            break
    assert 50 < step < 99


def test_random_episodes_last_about_ten_steps():
    env = gym.make(PENDULUM)
    env.reset(seed=0)
    episodes = 0
    for action in np.random.default_rng(1).integers(3, size=10_000):
        if env.step(action)[2]:
            episodes += 1
            env.reset()
    assert 9 < 10_000 / episodes < 11.5


def test_a_balanced_pole_is_cut_off_at_3000_steps():
    env = gym.make(PENDULUM)
    obs, _ = env.reset(seed=0)
    for step in range(1, 3001):
        obs, reward, terminated, truncated, _ = env.step(2 * int(obs[0] + 0.3 * obs[1] > 0))
        assert (reward, terminated, truncated) == (0, False, step == 3000)


@pytest.mark.parametrize(
    ("control", "force", "action"), [(-1, 50, 0), (0, 50, 1), (0.25, 12.5, 2), (-7.0, 50, 0)]
)
def test_a_continuous_push_is_the_papers_with_a_force_of_that_size(control, force, action):
    env, twin = gym.make(CONTINUOUS), gym.make(PENDULUM, force=force)
    assert env.spec.max_episode_steps == 3000
    assert_array_equal(env.reset(seed=0)[0], twin.reset(seed=0)[0])
    for _ in range(12):
        np.testing.assert_equal(env.step(np.array([control], np.float32)), twin.step(action))


@pytest.mark.parametrize("action", [[math.nan], math.inf, "0", None, [0.1, 0.2], []])
def test_a_bad_continuous_action_is_refused_and_changes_nothing(action):
    env, twin = InvertedPendulum(continuous=True), InvertedPendulum(continuous=True)
    env.reset(seed=0)
    twin.reset(seed=0)
    with pytest.raises(ValueError, match="one finite number"):
        env.step(action)
    assert_array_equal(env.step(0.5)[0], twin.step([0.5])[0])


def test_the_arrow_grows_with_a_continuous_push():
    from slstd_envs.drawing import PUSH

    def arrow_pixels(control):
        env = InvertedPendulum("rgb_array", continuous=True)
        env.reset(seed=0)
        env.step([control])
        return (np.abs(env.render() - np.array([*bytes.fromhex(PUSH[1:])])) < 4).all(2).sum()

    assert 0 == arrow_pixels(1e-6) < arrow_pixels(0.2) < arrow_pixels(0.8)


def test_a_shove_is_a_force_for_one_step():
    shoved, pushed = InvertedPendulum(), InvertedPendulum()
    shoved.shove(999)  # forgotten at the reset
    shoved.reset(seed=0)
    pushed.reset(seed=0)
    shoved.shove(50)
    assert_allclose(shoved.step(1)[0], pushed.step(2)[0])
    assert_allclose(shoved.step(1)[0], pushed.step(1)[0])
    with pytest.raises(ValueError, match="finite"):
        shoved.shove(math.nan)


@pytest.mark.parametrize("env_id", [PENDULUM, *CHAINS])
@pytest.mark.parametrize("action", [-1, 3, 0.5, "0", None, np.array([0, 1])])
def test_a_bad_action_is_refused_and_changes_nothing(env_id, action):
    env, twin = gym.make(env_id).unwrapped, gym.make(env_id).unwrapped
    env.reset(seed=0)
    twin.reset(seed=0)
    with pytest.raises(ValueError, match="action must be an integer"):
        env.step(action)
    assert_array_equal(env.step(np.array(0))[0], twin.step(0)[0])


@pytest.mark.parametrize(
    "bad",
    [
        {"dt": 0},
        {"noise": -1},
        {"length": math.inf},
        {"force": "5"},
        {"start": 2},
        {"continuous": "no"},
    ],
)
def test_constants_are_checked(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        InvertedPendulum(**bad)


def test_a_mistyped_constant_lists_the_real_ones():
    with pytest.raises(TypeError, match="pole_mass"):
        InvertedPendulum(mass=1)


def test_the_picture_shows_each_force_on_the_side_it_comes_from():
    env = InvertedPendulum("rgb_array")
    env.reset(seed=0)
    env.shove(-20)
    env.step(2)
    frame = env.render()
    from slstd_envs.drawing import MIDDLE, PUSH, SHOVE

    def columns(colour):
        return np.nonzero((np.abs(frame - np.array([*bytes.fromhex(colour[1:])])) < 4).all(2))[1]

    assert columns(PUSH).max() < MIDDLE < columns(SHOVE).min()
    assert_array_equal(pickle.loads(pickle.dumps(env)).render(), frame)


def test_the_picture_needs_nothing_that_plain_pygame_lacks(monkeypatch):
    monkeypatch.delattr("pygame.draw.aacircle", raising=False)
    env = InvertedPendulum("rgb_array")
    env.reset(seed=0)
    assert env.render().shape == (368, 640, 3)


def test_a_window_leaves_key_presses_to_the_caller_and_pickles():
    import pygame

    env = InvertedPendulum("human")
    env.reset(seed=0)
    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_LEFT))
    env.step(1)
    assert [event.key for event in pygame.event.get(pygame.KEYDOWN)] == [pygame.K_LEFT]
    assert pickle.loads(pickle.dumps(env)).state == env.state
    env.close()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_frames_work_and_a_window_says_what_to_use():
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")
    code = (
        "from slstd_envs import InvertedPendulum as P; env = P('rgb_array'); env.reset();"
        "print(env.render().shape); P('human').reset()"
    )
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    run = subprocess.run(
        [sys.executable, "-c", code], env=variables, capture_output=True, text=True
    )
    assert run.stdout.strip() == "(368, 640, 3)"
    assert 'use render_mode="rgb_array"' in run.stderr


@pytest.mark.parametrize("env_id", CHAINS)
def test_chains_sample_their_models(env_id):
    env = gym.make(env_id).unwrapped
    model, counts = env.model, np.zeros_like(env.transitions)
    state, _ = env.reset(seed=0)
    chances = env.behaviour_policy[0]
    for action in np.random.default_rng(1).choice(len(chances), 30_000, p=chances):
        next_state, reward, terminated, _, _ = env.step(action)
        assert reward == model.R[state]
        counts[state, action, next_state] += 1
        state = env.reset()[0] if terminated else next_state
    assert_allclose(counts.sum(axis=(1, 2)) / 30_000, model.distribution, atol=0.015)
    on_target = (counts * env.target_policy[..., None]).sum(axis=1)[model.distribution > 0]
    sampled = on_target / on_target.sum(axis=1, keepdims=True)
    assert_allclose(sampled, model.P[model.distribution > 0], atol=0.04)


def test_the_chains_are_the_published_ones():
    ring, boyan, baird = (gym.make(env_id).unwrapped for env_id in CHAINS)
    assert_array_equal(2 * ring.model.P, [[1, 0, 1], [1, 1, 0], [0, 1, 1]])
    values = boyan.features @ [-24, -16, -8, 0]
    assert_array_equal(values, boyan.model.R + boyan.model.P @ values)
    assert_array_equal(baird.features @ baird.initial_weights, [3] * 6 + [12])
