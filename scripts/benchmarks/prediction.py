"""The cost of each estimator's `observe` at 30 parameters, beside the control agents'."""

import sys
from pathlib import Path

from gymnasium.spaces import Discrete

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import new_parser
from shared.timing import feeder, microseconds, synthetic_steps
from shared.workloads import ESTIMATORS, estimator_step, unbounded

from slstd_agents import KTDQ, SLSTDQ, QLearning
from slstd_agents.models import Linear, RandomFeatures

ROUNDS = 15
PEERS = {"SLSTD": SLSTDQ, "LSTD": SLSTDQ, "LSTD(λ)": SLSTDQ, "KTDV": KTDQ}  # or else QLearning


def agent_step(agent_type):
    # Beside its cosines the basis has a constant and the two inputs: 3 × 10 weights.
    agent = agent_type(unbounded(2), Discrete(3), model=Linear(RandomFeatures(7)), seed=0)
    return feeder(agent.observe, synthetic_steps(2, 3, 2_000), warm_up=True)


def main():
    new_parser(__doc__).parse_args()
    calls = {agent_type: agent_step(agent_type) for agent_type in (SLSTDQ, KTDQ, QLearning)}
    calls |= {name: estimator_step(name) for name in ESTIMATORS}
    rounds = [{key: microseconds(calls[key], 0.01, 1) for key in calls} for _ in range(ROUNDS)]
    best = {key: min(times[key] for times in rounds) for key in calls}
    print_header("Estimator", "µs a step", "Control agent", "µs a step", "Ratio")
    for name in ESTIMATORS:
        peer = PEERS.get(name, QLearning)
        ours, theirs = best[name], best[peer]
        print_row(name, f"{ours:.1f}", peer.__name__, f"{theirs:.1f}", f"{ours / theirs:.2f}×")


if __name__ == "__main__":
    main()
