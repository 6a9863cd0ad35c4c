"""Agents, transitions and a small task in one pair of spaces."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from slstd_agents.agents import RememberingAgent, RememberingPolicy
from slstd_agents.logs.nested import map_arrays
from slstd_agents.rollout import snapshot
from slstd_agents.spaces import ActionCodec, ControlCodec, is_continuous

STEPS = 900  # well past any default warm-up


class ObservedStep(NamedTuple):
    """The arguments of one call of `observe`."""

    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool


def sample(space: gym.Space[Any], count: int, seed: int = 0) -> list[Any]:
    space = copy.deepcopy(space)
    space.seed(seed)
    return [space.sample() for _ in range(count)]


@dataclass
class Case:
    """A way to make agents, and random data in the spaces that they are checked on."""

    factory: Callable[..., Any]
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    count: int = STEPS  # of the transitions that a check teaches

    def agent(self, steps: Iterable[ObservedStep] = ()) -> Any:
        """A new agent that has observed `steps`. All have the same seed."""
        agent = self.factory(self.observation_space, self.action_space, seed=0)
        for step in steps:
            agent.observe(*map(snapshot, step))
        if isinstance(agent, RememberingAgent):
            agent.reset()  # so that its values are those of a new episode, as its policy's are
        return agent

    @cached_property
    def remembers(self) -> bool:
        return isinstance(self.agent(), RememberingAgent)

    @cached_property
    def has_q_values(self) -> bool:
        """An agent that has none values a given action, with `value`."""
        return hasattr(self.agent(), "q_values")

    @cached_property
    def controls(self) -> ControlCodec | None:
        """None unless the agent's actions are continuous."""
        is_finite = self.has_q_values or not is_continuous(self.action_space)
        return None if is_finite else ControlCodec(self.action_space)

    @cached_property
    def actions(self) -> list[Any]:
        """In the order of `q_values`. Of continuous ones, five from the lowest to the highest."""
        if codec := self.controls:
            return [codec.actions(np.full(codec.size, level)) for level in np.linspace(-1, 1, 5)]
        table = getattr(self.agent(), "actions", None)
        table = table if isinstance(table, np.ndarray) else ActionCodec(self.action_space).table
        is_discrete = isinstance(self.action_space, gym.spaces.Discrete)
        return table.tolist() if is_discrete else list(map(np.array, table))

    def random_actions(self, rng: np.random.Generator) -> list[Any]:
        if codec := self.controls:
            return list(map(codec.actions, rng.uniform(-1, 1, (self.count, codec.size))))
        return [self.actions[i] for i in rng.integers(len(self.actions), size=self.count)]

    @cached_property
    def observations(self) -> list[Any]:
        return sample(self.observation_space, 20)

    @cached_property
    def steps(self) -> list[ObservedStep]:
        """Episodes of random observations, actions and rewards."""
        rng = np.random.default_rng(0)
        seen = sample(self.observation_space, self.count + 1, 1)
        actions = self.random_actions(rng)
        rewards = rng.normal(size=self.count).tolist()
        terminated, truncated = (rng.random((2, self.count)) < 0.05).tolist()
        return list(
            map(ObservedStep, seen, actions, rewards, seen[1:], terminated, truncated, strict=False)
        )

    @cached_property
    def parts(self) -> list[list[ObservedStep]]:
        """`steps` in three parts, the first of which ends within any usual warm-up."""
        late = self.count - self.count // 7
        return [self.steps[:37], self.steps[37:late], self.steps[late:]]

    @cached_property
    def _usual_run(self) -> tuple[Any, list[np.ndarray]]:
        agent = self.agent()
        behaviours = [self.behaviour(agent, part) for part in self.parts]
        if self.remembers:
            agent.reset()
        return agent, behaviours

    @property
    def taught(self) -> Any:
        """An agent that has observed `steps`. Checks share it, so they must teach it no more."""
        return self._usual_run[0]

    def undisturbed(self) -> Iterable[tuple[list[ObservedStep], np.ndarray]]:
        """Each of `parts`, with the `behaviour` over it of an agent that nothing disturbs."""
        return zip(self.parts, self._usual_run[1], strict=True)

    def batch(self, observations: list[Any]) -> Any:
        out: Any = create_empty_array(self.observation_space, len(observations))
        return concatenate(self.observation_space, observations, out)

    def values(self, agent: Any, obs: Any) -> Any:
        """The value of each of `actions`."""
        if self.has_q_values:
            return agent.q_values(obs)
        return np.array([agent.value(obs, action) for action in self.actions])

    def greedy_value(self, agent: Any, obs: Any) -> float:
        return float(np.max(agent.q_values(obs)) if self.has_q_values else agent.value(obs))

    def behaviour(
        self, agent: Any, steps: Iterable[ObservedStep], *, reuses_arrays: bool = False
    ) -> np.ndarray:
        """The agent's actions as it observes `steps` and after, and then its values."""
        outputs = []
        for step in steps:
            outputs.append(agent.act(step.obs))
            agent.observe(*(given := ObservedStep(*map(snapshot, step))))
            for used in (given.obs, given.action, given.next_obs) if reuses_arrays else ():
                map_arrays(lambda part: part.fill(0) if type(part) is np.ndarray else None, used)
        outputs += map(agent.act, self.observations)
        outputs += [self.values(agent, obs) for obs in self.observations]
        return np.concatenate([np.ravel(part) for part in outputs])


def afresh(policy: Any) -> Callable[[Any], Any]:
    """The policy's action at the start of an episode."""

    def first_action(obs: Any) -> Any:
        if isinstance(policy, RememberingPolicy):
            policy.reset()
        return policy(obs)

    return first_action


class Bandit(gym.Env[Any, Any]):
    """One step in one of two states. The last action pays 5 in one and the first in the other.

    Of continuous actions, those halfway to each bound pay 5, and others less with their distance.
    """

    def __init__(self, case: Case) -> None:
        self.observation_space, self.action_space = case.observation_space, case.action_space
        first, *others = case.observations
        self.states = [first, *[obs for obs in others if repr(obs) != repr(first)][:1]]
        inset = 1 if case.controls else 0
        self.best = [case.actions[-1 - inset], case.actions[inset]]
        self.case, self._state = case, 0

    def pay(self, action: Any, best: Any) -> float:
        if codec := self.case.controls:
            return float(5 - 10 * np.mean((codec.controls(action) - codec.controls(best)) ** 2))
        return 5.0 if np.array_equal(action, best) else -5.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self.np_random.integers(len(self.states)))
        return copy.deepcopy(self.states[self._state]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self.pay(action, self.best[self._state])
        return copy.deepcopy(self.states[self._state]), reward, True, False, {}

    def random_play(self) -> list[ObservedStep]:
        self.reset(seed=0)
        steps = []
        for action in self.case.random_actions(self.np_random):
            obs = self.reset()[0]
            next_obs, reward, terminated, truncated, _ = self.step(action)
            steps.append(ObservedStep(obs, action, reward, next_obs, terminated, truncated))
        return steps
