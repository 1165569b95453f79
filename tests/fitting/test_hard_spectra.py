"""Inputs that break other fitting tools."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from astropy import units

import fauve
from benchmarks.observing import at_rest
from fauve import FauveError, Flag
from fauve.spectra.wavelengths import convert_medium
from tests import toys

GRID = toys.grid()


@pytest.fixture(scope="module", params=[toys.PLAIN, {}], ids=["plain", "default"])
def fitter(request):
    return fauve.Fitter(GRID, **request.param)


@pytest.fixture
def truth(rng):
    return toys.stars(rng, 400)


@pytest.fixture
def spectra(rng, truth):
    return toys.observe(rng, toys.star(truth))


def assert_same(first, second, sigmas=0.0):
    assert (np.abs(first.values - second.values) <= sigmas * first.errors).all()
    np.testing.assert_allclose(first.errors, second.errors, rtol=sigmas)


@pytest.mark.parametrize(
    ("field", "value"),
    [("error", v) for v in (np.nan, np.inf, 0, -1)] + [("flux", v) for v in (np.nan, -np.inf)],
)
def test_bad_pixels_count_as_masked_and_leave_other_spectra_alone(fitter, spectra, field, value):
    spectra, mask = spectra[:5], np.zeros((5, 501), bool)
    mask[2, [0, 7, 8, 250, 500]] = True
    spoilt = fitter.fit(replace(spectra, **{field: np.where(mask, value, getattr(spectra, field))}))
    assert_same(spoilt, fitter.fit(replace(spectra, mask=mask)))
    assert_same(spoilt.select([0, 1, 3, 4]), fitter.fit(spectra[[0, 1, 3, 4]]))


@pytest.mark.parametrize("n_usable", [0, 2, 20])
@pytest.mark.parametrize("error", [0.02, None])
def test_too_few_pixels_give_a_flag_and_no_false_precision(fitter, spectra, n_usable, error):
    mask = np.zeros((2, 501), bool)
    mask[0, n_usable:] = True
    result = fitter.fit(replace(spectra[[0, 0]], mask=mask, error=error))
    assert result.flagged(Flag.TOO_FEW_PIXELS).tolist() == [True, False]
    assert not (result.errors[0, :4] < 3 * result.errors[1, :4]).any()


@pytest.mark.parametrize("how", ["scattered", "one run"])
def test_errors_grow_to_match_when_most_pixels_are_masked(fitter, rng, spectra, truth, how):
    mask = rng.random(spectra.flux.shape) < 0.7 if how == "scattered" else np.arange(501) > 150
    result = fitter.fit(replace(spectra, mask=mask))
    assert np.median(result.errors / fitter.fit(spectra).errors) > 1.5
    toys.assert_calibrated(result, truth)


@pytest.mark.parametrize("factor", [1e-17, 1e15])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("grid", ["toy", "rvs"])
def test_the_unit_of_flux_does_not_matter(rng, spectra, factor, dtype, grid):
    fitter, spectra = fauve.Fitter(GRID if grid == "toy" else grid), spectra[:20]
    if grid == "rvs":
        like = replace(spectra, wavelength=np.linspace(8480, 8680, 501), fwhm=0.9)
        flux = fitter.predict([5000, 2.6, -0.2, 0.1], like) + 0 * like.flux
        spectra = toys.observe(rng, flux, wavelength=like.wavelength, fwhm=0.9)
    flux, error = ((factor * array).astype(dtype) for array in (spectra.flux, spectra.error))
    assert_same(fitter.fit(spectra), fitter.fit(replace(spectra, flux=flux, error=error)), 0.01)


@pytest.mark.parametrize(("sigmas", "width"), [(50, 1), (-30, 1), (1e5, 1), (50, 4)])
def test_a_cosmic_ray_hardly_moves_the_fit(rng, spectra, sigmas, width):
    flux, fitter = spectra.flux.copy(), fauve.Fitter(GRID)
    flux[np.arange(400)[:, None], rng.integers(5, 490, (400, 1)) + np.arange(width)] += (
        sigmas * 0.02
    )
    clean, hit = fitter.fit(spectra), fitter.fit(replace(spectra, flux=flux))
    # Losing a pixel moves a fit by that pixel's own noise, which is now and then large.
    assert np.percentile(np.abs(hit.values - clean.values) / clean.errors, 98) < 0.3 * width**0.5
    assert np.median(hit["n_rejected"]) == width
    assert not hit.flags.any()


@pytest.mark.parametrize("snr", [10, 200])
def test_a_star_on_a_tilted_continuum_shows_no_trend_with_noise(rng, snr):
    truth = np.tile([5400, 3.1, -0.2, 25], (1000, 1))
    flux = toys.star(truth[:1, :3], rv=25) * np.linspace(0.7, 1.3, 501)
    result = fauve.fit(GRID, toys.observe(rng, np.repeat(flux, 1000, axis=0), snr))
    bias = np.mean(result.values[:, :4] - truth, axis=0)
    assert (np.abs(bias) < 0.15 * np.median(result.errors[:, :4], axis=0)).all()


@pytest.mark.parametrize("grid", ["rvs", "rvs-raw"])
@pytest.mark.parametrize("with_errors", [True, False])
@pytest.mark.parametrize("what", ["noise", "flat", "galaxy", "emission", "hot"])
def test_what_is_no_star_of_the_grid_is_never_a_clean_row(rng, grid, with_errors, what):
    wavelength = np.linspace(8460, 8700, 961)

    def lines(centres, sigma):
        return np.exp(-0.5 * ((wavelength[:, None] - centres) / sigma) ** 2).sum(axis=1)

    flux = {
        "noise": 0 * wavelength,
        "flat": 1 + 0 * wavelength,
        "galaxy": 1 - 0.15 * lines([8490, 8575, 8610, 8690], 6),
        "emission": 1 + 2 * lines([8531, 8550, 8577], 2),
        "hot": 1 - 0.3 * lines([8467, 8502, 8545, 8598, 8665], 9),
    }[what]
    spectra = toys.observe(rng, np.tile(flux, (40, 1)), wavelength=wavelength, fwhm=0.75)
    assert fauve.fit(grid, spectra if with_errors else replace(spectra, error=None)).flags.all()


def test_stars_past_the_edge_are_flagged(fitter, rng):
    result = fitter.fit(toys.observe(rng, toys.star(np.tile([7600, 3, 0], (20, 1)))))
    assert result.flagged(Flag.AT_EDGE).all()


def test_errors_widen_and_the_row_is_flagged_where_the_model_does_not_fit(fitter, spectra, truth):
    result = fitter.fit(replace(spectra, error=spectra.error / 2))
    assert result.flagged(Flag.POOR_FIT).all()
    toys.assert_calibrated(result, truth)


@pytest.mark.parametrize(("difference", "flagged"), [(0.002, True), (0.3, False)])
@pytest.mark.parametrize("settings", [toys.PLAIN, {}])
def test_of_two_distant_solutions_the_better_is_taken(rng, difference, flagged, settings):
    def folded(x):
        return toys.star(np.c_[4200 + 2500 * x**2, 3 + difference * x, 0 * x])

    nodes = np.linspace(-1, 1, 21)
    grid = toys.grid(nodes, folded(nodes), names=["x"])
    spectra = toys.observe(rng, folded(np.full(50, 0.63)), 200)
    result = fauve.fit(grid, spectra, **settings)
    sides = [
        fauve.fit(grid, spectra, bounds={"x": side}, **settings).chi2 for side in ((-1, 0), (0, 1))
    ]
    np.testing.assert_allclose(result.chi2, np.min(sides, axis=0), atol=0.1)
    assert (result.flagged(Flag.SECOND_SOLUTION) == flagged).all()


def test_a_parameter_with_no_effect_is_flagged_and_costs_the_others_nothing(fitter, spectra, truth):
    nodes = toys.nodes([*toys.AXES, [0, 1, 2]])
    flux = toys.star(nodes[:, :3])
    flux[:, -20:] *= 1 - 0.1 * nodes[:, 3:]
    spectra = replace(spectra, mask=np.arange(501) > 470)
    grid = toys.grid(nodes, flux, names=[*toys.NAMES, "idle"])
    result = fauve.Fitter(grid, **fitter.settings.keywords()).fit(spectra)
    assert result.flagged(Flag.UNCONSTRAINED).all()
    assert not result.flagged(Flag.NOT_CONVERGED).any()
    np.testing.assert_allclose(result.errors[:, :3], fitter.fit(spectra).errors[:, :3], rtol=0.02)


def test_air_and_vacuum_are_converted_either_way(fitter, spectra):
    vacuum, expected = convert_medium(toys.WAVELENGTH, "air", "vacuum"), fitter.fit(spectra)
    assert_same(expected, fitter.fit(replace(spectra, wavelength=vacuum, medium="vacuum")), 0.15)
    grid = toys.grid(wavelength=vacuum, medium="vacuum")
    assert_same(expected, fauve.Fitter(grid, **fitter.settings.keywords()).fit(spectra), 0.15)


def test_falling_wavelengths_and_other_units_give_the_same_result(fitter, spectra):
    microns = toys.WAVELENGTH[::-1] / 1e4 * units.um
    turned = replace(spectra, flux=spectra.flux[:, ::-1], wavelength=microns)
    assert_same(fitter.fit(spectra), fitter.fit(turned), 0.01)


@pytest.mark.parametrize("fwhm", [0.7, 0.69, 0.65, 0.2, 1.9])
def test_data_of_any_resolution_and_pixels_are_fitted_rightly(fitter, rng, truth, fwhm):
    wavelength = np.arange(4980, 5080, fwhm / 3)
    spectra = toys.observe(
        rng, toys.star(truth, wavelength, fwhm), 30, wavelength=wavelength, fwhm=fwhm
    )
    result = fitter.fit(spectra)
    toys.assert_calibrated(result, truth)
    assert np.mean(result.chi2 / result.dof) == pytest.approx(1, abs=0.03)
    assert np.mean(result["snr"]) == pytest.approx(30 * spectra.flux.mean(), rel=0.03)


def test_what_cannot_be_known_is_asked_for_by_name(spectra):
    moved = replace(spectra, wavelength=toys.WAVELENGTH + 0.05)
    with pytest.raises(FauveError, match="air or in vacuum"):
        fauve.fit(GRID, replace(moved, medium=None))
    with pytest.raises(FauveError, match="resolution or fwhm"):
        fauve.fit(toys.grid(fwhm=None), replace(moved, fwhm=None))
    with pytest.raises(FauveError, match="check their unit"):
        fauve.fit(GRID, replace(moved, wavelength=toys.WAVELENGTH / 10))
    bare = fauve.Spectra(spectra.flux, spectra.error)
    assert_same(fauve.fit(GRID, bare), fauve.fit(GRID, spectra), 0.01)


def test_a_spectrum_that_misses_the_grid_gets_a_flagged_row(fitter, spectra):
    wavelength = toys.WAVELENGTH + [[0], [900], [0]]
    result = fitter.fit(replace(spectra[:3], wavelength=wavelength))
    assert result.flags.tolist() == [0, Flag.TOO_FEW_PIXELS, 0]
    assert np.isnan(result.values[1]).all()


@pytest.mark.parametrize("settings", [toys.PLAIN, {}, {"vsini": True, "grid": "rvs"}])
def test_a_result_does_not_depend_on_neighbours_threads_or_the_process(data, rng, settings):
    spectra = at_rest("3d", 20, 2, "correlated")[0]
    fitter = fauve.Fitter(**{"grid": data / "grids" / "rvs_3d.npz", "threads": 1} | settings)
    whole, some = fitter.fit(spectra), rng.permutation(400)[:37]
    for other in fitter.replace(threads=3), pickle.loads(pickle.dumps(fitter)):
        part = other.fit(spectra[some])
        np.testing.assert_array_equal(part.values, whole.values[some])
        np.testing.assert_array_equal(part.covariance, whole.covariance[some])


def test_a_gap_in_the_grids_wavelengths_is_left_out(fitter, spectra, truth):
    kept = (toys.WAVELENGTH < 5040) | (toys.WAVELENGTH > 5060)
    grid = toys.grid(flux=toys.star(toys.nodes())[:, kept], wavelength=toys.WAVELENGTH[kept])
    result = fauve.Fitter(grid, **fitter.settings.keywords()).fit(spectra)
    toys.assert_calibrated(result, truth)
    assert kept.sum() - 20 < np.median(result.dof) < kept.sum()


def test_the_residuals_sandwich_is_right_whatever_errors_were_stated(rng, truth):
    spectra = toys.observe(rng, toys.star(truth), 50 * toys.star(truth) ** 3)
    result = fauve.fit(GRID, replace(spectra, error=0.02), errors="sandwich", robust=False)
    toys.assert_calibrated(result, truth)


@pytest.mark.parametrize("unit", [1e-17, 1e15])
def test_flux_without_errors_may_have_any_unit(spectra, unit):
    bare = fauve.Spectra(
        spectra.flux[:20], wavelength=toys.WAVELENGTH, medium="air", fwhm=toys.FWHM
    )
    found, expected = (fauve.fit(GRID, replace(bare, flux=bare.flux * k)) for k in (unit, 1))
    assert_same(found, expected, sigmas=0.1)


def test_one_spectrum_with_bad_wavelengths_does_not_stop_the_rest(fitter, spectra):
    wavelength = np.tile(toys.WAVELENGTH, (10, 1))
    wavelength[3] = 0
    result = fitter.fit(replace(spectra[:10], wavelength=wavelength))
    assert np.isnan(result["teff"]).tolist() == [row == 3 for row in range(10)]
    assert result.flags[3]


def test_a_wide_range_of_velocities_keeps_the_errors_right(rng, truth):
    rv, wavelength = rng.uniform(-1200, 1200, len(truth)), np.arange(5025, 5075, 0.25)
    flux = toys.star(truth, wavelength, 1.0, rv)
    # A width in Angstrom is the instrument's, so it is narrower in the frame of a receding star.
    spectra = toys.observe(rng, flux, 50, wavelength=wavelength, fwhm=1 + rv[:, None] / 299_792.458)
    toys.assert_calibrated(fauve.fit(GRID, spectra, rv=(-1400, 1400)), np.column_stack([truth, rv]))


def test_excluded_ranges_and_corrections_may_have_units(spectra):
    found = fauve.fit(
        GRID,
        replace(spectra[:5], barycentric=3000 * units.m / units.s),
        exclude=[[502.01, 504.01]] * units.nm,
    )
    assert_same(
        found,
        fauve.fit(GRID, replace(spectra[:5], barycentric=3), exclude=[(5020.1, 5040.1)]),
        1e-3,
    )


def test_a_reading_option_given_to_fit_is_explained(spectra):
    with pytest.raises(FauveError, match=r"no setting 'unit'.*read_spectra"):
        fauve.fit(GRID, spectra, unit="nm")


def test_a_parameter_may_be_the_brightness_itself(rng):
    x = np.linspace(-1, 1, 60)

    def curve(points):
        return points[:, :1] * np.exp(-(x**2) / points[:, 1:])

    nodes = toys.nodes([np.linspace(0.1, 10, 8), np.linspace(0.2, 0.6, 7)])
    grid = fauve.Grid(nodes, curve(nodes), names=("height", "width"))
    truth = rng.uniform([0.5, 0.25], [9, 0.55], (400, 2))
    noisy = fauve.Spectra(curve(truth) + rng.normal(0, 0.02, (400, 60)), 0.02)
    toys.assert_calibrated(fauve.fit(grid, noisy, continuum=None), truth)
