"""Every optimiser and every kind of error, on spectra, on Gaussians and on a user's function."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pytest

import fauve
from fauve.likelihood.noise import Correlation
from fauve.likelihood.optimisers import OPTIMISERS
from fauve.models.gaussian.beam import beam_correlation
from fauve.models.gaussian.shapes import gaussian, pixel_grid

LAGS = [0.6, 0.2]


class Problem(NamedTuple):
    """fit(stack, correlated=False, **settings) fits data like `clean`, whose noise is `error`."""

    fit: Any
    clean: np.ndarray
    error: float
    correlation: Correlation


def spectra():
    wavelength = np.linspace(5000, 5030, 300)

    def lines(depth, width):
        offsets = (wavelength - np.arange(5002, 5030, 3)[:, None]) / width
        return np.exp(-depth * np.exp(-0.5 * offsets**2).sum(axis=0))

    nodes = np.array(list(product(np.linspace(0.2, 1, 6), np.linspace(0.3, 0.7, 6))))
    flux = [lines(*node) for node in nodes]
    grid = fauve.Grid(nodes, flux, names=("depth", "width"), wavelength=wavelength, medium="air")
    one = fauve.Spectra(flux[0], 0.02, wavelength=wavelength, medium="air")

    def fit(flux, correlated=False, **settings):
        observed = replace(one, flux=flux, correlation=LAGS if correlated else None)
        return fauve.fit(grid, observed, continuum=1, rv=False, robust=False, **settings)

    return Problem(fit, lines(0.57, 0.49), 0.02, Correlation.at_lags(LAGS))


def gaussians():
    def fit(stamps, correlated=False, **settings):
        return fauve.fit_gaussians(stamps, 1.0, beam=2 if correlated else None, **settings)

    return Problem(
        fit, gaussian(pixel_grid((21, 21)), 30, 9, 10, 3, 2, 0.3), 1, beam_correlation(2)
    )


def function():
    x = np.linspace(0, 5, 300)

    def fit(y, correlated=False, **settings):
        settings["correlation"] = LAGS if correlated else None
        return fauve.fit_model(lambda x, a, b: a * np.exp(-b * x), x, y, [2, 1], 0.1, **settings)

    return Problem(fit, 3 * np.exp(-0.7 * x), 0.1, Correlation.at_lags(LAGS))


@pytest.fixture(scope="module", params=[spectra, gaussians, function])
def problem(request):
    return request.param()


@pytest.fixture
def observed(problem, rng):
    return problem.clean + problem.error * rng.standard_normal((1, *problem.clean.shape))


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_every_optimiser_ends_at_the_same_solution(problem, observed, optimiser):
    expected = problem.fit(observed)
    steps = {"lm": None, "mcmc": 400}.get(optimiser, 30)
    result = problem.fit(observed, optimiser=optimiser, steps=steps, keep_path=True)
    assert (np.abs(result.values - expected.values) < 0.1 * expected.errors).all()
    np.testing.assert_allclose(result.errors, expected.errors, rtol=0.02)
    path = result["path"][0]
    np.testing.assert_allclose(path[np.isfinite(path[:, 0])][-1], result.values[0])
    if optimiser == "mcmc":
        np.testing.assert_allclose(result["chain"][0].std(axis=0), expected.errors[0], rtol=0.15)


def test_several_starts_report_their_agreement(problem, observed):
    result, expected = problem.fit(observed, starts=6), problem.fit(observed)
    assert (np.abs(result.values - expected.values) < 0.1 * expected.errors).all()
    assert 1 / 6 <= result["agreement"][0] <= 1


@pytest.mark.parametrize("correlated", [False, True])
def test_monte_carlo_confirms_the_error_matrix_and_the_sandwich(problem, correlated):
    fit, correlation = (
        partial(problem.fit, correlated=correlated),
        correlated and problem.correlation,
    )
    found = fauve.monte_carlo(
        fit, problem.clean, problem.error, correlation=correlation or None, n=1500
    )
    np.testing.assert_allclose(found.coverage, 0.683, atol=0.04)
    assert (np.abs(found.bias) < 0.15 * found.scatter).all()
    # Without noise, the errors of a fit are the Cramer-Rao bound or its sandwich.
    np.testing.assert_allclose(found.scatter, fit(problem.clean[None]).errors[0], rtol=0.07)


@pytest.mark.parametrize("correlated", [False, True])
def test_the_bootstrap_finds_the_errors_without_being_told_the_noise(problem, rng, correlated):
    shape = problem.clean.shape
    noise = (
        problem.correlation.draw(rng, 1, shape) if correlated else rng.standard_normal((1, *shape))
    )
    data = problem.clean + problem.error * noise
    best = problem.fit(data, correlated, keep_model=True)
    found = fauve.bootstrap(problem.fit, data, best["model"], block=10 if correlated else 1, n=500)
    np.testing.assert_allclose(found.scatter, best.errors[0], rtol=0.3 if correlated else 0.15)
