"""Bad input, divergence and saving, for the estimators of a fixed policy's values."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from slstd_agents import SLSTDQ, Transitions, load
from slstd_agents.models import MLP, Linear, RandomFeatures
from slstd_agents.prediction import GTD2, KTDV, LSTD, SLSTD, TD, TDC, QFunction, ResidualGradient

PLANE = Box(-np.inf, np.inf, (2,))
PATH = np.random.default_rng(0).normal(size=(241, 2))
METHODS = [
    (SLSTD, {}),
    (SLSTD, {"model": MLP((3,))}),
    (LSTD, {"lam": 0.8}),
    (TD, {"lam": 0.8}),
    (ResidualGradient, {}),
    (TDC, {"model": MLP((3,))}),
    (GTD2, {}),
    (KTDV, {}),
]


def new(method, options):
    return method(PLANE, **{"model": Linear(RandomFeatures(6)), "warmup": 40, "seed": 0} | options)


def feed(estimator, steps):
    for step in steps:
        extra = {"second_next_obs": -PATH[step]} if isinstance(estimator, ResidualGradient) else {}
        row = PATH[step], step * PATH[step, 0], PATH[step + 1], step % 50 == 49
        estimator.observe(*row, weight=1 + step % 2, **extra)
    return estimator


def state(estimator):
    return {name: np.asarray(value).tobytes() for name, value in estimator._snapshot().items()}


@pytest.mark.parametrize(("method", "options"), METHODS)
def test_a_saved_run_goes_on_bit_for_bit(method, options, tmp_path):
    resumed = new(method, options)
    for steps in (range(17), range(17, 123), range(123, 240)):  # the first is within the warm-up
        assert np.isfinite(feed(resumed, steps).value(PATH[0]))
        resumed.save(tmp_path / "estimator.npz")
        resumed = copy.deepcopy(load(tmp_path / "estimator.npz"))
    unbroken = feed(new(method, options), range(240))
    assert type(resumed) is method and method.kind.startswith("prediction.")
    assert state(resumed) == state(unbroken)
    assert resumed.value(PATH).tolist() == unbroken.value(PATH).tolist()


def test_action_values_of_an_agents_policy_are_saved(tmp_path):
    actions = Discrete(2, start=-1)
    policy = SLSTDQ(PLANE, actions, seed=0)
    estimator = QFunction(PLANE, actions, seed=0)
    estimator.observe(PATH[0], -1, 1.0, PATH[1], False, policy=policy)
    estimator.save(tmp_path / "q.npz")
    twin = load(tmp_path / "q.npz")
    for each in (estimator, twin):
        each.observe(PATH[1], 0, 2.0, PATH[2], False, policy=policy.greedy_policy())
    assert state(twin) == state(estimator)
    assert twin.q_values(PATH[1])[1] > 1


@pytest.mark.parametrize(("method", "options"), METHODS)
@pytest.mark.parametrize("steps", [10, 60])
def test_bad_input_is_named_and_changes_nothing(method, options, steps):
    estimator = feed(new(method, options), range(steps))
    before = state(estimator)
    good = {"obs": PATH[0], "reward": 1.0, "next_obs": PATH[1], "terminated": False}
    for name, value in [
        ("obs", [np.nan, 0]),
        ("obs", [0, 0, 0]),
        ("reward", np.inf),
        ("next_obs", [0, np.inf]),
        ("terminated", 0.5),
        ("weight", -1),
        ("weight", np.nan),
    ]:
        with pytest.raises(ValueError, match=f"^{name} "):
            estimator.observe(**good | {name: value})
    assert state(estimator) == before


@pytest.mark.parametrize("method", [TD, TDC, GTD2, ResidualGradient])
@pytest.mark.parametrize("warmup", [20, 200])
def test_divergence_is_an_error_that_changes_nothing(method, warmup):
    estimator = new(method, {"learning_rate": 1e6, "warmup": warmup})
    before = state(estimator)
    data = Transitions(PATH[:-1], np.zeros(240), np.ones(240), PATH[1:], np.zeros(240))
    with pytest.raises(FloatingPointError, match="diverged"):
        estimator.fit(data)
    assert state(estimator) == before
    with pytest.raises(FloatingPointError, match="diverged"):
        for step in range(240):
            before = state(estimator)
            feed(estimator, [step])
    assert state(estimator) == before


@pytest.mark.parametrize("method", [SLSTD, LSTD, TD, TDC, ResidualGradient, KTDV])
def test_features_that_are_not_finite_change_nothing(method):
    estimator = method(PLANE, model=Linear(lambda x: np.where(x > 50, np.nan, x)))
    before = state(feed(estimator, range(5)))
    with pytest.raises(ValueError, match="feature function's output must be finite"):
        estimator.observe(PATH[5], 1.0, [99, 0], False)
    assert state(estimator) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LSTD(PLANE, model=MLP()), "SLSTD is the same method"),
        (lambda: LSTD(Discrete(6_000)), "limit of 5,000"),
        (lambda: TD(Discrete(10**6)), "limit of 200,000"),
        (lambda: TD(PLANE, lamda=1), "Did you mean 'lam'"),
        (lambda: TD(PLANE, lam=2), "at most 1"),
        (lambda: TD(PLANE, action_gap=0.5), "no setting 'action_gap'"),
        (lambda: TD(Discrete(3), theta=[1, 2]), "2 numbers; expected 3"),
        (lambda: SLSTD(PLANE, transform="sterling"), "Did you mean 'stirling'"),
    ],
)
def test_a_mistaken_setting_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (None, "give the policy"),
        ([0, 1], "one row for each"),
        (lambda _: 2, "must be in Discrete"),
        (lambda _: [0.5, 0.6], "add up to 1"),
        (lambda _: [0.2, 0.3, 0.5], "or 2 probabilities"),
    ],
)
def test_a_mistaken_policy_is_refused(policy, message):
    data = Transitions([0, 1], [0, 1], [1.0, 1.0], [1, 2], [False, False])
    with pytest.raises(ValueError, match=message):
        QFunction(Discrete(3), Discrete(2)).fit(data, policy)


@pytest.mark.parametrize("base", [LSTD, ResidualGradient, QFunction])
def test_a_subclass_keeps_an_argument_of_its_own(base, tmp_path):
    class Shifted(base, kind=f"shifted-{base.__name__}"):
        def __init__(self, shift=1.0, **arguments):
            super().__init__(**arguments)
            self.shift = shift

    actions = {"action_space": Discrete(2)} if base is QFunction else {}
    estimator = Shifted(4.0, observation_space=PLANE, **actions)
    estimator.save(tmp_path / "saved.npz")
    assert copy.deepcopy(estimator).shift == load(tmp_path / "saved.npz").shift == 4.0
    assert estimator._added_attributes() == {"shift": 4.0}


def test_assigning_to_a_setting_is_refused():
    with pytest.raises(AttributeError, match="lam cannot change"):
        TD(PLANE).lam = 0.5
