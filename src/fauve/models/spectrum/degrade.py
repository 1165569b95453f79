"""Smooth data that are sharper than the models, and carry their noise along."""

from typing import NamedTuple

import numpy as np

from fauve.jit import Array, kernel, step
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.models.spectrum.setup import sharpest_width
from fauve.spectra.resampling import Resampling, resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

# A smoothed pixel is dropped when more than this share of its kernel falls in a wide gap.
_MOST_MISSING = 0.03

# A pixel with an error this many times the typical one would swamp its neighbours.
_NOISIEST = 20.0

MOST_LAGS = 16


class Smoothed(NamedTuple):
    """n spectra after smoothing.

    Attributes:
        flux, error: (n, pixels), with NaN flux where too much was missing.
        lags: (n, MOST_LAGS) the correlation of the noise.
        quietening: (n, 1) the new errors over the old.
    """

    flux: Array
    error: Array
    lags: Array
    quietening: Array


def to_models_width(
    flux: Array,
    error: Array,
    axis: Array,
    width: Array,
    lags: Array,
    stride: int,
    prepared: PreparedGrid,
) -> Smoothed:
    """Smooth the data to the models' resolution: all at once, or each by its own kernel."""
    grid, medium = prepared.grid, prepared.setup.medium
    wanted = sharpest_width(grid, medium, axis)
    unstated = sharpest_width(grid.with_calibration(None), medium, axis)
    width = np.where(np.isnan(width), np.fmin(unstated, wanted), width)
    error = np.broadcast_to(error, flux.shape)
    axis, width, wanted = np.broadcast_arrays(axis, width, wanted)
    shapes = flux[:, ::stride].shape, (len(flux), MOST_LAGS), (len(flux), 1)
    smoothed = Smoothed(*(np.full(shape, np.nan) for shape in (shapes[0], *shapes)))
    for i, size in enumerate(np.isfinite(axis).sum(axis=1)):
        rows = slice(None) if len(axis) == 1 else slice(i, i + 1)
        instrument = axis[i, :size], width[i, :size], wanted[i, :size]
        own_lags = lags if len(lags) == 1 else lags[rows]
        some = degrade(flux[rows, :size], error[rows, :size], *instrument, stride, own_lags)
        for whole, part in zip(smoothed, some, strict=True):
            whole[rows, : part.shape[1]] = part
    return smoothed


def degrade(
    flux: Array, error: Array, axis: Array, own: Array, wanted: Array, stride: int, lags: Array
) -> Smoothed:
    """Smooth spectra that share their pixels, and keep one pixel in `stride`.

    Args:
        flux, error: (n, p), with NaN or a bad error at pixels to leave out.
        axis: (p,) ln(wavelength).
        own, wanted: (p,) line widths.
        lags: (n or 1, lags) correlation of the noise.
    """
    sigma = np.sqrt(np.fmax(wanted**2 - own**2, 0))[::stride]
    smooth = resampling(axis, axis[::stride], sigma)
    widest_gap = FWHM_PER_SIGMA * np.median(own / np.gradient(axis))
    filled, variance, missing, unit = _bridge_gaps(
        np.array(flux, order="C"), np.array(error, flux.dtype, order="C"), max(widest_gap, 2.0)
    )
    gain, new_lags = _propagate(smooth.taps[len(sigma) // 2], stride, lags)
    new_variance = gain * Resampling(smooth.first, smooth.taps**2)(variance)
    cut_short = np.minimum(axis[::stride] - axis[0], axis[-1] - axis[::stride]) < 2 * sigma
    unsound = cut_short | (Resampling(smooth.first, np.abs(smooth.taps))(missing) > _MOST_MISSING)
    new_flux = np.where(unsound, np.nan, smooth(filled))
    quietening = np.sqrt(gain * np.sum(smooth.taps[len(sigma) // 2] ** 2))
    return Smoothed(new_flux * unit, np.sqrt(new_variance) * unit, new_lags, quietening)


def _propagate(taps: Array, stride: int, lags: Array) -> tuple[Array, Array]:
    """Return the variance relative to that of white noise, and the new correlation."""
    overlap = np.correlate(taps, taps, "full")[len(taps) - 1 :] / np.sum(taps**2)
    overlap = np.pad(overlap, (0, MOST_LAGS * stride + lags.shape[1] + 1))
    apart = stride * np.arange(MOST_LAGS + 1)
    covariance = np.tile(overlap[apart].astype(float), (len(lags), 1))
    for lag, correlation in enumerate(lags.T, 1):
        covariance += np.outer(correlation, overlap[apart + lag] + overlap[np.abs(apart - lag)])
    new_lags = covariance[:, 1:] / covariance[:, :1]
    return covariance[:, :1], np.where(np.abs(new_lags) > 1e-3, new_lags, 0)


@kernel
def _bridge_gaps(flux: Array, error: Array, widest_gap: float) -> tuple[Array, Array, Array, Array]:
    """Return flux, variance and wide gaps, as float32 in units of each spectrum's typical error."""
    filled = np.empty(flux.shape, np.float32)
    variance = np.empty(flux.shape, np.float32)
    missing = np.empty(flux.shape, np.float32)
    unit = np.empty((len(flux), 1))
    for i in range(len(flux)):
        unit[i, 0] = _typical_error(flux[i], error[i])
        _bridge(flux[i], error[i], unit[i, 0], widest_gap, filled[i], variance[i], missing[i])
    return filled, variance, missing, unit


@step
def _typical_error(flux: Array, error: Array) -> float:
    count, total = 0.0, 0.0
    for p in range(len(flux)):
        usable = (abs(flux[p]) < np.inf) & (error[p] > 0) & (error[p] < np.inf)
        count += 1.0 if usable else 0.0
        total += 1 / error[p] if usable else 0.0
    return count / total if count else 1.0


@step
def _bridge(
    flux: Array,
    error: Array,
    unit: float,
    widest_gap: float,
    filled: Array,
    variance: Array,
    missing: Array,
) -> None:
    """Join usable pixels by straight lines. Each then stands for half of the gaps beside it."""
    scale, n_missing = 1 / unit, 0
    for p in range(len(flux)):
        usable = (abs(flux[p]) < 1e30 * unit) & (error[p] > 0) & (error[p] < _NOISIEST * unit)
        filled[p] = flux[p] * scale if usable else 0.0
        variance[p] = (error[p] * scale) ** 2 if usable else 0.0
        missing[p] = not usable
        n_missing += not usable
    last, weight = -1, 1.0
    for p in range(len(flux) if n_missing else 0):
        if missing[p]:
            continue
        gap, before = p - last - 1, weight
        weight = 1.0
        if gap and last >= 0:
            for q in range(last + 1, p):
                filled[q] = filled[last] + (filled[p] - filled[last]) * (q - last) / (gap + 1)
                missing[q] = gap > 2 * widest_gap
            if gap <= 2 * widest_gap:
                weight += gap / 2
                variance[last] *= (1 + gap / 2 / before) ** 2
                variance[p] *= weight**2
        last = p
