"""FittedQ with one part taken out at a time. It chooses slstd_agents/defaults/fitted_q.py.

    python scripts/studies/fitted_q.py --out study --variants default --tasks all --seeds 100 110
    python scripts/studies/fitted_q.py --out study --tasks ablation --seeds 100 106
    python scripts/studies/fitted_q.py --out study --tasks study/Tanks-v0 --offline

Its tasks with changed units and sensors also check slstd_agents/defaults/scaling.py.
"""

import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from shared import batch_study
from shared.variants import settings_of

from slstd_agents import FittedQ, models

SETTINGS = {
    "no shared prior": "shared_prior=0",
    "no action gap": "action_gap=0",
    "one-step targets": "trace=0",
    "no recency": "recency=0",
    "no averaging": "averaging=0",
}
BASES = {"Gaussian kernel": {"kernel": "gaussian"}, "64 centres": {"count": 64}}
ONLINE = (
    "default",
    *SETTINGS,
    *BASES,
    "traces never cut",
    "every sensor counts",
    "no ramp of averaging",
    "plain penalty on the constant",
)
OFFLINE = ("default", "no action gap", "no ridge for noise", "no summed series")


def new_agent(variant, *spaces, seed):
    if variant in BASES:
        basis = replace(FittedQ(*spaces).model.features, **BASES[variant])
        return FittedQ(*spaces, model=models.Linear(basis), seed=seed)
    return FittedQ(*spaces, seed=seed, **settings_of(SETTINGS.get(variant, variant)))


if __name__ == "__main__":
    batch_study.main(__doc__, "fitted-q", new_agent, ONLINE, OFFLINE)
