from dataclasses import replace

import numpy as np
from scipy.interpolate import BSpline

import fauve
from fauve.learning.accuracy import covering_floor, with_local_errors
from fauve.learning.continuum import Continuum
from fauve.learning.fits import Fits
from fauve.learning.regression import RIDGES, Kernel, regress, tune
from fauve.learning.velocities import rotating, widening

RIDGE = np.array([0.1])


def ridge_fit(design, values, weights, ridge):
    normal = design.T @ (design * weights) + ridge * np.eye(design.shape[1])
    return np.linalg.solve(normal, (design * weights).T @ values)


def test_each_star_is_expected_as_by_a_fit_without_it(rng):
    design, values = rng.normal(size=(20, 6)), rng.normal(size=(20, 5)).astype(np.float32)
    weights = rng.uniform(0, 2, (20, 1))
    coefficients, expected = regress(design, values, weights, RIDGE)
    np.testing.assert_allclose(coefficients, ridge_fit(design, values, weights, 0.1), atol=1e-5)
    for i in range(20):
        others = (np.delete(a, i, axis=0) for a in (design, values, weights))
        np.testing.assert_allclose(expected[i], design[i] @ ridge_fit(*others, 0.1), atol=1e-4)


def test_stand_ins_for_missing_values_reach_the_fit_without_them(rng):
    design, values = rng.normal(size=(30, 12)), rng.normal(size=(30, 1)).astype(np.float32)
    missing, weights = np.arange(30)[:, None] < 10, np.ones((30, 1))
    for _ in range(200):
        values = np.where(missing, regress(design, values, weights, RIDGE, missing)[1], values)
    wanted = design[:10] @ ridge_fit(design[10:], values[10:], weights[10:], 0.1)
    np.testing.assert_allclose(values[:10], wanted, atol=1e-3)


def test_pixels_without_lines_learn_little_of_their_noise(rng):
    design, lines = rng.normal(size=(60, 30)), np.arange(200) < 100
    slopes = rng.normal(size=(30, 200)) * lines
    values = np.float32(design @ slopes + rng.normal(size=(60, 200)))
    shared, own = (
        (regress(design, values, np.ones((60, 1)), ridges)[0] - slopes) ** 2
        for ridges in (np.ones(1), RIDGES)
    )
    assert own[:, lines].mean() < 1.1 * shared[:, lines].mean()
    assert own[:, ~lines].mean() < 0.1 * shared[:, ~lines].mean()


def test_rotation_gives_a_line_the_variance_of_a_disc():
    pixels = np.arange(-100, 101)
    line = np.exp(-0.5 * (pixels / 3) ** 2)
    assert np.isclose(np.average(pixels**2, weights=rotating(line, 64)), 9 + 64 / 4, rtol=0.01)
    np.testing.assert_allclose(rotating(line, 1) - line, widening(line), atol=5e-4)


def test_the_parameter_that_matters_gets_the_shortest_length(rng):
    points = rng.uniform(-1, 1, (150, 2))
    values = np.sin(np.outer(points[:, 0], np.arange(1, 6))) + 0.01 * rng.normal(size=(150, 5))
    kernel = tune(Kernel.usual(["a", "b"], points, np.ones(2, bool)), points, values, np.ones(150))
    assert kernel.lengths[1] >= 8 * kernel.lengths[0]


def test_the_continuum_is_the_least_squares_spline(rng):
    axis, (flux, model, weight) = np.linspace(8, 8.5, 300), rng.uniform(0.5, 1.5, (3, 300))
    basis = BSpline.design_matrix(axis, np.pad(np.linspace(8, 8.5, 6), 3, "edge"), 3).toarray()
    root = np.sqrt(weight)
    terms = np.linalg.lstsq(basis * (root * model)[:, None], root * flux)[0]
    np.testing.assert_allclose(Continuum(axis, 7).fit(flux, model, weight), basis @ terms, 1e-4)


def test_a_corner_that_does_worse_gets_errors_of_its_own(rng):
    places, nodes = rng.uniform(0, 1, (4000, 1)), np.linspace(0, 1, 101)[:, None]
    misses = rng.normal(0, np.where(places < 0.1, 5, 1))
    nothing, many = np.zeros((4000, 1)), np.full(4000, 1e3)
    fits = Fits(misses, nothing[:, None], nothing, nothing, many, nothing[:, 0])
    one_kind = {
        "floor": np.ones((1, 1, 1)),
        "kinds": np.zeros(101, int),
        "uncalibrated": np.ones(1),
    }
    calibration = replace(fauve.read_grid("rvs").calibration, **one_kind)
    errors = np.hypot(1, with_local_errors(calibration, fits, nothing, places, nodes).local_error)
    np.testing.assert_allclose([errors[:9].mean(), errors[12:].mean()], [5, 1], rtol=0.15)


def test_the_floor_is_what_the_errors_lack(rng):
    variance = np.tile([1.0, 9.0], (20_000, 1))
    floor = covering_floor(rng.normal(0, [2, 2], variance.shape), variance)
    np.testing.assert_allclose(np.diag(floor), [3, 0], atol=0.15)
