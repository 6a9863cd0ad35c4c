"""Planner. Chosen on the tuning tasks of scripts/benchmarks/control.py, on seeds under 100."""

import math
from typing import NamedTuple

WARMUP = 50  # random steps before the first fit
# A fit is due once the data has grown by this share, but within these many steps and this share.
GROWTH, LEAST_GROWTH, MOST_GROWTH, SLOWEST_GROWTH = 0.25, 50, 1000, 0.08
STORE_BYTES, MOST_ROWS = 80_000_000, 100_000
OUTGROWN = 1e4  # times its unit, from which a sensor or the reward starts the networks afresh
LOG_ROUNDS = 3  # fits in a row, on a log

WIDTH = 64  # hidden units in each of two layers
BATCH = 128
HELD_OUT = 8  # one row in this many judges a fit, and trains no hidden unit
READOUT_ROWS = 20_000


class FitStyle(NamedTuple):
    rate: float  # Adam's, or 0 for a polynomial alone
    ridges: tuple[tuple[float, float], ...]  # to choose from, on products and on hidden units
    huber: float = math.inf  # deviations, beyond which an error's slope grows no more
    outlying: float = math.inf  # median squared errors, at which a point's weight is halved


_POLYNOMIAL = (1e6, 1e6), (1e-10, 1e6)
_FINE = *_POLYNOMIAL, (1e-6, 1e-6), (1e-4, 1e-4), (1e-2, 1e-2), (1e6, 1e-4)
DYNAMICS = FitStyle(6e-3, _FINE, huber=0.2, outlying=4.0)  # contacts give heavy tails
REWARD = FitStyle(6e-3, _FINE)


class WorldStyle(NamedTuple):
    dynamics: FitStyle
    reward: FitStyle


NETWORKS = WorldStyle(DYNAMICS, REWARD)
# Policy iteration feeds on its own errors, so the critic is kept smooth.
CRITIC = FitStyle(3e-3, (*_POLYNOMIAL, (1e-3, 1e-3), (1e-2, 1e-2)))

DYNAMICS_PRODUCTS, REWARD_PRODUCTS = 12, 24  # most inputs for which every product is a feature
LEADING_PRODUCTS = 8  # with more, a reward keeps the products of the first, which a memory follows
MODEL_STEPS, MOST_MODEL_STEPS = 800, 3000  # of Adam in a fit, with one more for each new row
KEPT, FRESH = 0.8, 0.18  # the shares of old and of new weights with which such a fit starts
EXACT = 1e-3  # the relative error of a fit that is only rounding
EXACT_REACH = 5.0  # ranges beyond the data, to which `value` and `forecast` believe such a fit
ENDINGS_SHARE = 0.25  # of the batches from which termination is learned
ENDINGS_TO_JUDGE, CHANCE_ENDINGS = 3, 0.05  # held out; the p-value over which they are random
# Of a sensor's range: how far outside it an imagined state may go.
MARGIN, MARGIN_WITH_ENDINGS = 0.03, 0.15

ITERATIONS, ROWS_PER_ITERATION, MOST_ITERATIONS = 8, 40, 40  # in a fit, growing with new rows
ACTOR_STEPS, CRITIC_STEPS = 6, 48  # of Adam in an iteration
ACTOR_RATE = 7e-3
STARTS, HORIZON, TRACE = 64, 16, 0.95  # of the rollouts for one step of the actor
GOES_ON = 0.6  # the share of those that continue the last ones
CRITIC_SHARE = 0.5  # of their states, to which the critic is fitted
JITTER, IMAGINED_NOISE = 0.1, 0.1  # on their starts, in deviations, and on their controls
STEEPEST = 5.0  # times the mean, to which a return's slope is cut
SATURATION = 1.3  # an actor's output may go this far, so that it can rest at a bound
USUAL_GAP = 3.0  # between the best discrete action's score and the others', and half the widest

TRIAL_STARTS, TRIAL_STEPS = 64, 200  # of the imagined episodes in which policies are compared
SETTLED = 0.1  # of the data's mean shortfall in reward, which a policy's last steps must be under
# Shares of the shortfall in return: what a simple law may lose to the actor, and a new actor to
# one that settles.
LAW_TOLERANCE, SETBACK = 0.03, 0.25
LONGEST_VALUE = 1000  # steps that are imagined for a value

STARTS_TO_TRUST = 10  # episodes, before an actor that settles from their starts acts alone
CANDIDATES, SEARCH_STEPS = 16, 16
SEARCH_MARGIN = 0.02  # of the deviation of the critic's values
NOISE, NOISE_MEMORY, WARMUP_NOISE, EPSILON = 0.2, 0.7, 0.7, 0.08

# A model is poor if, on this many rows, its relative error is over this. Grids suit few actuators.
ROWS_TO_JUDGE, POOR_MODEL, GRID_ACTUATORS = 300, 0.5, 2
JUMPY = 3.0  # times their robust deviation: the root mean square of errors that are no mere noise
