"""Small grids with known formulae, for tests that must not need the reference data."""

from itertools import product

import numpy as np

import fauve

WAVELENGTH = np.linspace(5000, 5100, 501)
FWHM = 0.7
AXES = np.linspace(4000, 7000, 9), np.linspace(1, 5, 6), np.linspace(-1, 0.5, 5)
NAMES = ("teff", "logg", "mh")
PLAIN = {"continuum": None, "rv": False, "robust": False}

_rng = np.random.default_rng(1)
_CENTRES = np.sort(_rng.uniform(4990, 5110, 45))
_SLOPES = _rng.normal(size=(3, 45)) * [[0.6], [0.4], [0.2]] + [[0], [0], [0.6]]


def star(points, wavelength=WAVELENGTH, fwhm=FWHM, rv=0.0):
    """Return (n, pixels) Gaussian lines whose areas depend smoothly on teff, logg and mh."""
    scaled = (np.atleast_2d(points) - [5500, 3, -0.25]) / [1500, 2, 0.75]
    areas = 0.25 / (1 + np.exp(0.5 - scaled @ _SLOPES))
    sigma = np.asarray(fwhm)[..., None] / 2.35482
    rest = wavelength / (1 + np.reshape(rv, (-1, 1)) / 299_792.458)
    lines = np.exp(-0.5 * ((rest[..., None] - _CENTRES) / sigma) ** 2) / (sigma * 2.50663)
    return 1 - (lines @ areas[:, :, None])[..., 0]


def nodes(axes=AXES):
    return np.array(list(product(*axes)))


def grid(points=None, flux=None, **changes):
    points = nodes() if points is None else points
    settings = {"names": NAMES, "wavelength": WAVELENGTH, "medium": "air", "fwhm": FWHM}
    return fauve.Grid(points, star(points) if flux is None else flux, **settings | changes)


def stars(rng, n):
    """Draw parameters well inside the grid."""
    return rng.uniform([4400, 1.6, -0.8], [6600, 4.4, 0.3], (n, 3))


def observe(rng, flux, snr=50, **changes):
    settings = {"wavelength": WAVELENGTH, "medium": "air", "fwhm": FWHM} | changes
    error = np.broadcast_to(1 / np.asarray(snr, float), flux.shape).copy()
    return fauve.Spectra(flux + error * rng.standard_normal(flux.shape), error, **settings)


def pulls(result, truth):
    m = truth.shape[1]
    return (result.values[:, :m] - truth) / result.errors[:, :m]


def assert_calibrated(result, truth):
    """Check that the pulls have no bias and unit width, to within four of their standard errors."""
    found = pulls(result, truth)
    assert np.abs(found.mean(axis=0)).max() < 4 / len(found) ** 0.5 + 0.03
    assert np.abs(found.std(axis=0) - 1).max() < 4 / (2 * len(found)) ** 0.5 + 0.02
