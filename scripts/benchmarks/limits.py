"""Ask for something past each stated limit, under a memory cap, and time the refusal (Linux)."""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.agents import Q_AGENTS

from slstd_agents import AGENTS, prediction
from slstd_agents.models import MLP, Custom, Fourier, Linear, RandomFeatures, Table, TileCoding

SPARE_BYTES = 100 * 2**20
SMALL, WIDE, TWO = Box(-1, 1, (2,)), Box(-1, 1, (1000,)), Discrete(2)
FRAME, FORCE = Box(0, 255, (210, 160, 3), np.uint8), Box(-1, 1, (1,))
# What is asked for: the limit that the error must state, the spaces, and a maker of the model.
TOO_LARGE: dict[str, tuple[str, Any, Any, Callable[[], Any]]] = {
    "an Atari frame": ("1,000", FRAME, TWO, lambda: None),
    "a billion states": ("10,000", Discrete(10**9), TWO, lambda: None),
    "states numbered from 2^60": ("1,000,000,000,000", Discrete(2, start=2**60), TWO, lambda: None),
    "a billion actions": ("256", SMALL, Discrete(10**9), lambda: None),
    "17 continuous actions": ("256", SMALL, Box(-1, 1, (17,)), lambda: None),
    "100,000 numbers in an action": ("32", SMALL, Box(-1, 1, (100_000,)), lambda: None),
    "a table of 10^12 states": ("2,000,000", MultiDiscrete([1000] * 4), TWO, Table),
    "Fourier on 1,000 dimensions": ("20,000", WIDE, TWO, lambda: Linear(Fourier())),
    "tiles on 1,000 dimensions": ("20,000", WIDE, TWO, lambda: Linear(TileCoding())),
    "a billion features": ("20,000", SMALL, TWO, lambda: Linear(RandomFeatures(10**9))),
    "19,000 features of 1,000": ("10,000,000", WIDE, TWO, lambda: Linear(RandomFeatures(19_000))),
    "2.6M weights": ("200,000", SMALL, Discrete(256), lambda: Linear(RandomFeatures(10_000))),
    "a network of 10^10 weights": ("5,000", SMALL, TWO, lambda: MLP((10**5, 10**5))),
    "a custom model of 10^5": ("5,000", SMALL, TWO, lambda: Custom(max, np.zeros(10**5))),
}


def requests() -> Iterator[tuple[str, str, Callable[[], Any]]]:
    def make(agent_type: Any, observations: Any, actions: Any, model: Any) -> Any:
        return agent_type(observations, actions, model=model())

    for what, (limit, *arguments) in TOO_LARGE.items():
        for name, agent_type in Q_AGENTS.items():
            yield f"{name}: {what}", limit, partial(make, agent_type, *arguments)
    for name in ("planner", "actor-critic"):
        yield (
            f"{name}: 17 continuous actions",
            "12",
            partial(AGENTS[name], SMALL, Box(-1, 1, (17,))),
        )
        yield f"{name}: an Atari frame", "1,000", partial(AGENTS[name], FRAME, FORCE)
    many = Linear(RandomFeatures(19_000))
    for name in ("slstd-q", "neural-lstd", "ktd-q", "fitted-q", "lspi"):
        yield f"{name}: 38,000² matrices", "5,000", partial(AGENTS[name], SMALL, TWO, model=many)
    wide = partial(AGENTS["fitted-q"], SMALL, Discrete(10), model=Linear(RandomFeatures(4_000)))
    yield "fitted-q: ten 4,000² matrices", "50,000,000", wide
    for estimator in (prediction.SLSTD, prediction.LSTD, prediction.KTDV):
        what = f"{estimator.kind}: 19,000² matrices"
        yield what, "5,000", partial(estimator, SMALL, model=many)
    for name in ("fitted-q", "lspi"):
        request = partial(AGENTS[name], SMALL, TWO, capacity=10**9)
        yield f"{name}: a billion stored rows", "10,000,000", request


def main() -> None:
    for agent_type in AGENTS.values():  # load the libraries before the cap
        agent_type(SMALL, FORCE)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, used + SPARE_BYTES))
    seconds, failures = {}, []
    for what, limit, request in requests():
        start = time.process_time()
        try:
            request()
            failures.append(f"{what} was accepted")
        except (ValueError, MemoryError) as error:
            if f"limit of {limit}." not in str(error) and f"at most {limit};" not in str(error):
                failures.append(f"{what} gave {error!r}")
        seconds[what] = time.process_time() - start
    if failures:
        raise SystemExit("\n".join(failures))
    slowest = max(seconds, key=seconds.__getitem__)
    print(f"{len(seconds)} requests refused within {SPARE_BYTES >> 20} MB.")
    print(f"The slowest took {1000 * seconds[slowest]:.1f} ms ({slowest}).")


if __name__ == "__main__":
    main()
