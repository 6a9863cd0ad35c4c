"""LSPI with one part taken out at a time. It chooses slstd_agents/defaults/lspi.py.

python scripts/studies/lspi.py --out study --tasks all --seeds 100 106 --offline
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared import batch_study
from shared.variants import settings_of

from slstd_agents import LSPI

SETTINGS = {"no action gap": "action_gap=0", "textbook iterations": "lookahead=1e15"}
VARIANTS = ("default", *SETTINGS)


def new_agent(variant, *spaces, seed):
    return LSPI(*spaces, seed=seed, **settings_of(SETTINGS.get(variant, variant)))


if __name__ == "__main__":
    batch_study.main(__doc__, "lspi", new_agent, VARIANTS, VARIANTS)
