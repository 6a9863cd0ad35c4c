"""The paper's protocol on the pendulum: learn from random episodes, and test greedily.

The compiled episodes call the environment's own dynamics, and draw their noise as it does.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from slstd_agents.arrays import Floats, Integers
from slstd_agents.compiled.kernels import Kernel, exact
from slstd_agents.estimators.interfaces import CompiledModel
from slstd_agents.harness.parallel import run_all
from slstd_agents.logs import Transitions
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.row_kernels import choose_action
from slstd_agents.presets import PENDULUM_ID
from slstd_agents.rollout.evaluation import evaluate
from slstd_agents.settings import checked
from slstd_envs.pendulum import InvertedPendulum, Physics, advance, has_fallen

TEST_STEPS = 3_000
EPISODES = 500
TEST_EVERY = 50
TESTS = 10

Factory = Callable[..., Any]  # factory(seed=...) gives a new agent

# The pendulum is unstable: a difference in the last bit would grow into another episode.
exact(advance)
exact(has_fallen)
_ENV = InvertedPendulum()


class Result(NamedTuple):
    """The tests of one agent in one trial, after so many training episodes."""

    agent: str
    trial: int
    episodes: int
    mean_steps: float
    success_rate: float


def run_protocol(
    agents: Mapping[str, Factory],
    *,
    trials: int = 100,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> list[Result]:
    """Run `trials` trials of each agent. The results do not depend on `jobs` or `scheduler`.

    `agents` maps names to functions that take `seed=` and give an agent, which needs
    `greedy_policy` and either `fit` or `observe`.
    """
    trials, seed = checked("trials", trials, int, 1, 10**6), checked("seed", seed, int)
    trial = partial(run_trial, dict(agents), seed)
    finished = run_all(
        trial,
        range(trials),
        jobs=jobs,
        scheduler=scheduler,
        description="Trials",
        warm_up=partial(trial, 0, episodes=TEST_EVERY),
        progress=progress,
    )
    results = [result for _, of_trial in sorted(finished) for result in of_trial]
    return sorted(results, key=lambda result: list(agents).index(result.agent))


def run_trial(
    agents: Mapping[str, Factory], seed: int, trial: int, *, episodes: int = EPISODES
) -> list[Result]:
    """One trial, in which all agents get the same episodes and the same tests."""
    draw_seed = partial(np.random.default_rng([seed, trial]).integers, 2**62)
    agent_seed, results = int(draw_seed()), []
    learners = {name: factory(seed=agent_seed) for name, factory in agents.items()}
    for done in range(TEST_EVERY, episodes + 1, TEST_EVERY):
        data, test_seed = random_episodes(TEST_EVERY, seed=int(draw_seed())), int(draw_seed())
        for name, agent in learners.items():
            teach(agent, data)
            policy = agent if isinstance(agent, ActionValued) else agent.greedy_policy()
            lengths = balance(policy, seed=test_seed)
            rate = float(np.mean(lengths == TEST_STEPS))
            results.append(Result(name, trial, done, float(lengths.mean()), rate))
    return results


def teach(agent: Any, data: Transitions) -> None:
    if hasattr(agent, "fit"):
        agent.fit(data)
        return
    columns = data.actions.tolist(), data.rewards.tolist(), data.terminated.tolist()
    rows = zip(data.observations, *columns, data.next_observations, strict=True)
    for obs, action, reward, terminated, next_obs in rows:
        agent.observe(obs.copy(), action, reward, next_obs.copy(), terminated, False)


def random_episodes(count: int, *, seed: int) -> Transitions:
    """`count` episodes of uniformly random actions, about ten steps each."""
    count = checked("count", count, int, 1, 10**6)
    # Room for `count` episodes, with over ten standard deviations to spare.
    steps = np.zeros((12 * count + 300, 6))
    _play_randomly(_ENV.physics, np.random.default_rng(seed).random((len(steps), 4)), steps)
    steps = steps[: np.flatnonzero(steps[:, 5])[count - 1] + 1]
    actions, fallen = steps[:, 2].astype(np.int64), steps[:, 5] == 1
    return Transitions(steps[:, :2], actions, 0.0 - fallen, steps[:, 3:5], fallen)


def balance(policy: Any, *, tests: int = TESTS, seed: int = 0) -> Integers:
    """How many steps each greedy test lasts, up to 3,000.

    The tests are the episodes that follow one `env.reset(seed=seed)`. Our agents and policies
    run compiled; any other callable or `predict` object runs on the environment.
    """
    tests = checked("tests", tests, int, 1, 10**6)
    spaces = _ENV.observation_space.shape, _ENV.action_space
    if not isinstance(policy, ActionValued) or policy._unlogged:
        with gym.make(PENDULUM_ID) as env:
            return np.asarray(evaluate(policy, env, episodes=tests, seed=seed).lengths)
    if (policy.observation_space.shape, policy.action_space) != spaces:
        raise ValueError(
            f"the policy is for {policy.observation_space} and {policy.action_space}; "
            f"the pendulum has {_ENV.observation_space} and {_ENV.action_space}"
        )
    solution = policy.solution()
    function, scratch = solution.function, np.ones((3, 3))
    rng, lengths = np.random.default_rng(seed), np.zeros(tests, np.int64)
    draws = rng.random(TEST_STEPS + 2)
    arguments = function.compiled, solution.theta, function.encoded, scratch, _ENV.physics, draws
    run_test = _run_test.entry(*arguments)
    for test in range(tests):
        lengths[test] = run_test(*arguments)
        function.raise_callback_error()
        if lengths[test] < 0:
            raise FloatingPointError("the policy's action values are not finite")
        used = lengths[test] + 2
        draws[:] = np.concatenate([draws[used:], rng.random(used)])
    return lengths


@exact
def _within(bound: float, draw: float) -> float:
    return 2.0 * bound * draw - bound


@Kernel
def _run_test(
    model: CompiledModel,
    theta: Floats,
    inputs: Floats,
    scratch: Floats,
    physics: Physics,
    draws: Floats,
) -> int:
    obs, values, allowed = scratch[0, :2], scratch[1], scratch[2]
    angle, velocity = _within(physics.start, draws[0]), _within(physics.start, draws[1])
    for step in range(2, len(draws)):
        obs[0], obs[1] = angle, velocity
        action = choose_action(model, theta, inputs, values, obs, allowed, 0.0, 0.0)
        if action < 0:
            return -1
        noise = _within(physics.noise, draws[step])
        angle, velocity = advance(physics, angle, velocity, action, noise)
        if has_fallen(angle):
            return step - 1
    return len(draws) - 2


@Kernel
def _play_randomly(physics: Physics, draws: Floats, steps: Floats) -> None:
    """Fill each row of `steps` with a state, an action, the next state and whether it fell."""
    angle = velocity = 0.0
    for row in range(len(steps)):
        draw, step = draws[row], steps[row]
        if row == 0 or has_fallen(angle):
            angle, velocity = _within(physics.start, draw[0]), _within(physics.start, draw[1])
        action = int(3 * draw[2])
        step[0], step[1], step[2] = angle, velocity, action
        angle, velocity = advance(physics, angle, velocity, action, _within(physics.noise, draw[3]))
        step[3], step[4], step[5] = angle, velocity, has_fallen(angle)
