"""Steps that depend on nothing but a seed, for tests that hold recorded numbers."""

import numpy as np
from samples import values_of

from slstd_agents import Agent, Planner, Transitions, prediction
from slstd_agents.models.acting import Acting
from slstd_agents.spaces import ActionCodec


def trajectory(subject, count, seed, *, time_limits=False):
    """Arguments for an agent's `observe`: a smooth walk through the subject's own spaces."""
    codec, rng = subject.observation_codec, np.random.default_rng(seed)
    low, high = np.nan_to_num(codec.low, neginf=-2), np.nan_to_num(codec.high, posinf=2)
    actions = getattr(subject, "actions", np.zeros(1, int))
    if isinstance(subject, Acting) and not hasattr(subject, "actions"):
        actions = ActionCodec(subject.action_space).table

    def observation(place):
        row = low + (high - low) * (0.5 + 0.5 * np.sin(place))
        return codec.decode(np.where(codec.discrete, np.rint(row), row))

    steps, place = [], rng.normal(size=codec.size)
    for _ in range(count):
        choice, end = rng.integers(len(actions)), rng.random()
        after = 0.9 * place + 0.3 * (choice - 0.5) + 0.3 * rng.normal(size=codec.size)
        terminated, truncated = bool(end < 0.05), bool(time_limits and end > 0.96)
        reward = float(np.cos(place[0]) - 0.3 * choice)
        seen = observation(place), observation(after)
        steps.append((seen[0], actions[choice], reward, seen[1], terminated, truncated))
        place = rng.normal(size=codec.size) if terminated or truncated else after
    return steps


def log_of(steps):
    return Transitions(*map(list, zip(*steps, strict=True)))


def follow(subject, steps):
    """Teach any agent or estimator the steps. Returns the actions that it would have taken."""
    taken = []
    for obs, action, *rest in steps:
        if isinstance(subject, Agent):
            taken.append(subject.act(obs))
            subject.observe(obs, action, *rest)
        elif isinstance(subject, Acting):
            taken.append(subject(obs))
        elif isinstance(subject, prediction.QFunction):
            subject.observe(obs, action, *rest, next_action=action)
        else:
            subject.observe(obs, *rest)
    return taken


def outcome(subject, steps):
    """What the subject does along the steps, and then its values at a few of them."""
    taken = follow(subject, steps)
    value = values_of(subject)
    return {
        "actions": np.ravel(taken[::10]).tolist(),
        "values": np.ravel([value(step[0]) for step in steps[:4]]).tolist(),
    }


def continuation(loaded):
    """How a saved file goes on, through its warm-up and several solves.

    A Planner stops short of its next fit, in which training magnifies a library's last bits.
    """
    count = loaded.learner._due - loaded.steps - 1 if isinstance(loaded, Planner) else 350
    return outcome(loaded, trajectory(loaded, count, seed=1))


def assert_as_recorded(found, recorded):
    # Continuous actions may differ in their last bits on another machine.
    np.testing.assert_allclose(found["actions"], recorded["actions"], rtol=0, atol=1e-5)
    scale = np.abs(recorded["values"]).max()
    np.testing.assert_allclose(found["values"], recorded["values"], rtol=0, atol=1e-6 * scale)
