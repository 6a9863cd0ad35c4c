"""One function for each promise of the agent contract. Its docstring is shown if it fails."""

import copy
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents.agents import Policy, QAgent, memoryless
from slstd_agents.logs import Transitions
from slstd_agents.logs.nested import map_arrays
from slstd_agents.persistence.saving import load
from slstd_agents.testing.case import Bandit, Case, ObservedStep, afresh

Check = Callable[[Case], None]
CHECKS: dict[Check, str | None] = {}  # each with the optional method that it is about, if any


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def require_same(found: Any, expected: Any, message: str) -> None:
    require(np.array_equal(found, expected), message)


def require_refused(what: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    try:
        call(*arguments, **options)
    except ValueError, TypeError:
        return
    raise AssertionError(f"{what} raised no ValueError or TypeError")


def require_solved(bandit: Bandit, agent: Any) -> None:
    policy = afresh(agent.greedy_policy())
    for obs, best in zip(bandit.states, bandit.best, strict=False):
        require(bandit.pay(policy(obs), best) > 4, f"chose {policy(obs)}; {best} pays most")
        value = bandit.case.greedy_value(agent, obs)
        require(abs(value - 5) < 2, f"the best action is worth 5; got {value:.3g}")


def _check(method: str | None = None) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        CHECKS[check] = method
        return check

    return register


@_check()
def actions_in_space(case: Case) -> None:
    """`act` and the policy give actions in the space, and a Python int for Discrete."""
    for agent in (case.agent(), case.taught):
        for choose in (agent.act, agent.greedy_policy()):
            for action in map(choose, case.observations):
                require(case.action_space.contains(action), f"got {action!r}")
                is_discrete = isinstance(case.action_space, spaces.Discrete)
                require(type(action) is int or not is_discrete, f"got {action!r}")


@_check()
def ties_broken_at_random(case: Case) -> None:
    """While all values are equal, `act` has no favourite."""
    agent, obs = case.agent(), case.observations[0]
    if len(case.actions) > 1 and np.ptp(case.values(agent, obs)) == 0:
        counts = np.unique([agent.act(obs) for _ in range(300)], axis=0, return_counts=True)[1]
        require(counts.max() < 240, f"one action was taken {counts.max()} times in 300")


@_check()
def masks_in_acting(case: Case) -> None:
    """`act` keeps to its mask, and refuses one that allows nothing or cannot apply."""
    if case.controls:
        require_refused("a mask", case.agent().act, case.observations[0], mask=np.ones(3, np.int8))
        return
    agent = case.taught
    for action, mask in zip(case.actions, np.eye(len(case.actions), dtype=np.int8), strict=True):
        for obs in case.observations * 4:
            require_same(agent.act(obs, mask=mask), action, f"left the mask {mask}")
    require_refused("an empty mask", agent.act, obs, mask=0 * mask)


@_check()
def masks_in_learning(case: Case) -> None:
    """Only actions that `next_mask` allows count in the value of the next state."""
    if case.controls:
        require_refused(
            "a mask", case.agent().observe, *case.steps[0], next_mask=np.ones(3, np.int8)
        )
    # After one step, a memory is in a state from which these episodes never act.
    if case.controls or len(case.actions) < 3 or case.remembers:
        return
    agent, obs = case.agent(), case.observations[0]
    only_the_loser = (np.arange(len(case.actions)) == 1).astype(np.int8)
    for _ in range(case.count // 3):
        agent.observe(obs, case.actions[0], 1.0, obs, True)
        agent.observe(obs, case.actions[1], -1.0, obs, True)
        agent.observe(obs, case.actions[2], 0.0, obs, False, True, next_mask=only_the_loser)
    value = case.values(agent, obs)[2]
    require(value < 0, f"a step after which only a reward of -1 is allowed is worth {value:.3g}")


@_check()
def learning(case: Case) -> None:
    """`observe` alone teaches the best actions, and their values in reward units."""
    bandit = Bandit(case)
    require_solved(bandit, case.agent(bandit.random_play()))


@_check()
def time_limits(case: Case) -> None:
    """Nothing follows a terminal state, but a time limit is not one."""
    obs = case.observations[0]
    for flags in ((True, False), (True, True), (False, True)):
        # With a memory, only an episode that goes on shows the state in which it is cut off.
        length = 6 if case.remembers and not flags[0] else 1
        agent = case.agent(
            ObservedStep(obs, step.action, 1.0, obs, flags[0], flags[1] and not (k + 1) % length)
            for k, step in enumerate(case.steps)
        )
        value = case.greedy_value(agent, obs)
        message = f"with reward 1 and (terminated, truncated) = {flags}, Q is {value:.3g}"
        require(abs(value - 1) < 0.4 if flags[0] else value > 1.5, message)


@_check()
def frozen_policy(case: Case) -> None:
    """The policy is greedy, deterministic and picklable, and later learning does not change it."""
    agent = case.agent(case.steps)
    frozen = agent.greedy_policy()
    policy = afresh(frozen)
    greedy = list(map(policy, case.observations))
    if case.has_q_values:
        greedy = [case.actions[np.argmax(agent.q_values(obs))] for obs in case.observations]
    require_same(list(map(policy, case.observations * 5)), greedy * 5, "it is not always greedy")
    # Ours pickles if the user's own feature function does.
    is_ours = type(memoryless(frozen)) is Policy
    twin = afresh(copy.deepcopy(frozen) if is_ours else pickle.loads(pickle.dumps(frozen)))
    require_same(list(map(twin, case.observations)), greedy, "its copy acts differently")
    for obs, action in list(zip(case.observations, greedy, strict=True)) * (case.count // 45):
        agent.observe(obs, action, -10.0, obs, True)
    require_same(list(map(policy, case.observations)), greedy, "learning changed it")


@_check()
def batches_of_values(case: Case) -> None:
    """`q_values` or `value` gives a finite number for an action, for an observation or a batch."""
    agent, seen = case.taught, case.observations
    taken = [step.action for step in case.steps[: len(seen)]]
    value = agent.q_values if case.has_q_values else agent.value
    shape = (len(case.actions),) if case.has_q_values else ()
    for actions in [()] if case.has_q_values else [(), (taken,)]:
        each = np.array(list(map(value, seen, *actions, strict=False)))
        require(each.shape[1:] == shape, f"got shape {each.shape[1:]}")
        require(np.isfinite(each).all(), "some are not finite")
        together = np.asarray(value(case.batch(seen), *map(np.array, actions)))
        require(together.shape == each.shape and np.allclose(together, each), "a batch differs")


@_check()
def repeatable(case: Case) -> None:
    """A seed settles the run, and asking for values or a policy does not disturb it."""
    asked = case.agent()
    for steps, expected in case.undisturbed():
        asked.greedy_policy()(case.observations[0])
        values = case.values(asked, case.observations[0])
        if isinstance(values, np.ndarray) and values.flags.writeable:
            values += 1
        require_same(case.behaviour(asked, steps), expected, "two runs from one seed differ")


@_check()
def reused_arrays(case: Case) -> None:
    """An env may return the same array at each step, changed in place."""
    agent = case.agent()
    for steps, expected in case.undisturbed():
        found = case.behaviour(agent, steps, reuses_arrays=True)
        require_same(found, expected, "the agent kept an array without copying it")


@_check()
def bad_input(case: Case) -> None:
    """Input that is not finite, misshapen or outside its space is refused and changes nothing."""
    obs, action, reward, next_obs, *flags = case.steps[0]
    not_finite = map_arrays(lambda part: np.full(np.shape(part), np.nan), obs)
    misshapen = map_arrays(lambda part: np.zeros((2, 7, *np.shape(part))), obs)
    mistakes = {
        "an observation of NaN": (not_finite, action, reward, next_obs),
        "a next observation of NaN": (obs, action, reward, not_finite),
        "a misshapen observation": (misshapen, action, reward, next_obs),
        "a reward of NaN": (obs, action, np.nan, next_obs),
        "an infinite reward": (obs, action, np.inf, next_obs),
        "an action under the space": (obs, case.actions[0] - np.int64(1), reward, next_obs),
        "an action over the space": (obs, case.actions[-1] + np.int64(1), reward, next_obs),
    }
    agent = case.agent()
    for steps, expected in case.undisturbed():
        for what, arguments in mistakes.items():
            require_refused(what, agent.observe, *arguments, *flags)
        require_refused("acting on NaN", agent.act, not_finite)
        require_same(case.behaviour(agent, steps), expected, "refused input changed the agent")


@_check("q_std")
def uncertainty(case: Case) -> None:
    """`q_std` gives one number for each action, which shrinks where there is data."""
    agent, obs = case.agent(case.steps), case.observations[0]
    try:
        before = np.array(agent.q_std(obs))
    except NotImplementedError:
        return
    require(before.shape == (len(case.actions),), f"got shape {before.shape}")
    reward = float(np.clip(case.values(agent, obs)[0], -1, 1))
    inner = memoryless(agent)
    for _ in range(case.count):
        agent.observe(obs, case.actions[0], reward, obs, True)
    if memoryless(agent) is not inner:  # it chose another memory, and so learned afresh
        return
    after = agent.q_std(obs)[0]
    require(0 <= after < before[0], f"it went from {before[0]:.3g} to {after:.3g}")


@_check("predict")
def predicting(case: Case) -> None:
    """`predict` gives the greedy actions and the state, for an observation or a batch."""
    agent = case.taught
    greedy = list(map(afresh(agent.greedy_policy()), case.observations))
    options = {"state": None, "episode_start": None, "deterministic": True}
    actions, _ = agent.predict(case.batch(case.observations), **options)
    require_same(actions, greedy, "a batch differs from the policy")
    require_same(agent.predict(case.observations[0])[0], greedy[0], "it differs from the policy")


@_check("fit")
def fitting(case: Case) -> None:
    """`fit` learns from a data set, and returns the agent."""
    agent, bandit = case.agent(), Bandit(case)
    obs, actions, rewards, _, *flags = map(list, zip(*bandit.random_play(), strict=True))
    log = Transitions(case.batch(obs), actions, rewards, case.batch(obs), *flags)
    require(agent.fit(log) is agent, "it did not return the agent")
    require_solved(bandit, agent)


@_check("learn")
def training(case: Case) -> None:
    """`learn` learns from an env, and returns the agent."""
    agent, bandit = case.agent(), Bandit(case)
    require(agent.learn(bandit, 2 * case.count) is agent, "it did not return the agent")
    require_solved(bandit, agent)


@_check("save")
def saving(case: Case) -> None:
    """`save` writes one file at exactly its path, from which a run goes on bit for bit."""
    agent = case.agent()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "agent.saved")
        for steps, expected in case.undisturbed():
            found = case.behaviour(agent, steps)
            require_same(found, expected, "the loaded agent goes on differently")
            agent.save(path)
            require(list(Path(folder).iterdir()) == [path], "it wrote other files")
            agent = _loaded(agent, path)


def _loaded(agent: Any, path: Path) -> Any:
    if isinstance(memoryless(agent), QAgent):
        return load(path, model=agent.model)
    return type(agent).load(path) if hasattr(type(agent), "load") else load(path)
