"""LSPI and neural LSPI.

Chosen on the pendulum, MountainCar and the tuning tasks: see scripts/studies/lspi.py.
"""

from typing import Any

from slstd_agents.defaults import ModelTraits, Sizes, fitted_q

ONLINE_ITERATIONS, NEURAL_ONLINE_ITERATIONS = 4, 2
REWEIGHTINGS, REWEIGHTING_SHARE = 3, 1 / 6  # on a log: each comes after this share of iterations
# The lookahead's factor after an iteration that lowers the residual, and after one that does not.
LOOKAHEAD_GROWTH, LOOKAHEAD_CUT = 1.5, 0.25
LEAST_DAMPING = 1e-3  # the weight, for each row, of a pull toward a network's last parameters
DAMPING_RISE, DAMPING_FALL = 4, 2  # factors after a pass that diverges, and one that does not
AVERAGED_SHARE = 0.25  # of a network's iterations: the last ones, whose mean is the result
SIGMA_VARIANCE = 1e-4  # P₀ and Σ₀ of a hidden weight


def kernel(sizes: Sizes) -> dict[str, Any]:
    # A solve costs the cube of the parameters. In more dimensions the centres lie further apart.
    count = min(max(1200 // sizes.actions, 8), 128)
    return {"count": count, "length_scale": min(0.15 * max(sizes.observed, 2), 1.0)}


def settings(model: ModelTraits, sizes: Sizes) -> dict[str, Any]:
    shared = {"epsilon": 0.05, "capacity": fitted_q.capacity(sizes), "warmup": 200}
    if not model.family.is_linear:
        ridge = fitted_q.nonlinear_ridge(model)
        return shared | {"iterations": 50, "ridge": ridge, "shared_prior": 1.0, "lookahead": 10.0}
    linear = shared | {"iterations": 30, "ridge": 1e-3, "shared_prior": 30.0, "lookahead": 3.0}
    if not model.family.is_standardized_basis:
        return linear  # a basis that the user laid out gets the textbook's equation
    # In few dimensions the data is dense, and a heavy ridge only drags the values down.
    return linear | {"ridge": min(0.6 + 3.9 * max(sizes.observed - 2, 0), 8.0), "action_gap": 0.8}
