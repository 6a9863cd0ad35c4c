"""Train every Q agent for a million steps on two tasks, and see that nothing decays.

    python scripts/benchmarks/soak.py --out soak [--seconds 500]

Each piece is saved, so the same command goes on where it stopped. A run passes if its values are
finite after every piece, its memory stops growing, and its last policy is still good (Linux).
"""

import resource
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.agents import Q_AGENTS
from shared.markdown import print_header, print_row
from shared.options import new_parser

from slstd_agents import evaluate, load

GOOD_RETURN = {"CartPole-v1": 475, "Acrobot-v1": -110}
PIECES = 20
RESIDENT_SLACK = 64 * 2**20  # for the allocator, and the history of episodes


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def soak(name: str, env_id: str, path: Path, steps: int, seed: int, deadline: float) -> Any:
    env = gym.make(env_id)
    new = Q_AGENTS[name](env.observation_space, env.action_space, seed=seed)
    agent = load(path) if path.exists() else new
    probes = np.array([env.reset(seed=probe)[0] for probe in range(100)])
    pieces, started = agent.notes.setdefault("pieces", []), time.time()
    while agent.steps < steps and time.monotonic() < deadline:
        agent.learn(env, min(max(steps // PIECES, 1), steps - agent.steps))
        result = evaluate(agent, env, episodes=20, seed=agent.steps)
        pieces.append(
            {
                "steps": agent.steps,
                "return": result.mean,
                "largest_value": float(np.abs(agent.q_values(probes)).max()),
                "stored": agent.diagnostics.get("stored", 0),
                "resident": resident_bytes(),
                "process": started,
            }
        )
        agent.save(path)  # which refuses any array that is not finite
    return agent


def faults(agent: Any, env_id: str) -> list[str]:
    pieces, capacity = agent.notes["pieces"], getattr(agent.settings, "capacity", 0)
    # Once a store has had time to fill, only a leak can take more memory.
    settled = [piece for piece in pieces if piece["steps"] >= 2 * capacity]
    growth = [
        later["resident"] - earlier["resident"]
        for index, earlier in enumerate(settled)
        for later in settled[index:]
        if later["process"] == earlier["process"]
    ]
    found = {
        "values not finite": not np.isfinite([piece["largest_value"] for piece in pieces]).all(),
        "store past its capacity": any(piece["stored"] > capacity for piece in pieces),
        "memory grows": max(growth, default=0) > RESIDENT_SLACK,
        f"last return under {GOOD_RETURN[env_id]}": pieces[-1]["return"] < GOOD_RETURN[env_id],
    }
    return [fault for fault, happened in found.items() if happened]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for the saved agents")
    parser.add_argument("--agents", nargs="+", choices=Q_AGENTS, default=list(Q_AGENTS))
    parser.add_argument("--tasks", nargs="+", choices=GOOD_RETURN, default=list(GOOD_RETURN))
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no piece after this")
    options = parser.parse_args()

    deadline, failed = time.monotonic() + options.seconds, False
    figures = "Last return", "Lowest, second half", "Largest value", "MB"
    print_header("Agent", "Task", "Steps", *figures, "")
    for name in options.agents:
        for env_id in options.tasks:
            path = options.out / f"{name}-{env_id}-{options.seed}.npz"
            agent = soak(name, env_id, path, options.steps, options.seed, deadline)
            if agent.steps < options.steps:
                blanks = [""] * len(figures)
                print_row(name, env_id, f"{agent.steps:,}", *blanks, "unfinished: run again")
                failed = True
                continue
            pieces, found = agent.notes["pieces"], faults(agent, env_id)
            failed |= bool(found)
            cells = [
                f"{pieces[-1]['return']:.0f}",
                f"{min(piece['return'] for piece in pieces[len(pieces) // 2 :]):.0f}",
                f"{max(piece['largest_value'] for piece in pieces):.3g}",
                f"{max(piece['resident'] for piece in pieces) >> 20}",
                ", ".join(found) or "passed",
            ]
            print_row(name, env_id, f"{agent.steps:,}", *cells)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
