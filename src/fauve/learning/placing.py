"""Mend the labels with the stars' own spectra, as a first model fits them."""

import numpy as np

from fauve.emulators.calibrated import novelty
from fauve.kernels.jit import Array
from fauve.learning.accuracy import scatter
from fauve.learning.fits import Fits
from fauve.learning.labels import FEWEST_STARS, Labels

# A label is taken to be wrong where it misses the fit by this many sigmas.
_WRONG_SIGMAS = 5.0


def on_one_scale(labels: Labels, fits: Fits) -> tuple[Array, Array]:
    """Return the (n, d) values and errors, with each further instrument's on the first's scale.

    Their offset is measured, and so is their error, since two scales differ by more than that.
    """
    values, errors = labels.values.copy(), labels.errors.copy()
    for k in np.unique(labels.instruments[~labels.on_scale]):
        rows = (labels.instruments == k) & ~labels.on_scale
        differences = np.ma.masked_invalid(values[rows] - fits.values[rows])
        enough = differences.count(axis=0) >= FEWEST_STARS
        offset = np.where(enough, np.ma.median(differences, axis=0).filled(0), 0)
        values[rows] -= offset
        errors[rows] = np.fmax(errors[rows], scatter((differences - offset).filled(np.nan)))
    return values, errors


def contradicted(values: Array, errors: Array, on_scale: Array, kinds: Array, fits: Fits) -> Array:
    """Find labels that miss by far more than their errors, the fit's and their kind's scatter.

    The scatter counts for more where references are few, since those stars are precious.
    """
    differences = fits.values - values
    of_kinds = np.array(
        [scatter(differences[on_scale & (kinds == k)]) for k in range(kinds.max() + 1)]
    )
    usual = np.fmax(of_kinds[kinds], scatter(differences[on_scale]))
    usual *= 1 + 4 * novelty(fits.neighbours[:, None])
    variance = np.fmax(usual**2, fits.variance) + np.nan_to_num(errors) ** 2
    return (differences**2 > _WRONG_SIGMAS**2 * variance).any(axis=1)


def best_points(values: Array, errors: Array, fits: Fits, points: Array) -> Array:
    """Combine each star's fit with its labels. Those that state no error are exact.

    A star that could not be fitted keeps its (n, d) `points`.
    """
    sound = np.isfinite(fits.covariance).all(axis=(1, 2)) & np.isfinite(fits.values).all(axis=1)
    unit = np.maximum(points.std(axis=0), 1e-9 * np.abs(points).max(axis=0)) + 1e-300
    covariance = fits.covariance[sound] / np.outer(unit, unit)
    misses = (values - fits.values)[sound] / unit
    variance = np.where(np.isnan(misses), 1e12, np.nan_to_num(errors[sound] / unit) ** 2 + 1e-12)
    total = covariance + variance[:, None] * np.eye(len(unit))
    steps = covariance @ np.linalg.solve(total, np.nan_to_num(misses)[..., None])
    best = points.copy()
    best[sound] = fits.values[sound] + steps[..., 0] * unit
    return np.where(np.isfinite(values) & ~(errors > 0), values, best)
