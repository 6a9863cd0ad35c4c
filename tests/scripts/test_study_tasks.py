import gymnasium as gym
import numpy as np
import pytest
import study_tasks
from gymnasium.utils.env_checker import check_env

every_task = pytest.mark.parametrize("env_id", study_tasks.TUNING + study_tasks.HELD_OUT)


@every_task
@pytest.mark.filterwarnings("ignore:.*Box")
def test_tasks_pass_gymnasiums_checks(env_id):
    check_env(gym.make(env_id).unwrapped)


@every_task
def test_baselines_hold_on_another_seed(env_id):
    for target, returns in enumerate(study_tasks.measure(env_id, episodes=30, seed=5)):
        scores = study_tasks.score(env_id, returns)
        assert scores.mean() == pytest.approx(target, abs=0.02 + 4 * scores.std() / 30**0.5)


@every_task
def test_scattered_starts_are_wider(env_id):
    env = gym.wrappers.FlattenObservation(gym.make(env_id))
    usual, scattered = (
        np.std([env.reset(seed=seed, options={"scatter": on})[0] for seed in range(50)], axis=0)
        for on in (False, True)
    )
    assert scattered[0] > 1.2 * usual[0]


def test_wrappers_change_only_what_is_reported():
    plain = gym.make("study/Cruise-v0")
    wrapped = study_tasks.OtherUnits(gym.make("study/Cruise-v0"), (10, -2), 5, reward_scale=3)
    wrapped = study_tasks.ExtraSensors(wrapped, constant=1, noise=2)
    plain.reset(seed=0)
    wrapped.reset(seed=0)
    noise = set()
    for _ in range(5):
        obs, reward, *_ = plain.step(np.zeros(1, np.float32))
        seen, paid, *_ = wrapped.step(np.zeros(1, np.float32))
        assert seen in wrapped.observation_space
        assert seen["radar"][:3] == pytest.approx([*(obs["radar"] * (10, -2) + 5), 7])
        assert (seen["road"], paid) == (obs["road"], 3 * reward)
        noise.update(seen["radar"][3:])
    assert len(noise) == 10
