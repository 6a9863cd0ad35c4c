"""What the speed benchmarks share: a clock, synthetic steps, and a Markdown table."""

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


def feeder(observe, columns):
    """A call that passes the next of the steps to `observe`, round and round."""
    plain = [list(column) if column.ndim > 1 else column.tolist() for column in columns]
    rows = itertools.cycle(list(zip(*plain, strict=True)))
    return lambda: observe(*next(rows))


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def duration(us):
    for unit, size in (("s", 1e6), ("ms", 1e3), ("µs", 1)):
        if us >= size or size == 1:
            return f"{us / size:.{0 if us >= 10 * size else 1}f} {unit}"
