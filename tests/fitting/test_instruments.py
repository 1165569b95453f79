"""Spectra as telescopes deliver them."""

from dataclasses import replace

import numpy as np
import pytest

import fauve
from fauve import Flag
from tests import toys

GRID = toys.grid()
BLUE, RED = np.arange(5005, 5045, 0.2), np.arange(5055, 5095, 0.4)


@pytest.fixture
def truth(rng):
    return np.c_[toys.stars(rng, 400), rng.uniform(-200, 200, 400)]


def arm(rng, truth, wavelength, fwhm, gain=1.0, **more):
    flux = gain * toys.star(truth[:, :3], wavelength, fwhm, truth[:, 3])
    return toys.observe(rng, flux, 50 / np.mean(gain), wavelength=wavelength, fwhm=fwhm, **more)


def test_arms_share_parameters_but_not_continua(rng, truth):
    arms = arm(rng, truth, BLUE, 0.7, 1e3 * np.linspace(1, 2, 200)), arm(rng, truth, RED, 1.2, 1e-3)
    result = fauve.fit(GRID, fauve.join_arms(arms))
    toys.assert_calibrated(result, truth)
    assert (np.median(result.errors / fauve.fit(GRID, arms[0]).errors, axis=0)[:4] < 0.97).all()


def test_exposures_may_each_have_a_velocity(rng, truth):
    later = truth + [0, 0, 0, 150]
    exposures = [arm(rng, when, toys.WAVELENGTH, 0.7) for when in (truth, later)]
    result = fauve.fit(GRID, fauve.join_arms(exposures), rv_per_arm=True)
    assert result.names[3:] == ("rv_1", "rv_2", "vsini")
    toys.assert_calibrated(result, np.c_[truth, later[:, 3]])


def test_velocities_are_corrected_to_the_barycentre_exposure_by_exposure(rng, truth):
    exposures = [arm(rng, truth - [0, 0, 0, v], BLUE, 0.7, barycentric=v) for v in (25.0, -18.0)]
    toys.assert_calibrated(fauve.fit(GRID, fauve.join_arms(exposures)), truth)


def test_an_arm_that_misses_the_grid_is_left_out(rng, truth):
    blue = arm(rng, truth[:5], BLUE, 0.7)
    both = fauve.join_arms([replace(blue, wavelength=BLUE - 1000), blue])
    np.testing.assert_array_equal(fauve.fit(GRID, both).values, fauve.fit(GRID, blue).values)


def test_each_spectrum_may_have_its_own_pixels_and_resolution(rng, truth):
    wavelength = (
        5010 + rng.uniform(0, 8, (400, 1)) + rng.uniform(0.2, 0.22, (400, 1)) * np.arange(350)
    )
    fwhm = rng.uniform(0.6, 1.3, (400, 1)) * np.linspace(0.9, 1.1, 350)
    spectra = arm(rng, truth, wavelength, fwhm)
    result = fauve.fit(GRID, spectra)
    toys.assert_calibrated(result, truth)
    np.testing.assert_array_equal(fauve.fit(GRID, spectra[7]).values[0], result.values[7])


def test_the_search_reaches_the_redshifts_of_galaxies(rng, truth):
    truth[:, 3] = rng.uniform(20_000, 40_000, 400)
    wavelength = np.arange(5250, 5850, 0.25)
    flux = toys.star(truth[:60, :3], wavelength, 0.7, truth[:60, 3])
    spectra = toys.observe(rng, flux, wavelength=wavelength, fwhm=None, resolution=5050 / 0.7)
    result = fauve.fit(toys.grid(fwhm=None, resolution=5050 / 0.7), spectra, rv=(0, 60_000))
    toys.assert_calibrated(result, truth[:60])


def test_extra_broadening_is_measured(rng, truth):
    sigma = rng.uniform(15, 50, (400, 1))
    fwhm = np.hypot(toys.FWHM, 2.35482 * sigma / 299_792.458 * toys.WAVELENGTH[50:-50])
    spectra = replace(arm(rng, truth, toys.WAVELENGTH[50:-50], fwhm), fwhm=toys.FWHM)
    toys.assert_calibrated(fauve.fit(GRID, spectra, broadening=True), np.c_[truth, sigma])


def test_a_star_that_does_not_rotate_gets_a_limit_and_no_flag(rng, truth):
    result = fauve.fit(GRID, arm(rng, truth, toys.WAVELENGTH, 0.7), vsini=True)
    assert (result["vsini"] < 2 * result["vsini_error"]).mean() > 0.8
    assert (result["vsini_error"] < 15).all()
    assert not result.flags.any()


