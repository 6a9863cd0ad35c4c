"""Measuring a policy's return."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.models.acting import Acting
from slstd_agents.rollout.claims import apart_from_training
from slstd_agents.rollout.policies import as_function, own_seed, side_by_side
from slstd_agents.rollout.runners import Chooser, Runner, episode_cap
from slstd_agents.rollout.vectors import runner_for
from slstd_agents.settings import checked
from slstd_agents.spaces import value_range

_EVALUATION = 2  # the purpose for `own_seed`


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The episodes that `evaluate` played. It prints as a one-line summary.

    Attributes:
        returns: The undiscounted return of each episode.
        lengths: The number of steps in each episode.
        capped: Whether each episode was cut off because it reached `max_steps`.
        max_steps: The cap that was in force.
    """

    returns: Floats
    lengths: Integers
    capped: Flags
    max_steps: int

    @property
    def mean(self) -> float:
        """The mean of the returns."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(self.returns.std())

    def __repr__(self) -> str:
        count = len(self.returns)
        mean, std, low, high = (
            f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
            for value in (self.mean, self.std, self.returns.min(), self.returns.max())
        )
        text = (
            f"return {mean} ± {std} over {count:,} episode{'s' * (count > 1)} ({low} to {high}); "
            f"mean length {self.lengths.mean():,.1f}"
        )
        if self.capped.any():
            text += f"; {self.capped.sum():,} cut off at the cap of {self.max_steps:,} steps"
        return text


def evaluate(
    policy: object,
    env: Any,
    *,
    episodes: int = 10,
    seed: int | None = None,
    max_steps: int | None = None,
) -> Evaluation:
    """Run a policy for whole episodes, with no learning, and measure its return.

    Args:
        policy: A function of the observation, an agent, an object with SB3's `predict`, or None
            for random play. An agent acts greedily and is left as it was. Agents and random
            play keep to the env's mask, which also goes to any `mask` or `action_masks` argument.
            A policy's `reset()`, if it has one, is called before each episode.
        env: An Env, its id, a Gymnasium vector env or an SB3 VecEnv. It is reset, unless an
            agent is training in it: then a copy is used.
        episodes: How many episodes to play. A vector env plays rounds of one episode in each of
            its envs, so that short episodes are not favoured.
        seed: Seeds the first reset and the env's action space.
        max_steps: The length at which an episode is cut off. The default is 10,000, or the env's
            time limit if that is longer.

    Returns:
        The return and the length of each episode.
    """
    if isinstance(env, str):
        with gym.make(env) as made:
            return evaluate(policy, made, episodes=episodes, seed=seed, max_steps=max_steps)
    runner = runner_for(apart_from_training(env))
    episodes = checked("episodes", episodes, int, 1)
    cap = episode_cap(env) if max_steps is None else checked("max_steps", max_steps, int, 1)
    if seed is not None:
        seed = checked("seed", seed, int)
        runner.action_space.seed(own_seed(seed))
    _require_possible_actions(policy, runner.action_space)
    choose = as_function(policy, runner.action_space, seed)

    results: list[tuple[float, int, bool]] = []
    while len(results) < episodes:
        runner.reset(None if results else seed)
        results += _play(runner, choose, min(runner.num_envs, episodes - len(results)), cap)
    returns, lengths, capped = map(np.array, zip(*results, strict=True))
    return Evaluation(returns, lengths, capped, cap)


def evaluation_seed(run_seed: int) -> int:
    """The seed of every test during one run, which is unrelated to its training episodes."""
    return own_seed(run_seed, _EVALUATION)


def _play(
    runner: Runner, choose: Chooser, num_envs: int, cap: int
) -> list[tuple[float, int, bool]]:
    """(return, length, capped) for one episode in each of the first `num_envs` envs."""
    choosers = side_by_side(choose, runner.num_envs)
    returns, lengths, playing = [0.0] * num_envs, [cap] * num_envs, set(range(num_envs))
    for length in range(1, cap + 1):
        for step in runner.step(choosers):
            index = step.env_index
            if index in playing:
                returns[index] += step.reward
                if step.terminated or step.truncated:
                    lengths[index] = length
                    playing.remove(index)
        if not playing:
            break
    if not np.isfinite(returns).all():
        raise ValueError("the env gave a reward that is not finite")
    return [(returns[index], lengths[index], index in playing) for index in range(num_envs)]


def _require_possible_actions(policy: object, space: gym.Space[Any]) -> None:
    if not isinstance(policy, Acting) or (own := policy.action_space) == space:
        return
    # A policy that was learned from a log may know only some of the env's actions.
    if own.shape == space.shape:
        ends = np.array(value_range(own))
        if np.allclose(ends, ends.clip(*value_range(space))):
            return
    raise ValueError(f"the policy's actions are in {own}, but the env takes {space}")
