"""The kernels of the spectrum's model, against formulae and against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad_vec

import fauve
from fauve.correlation import draw_noise
from fauve.models.spectrum.noise.ripples import _try_rates, whiten
from fauve.models.spectrum.preparing.smoothing import Smoothed, smooth
from tests import toys

POINT = np.array([[5300, 2.9, -0.1]])
INNER = slice(60, -60)


def build(grid, spectra, **settings):
    """Return the problem of a plain fit with some settings changed, at rest."""
    problem = fauve.Fitter(grid, **toys.PLAIN | settings).problem(spectra)
    problem.place(np.zeros((len(spectra), problem.size)))
    return problem


def predict(like, **point):
    return fauve.Fitter(toys.grid()).predict(
        dict(zip(toys.NAMES, POINT.T, strict=True)) | point, like
    )[0]


@pytest.mark.parametrize("rv", [0.0, 3.3, -412.0])
def test_a_velocity_shifts_the_model(rng, rv):
    found = predict(toys.observe(rng, toys.star(POINT)), rv=rv)
    np.testing.assert_allclose(found[INNER], toys.star(POINT, rv=rv)[0, INNER], atol=1e-3)
    assert np.isnan(found[-1]) == (rv < 0)


@pytest.mark.parametrize("vsini", [0.0, 4.0, 30.0, 200.0])
def test_rotation_averages_the_shifts_over_a_darkened_disc(rng, vsini):
    def shifted(x):
        weight = (0.8 * np.sqrt(1 - x * x) + 0.3 * np.pi * (1 - x * x)) / (0.8 * np.pi)
        return weight * toys.star(POINT, rv=vsini * x)[0]

    found = predict(toys.observe(rng, toys.star(POINT)), vsini=vsini)
    np.testing.assert_allclose(
        found[INNER], quad_vec(shifted, -1, 1, epsabs=1e-4)[0][INNER], atol=1e-3
    )


def test_broadening_adds_to_the_line_width_in_quadrature(rng):
    fwhm = np.hypot(toys.FWHM, 2.35482 * 25 / 299_792.458 * toys.WAVELENGTH)
    found = predict(toys.observe(rng, toys.star(POINT)), broadening=25.0)
    np.testing.assert_allclose(found[INNER], toys.star(POINT, fwhm=fwhm)[0, INNER], atol=1e-3)


@pytest.mark.parametrize("own", [False, True])
def test_the_resolution_may_vary_with_wavelength_for_all_or_for_each(rng, own):
    fwhm = np.linspace(0.8, 1.6, 501)
    found = predict(toys.observe(rng, toys.star(POINT), fwhm=fwhm[None] if own else fwhm))
    assert np.std(found[INNER] - toys.star(POINT, fwhm=fwhm)[0, INNER]) < 4e-4


@pytest.fixture(scope="module", params=["toy", "calibrated", "pair"])
def everything(request):
    """A model with every kind of parameter, and a point that is not special."""
    rng = np.random.default_rng(0)
    grid, spectra, point = toys.grid(), toys.observe(rng, toys.star(POINT)), POINT[0]
    if request.param != "toy":
        grid, point = fauve.read_grid("rvs"), [*point, 0.1]
        spectra = replace(spectra, wavelength=np.linspace(8460, 8700, 501), fwhm=1.5)
    arms = fauve.join_arms([spectra, replace(spectra, fwhm=2.0)])
    everything = dict.fromkeys(("rv", "rv_per_arm", "vsini", "broadening"), True)
    values = [*point, 12, -30, 40**2, 15**2]
    if request.param == "pair":
        everything |= {"rv_per_arm": False, "binary": True}
        values = [*point, 12, 40**2, 15**2, 4700, 4.2, -60, 0.4]
    model = build(grid, arms, continuum=2, **everything)
    parameters = rng.normal(0, 0.1, (1, model.size))
    parameters[0, : model.n_reported] = values
    parameters[0, model.table.columns(arm.terms[0] for arm in model.arms)] = 1
    return model, np.zeros(1, int), parameters


def test_the_jacobian_matches_finite_differences(everything):
    model, rows, parameters = everything
    jacobian = model.linearise(rows, parameters)[0, :-1]
    for j, row in enumerate(jacobian):
        step = np.eye(model.size)[j] * 0.3 / np.linalg.norm(row)
        below, above = (model.linearise(rows, parameters + s)[0, -1] for s in (-step, step))
        assert np.linalg.norm((below - above) / (2 * step[j]) - row) < 0.02 * np.linalg.norm(row)


def test_the_fused_normal_equations_are_the_products_of_the_jacobian(everything):
    model, rows, parameters = everything
    design = model.linearise(rows, parameters)[0].astype(float)
    lengths = np.outer(*[np.linalg.norm(design, axis=1)] * 2)
    fused = model.normal_equations(rows, parameters)[0]
    np.testing.assert_allclose(fused / lengths, design @ design.T / lengths, atol=1e-5)
    assert model.misfit(rows, parameters)[0] == pytest.approx(fused[-1, -1], rel=1e-5)


def test_the_ripple_filter_is_the_inverse_cholesky_factor(rng):
    wavelength = np.linspace(8460, 8700, 300)
    snr = rng.uniform(30, 300, (1, 300))
    arm = build(
        fauve.read_grid("rvs"),
        toys.observe(rng, np.ones((1, 300)), snr, wavelength=wavelength, fwhm=2),
    ).arms[0]
    weight, rate = arm.noise.weight[0], 0.01**2 / arm.noise.ripples.length
    rows = rng.normal(size=(19, len(weight))).astype(np.float32)
    walked = rate * (wavelength - wavelength[0])
    covariance = np.eye(300) + np.outer(weight[:300], weight[:300]) * np.minimum.outer(
        walked, walked
    )
    expected = np.linalg.solve(np.linalg.cholesky(covariance), rows[:, :300].T).T
    whiten(rows, weight, arm.noise.ripples.gains[0], np.empty(16, np.uint32))
    np.testing.assert_allclose(rows[:, :300], expected, atol=1e-3)


def test_each_size_of_ripples_gets_its_likelihood(rng):
    bins = np.float32([rng.normal(size=70), rng.uniform(0, 200, 70), np.cumsum(rng.random(70))])
    (residuals, root, places), rates = bins.astype(float), np.r_[0, np.geomspace(1e-7, 1e-3, 7)]
    _try_rates(bins, rates, state := np.empty((5, 8)))
    walked = np.outer(root, root) * (np.minimum.outer(places, places) - places[0])
    covariance = np.eye(70) + rates[:, None, None] * walked
    np.testing.assert_allclose(state[0], np.linalg.solve(covariance, residuals) @ residuals, 1e-4)
    np.testing.assert_allclose(state[1], np.linalg.slogdet(covariance).logabsdet, 1e-4)


@pytest.mark.parametrize("lags", [[], [0.78, 0.40, 0.13, 0.03]])
def test_smoothed_data_state_the_noise_that_they_have(rng, lags):
    axis, error = np.arange(600.0), np.tile(np.linspace(1, 3, 600), (2000, 1))
    flux = error * draw_noise(rng, error.shape, np.array(lags))
    flux[:, 300:340] = np.nan
    out = Smoothed(
        *np.empty((2, 2000, 120)), np.empty((2000, 16)), np.empty(2000), np.empty(2000, int)
    )
    smooth(flux, error, axis, 0 * axis + 3, 0 * axis + 5, 5, np.array([lags]), False, out)
    smoothed, stated, new_lags, *_ = out
    assert np.isnan(smoothed[:, 60:68]).all()
    found = (smoothed / stated)[:, 5:55]
    measured = [np.mean(found[:, k:] * found[:, : 50 - k]) for k in range(4)]
    np.testing.assert_allclose(measured, [1, *new_lags[0, :3]], atol=0.02)


def test_the_shortcut_for_equal_errors_gives_the_pixels_normal_equations(rng):
    truth, rows = toys.stars(rng, 9), np.arange(9)
    spectra = toys.observe(rng, toys.star(truth), np.array([[50.0]] * 8 + [[1e4]]))
    spectra.error[3, 100] *= 2
    model = build(toys.grid(), spectra)
    design = model.linearise(rows, truth + 0.01).astype(float)
    lengths = np.linalg.norm(design, axis=2)
    scale = lengths[:, None] * lengths[:, :, None]
    found = model.normal_equations(rows, truth + 0.01)
    np.testing.assert_allclose(found / scale, design @ design.swapaxes(1, 2) / scale, atol=1e-4)
    assert np.flatnonzero(model.arms[0].uniform.weight == 0).tolist() == [3, 8]
