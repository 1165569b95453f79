"""Data that are sharper than the models, which a fit must smooth without spreading their faults."""

from dataclasses import replace

import numpy as np
import pytest

import fauve
from fauve import Flag
from tests import toys

GRID = toys.grid()
FWHM = 0.3
WAVELENGTH = np.arange(5000, 5100, FWHM / 3)


@pytest.fixture
def truth(rng):
    return toys.stars(rng, 300)


@pytest.fixture
def spectra(rng, truth):
    flux = toys.star(truth, WAVELENGTH, FWHM)
    return toys.observe(rng, flux, 30, wavelength=WAVELENGTH, fwhm=FWHM)


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_scattered_masks_leave_the_errors_right(rng, truth, spectra, share):
    masked = replace(spectra, mask=rng.random(spectra.flux.shape) < share)
    toys.assert_calibrated(fauve.fit(GRID, masked), truth)


def test_cosmic_rays_are_dropped_before_they_are_spread(rng, truth, spectra):
    flux = spectra.flux.copy()
    for row in flux:
        row[rng.choice(np.arange(10, len(row) - 10, 10), 5, replace=False)] += 2
    toys.assert_calibrated(fauve.fit(GRID, replace(spectra, flux=flux)), truth)


def test_a_resolution_may_cross_that_of_the_grid(rng, truth):
    fwhm = np.linspace(0.4, 1.1, len(WAVELENGTH))
    flux = toys.star(truth, WAVELENGTH, fwhm)
    result = fauve.fit(GRID, toys.observe(rng, flux, 30, wavelength=WAVELENGTH, fwhm=fwhm))
    toys.assert_calibrated(result, truth)
    assert result.flagged(Flag.POOR_FIT).mean() < 0.02
