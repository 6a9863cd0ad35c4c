"""What the speed benchmarks share: a clock, and steps to feed to an agent."""

import itertools
import time

import numpy as np


def microseconds(call, seconds=0.15, rounds=3):
    """CPU time of one call: the best of a few rounds, after one that warms caches."""
    call()
    best = np.inf
    for _ in range(rounds):
        count, batch, start = 0, 1, time.process_time()
        while (spent := time.process_time() - start) < seconds / rounds:
            for _ in itertools.repeat(None, batch):
                call()
            count, batch = count + batch, 1 + count // 4
        best = min(best, spent / count)
    return 1e6 * best


def cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def synthetic_steps(observations, actions, count, seed=0):
    """Columns of random steps of a noisy linear system, which end one time in ten."""
    rng = np.random.default_rng(seed)
    obs, chosen = rng.standard_normal((count, observations)), rng.integers(actions, size=count)
    following = 0.8 * obs + 0.5 * rng.standard_normal(obs.shape)
    following[:, 0] += np.linspace(-0.3, 0.3, actions)[chosen]
    return obs, chosen, -np.abs(obs[:, 0]), following, rng.random(count) < 0.1


def columns_of(log):
    return log.observations, log.actions, log.rewards, log.next_observations, log.terminated


def feeder(observe, columns, warm_up=False):
    """A call that passes the next of the steps to `observe`, round and round.

    With `warm_up`, the first round has been passed already.
    """
    plain = [list(column) if column.ndim > 1 else column.tolist() for column in columns]
    rows = itertools.cycle(list(zip(*plain, strict=True)))
    for row in itertools.islice(rows, len(plain[0]) if warm_up else 0):
        observe(*row)
    return lambda: observe(*next(rows))


def step_microseconds(env):
    """CPU time of `env.step`, with the resets that it leads to."""
    env.reset(seed=0)
    actions = itertools.cycle(range(env.action_space.n))
    return microseconds(lambda: any(env.step(next(actions))[2:4]) and env.reset())


def duration(us):
    for unit, size in (("s", 1e6), ("ms", 1e3), ("µs", 1)):
        if us >= size or size == 1:
            return f"{us / size:.{0 if us >= 10 * size else 1}f} {unit}"
