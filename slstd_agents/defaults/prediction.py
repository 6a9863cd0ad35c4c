"""The estimators of a fixed policy's values.

Chosen against the exact solutions of small chains: see scripts/studies/prediction.py.
"""

from typing import Any

from slstd_agents.defaults import Family, ModelTraits

RANDOM_FEATURES = 96
WARMUP = 1_000
DIVERGED = 100.0  # times both the largest possible return and the starting values
AUTOMATIC_DIVERGED = 2.0  # times the starting values, for steps that never overshoot

TD_RATES = {"learning_rate": 0.5}
TDC_RATES = {"learning_rate": 0.5, "helper_rate": 0.25}
GTD2_RATES = {"learning_rate": 0.35, "helper_rate": 0.15}

# On a nonlinear model the slopes move with θ, and the helper weights w must keep up with them.
TD_CURVED = {"max_bend": 0.03}
TDC_CURVED = {"max_bend": 0.03, "rate_delay": 1_000.0}
GTD2_CURVED = {"max_bend": 0.02, "rate_delay": 1_000.0, "helper_rate": 0.25}  # it steps by w alone
BEND_MEMORY = 200  # steps over which the change of the slopes is averaged
ROUND = 500  # steps whose errors are summed, to tell whether they fall or rise
HELPER_CUT = 3.0  # after n rises, the helper's rate is divided by 1 + n times this

LIKE_SIZE = 3.0  # features within this factor of the largest are treated alike, as in textbooks
LEVEL_RATE = 0.01  # of the extra step along the weights that raise all values alike
LEVEL_MEMORY = 200  # steps over which that step's effect is averaged
LEVEL_DELAY = 20  # steps for each weight, after which those weights are learned half as fast

# A fixed policy's values stand still, so the noise of a step size or of forgetting can be averaged
# away altogether. Over the latest quarter of the steps, the first guesses still drop out.
_AVERAGING = {"average_steps": 10**9, "average_share": 0.25}
# Features that we scale are many and alike, so a prior steadies them. The user's own have
# unknown units, in which any prior that counts would be a bias.
_SCALED_FEATURES_PRIOR, _VAGUE_PRIOR = 30.0, 1e8
_NETWORKS = (Family.NETWORK, Family.SQUASHED_NETWORK)


def automatic_steps(model: ModelTraits, curved: dict[str, float]) -> dict[str, Any]:
    delay = max(1_000.0, 100.0 * model.parameters)
    steps = {"normalize": True, "rate_delay": delay, "rate_power": 0.7, **_AVERAGING}
    return steps if model.family.is_linear else steps | curved


def lstd(model: ModelTraits) -> dict[str, Any]:
    return {"prior": _SCALED_FEATURES_PRIOR} if model.needs_data else {}


def prior_units(model: ModelTraits, given: dict[str, Any]) -> dict[str, Any]:
    """A prior is only vague in the features' own units. One that the user gives is the paper's."""
    is_unscaled = model.family is Family.FIXED_BASIS and not model.needs_data
    return {"scale_prior": True} if is_unscaled and "prior" not in given else {}


def ktd(model: ModelTraits, gamma: float) -> dict[str, Any]:
    if model.family.is_linear:
        return {"prior": _VAGUE_PRIOR} | lstd(model)
    if model.family not in _NETWORKS:
        return {"prior": model.prior or 1.0}  # a larger first step would outrun its slopes
    # The slopes in the hidden weights grow with the values, and so as 1 / (1 − γ). Forgetting
    # lets go of the slopes that were taken at early weights.
    hidden_prior = max(1 - gamma, 0.003) ** 2
    return {"prior": 1.0, "hidden_prior": hidden_prior, "forgetting": 1e-4, **_AVERAGING}


def slstd(model: ModelTraits, gamma: float) -> dict[str, Any]:
    if model.family in _NETWORKS:
        return ktd(model, gamma) | {"value_prior": 0.01, "next_prior": 0.01}
    return ktd(model, gamma) | {"guard": "singular" if model.family.is_linear else "skip"}
