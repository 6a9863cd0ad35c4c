"""FittedQ, and the schedule of solves that LSPI shares.

Chosen with scripts/studies/fitted_q.py on the four Gymnasium tasks and the tuning tasks. The
numbers for networks and logs come from scripts/benchmarks/logs.py.
"""

import math
from typing import Any

from slstd_agents.defaults import Family, ModelTraits, Sizes

# The next solve comes when the store has grown by this share, and by at least so many rows.
GROWTH, LEAST_GROWTH = 0.1, 100
PERMANENT_SHARE = 0.25  # of a full store: its first rows, which are never dropped

ONLINE_ITERATIONS = 12
REFITS_PER_BASIS = 4
REFITS_TO_SETTLE = 40  # until then the policy keeps less of its past, and learns faster
REGRET_SCALE = 12.0  # standard errors of a value: the regret at which an action halves the trace
RUNAWAY_SPREADS = 8.0  # of the usual values, below which a state weighs less
CONSTANT_PENALTY = 100.0  # so that far from the data, values return to 0

SURVEY_ITERATIONS = 50
USUAL_NOISE = 0.002  # the targets' variance over the values'
MOST_NOISE = 30.0  # the largest factor by which noisy targets raise the ridge
CLEAR_MISFIT = 0.01  # the share of squared errors, above which the rows of a log are weighted
REGRET_WEIGHT = 0.5  # of a squared regret beside a squared error, in the weight of a log's row
LEAST_VARIANCE, MOST_VARIANCE = 0.3, 1e3  # the floor and the cap of their sum, over its median
CEILING_PASSES = 30  # steps by which one iteration carries the ceilings on values back
REFINEMENTS = 12  # iterations on every row of a log that was solved on a sample

CENTERS_PER_ROOT_ROW = 3
FULLY_RELEVANT = 0.4  # a sensor's slope, as a share of the typical one
LEAST_RELEVANCE = 0.1
WIDEST_RANGE = 50  # in spreads, so that a sensor that seldom moves is not blown up

NFQ_ONLINE_ITERATIONS = 30
NFQ_STEPS_PER_JACOBIAN = 10  # its curvature costs rows × p², and a step costs rows × p
NFQ_FIRST_DAMPING, NFQ_LEAST_DAMPING, NFQ_MOST_DAMPING = 1e-3, 1e-5, 1e6
SAMPLE_ROWS = 10_000  # an iteration of a network on more rows draws a fresh sample of them
HIDDEN_PRECISION = 5.0  # of a hidden weight's prior, relative to an output weight's
BOUND_MARGIN = 0.1  # a model that fits well may still overshoot the possible values a little
UNLOGGED_MARGIN = 0.01  # of the largest reward: an action with no data is rated so far below
# An action that a log lacks has no data if it was tried at most so often, and in so small a share.
FEW_VISITS, FEW_VISITS_SHARE = 10, 0.02

# A controller's log. The margin was chosen on the tuning tasks of scripts/studies/safe_discrete.py.
MARGIN_ERRORS = 3.0  # standard errors by which an action must typically beat the law's
MOST_RANDOM_SHARE = 0.55  # of its actions; with more, a log is solved as random play is
# Continuous actions are a controller's above this R², plus what so many rows explain by chance.
LEAST_PREDICTABLE, CHANCE_ROWS = 0.02, 10
LEAST_LAW_ROWS, LAW_ROWS = 100, 20_000  # that show a law, and that it is fitted to
LAW_RIDGE, LAW_ITERATIONS = 1e-3, 60
BOUNDARY_SHARE = 0.25  # of the rows: those where the law's choice is closest
LEAST_TRIALS = 25  # rows that depart from the law, for each action; with fewer it is kept
OWN_SHARE = 0.1  # of a log's rows: with more steps of its own, an agent is not held to the law
CAREFUL_STEPS_PER_ROW = 4  # after so many steps for each logged row, learning is as usual
LEAST_EPSILON = 0.02  # after a controller's log
ADVISED_EPSILON = 0.1  # for a log that is to show what other actions do


def kernel(sizes: Sizes) -> dict[str, Any]:
    count = min(320, math.isqrt(10_000_000 // sizes.actions))
    return {
        "count": count,
        # More dimensions leave the data sparser, so they need a smoother kernel.
        "length_scale": 0.7 * math.sqrt(sizes.observed),
        "linear_gain": 0.1 if sizes.inputs <= count / 2 else 0.0,
        "kernel": "matern",
    }


def capacity(sizes: Sizes) -> int:
    """100,000 rows, or as many as fit in 80 MB."""
    return min(100_000, 10_000_000 // (2 * sizes.observed + sizes.actions + 6))


def nonlinear_ridge(model: ModelTraits) -> float:
    """A network's values are scaled to about 1. Of a user's function nothing is known."""
    return 1e-4 if model.family is Family.CUSTOM else 0.02


def settings(model: ModelTraits, sizes: Sizes) -> dict[str, Any]:
    if not model.family.is_linear:
        return {
            "epsilon": 0.05,
            "capacity": capacity(sizes),
            "warmup": 200,
            "iterations": 500,
            "ridge": nonlinear_ridge(model),
            "shared_prior": 30.0,
            "action_gap": 0.5,
        }
    return {
        "epsilon": 0.15,
        "capacity": capacity(sizes),
        "warmup": 100,
        "iterations": 300,
        # The more dimensions, the more room the max over actions has to find errors in.
        "ridge": min(max((sizes.observed / 7) ** 2, 0.1), 1.5),
        "shared_prior": 1e3,
        # A widened gap puts kinks in the values, which a basis of fixed shape may not follow.
        "action_gap": 0.65 if model.family is Family.KERNEL else 0.0,
        "trace": 0.7,
        "recency": 2.0,
        "averaging": 0.8,
    }
