"""Models against their formulas, and their derivatives against finite differences."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from gymnasium import spaces
from literal import network_q, pendulum_features

from slstd_agents import models, presets
from slstd_agents.compiled.arithmetic import bounded_exp, cos, tanh
from slstd_agents.estimators.sigma import sigma_rule
from slstd_agents.spaces import ObservationCodec

BOX = spaces.Box(np.array([-1.0, 0.0]), np.array([3.0, 10.0]), dtype=np.float64)
POINTS = np.random.default_rng(0).uniform(BOX.low, BOX.high, (200, 2))
BASES = [
    models.RBFGrid(4),
    models.Fourier(2),
    models.TileCoding(4, 3),
    models.RandomFeatures(9),
    models.Nystroem(9),
    models.Nystroem(9, kernel="matern"),
    models.Raw(constant=True),
    lambda obs: np.array([obs[0], np.sin(obs[1])]),
]
NONLINEAR = [
    models.MLP((4, 3)),
    models.MLP((3,), action_input=True, tanh_output=True),
    models.Custom(lambda theta, obs: np.sin(theta[:3] * obs[0]) + theta[3] ** 2, np.ones(4)),
]


def bound(model, space=BOX, actions=3):
    rng = np.random.default_rng(1)
    function = model.bind(ObservationCodec(space), actions, rng)
    if function.needs_data:
        function.calibrate(POINTS, rng)
    return function


def finite_differences(function, theta, points):
    """Rows × actions × parameters."""
    rises = [
        function.values(theta + step, points) - function.values(theta - step, points)
        for step in 1e-6 * np.eye(len(theta))
    ]
    return np.stack(rises, axis=-1) / 2e-6


@pytest.mark.parametrize("model", [*map(models.Linear, BASES), *NONLINEAR])
def test_gradients_and_deviations_match_finite_differences(model):
    function, rng = bound(model), np.random.default_rng(2)
    theta, points = rng.uniform(-1, 1, function.size), POINTS[:6]
    slopes, actions = finite_differences(function, theta, points), np.arange(6) % 3
    gradients = function.gradients(theta, points, actions)
    np.testing.assert_allclose(gradients, slopes[np.arange(6), actions], atol=1e-6)

    root = 1e-5 * (np.triu(rng.uniform(-1, 1, (function.size,) * 2)) + np.eye(function.size))
    rule = sigma_rule("scaled", function.size, 0.1, 2.0, 0.0)
    deviations = function.deviations(theta, root, rule, points)
    np.testing.assert_allclose(deviations, np.linalg.norm(slopes @ root.T, axis=-1), rtol=1e-3)


def test_the_spiral_is_the_papers_matrix_exponential():
    function, states = bound(models.Spiral(), spaces.Discrete(3), 1), np.arange(3.0)[:, None]
    rates = np.array([[1, 0.5, 1.5], [1.5, 1, 0.5], [0.5, 1.5, 1]]) + 0.05 * np.eye(3)
    for theta in np.array([[-3.0], [0.0], [2.5]]):
        expected = scipy.linalg.expm(rates * theta) @ [10, -7, -3]
        np.testing.assert_allclose(function.values(theta, states)[:, 0], expected, atol=1e-9)
        gradients = function.gradients(theta, states, np.zeros(3, np.int64))
        np.testing.assert_allclose(gradients[:, 0], rates @ expected, atol=1e-9)


def test_the_pendulum_basis_is_lagoudakis_and_parrs():
    features = bound(presets.PENDULUM_BASIS).features(POINTS / 4)
    np.testing.assert_allclose(features, [pendulum_features(p / 4) for p in POINTS], atol=1e-12)


def test_the_fourier_basis_is_every_cosine_up_to_its_order():
    unit = (POINTS - BOX.low) / (BOX.high - BOX.low)
    expected = np.cos(np.pi * unit @ np.array(list(itertools.product(range(3), repeat=2))).T)
    features = bound(models.Linear(models.Fourier(2))).features(POINTS)
    np.testing.assert_allclose(features, expected, atol=1e-12)


def test_tile_coding_lights_one_cell_in_each_tiling_even_outside_the_box():
    features = bound(models.Linear(models.TileCoding(4, 3))).features(3 * POINTS - 5)
    lit = features.reshape(len(POINTS), 3, 16) > 0
    assert (lit.sum(axis=2) == 1).all()
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1)


def test_random_features_approach_the_gaussian_kernel():
    function = bound(models.Linear(models.RandomFeatures(15_000, length_scale=0.8)))
    scaled, cosines = function.scaler.transform(POINTS[:9]), function.features(POINTS[:9])[:, :-3]
    distances = ((scaled[:, None] - scaled) ** 2).sum(axis=2)
    np.testing.assert_allclose(cosines @ cosines.T, np.exp(-distances / 2 / 0.8**2), atol=0.04)


def test_a_deep_network_matches_plain_numpy():
    function = bound(models.MLP((5, 4), standardize=False))
    theta = np.random.default_rng(0).uniform(-1, 1, function.size)
    expected = [network_q((2, 5, 4, 3))(theta[None], point)[0] for point in POINTS]
    np.testing.assert_allclose(function.values(theta, POINTS), expected, atol=1e-12)


@pytest.mark.parametrize(("ours", "exact"), [(bounded_exp, np.exp), (tanh, np.tanh), (cos, np.cos)])
def test_the_vectorisable_functions_are_accurate(ours, exact):
    grid = np.linspace(-79, 79, 2001)
    np.testing.assert_allclose([ours(x) for x in grid], exact(grid), rtol=1e-13, atol=1e-13)
