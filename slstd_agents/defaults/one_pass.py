"""SLSTDQ, NeuralLSTD, KTDQ and QLearning.

Chosen with scripts/studies/one_pass.py on its "classic" and "tuning" tasks.
"""

from typing import Any

from slstd_agents.defaults import Family, ModelTraits, Sizes

LEAST_WARMUP = 20  # steps, from which a scale can be measured at all
UPKEEP_STEPS = 50  # between two rounds of forgetting and of rescaling the inputs
OPTIMISM = 0.5  # values start at this share of the largest reward
SMALL_RANGE = 0.02  # of a feature between 0 and 1, under which it may be in small units
GAP_FADE = 1e-4  # of the action gap at each step, once a mask has come late
RANDOM_PHASE = 500  # steps: shorter phases cut the search for a first reward off too soon
RUNAWAY = 4.0  # values have diverged at this many times the most that the rewards could add up to
DISOWNED = 5.0  # times the cap on rewards, from which an earlier reward is unlearned
DRIFT_DELAY = 2_000  # steps after which hidden weights drift at half their final rate
# A model that is not linear in θ gets this much less variance, to keep steps where slopes hold.
NONLINEAR_CAUTION = 30.0

SHARED = {
    "warmup": 300,
    "scale_rewards": True,
    "optimistic": True,
    "average_steps": 5000,
    "average_share": 0.08,
    "bound_values": True,
    "restart": True,
    "shuffle": True,
    "avoid_unlogged": True,
}
# An output that saturates cannot run away, but must keep moving: so no update is skipped.
_SQUASHED = {
    "scale_prior": False,
    "prior": 3.0,
    "value_prior": 0.01,
    "next_prior": 0.01,
    "forgetting": 1e-3,
    "guard": "floor",
}
# A step costs p², so default models aim at the first size. Many actions or inputs can take them
# to the second, past which each action gets only the fewest features that still mean something.
_USUAL_PARAMETERS, _MANY_PARAMETERS = 300, 1000


def slstd_kernel(sizes: Sizes) -> dict[str, Any]:
    return _kernel(sizes, most=64, reach=0.65)


def ktd_kernel(sizes: Sizes) -> dict[str, Any]:
    # A narrow kernel gives finer values, as long as its centres can cover the sensors.
    return _kernel(sizes, most=96, reach=0.225 * min(sizes.observed, 4) ** 0.5)


def _kernel(sizes: Sizes, most: int, reach: float) -> dict[str, Any]:
    """`Nystroem` with up to `most` centres, wider where there are more sensors to cover."""
    length_scale = round(reach * min(sizes.observed, 16) ** 0.5, 2)
    kernel = {"length_scale": length_scale, "kernel": "matern"}
    width = max(_MANY_PARAMETERS // sizes.actions, 8)
    room = width - sizes.inputs - 1
    if room < min(sizes.inputs, 16):
        # With no room for a weight on each input, the centres must lie where the data does.
        return kernel | {"count": min(width - 1, 128), "linear_gain": 0.0}
    count = min(max(_USUAL_PARAMETERS // sizes.actions - sizes.inputs - 1, 24), most, room)
    return kernel | {"count": count, "centers": "even"}


def network(sizes: Sizes) -> dict[str, Any]:
    """`MLP` with one hidden layer, as wide as the spaces leave room for."""
    per_unit = sizes.inputs + 1 + sizes.actions
    units = min(max((_USUAL_PARAMETERS - sizes.actions) // per_unit, 16), 32)
    room = (_MANY_PARAMETERS - sizes.actions) // per_unit
    return {"hidden": (max(min(units, room), 3),), "hidden_scale": 2.5}


def random_features(sizes: Sizes) -> dict[str, Any]:
    return {"count": 96, "linear_gain": 0.3 if sizes.inputs <= 96 else 0.0}


def slstd(model: ModelTraits, gamma: float) -> dict[str, Any]:
    if model.family is Family.SQUASHED_NETWORK:
        return _second_order(model, {}, bonus=0.0) | _SQUASHED
    prior, shared = (0.33, 150.0) if model.family.is_linear else (0.05, 600.0)
    firm = {"prior": prior, "shared_prior": shared, "forgetting": 2.5e-4, "action_gap": 0.4 * gamma}
    # Sigma points must not straddle the max's kink, and a custom model's units may be small.
    next_prior = 1e-8 if model.output_weights else 1e-12
    return _second_order(model, firm, bonus=1.5) | {"epsilon": 0.15, "next_prior": next_prior}


def ktd(model: ModelTraits, gamma: float, *, fixed_point: bool) -> dict[str, Any]:
    # Sigma points that straddle the max's kink all but cancel an update, so they lie close. But a
    # user's function may round coarsely, which the mean (26) magnifies by 1 / α², and a squashed
    # output needs points far enough out to see past its flat parts.
    alphas = {Family.NETWORK: 1e-4, Family.CUSTOM: 0.01, Family.SQUASHED_NETWORK: 0.1}
    sigma = {"alpha": alphas.get(model.family, 1e-6)}
    if fixed_point:
        return slstd(model, gamma) | sigma
    firm = {"prior": 20.0, "shared_prior": 350.0, "forgetting": 7e-5}
    return _second_order(model, firm, bonus=0.5) | sigma | {"epsilon": 0.02}


def _second_order(model: ModelTraits, firm: dict[str, float], bonus: float) -> dict[str, Any]:
    """`firm` is the prior of a model with weights to spare. It would only bias one with few."""
    # A model without output weights would need 2p calls for each action's bonus.
    settings = SHARED | {"scale_prior": True, "bonus": bonus if model.output_weights else 0.0}
    is_small_basis = model.family is Family.FIXED_BASIS and model.output_weights <= 32
    if is_small_basis or not model.output_weights:
        prior = 100.0 if model.family.is_linear else 400.0
        return settings | {"prior": prior, "shared_prior": 20.0, "forgetting": 1e-5}
    if model.family is Family.NETWORK:
        settings |= {"hidden_prior": 2e-5 / firm["prior"], "hidden_drift": 6.0}
    return settings | firm


# Q-learning takes rewards to have an offset if their mean is this many times their range, over at
# least so many steps. Optimism is spent once values are within this share of the offset's level.
OFFSET_RANGES, OFFSET_STEPS, SPENT_OPTIMISM = 2.0, 300, 0.05


def q_learning(model: ModelTraits, gamma: float) -> dict[str, Any]:
    # A wider gap leaves small networks stuck with one action everywhere.
    gap = 0.5 * gamma if model.family.is_linear else 0.0
    steps = {"learning_rate": 0.25, "scale_features": True, "center_values": True}
    return SHARED | steps | {"epsilon": 0.05, "action_gap": gap}
