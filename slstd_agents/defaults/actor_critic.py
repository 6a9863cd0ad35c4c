"""ActorCritic. scripts/studies/actor_critic.py takes each part out, on its "tuning" tasks."""

from typing import Any

from slstd_agents.defaults import Sizes

FIRST_HORIZON = 2.0  # steps; under so strong a discount, even an unstable plant has finite values
GROWING_SHARE = 0.5  # of a log, by which the horizon is full
SLOPE_MEMORY = 500.0  # steps over which the critic's usual slope is measured
LONGEST_AVERAGE = 5_000.0  # steps
MOST_PAIRED_INPUTS = 20  # beyond which the critic has the inputs' squares, and no other products
_KERNEL_WEIGHTS = 96  # of the critic: a set for the state's value, and one for each actuator


def settings(sizes: Sizes) -> dict[str, Any]:
    """`sizes.actions` is the number of actuators."""
    return {
        "centers": _KERNEL_WEIGHTS // (sizes.actions + 1),
        "length_scale": round(0.65 * min(sizes.observed, 16) ** 0.5, 2),
        "noise": 0.6,
        "warmup": 300,
        "prior": 100.0,
        "action_prior": 0.01,
        "level_prior": 100.0,
        "forgetting": 2.5e-4,
        "quadratic": True,
        "leverage": 0.5,
        "horizon_steps": 100.0,
        "actor_rate": 1e-3,
        "damping": 2.0,
        "average_share": 0.08,
    }
