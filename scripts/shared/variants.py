"""An agent with one part changed, and whether the change is more than noise.

A variant is "default", settings as KEY=VALUE[;...], or a name in `PATCHES`.
"""

from contextlib import nullcontext
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import stats

from shared.markdown import print_header, print_row
from slstd_agents.harness.assignments import parse_assignments

# Every constant that a study changes though it is not a setting. Only those that Python reads can
# be changed, since Numba freezes constants into its cached kernels.
PATCHES = {
    "no slow start of drift": ("slstd_agents.defaults.one_pass.DRIFT_DELAY", 1e-9),
    "traces never cut": ("slstd_agents.defaults.fitted_q.REGRET_SCALE", 1e30),
    "no ramp of averaging": ("slstd_agents.defaults.fitted_q.REFITS_TO_SETTLE", 1),
    "no ridge for noise": ("slstd_agents.defaults.fitted_q.MOST_NOISE", 1.0),
    "no summed series": ("slstd_agents.learners.batch.fitted_q._PARALLEL", np.inf),
    "plain penalty on the constant": ("slstd_agents.defaults.fitted_q.CONSTANT_PENALTY", 1.0),
    "every sensor counts": ("slstd_agents.defaults.fitted_q.LEAST_RELEVANCE", 1.0),
    "pseudo-count always large": ("slstd_agents.defaults.tables.LEAST_PSEUDO_COUNT", 0.2),
    "pseudo-count always small": ("slstd_agents.defaults.tables.PSEUDO_COUNT", 0.02),
}


class Run(NamedTuple):
    agent: str
    variant: str
    task: str
    seed: int
    steps: int
    offline: bool


def settings_of(variant):
    changes_none = variant == "default" or variant in PATCHES
    return {} if changes_none else parse_assignments(variant.split(";"))


def patched(variant):
    """A context in which the variant's constant, if it has one, is changed."""
    return patch(*PATCHES[variant]) if variant in PATCHES else nullcontext()


def paired_difference(scores, baseline):
    """The mean of `scores - baseline` over seeds, and the half-width of its 95 % t interval."""
    differences = np.subtract(scores, baseline)
    half_width = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return differences.mean(), half_width


def print_differences(title, variants, tasks, scores):
    """Compare each variant with "default". `scores(variant, task)` has a number for each seed."""
    others = [variant for variant in variants if variant != "default"]
    if not others or "default" not in variants or len(scores("default", tasks[0])) < 2:
        return

    def columns(variant):
        by_task = [scores(variant, task) for task in tasks]
        return [*by_task, np.mean(by_task, axis=0)]

    print(f"\n{title}: the default's mean, then each variant's paired difference (95 %).\n")
    print_header("Variant", *tasks, "Mean")
    print_row("default", *(f"{np.mean(column):.1f}" for column in columns("default")))
    for variant in others:
        pairs = map(paired_difference, columns(variant), columns("default"), strict=True)
        print_row(variant, *(f"{mean:+.1f} ± {half_width:.1f}" for mean, half_width in pairs))
