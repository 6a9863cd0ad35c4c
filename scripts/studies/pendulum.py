"""The choices that the paper leaves open, measured under its pendulum protocol.

python scripts/studies/pendulum.py [--trials 100] [--seed 100]

It chooses the settings of slstd_agents/presets.py, and none of the agents' defaults.
"""

import sys
from functools import partial
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared.markdown import print_header, print_row
from shared.options import new_parser

from slstd_agents import models, presets
from slstd_agents.harness.balancing import run_protocol
from slstd_agents.papers.pendulum import TABLE_I_EPISODES

STEEP_NETWORK = models.MLP(
    (3,),
    action_input=True,
    standardize=False,
    action_scale=1.5,
    hidden_scale=0.1,
    output_scale=1.5,
    tanh_output=True,
)
VARIANTS = {
    f"`{name}`{label}": partial(presets.pendulum, name, **changes)
    for name in ("slstd-q", "neural-lstd")
    for label, changes in {
        "": {},
        ", plain transform": {"transform": "plain"},
        ", Stirling interpolation": {"transform": "stirling"},
        ", no guard": {"guard": "singular"},
        ", γ = 0.9": {"gamma": 0.9},
    }.items()
}
VARIANTS["`neural-lstd`, γ = 0.9, large output weights"] = partial(
    presets.pendulum, "neural-lstd", gamma=0.9, model=STEEP_NETWORK
)

if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=100)
    results = pd.DataFrame(run_protocol(VARIANTS, **vars(parser.parse_args())))
    rates = 100 * results.groupby(["agent", "episodes"]).success_rate.mean()
    print_header("Per cent of tests, after episodes", *map(str, TABLE_I_EPISODES))
    for name in VARIANTS:
        print_row(name, *(f"{rates[name, episodes]:.0f}" for episodes in TABLE_I_EPISODES))
