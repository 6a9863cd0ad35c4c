"""ActorCritic. scripts/studies/actor_critic.py takes each part out, on its "tuning" tasks."""

import math
from typing import Any

from slstd_agents.defaults import Sizes

FIRST_HORIZON = 2.0  # steps; under so strong a discount, even an unstable plant has finite values
SLOPE_MEMORY = 500.0  # steps over which the critic's usual slope is measured
LONGEST_AVERAGE = 5_000.0  # steps
LEAST_LOGGED_NOISE = 0.005  # over half an actuator's range; `fit` warns of a log with less
MOST_PAIRED_INPUTS = 20  # beyond which the critic has the inputs' squares, and no other products
_USUAL_PARAMETERS = 220  # of the critic, since a step costs their square

# The trim is the mean of the actor's recent controls.
TRIM_MEMORY = 300.0  # steps
LEAST_TRIM = 0.35  # a smaller one counts as 0: following it did a quadrotor no good
LEAST_NOISE_SHARE = 0.1  # of `noise`, for an actuator whose trim is at a bound
TRIM_SEARCH = 1_500  # steps past twice the warm-up, after which the warm-up is reviewed
NARROW_INPUTS = 0.5  # it is repeated if recent inputs have under this share of the scale's spread

# Practice in the model of a log: its steps for each row, and the most.
PRACTICE_PER_ROW, MOST_PRACTICE = 20, 30_000
PRACTICE_EPISODES = 10  # that run side by side
PRACTICE_LENGTHS = 20, 120  # their mean, at first and at last; early ones would run away
LEAST_PRACTICE_NOISE = 0.2  # over half an actuator's range; otherwise it is the log's
LAW_RIDGES = 10.0, 1e-3  # of the actor that copies the log: on its kernels, and on its linear part
FEWEST_STARTS = 10  # of episodes; other logged states make up this number
GROWING_SHARE = 0.5  # of the practice, by which the horizon is full
TRIAL_INTERVAL, TRIAL_STARTS = 2_500, 64  # steps of practice between trials, and episodes in each
SETTLED_LOSS = 0.05  # of its gain; a practice whose later trials lose more is followed by another
VALUED_POINTS = 700  # to which values are fitted: of starts, of visited states, and of logged ones
VALUE_RIDGE = 0.01  # of that fit, over the prior's precision


def settings(sizes: Sizes) -> dict[str, Any]:
    """`sizes.actions` is the number of actuators."""
    products = sum(math.comb(size + 1, 2) for size in (sizes.observed, sizes.actions))
    # The critic has the features once for the state's value, and once for each actuator.
    room = (_USUAL_PARAMETERS - products) // (sizes.actions + 1) - sizes.inputs - 1
    return {
        "centers": min(max(room, 8), 96),
        "length_scale": round(0.55 * min(sizes.observed, 16) ** 0.5, 2),
        "noise": 0.8,
        "warmup": 300,
        "prior": 30.0,
        "level_prior": 170.0,
        "action_prior": 0.03,
        "trend_prior": 0.4,
        "curvature_prior": 0.2,
        "forgetting": 1.3e-4,
        "kernel_decay": 6.5e-5,
        "quadratic": True,
        "leverage": 0.16,
        "horizon_steps": 70.0,
        "actor_rate": 0.02,
        "damping": 0.6,
        "weight_decay": 0.22,
        "average_share": 0.1,
    }
