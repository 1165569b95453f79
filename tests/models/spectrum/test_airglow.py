"""Coarse spectra whose sky was badly subtracted, or whose flux has ripples."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits

import fauve
from fauve.models.spectrum.terms.additive import (
    Stationary,
    differentiate_stationary,
    sum_stationary,
)
from fauve.models.spectrum.terms.airglow import Airglow
from fauve.spectra.sky import NIGHT_SKY
from fauve.spectra.wavelengths import convert_medium
from tests import toys
from tests.models.spectrum.test_model import build

LINES = dict(NIGHT_SKY.lines)
WAVELENGTH = 8400 * 10 ** (1e-4 * np.arange(180))
LIKE = fauve.Spectra(np.ones(180), 0.01, wavelength=WAVELENGTH, medium="vacuum", resolution=1800)


@pytest.fixture(scope="module")
def fitter():
    return fauve.Fitter("rvs")


def dwarfs(fitter, rng, n, rv=0.0):
    """Return n dwarfs at S/N 100, and their Teff, log g and [M/H]."""
    truth = rng.uniform([5400, 3.9, -0.4], [6300, 4.4, 0.2], (n, 3))
    points = {"teff": truth[:, 0], "logg": truth[:, 1], "mh": truth[:, 2], "alpha": 0.05, "rv": rv}
    flux = fitter.predict(points, LIKE)
    return replace(LIKE, flux=flux + rng.normal(0, 0.01, flux.shape)), truth


def sky(shift=0.0):
    """Return the lines, and the band as two humps, with a peak of 1."""
    x = (convert_medium(WAVELENGTH, "vacuum", "air") - shift)[:, None]
    lines = np.exp(-0.5 * ((x - list(LINES)) / 2.0) ** 2) @ list(LINES.values())
    return lines + 0.27 * np.exp(-0.5 * ((x - [8629, 8661]) / [8, 11]) ** 2).sum(axis=1)


@pytest.mark.parametrize("rv", [0.0, -250.0])
def test_the_vectors_take_up_a_badly_subtracted_sky(fitter, rng, rv):
    clean, truth = dwarfs(fitter, rng, 200, rv)
    dirty = replace(clean, flux=clean.flux + 0.1 * sky(0.3) - 0.16 * sky())

    def moved(instrument=None):
        before, after = (fitter.fit(replace(s, instrument=instrument)) for s in (clean, dirty))
        return np.linalg.norm(np.median((after.values - before.values) / before.errors, axis=0))

    result, with_vectors = fitter.fit(dirty), moved()
    assert (np.mean(np.abs(toys.pulls(result, truth)) < 1, axis=0) > 0.6).all()
    assert np.median(result.chi2 / result.dof) < 1
    assert with_vectors < moved(fauve.Instrument(sky=None)) / 2


@pytest.mark.parametrize("size", [0.01, 0.022, 0.033])
def test_ripples_are_found_at_their_size_despite_the_airglows_vectors(fitter, rng, size):
    spectra, _ = dwarfs(fitter, rng, 100)
    steps = rng.normal(size=spectra.flux.shape) * size * np.sqrt(np.gradient(WAVELENGTH) / 15)
    walk = np.cumsum(steps, axis=1)
    rippled = spectra.flux * (1 + walk - walk.mean(axis=1, keepdims=True))
    found = fitter.fit(replace(spectra, flux=rippled))["ripple"]
    assert np.median(found) == pytest.approx(size)


def test_the_noise_is_still_measured_when_no_errors_are_given(fitter, rng):
    spectra, _ = dwarfs(fitter, rng, 100)
    spectra = replace(spectra, flux=spectra.flux + rng.normal(0, 0.03, spectra.flux.shape))
    stated, measured = (fitter.fit(replace(spectra, error=e))["snr"] for e in (0.1**1.5, None))
    assert np.median(measured / stated) == pytest.approx(1, abs=0.06)


def test_a_star_does_not_depend_on_the_wavelengths_and_noise_of_others(fitter, rng):
    spectra, _ = dwarfs(fitter, rng, 6)
    own = replace(
        spectra,
        wavelength=WAVELENGTH + rng.uniform(-1, 1, (6, 1)),
        error=np.array([[0.01], [0.03], [np.nan], [0.01], [0.1], [0.02]]),
        barycentric=rng.uniform(-30, 30, 6),
    )
    together = fitter.fit(own)
    assert np.isfinite(together["teff"]).tolist() == [True, True, False, True, True, True]
    np.testing.assert_array_equal(together.values[4], fitter.fit(own[[4]]).values[0])


@pytest.mark.parametrize(
    ("grid", "resolution", "pixels", "expected"),
    [
        ("rvs", 1800, slice(None), True),
        ("rvs", 1800, slice(70, None), True),
        ("rvs", 7000, slice(None), False),
        ("rvs", 11_500, slice(None), False),
        ("rvs-raw", 1800, slice(None), False),
    ],
)
def test_only_data_coarser_than_a_calibration_get_vectors(grid, resolution, pixels, expected):
    spectra = replace(
        LIKE,
        flux=LIKE.flux[:, pixels],
        wavelength=WAVELENGTH[pixels],
        resolution=resolution,
        arms=(),
    )
    airglow = build(fauve.read_grid(grid), spectra).arms[0].stationary
    assert bool(airglow.shapes.size) == expected
    assert np.abs(airglow.shapes[airglow.samples]).any(axis=(0, 1)).all()


def test_many_exposures_share_one_set_of_vectors(fitter):
    one, many = (build(fitter.grid, fauve.join_arms([LIKE] * count)) for count in (1, 20))
    assert one.size == many.size > 4 + len(one.arms[0].prepared.vectors)


@pytest.mark.parametrize("derivatives", [True, False])
def test_the_kernel_matches_plain_numpy(rng, derivatives):
    shapes, rows = (rng.normal(size=shape).astype(np.float32) for shape in ((50, 3), (7, 32)))
    samples, weight = rng.integers(0, 50, (2, 32), np.int32), rng.random(32, np.float32)
    shapes[[0, -1]] = 0
    term, amounts = Stationary(shapes, samples, np.float32([[1] * 3, [2] * 3])), rng.normal(size=3)
    vectors, n_rows = 2 * shapes[samples[1]].T, 1 + 3 * derivatives
    expected = np.vstack([amounts @ vectors, (weight * vectors)[: n_rows - 1], rows[n_rows:]])
    sum_stationary(term, 1, amounts, rows[0])
    differentiate_stationary(term, 1, weight, rows[1:n_rows])
    np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_the_shapes_describe_a_real_sky(data):
    table = fits.getdata(next((data / "formats" / "sdss").glob("*.fits")), 1)
    wavelength = 10 ** table["loglam"].astype(float)
    near = (wavelength > 8442) & (wavelength < 8725)
    airglow = Airglow(NIGHT_SKY, NIGHT_SKY.window)
    lines = airglow.lines(wavelength[near], 2.0)
    strengths = np.kron(np.eye(2), np.sqrt(list(LINES.values())))
    shapes = np.c_[
        (strengths @ lines).T, airglow.band(wavelength[near], 2.0)[0], np.ones(near.sum())
    ]
    terms, misfit = np.linalg.lstsq(shapes, table["sky"][near].astype(float))[:2]
    assert misfit[0] < 0.03 * near.sum() * np.var(table["sky"][near])
    assert terms[2] == pytest.approx(terms[0], rel=0.1)


def test_a_wandering_zero_point_widens_the_velocitys_error_alone(fitter, rng):
    spectra, _ = dwarfs(fitter, rng, 5)
    steady, wandering = (fitter.fit(replace(spectra, instrument=i)) for i in (None, "LAMOST"))
    assert np.array_equal(steady.values, wandering.values)
    assert np.array_equal(steady["teff_error"], wandering["teff_error"])
    assert wandering["rv_error"] == pytest.approx(np.hypot(steady["rv_error"], 3), rel=1e-4)
