"""The paper's test of an estimate: does the spectrum that it restores resemble the observed one?"""

from typing import NamedTuple

import numpy as np

from fauve.jit import Array, aligned, kernel, step
from fauve.models.spectrum.model import SpectrumModel
from fauve.products import TILE, combine

# Chi-square is doubtful when it is this many of its own sigmas too high.
_DOUBTFUL_SIGMAS = 3.0

# Weights, the sums of the data and of the residuals, and the three products of those two.
_N_SUMS = 6


class Likeness(NamedTuple):
    """How n observed spectra compare with the restored ones.

    Attributes:
        chi2: (n,).
        correlation: (n,) Pearson's, over the weighted pixels, without the continuum.
        without_noise: (n,) the most that it could be for the same spectra if they had no noise.
        doubtful: (n,) true where the noise cannot explain the difference.
    """

    chi2: Array
    correlation: Array
    without_noise: Array
    doubtful: Array


def compare(model: SpectrumModel, rows: Array, parameters: Array) -> Likeness:
    """Compare some rows with the grid's models at their (k, m) parameters."""
    totals = np.zeros((6, len(rows)))
    for i, arm in enumerate(model.arms):
        pixels, sums = arm.pixels, np.empty((_N_SUMS, len(rows)))
        data = rows, pixels.flux, pixels.root_weight
        if model.size == model.leading.stop and not arm.prepared.pixel_size:
            coefficients = np.ascontiguousarray(arm.prepared.interpolator(parameters)[:, 0])
            work = aligned(TILE, pixels.flux.shape[1])
            _expand_and_sum(*data, coefficients, arm.prepared.components, work, sums)
        else:
            flat = parameters.copy()
            flat[:, model.continua[i]] = np.arange(arm.n_terms) == 0
            restored = model.predict(i, rows, parameters)
            bare = model.predict(i, rows, flat) if arm.n_terms > 1 else restored
            _normalise_and_sum(*data, restored, bare, sums)
        weight, flux, residual = np.maximum(sums[0], 1e-300), sums[1], sums[2]
        centred = sums[3:] - np.array([flux * flux, flux * residual, residual * residual]) / weight
        noise = pixels.count / pixels.inflation
        scatter = 2 * noise * (1 + 2 * np.sum(pixels.lags**2, axis=1)) / pixels.inflation
        totals += [*centred, sums[5], noise[rows], scatter[rows]]
    observed, mixed, residual, chi2, noise, noise_variance = totals
    restored = np.maximum(observed - 2 * mixed + residual, 1e-30)
    correlation = (observed - mixed) / np.sqrt(np.maximum(observed, 1e-30) * restored)
    most_noise = noise + _DOUBTFUL_SIGMAS * np.sqrt(noise_variance)
    signal = np.maximum(1 - most_noise / np.maximum(observed, 1e-30), 1e-12)
    without_noise = np.minimum(correlation / np.sqrt(signal), 1)
    return Likeness(chi2, correlation.clip(-1, 1), without_noise, chi2 > most_noise)


@kernel
def _expand_and_sum(
    rows: Array,
    flux: Array,
    root_weight: Array,
    coefficients: Array,
    components: Array,
    work: Array,
    sums: Array,
) -> None:
    """Restore four spectra at a time, which share each load of the components."""
    for first in range(0, len(rows), TILE):
        combine(coefficients[first : first + TILE], components, work)
        for i in range(first, min(first + TILE, len(rows))):
            _sum(flux[rows[i]], root_weight[rows[i]], work[i - first], sums, i)


@kernel
def _normalise_and_sum(
    rows: Array, flux: Array, root_weight: Array, restored: Array, bare: Array, sums: Array
) -> None:
    """Divide the data by the continuum, which is the restored spectrum over the bare model."""
    values, weights = np.empty(flux.shape[1], np.float32), np.empty(flux.shape[1], np.float32)
    for i, row in enumerate(rows):
        for p in range(len(values)):
            continuum = restored[i, p] / bare[i, p]
            if not np.float32(1e-6) < abs(continuum) < np.float32(1e30):
                continuum = np.float32(1)
            values[p], weights[p] = flux[row, p] / continuum, root_weight[row, p] * continuum
        _sum(values, weights, bare[i], sums, i)


@step
def _sum(flux: Array, root_weight: Array, restored: Array, sums: Array, i: int) -> None:
    # Measuring from a typical flux keeps the digits that float32 would lose in the mean.
    level = restored[len(restored) // 4]
    w = f = r = ff = fr = rr = np.float32(0)
    for p in range(len(flux)):
        root = root_weight[p]
        data, residual = root * (flux[p] - level), root * (flux[p] - restored[p])
        w, f, r = w + root * root, f + root * data, r + root * residual
        ff, fr, rr = ff + data * data, fr + data * residual, rr + residual * residual
    for j, total in enumerate((w, f, r, ff, fr, rr)):
        sums[j, i] = total
