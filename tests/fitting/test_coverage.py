"""Errors can be believed, on spectra that were computed apart from the grids."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import fauve
from benchmarks.observing import at_rest, coverage, in_motion
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints
from tests.models.spectrum.test_model import build
from tests.toys import PLAIN


@cache
def fitter(data, name):
    return fauve.Fitter("rvs-raw" if name == "starter" else data / "grids" / f"rvs_{name}.npz")


@pytest.mark.parametrize("kind", ["white", "tilted", "uneven", "correlated"])
@pytest.mark.parametrize(("name", "most"), [("3d", 0.72), ("4d", 0.82), ("starter", 0.82)])
@pytest.mark.parametrize("snr", [20, 50, 100])
def test_errors_cover_the_truth(data, name, most, snr, kind):
    # At S/N 20 the tail is near its limit, and takes more draws to measure.
    spectra, truth = at_rest(name, snr, 150 if snr == 20 else 50, kind, seed=snr)
    settings = PLAIN | {"continuum": 3} if kind == "tilted" else PLAIN
    covered, beyond = coverage(fitter(data, name).replace(**settings).fit(spectra), truth)
    assert covered.min() >= 0.65
    assert covered.max() <= most
    assert beyond < 0.003


@pytest.mark.parametrize("rotating", [False, True])
@pytest.mark.parametrize("snr", [20, 50, 100])
def test_errors_cover_the_truth_of_moving_stars_with_cosmic_rays(data, snr, rotating):
    spectra, truth = in_motion(snr, 25, rotating, own_wavelengths=snr == 50, seed=snr)
    result = fitter(data, "3d").replace(vsini=rotating).fit(spectra)
    covered, beyond = coverage(result, truth)
    assert covered.min() >= 0.63
    assert covered.max() <= 0.75
    assert beyond < 0.005
    assert abs(np.mean(result["rv"] - truth[:, 3])) < 0.1
    assert np.median(result["n_rejected"]) == 3


def test_noise_is_measured_from_the_residuals_where_no_errors_are_given(data):
    spectra, truth = at_rest("3d", 100, 20)
    result = fitter(data, "3d").fit(replace(spectra, error=None))
    assert np.median(result["snr"] / spectra.flux.mean(axis=1)) == pytest.approx(100, rel=0.02)
    assert np.abs(coverage(result, truth)[0] - 0.685).max() < 0.035


@pytest.mark.parametrize("name", ["3d", "4d"])
def test_the_fit_ends_as_low_as_one_started_at_the_truth(data, name):
    (spectra, truth), plain = at_rest(name, 50, 50), fitter(data, name).replace(**PLAIN)
    model, bounded = build(plain.grid, spectra), Constraints.none(*truth.shape)
    bounded.lower[:], bounded.upper[:] = plain.grid.bounds
    lowest = minimise(model, truth, bounded, stopping=replace(model.stopping, tolerance=1e-3)).chi2
    reached = model.misfit(np.arange(len(truth)), plain.fit(spectra).values)
    assert np.mean(reached < lowest + 0.1) >= 0.995


def test_stars_uniform_in_teff_pile_up_nowhere(data, rng):
    plain = fitter(data, "3d").replace(**PLAIN)
    like = at_rest("3d", 20, 1)[0][0]
    truth = rng.uniform([4000, 2, -1], [7000, 4, 0], (10_000, 3))
    flux = plain.predict(truth, like) + rng.normal(0, 0.05, (10_000, 961))
    teff = plain.fit(replace(like, flux=flux, error=0.05))["teff"]
    counts = np.histogram(teff[(teff > 4500) & (teff < 6500)] % 250, 10, (0, 250))[0]
    assert np.sum((counts - counts.mean()) ** 2 / counts.mean()) < 27.9  # p = 0.001 for 9 degrees