def test_one_scale_is_reported_for_calibrated_flux(rng, truth):
    def brightness(points):
        return 1e7 * (points[:, :1] / 5000) ** 4

    grid = toys.grid(flux=toys.star(toys.nodes()) * brightness(toys.nodes()))
    gain = 3e-22 * brightness(truth)
    arms = [arm(rng, truth, wavelength, 0.9) for wavelength in (BLUE, RED)]
    arms = [replace(a, flux=a.flux * gain, error=a.error * gain) for a in arms]
    result = fauve.fit(grid, fauve.join_arms(arms), continuum="scale", vsini=False)
    assert result.names[-1] == "scale"
    toys.assert_calibrated(result, np.c_[truth, np.full(400, 3e-22)])


def test_excluded_wavelengths_count_as_masked(rng, truth):
    spectra = arm(rng, truth[:5], toys.WAVELENGTH, 0.7)
    masked = replace(spectra, mask=(toys.WAVELENGTH > 5020.1) & (toys.WAVELENGTH < 5030.1))
    excluded = fauve.fit(GRID, spectra, exclude=[(5020.1, 5030.1)])
    np.testing.assert_array_equal(excluded.values, fauve.fit(GRID, masked).values)


def test_the_telluric_mask_keeps_errors_calibrated_across_the_a_band(rng, truth):
    wavelength = toys.WAVELENGTH * 1.5
    flux = toys.star(truth[:, :3]) * np.where(wavelength > 7594, 0.6 + 0.3 * np.sin(wavelength), 1)
    spectra = toys.observe(rng, flux, wavelength=wavelength, fwhm=1.05)
    result = fauve.fit(toys.grid(wavelength=wavelength, fwhm=1.05), spectra, exclude="telluric")
    toys.assert_calibrated(result, truth[:, :3])


def test_the_model_and_the_residuals_are_kept_on_request(rng, truth):
    spectra = replace(
        arm(rng, truth[:20], toys.WAVELENGTH, 0.7, gain=500), mask=np.arange(501) == 200
    )
    result = fauve.fit(GRID, spectra, keep_model=True)
    used = np.isfinite(result["residuals"])
    assert not used[:, 200].any()
    assert np.isfinite(result["model"][:, 200]).all()
    np.testing.assert_allclose(
        (result["model"] + result["residuals"])[used], spectra.flux[used], rtol=1e-5
    )
    np.testing.assert_allclose(np.nansum(result["pulls"] ** 2, axis=1), result.chi2, atol=0.1)


def test_the_continuum_suits_a_whole_optical_spectrum(data, rng):
    fitter = fauve.Fitter(data / "grids" / "optical_rough.npz")
    like = fauve.Spectra(
        np.ones(3000), wavelength=np.geomspace(3950, 6750, 3000), medium="air", fwhm=3
    )
    truth = rng.uniform([5000, 3, -1], [6500, 4.5, 0], (300, 3))
    x = np.linspace(-1, 1, 3000)
    flux = fitter.predict(truth, like) * np.exp(-(x**2) + 0.4 * x) * (1 + 0.05 * np.sin(5 * x))
    result = fitter.fit(toys.observe(rng, flux, wavelength=like.wavelength, fwhm=3))
    toys.assert_calibrated(result, truth)


def test_white_dwarfs_agree_with_another_authors_fits(data):
    folder = data / "spectra" / "white_dwarfs"
    for name, teff, _, logg, *_ in np.genfromtxt(folder / "fitting.dat", str):
        wavelength, flux, ivar = np.loadtxt(folder / f"{name}.spec").T[:3]
        error = np.where(ivar > 0, ivar, np.nan) ** -0.5
        spectrum = fauve.Spectra(
            flux, error, wavelength=wavelength, medium="vacuum", resolution=2000
        )
        result = fauve.fit(data / "grids" / "white_dwarf.npz", spectrum)
        assert result["teff"][0] == pytest.approx(float(teff), rel=0.05)
        assert result["logg"][0] == pytest.approx(float(logg), abs=0.2)


def test_the_brown_dwarf_is_in_its_range_and_flagged(data):
    (path,) = (data / "spectra" / "brown_dwarf").iterdir()
    spectrum = fauve.read_spectra(path, unit="um", medium="vacuum")
    result = fauve.fit(data / "grids" / "brown_dwarf.npz", spectrum)
    assert 1100 <= result["teff"][0] <= 1400
    assert result.flagged(Flag.POOR_FIT).all()
