"""Planner. Chosen with scripts/benchmarks/control.py on seeds under 100."""

import math
from typing import NamedTuple

WARMUP = 50  # random steps before the first fit
# A fit is due once the data has grown by this share, but within these many steps and shares.
GROWTH, LEAST_GROWTH, MOST_GROWTH, SLOWEST_GROWTH = 0.25, 50, 1000, 0.08
STORE_BYTES = 80_000_000

WIDTH = 64  # hidden units in each of two layers
BATCH = 128
HELD_OUT = 8  # one row in this many judges a fit, and trains no hidden unit


class FitStyle(NamedTuple):
    rate: float  # Adam's
    huber: float  # deviations from which an error counts as its size, and not its square
    ridges: tuple[tuple[float, float], ...]  # on products and on hidden units, for the read-out
    reweigh: float = 0.0


_SMOOTH = (1e6, 1e6), (1e-10, 1e6), (1e-3, 1e-3), (1e-2, 1e-2)
_FINE = *_SMOOTH[:2], (1e-6, 1e-6), (1e-4, 1e-4), (1e-2, 1e-2), (1e6, 1e-4)
DYNAMICS = FitStyle(6e-3, 0.2, _FINE, 4.0)  # contacts give heavy tails
REWARD = FitStyle(6e-3, math.inf, _FINE)
# Policy iteration feeds on its own errors, so its fits are kept smooth.
CRITIC = FitStyle(3e-3, math.inf, _SMOOTH)
PROOF, KEEP = 4, False
READOUT_ROWS = 20_000
DYNAMICS_PRODUCTS, REWARD_PRODUCTS = 12, 24  # most inputs for which every product is a feature
MODEL_STEPS, MOST_MODEL_STEPS = 400, 2500  # of Adam in a fit, with one more for each new row
ENDINGS_SHARE = 0.25  # of the batches from which termination is learned
STATE_MARGIN = 0.15  # of a sensor's range: how far outside it an imagined state may go

STARTS, HORIZON, TRACE = 64, 16, 0.95  # of the rollouts for one step of the actor
JITTER, IMAGINED_NOISE = 0.1, 0.1
ITERATIONS, ROWS_PER_ITERATION, MOST_ITERATIONS = 8, 40, 40
ACTOR_STEPS, ACTOR_RATE, CRITIC_STEPS, CRITIC_SHARE = 6, 1e-2, 48, 0.5
GOES_ON = 0.6
STEEPEST, LEAST_CHANCE = 5.0, 0.02
SATURATION = 1.3  # an actor's output may go this far, so that it can rest at a bound

TRIAL_STARTS, TRIAL_STEPS = 64, 200  # of the imagined episodes in which policies are compared
LAW_TOLERANCE = 0.03  # of the actor's shortfall, within which a simple law is preferred
SETTLED = 0.1  # of the first steps' shortfall, which a law's last steps must be under

CANDIDATES, SEARCH_STEPS = 32, 10
NOISE, NOISE_MEMORY, EPSILON = 0.2, 0.7, 0.08
