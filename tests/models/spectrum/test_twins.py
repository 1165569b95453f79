"""The kernels that prepare spectra and guess their parameters, each beside its plain twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fauve
from fauve.models.spectrum.guessing.reduced_basis import BINNING, ReducedBasis
from fauve.models.spectrum.guessing.velocity import VelocitySearch
from fauve.models.spectrum.preparing.cleaning import clean
from fauve.models.spectrum.preparing.fill_gaps import fill_gaps
from fauve.projection.seeds import RIVAL, Seeds, choose_starts
from tests import toys
from tests.models.spectrum.test_model import build

SEEDS = st.integers(0, 2**32)


def uneven_stars(rng, n, **settings):
    """Return the arm of n stars with uneven errors, gaps and a tilted continuum."""
    flux = toys.star(toys.stars(rng, n), rv=rng.uniform(-90, 90, n)) * np.linspace(0.8, 1.2, 501)
    spectra = toys.observe(
        rng, flux, rng.uniform(5, 60, flux.shape), mask=rng.random(flux.shape) < 0.1
    )
    return build(toys.grid(), spectra, **settings).arms[0]


def binned(arm, row, shift, n_bins):
    """Share each pixel between its two nearest bins, and return their means and weights."""
    place = (arm.pixels.position[0] - shift) / BINNING
    shares = np.maximum(1 - np.abs(place - np.arange(n_bins)[:, None]), 0)
    shares *= (place >= 0) & (place < n_bins - 1)
    weight = shares @ arm.noise.weight[row].astype(float) ** 2
    return shares @ (arm.noise.weight[row] ** 2 * arm.pixels.flux[row]) / np.fmax(
        weight, 1e-30
    ), weight


@given(SEEDS, st.sampled_from([1e-17, 1.0, 1e15]))
def test_cleaning_scales_the_flux_and_inverts_the_usable_errors(seed, unit):
    rng = np.random.default_rng(seed)
    flux, error = unit * rng.uniform(0.5, 2, (2, 3, 40))
    flux[rng.random(flux.shape) < 0.1] = np.nan
    error = np.where(rng.random(flux.shape) < 0.1, rng.choice([0, -1, np.inf, np.nan]), error)
    usable, inflation = np.pad(rng.random((1, 40)) < 0.9, ((0, 0), (0, 8))), np.array([1.0, 2, 4])
    found = clean(flux, error, usable, inflation, 0.0)

    good = usable[:, :40] & np.isfinite(flux + error) & (error > 0)
    size = np.where(good, flux, np.nan)
    scale = np.nanmean(np.where(good[:, :-2], np.fmin(size[:, :-2], size[:, 2:]), np.nan), axis=1)
    weight = scale[:, None] / np.where(good, error, np.inf)
    np.testing.assert_allclose(found.scale, scale, rtol=1e-5)
    np.testing.assert_allclose(found.flux[:, :40], np.nan_to_num(size) / scale[:, None], rtol=1e-5)
    np.testing.assert_allclose(found.weight[:, :40], weight / inflation[:, None] ** 0.5, rtol=1e-5)
    np.testing.assert_allclose(found.snr, np.nanmean(size * weight, axis=1) / scale, rtol=1e-5)
    assert (found.n_used == good.sum(axis=1)).all() and not found.weight[:, 40:].any()


@given(SEEDS, st.integers(0, 4))
def test_gaps_and_spikes_are_joined_by_straight_lines(seed, widest):
    rng, pixels = np.random.default_rng(seed), np.arange(120)
    flux, bad = 50 + np.sin(pixels / 9), rng.random(120) < 0.3
    bad[[0, -1]] = bad[57:64] = False
    spiked = np.where(bad, np.nan, flux + 40 * (pixels == 60))
    values, variance, missing = out = np.empty((3, 120), np.float32)
    unit, n_spikes = fill_gaps(spiked, np.full(120, 2.0), widest, 1, out)

    bad[60] = True
    known = pixels[~bad]
    after = np.searchsorted(known, pixels)
    gap = np.where(bad, known[after] - known[after - 1] - 1, 0)
    np.testing.assert_allclose(unit * values, np.interp(pixels, known, flux[known]), rtol=1e-5)
    assert n_spikes == 1 and (missing == (gap > widest)).all()
    # A good pixel's error grows by its share of the gaps that were filled beside it.
    filled = np.where(gap <= widest, gap, 0)
    share = 1 + (np.roll(filled, 1) + np.roll(filled, -1)) / 2
    np.testing.assert_allclose(variance[~bad], share[~bad] ** 2, rtol=1e-5)


def test_the_reduced_basis_gives_the_chi_square_of_the_binned_pixels(rng):
    arm, shifts = uneven_stars(rng, 3, continuum=2, rv=True), np.array([0, 1e-4, -2e-4])
    basis = arm.prepared.cached(ReducedBasis)
    found = basis.reduce(arm.pixels, arm.noise.weight, np.arange(3), shifts, 0, np.zeros(3))
    for row, shift in enumerate(shifts / arm.prepared.pixel_size):
        flux, weight = binned(arm, row, shift, len(basis.mean))
        root = np.sqrt(weight)
        continuum = np.linalg.lstsq((basis.free * root).T, flux * root)[0] @ basis.free
        flux, root = flux / np.fmax(continuum, 0.1), root * np.fmax(continuum, 0.1)
        models = basis.coordinates[::20]
        residuals = (flux - basis.mean - models @ basis.basis) * root
        expected = np.linalg.lstsq((basis.free * root).T, residuals.T)[1]
        chi2 = np.sum((models @ found.root[row] - found.target[row]) ** 2, axis=1)
        np.testing.assert_allclose(chi2 - chi2[0], expected - expected[0], rtol=2e-3, atol=0.3)


def test_the_starts_are_the_nearest_seed_and_the_rival_basins(rng):
    arm = uneven_stars(rng, 40, continuum=2, rv=True)
    arm.noise.weight[:] /= 8
    seeds, basis, none = arm.prepared.cached(Seeds), arm.prepared.cached(ReducedBasis), np.zeros(40)
    found = basis.reduce(arm.pixels, arm.noise.weight, np.arange(40), none, 0, none)
    owners, starts = choose_starts([seeds], [found])
    assert len(owners) > 40
    n_seeds = len(seeds.parameters)
    for row, (target, root) in enumerate(zip(found.target, found.root, strict=True)):
        chi2 = np.sum((seeds.coordinates[:, :n_seeds].T @ root - target) ** 2, axis=1)
        slack = np.sum(root**2) / 16 * seeds.squares[1, :n_seeds]
        rivals = np.sqrt(chi2) - np.sqrt(slack) < np.sqrt(chi2.min() + RIVAL)
        basins = np.flatnonzero(rivals & (chi2 <= chi2[seeds.neighbours].min(axis=1)))
        expected = seeds.parameters[basins[np.argsort(chi2[basins])][:4]]
        np.testing.assert_array_equal(starts[owners == row], expected)


def test_a_velocity_scores_the_fall_in_chi_square_of_the_best_template(rng):
    arm = uneven_stars(rng, 2, continuum=2, rv=True)
    search = arm.prepared.cached(VelocitySearch)
    for row, scores in enumerate(search.scores(arm, arm.pixels.flux)):
        flux, weight = binned(arm, row, BINNING * search.first_bin, search.n_bins)
        sums = (np.convolve(x, np.ones(33), "same") for x in (flux, weight > 0))
        lines = flux - next(sums) / np.fmax(next(sums), 1)
        lagged = np.lib.stride_tricks.sliding_window_view(search.templates.T, search.n_bins, axis=1)
        templates = lagged[:, : len(scores)][:, ::-1]
        in_runs = weight.reshape(-1, 4).mean(axis=1).repeat(4)
        overlap, power = templates @ (weight * lines), templates**2 @ in_runs
        expected = np.max(np.maximum(overlap, 0) ** 2 / power, axis=0)
        np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=0.01)


def test_each_spectrum_of_a_block_keeps_its_own_instrument():
    wavelength = np.geomspace(8450, 8710, 130)
    like = fauve.Spectra(np.ones(130), wavelength=wavelength, medium="air", resolution=1800)
    ground = fauve.simulate(
        "rvs", 1, like=like, stars={"teff": 5500, "logg": 4, "mh": 0, "alpha": 0}
    )
    space = fauve.Spectra(**vars(ground) | {"instrument": "Gaia RVS"})
    together = fauve.fit("rvs", fauve.spectra.concatenate([ground, space]))
    apart = [fauve.fit("rvs", one).errors[0] for one in (ground, space)]
    np.testing.assert_array_equal(together.errors, apart)
    assert apart[0] != pytest.approx(apart[1])
