"""A small family of spectra in closed form, so that the truth between the nodes is known."""

from functools import cache

import numpy as np

import fauve
from fauve.projection.coordinates import ReducedModels

PLAIN = {"continuum": None, "rv": False, "robust": False, "threads": 1}
NAMES = ("teff", "logg", "mh")
AXES = np.linspace(4000, 7000, 11), np.linspace(1, 5, 8), np.linspace(-2, 0.5, 7)
STEPS = np.array([axis[1] - axis[0] for axis in AXES])
WAVELENGTH = np.linspace(5000, 5060, 400)
OPTICS = {"wavelength": WAVELENGTH, "medium": "air", "fwhm": 0.55}

_rng = np.random.default_rng(1)
_CENTRES, _STRENGTHS = (
    np.linspace(5003, 5057, 30) + _rng.normal(0, 0.4, 30),
    _rng.normal(-1, 0.5, 30),
)
_RESPONSES = _rng.normal(0, 0.5, (3, 30)) + np.array([[-0.3], [0], [0.7]])


def flux(points, velocity=0.0):
    x = (np.atleast_2d(points) - [5500, 3, -0.75]) / [1500, 2, 1.25]
    rest = WAVELENGTH / (1 + np.reshape(velocity, (-1, 1, 1)) / 299792.458)
    profiles = np.exp(-(((rest - _CENTRES[:, None]) / 0.3) ** 2) / 2)
    return np.exp(-(np.exp(_STRENGTHS + x @ _RESPONSES)[:, None] @ profiles)[:, 0])


def lattice(axes=AXES):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def grid_at(nodes, **settings):
    return fauve.Grid(nodes, flux(nodes), names=NAMES, **OPTICS, **settings)


@cache
def grid():
    return grid_at(lattice())


@cache
def _fitter():
    return fauve.Fitter(grid(), **PLAIN)


def fit(spectra, method, **settings):
    """Fit with the plain settings unless others are given, preparing each instrument only once."""
    return _fitter().replace(method=method, **settings).fit(spectra)


def stars(n, seed=0):
    low, high = grid().bounds + np.outer([0.6, -0.6], STEPS)
    return np.random.default_rng(seed).uniform(low, high, (n, 3))


def observe(clean, error, seed=0, **settings):
    noise = error * np.random.default_rng(seed).standard_normal(clean.shape)
    return fauve.Spectra(clean + noise, error * np.ones(clean.shape), **OPTICS | settings)


def model_of(spectra, fitter=None):
    """Return the problem that a fitter makes of one block of spectra, and its reduced models."""
    problem = (fitter or _fitter()).problem(spectra)
    return problem, ReducedModels.of(problem)


def rms(result, truth):
    return np.sqrt(np.mean((result.values[:, : truth.shape[1]] - truth) ** 2, axis=0))


def coverage(result, truth):
    m = truth.shape[1]
    return np.mean(np.abs(result.values[:, :m] - truth) < result.errors[:, :m], axis=0)
