"""Smooth data that are sharper than the models, and carry their noise along."""

from typing import NamedTuple

import numpy as np

from fauve.emulators import Emulator
from fauve.kernels.jit import Array
from fauve.models.spectrum.preparing.fill_gaps import fill_gaps
from fauve.spectra.resampling import STENCIL, Resampling, find_gaps, resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

# A smoothed pixel is dropped when more than this share of its kernel falls in a wide gap.
_MOST_MISSING = 0.03

# A kernel of fewer pixels than this is narrow. It may lean more on a missing pixel, since that is
# then a neighbour whose straight-line stand-in is good enough for its small share.
_NARROW = 0.8
_MOST_MISSING_IF_NARROW = 0.2

MOST_LAGS = 16
_PIXELS_AT_ONCE = 1 << 19


class Smoothed(NamedTuple):
    """n spectra after smoothing.

    Attributes:
        flux, error: (n, pixels), with NaN flux where too much was missing.
        lags: (n, MOST_LAGS) the correlation of the noise.
        quietening: (n, 1) the new errors over the old.
        n_spikes: (n, 1) raw pixels that were rejected first.
    """

    flux: Array
    error: Array
    lags: Array
    quietening: Array
    n_spikes: Array


def to_models_width(
    flux: Array,
    error: Array,
    axis: Array,
    width: Array,
    lags: Array,
    stride: int,
    emulator: Emulator,
    robust: bool,
) -> Smoothed:
    """Smooth the data to the models' resolution: all at once, or each by its own kernel."""
    wanted = emulator.line_width(axis)
    width = np.where(np.isnan(width), emulator.plain_width(axis), width)
    error = np.broadcast_to(error, flux.shape)
    axis, width, wanted = np.broadcast_arrays(axis, width, wanted)
    widths = *[len(axis[0, ::stride])] * 2, MOST_LAGS, 1, 1
    smoothed = Smoothed(*(np.full((len(flux), width), np.nan) for width in widths))
    # Spectra that share their pixels are taken as many at a time as stay in cache.
    sizes, at_once = (
        np.isfinite(axis).sum(axis=1),
        max(_PIXELS_AT_ONCE // flux.shape[1], 1) if len(axis) == 1 else 1,
    )
    for first in range(0, len(flux), at_once):
        rows, i = slice(first, first + at_once), min(first, len(axis) - 1)
        size = sizes[i]
        instrument = axis[i, :size], width[i, :size], wanted[i, :size]
        own_lags = lags if len(lags) == 1 else lags[rows]
        some = smooth(flux[rows, :size], error[rows, :size], *instrument, stride, own_lags, robust)
        for whole, part in zip(smoothed, some, strict=True):
            whole[rows, : part.shape[1]] = part
    return smoothed


def smooth(
    flux: Array,
    error: Array,
    axis: Array,
    own: Array,
    wanted: Array,
    stride: int,
    lags: Array,
    robust: bool = False,
) -> Smoothed:
    """Smooth spectra that share their pixels, and keep one pixel in `stride`.

    Args:
        flux, error: (n, p), with NaN or a bad error at pixels to leave out.
        axis: (p,) ln(wavelength).
        own, wanted: (p,) line widths.
        lags: (n or 1, lags) correlation of the noise.
        robust: whether to drop spikes first.
    """
    sigma, pixel = np.sqrt(np.fmax(wanted**2 - own**2, 0))[::stride], np.ptp(axis) / (len(axis) - 1)
    kernel = resampling(axis, axis[::stride], sigma)
    per_fwhm = FWHM_PER_SIGMA * np.median(own) / pixel
    # Under a narrow kernel, a filled pixel would only repeat its neighbours.
    widest_gap = int(max(1.5 * per_fwhm, 2)) if np.median(sigma) > _NARROW * pixel else 0
    raw = fill_gaps(flux, error, widest_gap, robust * (1 + int(per_fwhm > 3)))
    # A jump in wavelength, as between two chips, cuts a kernel short just as an end does.
    ends = axis[np.r_[0, np.ravel(find_gaps(axis)[:, None] + [0, 1]), -1]]
    inset = np.abs(axis[::stride, None] - ends).min(axis=1)
    cut_short = inset < 2 * sigma
    missing = Resampling(kernel.first, np.abs(kernel.taps))(raw.missing)
    unsound = cut_short | (missing > (_MOST_MISSING if widest_gap else _MOST_MISSING_IF_NARROW))

    # One correlation must serve all pixels: that under the narrowest kernel. Under wider ones, the
    # variance is stated as if it were that kernel, which is right for any smooth signal.
    powers = np.sum(kernel.taps**2, axis=1, keepdims=True)
    lopsided = cut_short | (inset < STENCIL / 2 * pixel)
    narrowest = np.where(lopsided, 0, powers[:, 0]).argmax()
    gain, new_lags = _propagate(kernel.taps[narrowest], stride, lags)
    as_narrowest = Resampling(kernel.first, kernel.taps**2 * (powers[narrowest] / powers))
    return Smoothed(
        flux=np.where(unsound, np.nan, kernel(raw.flux)) * raw.unit,
        error=np.sqrt(gain * as_narrowest(raw.variance)) * raw.unit,
        lags=new_lags,
        quietening=np.sqrt(gain * powers[narrowest]),
        n_spikes=raw.n_spikes[:, None],
    )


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
