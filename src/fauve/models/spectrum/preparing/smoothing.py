"""Smooth data that are sharper than the models, and carry their noise along."""

from typing import NamedTuple

import numpy as np

from fauve.emulators import Emulator
from fauve.kernels.jit import Array, kernel, read_only
from fauve.models.spectrum.preparing.fill_gaps import fill_gaps
from fauve.spectra.resampling import STENCIL, find_gaps, resample_row, resampling
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

# A smoothed pixel is dropped when more than this share of its kernel falls in a wide gap.
_MOST_MISSING = 0.03

# A kernel of fewer pixels than this is narrow. It may lean more on a missing pixel, since that is
# then a neighbour whose straight-line stand-in is good enough for its small share.
_NARROW = 0.8
_MOST_MISSING_IF_NARROW = 0.2

MOST_LAGS = 16


class Smoothed(NamedTuple):
    """n spectra after smoothing.

    Attributes:
        flux, error: (n, pixels), with NaN flux where too much was missing.
        lags: (n, MOST_LAGS) the correlation of the noise.
        quietening: (n,) the new errors over the old.
        n_spikes: (n,) raw pixels that were rejected first.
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
    axis, width, wanted = np.broadcast_arrays(axis, width, wanted)
    flux, error = (read_only(np.broadcast_to(a, flux.shape), flux.dtype) for a in (flux, error))
    n, n_pixels = len(flux), len(axis[0, ::stride])
    new_flux, new_error = np.full((2, n, n_pixels), np.nan, flux.dtype)
    smoothed = Smoothed(
        new_flux, new_error, np.empty((n, MOST_LAGS)), np.empty(n), np.empty(n, int)
    )
    for i, size in enumerate(np.isfinite(axis).sum(axis=1)):
        rows = slice(None) if len(axis) == 1 else slice(i, i + 1)
        instrument = axis[i, :size], width[i, :size], wanted[i, :size]
        own_lags, out = lags if len(lags) == 1 else lags[rows], (a[rows] for a in smoothed)
        smooth(flux[rows], error[rows], *instrument, stride, own_lags, robust, Smoothed(*out))
    return smoothed


def smooth(
    flux: Array,
    error: Array,
    axis: Array,
    own: Array,
    wanted: Array,
    stride: int,
    lags: Array,
    robust: bool,
    out: Smoothed,
) -> None:
    """Smooth spectra that share their pixels, and keep one pixel in `stride`.

    Args:
        flux, error: (n, p or more), with NaN or a bad error at pixels to leave out.
        axis: (p,) ln(wavelength).
        own, wanted: (p,) line widths.
        lags: (n or 1, lags) correlation of the noise.
        robust: whether to drop spikes first.
    """
    sigma, pixel = np.sqrt(np.fmax(wanted**2 - own**2, 0))[::stride], np.ptp(axis) / (len(axis) - 1)
    first, taps = resampling(axis, axis[::stride], sigma)
    per_fwhm = FWHM_PER_SIGMA * np.median(own) / pixel
    # Under a narrow kernel, a filled pixel would only repeat its neighbours.
    widest_gap = int(max(1.5 * per_fwhm, 2)) if np.median(sigma) > _NARROW * pixel else 0
    # A jump in wavelength, as between two chips, cuts a kernel short just as an end does.
    ends = axis[np.r_[0, np.ravel(find_gaps(axis)[:, None] + [0, 1]), -1]]
    inset = np.abs(axis[::stride, None] - ends).min(axis=1)
    cut_short = inset < 2 * sigma
    allowed = np.where(cut_short, -1, _MOST_MISSING if widest_gap else _MOST_MISSING_IF_NARROW)

    # One correlation must serve all pixels: that under the narrowest kernel. Under wider ones, the
    # variance is stated as if it were that kernel, which is right for any smooth signal.
    powers = np.sum(taps**2, axis=1, keepdims=True)
    lopsided = cut_short | (inset < STENCIL / 2 * pixel)
    narrowest = np.where(lopsided, 0, powers[:, 0]).argmax()
    gain, out.lags[:] = _propagate(taps[narrowest], stride, lags)
    out.quietening[:] = np.sqrt(gain * powers[narrowest])
    all_taps = np.stack([taps, taps**2 / powers, np.abs(taps)])
    sizes = len(axis), widest_gap, robust * (1 + int(per_fwhm > 3))
    _smooth(flux, error, sizes, first, all_taps, allowed.astype(np.float32), out)


@kernel
def _smooth(
    flux: Array,
    error: Array,
    sizes: tuple[int, int, int],
    first: Array,
    taps: Array,
    most_missing: Array,
    out: Smoothed,
) -> None:
    """Mend each spectrum, and take the three rows of `fill_gaps` through their own taps."""
    (n_pixels, widest_gap, widest_spike), real = sizes, flux.dtype.type
    raw, new = np.empty((3, n_pixels), np.float32), np.empty((3, len(first)), np.float32)
    for i in range(len(flux)):
        unit, out.n_spikes[i] = fill_gaps(
            flux[i, :n_pixels], error[i, :n_pixels], widest_gap, widest_spike, raw
        )
        for row in range(3):
            resample_row(raw[row], first, taps[row], new[row])
        noise = real(unit * out.quietening[i])
        for p in range(len(first)):
            out.flux[i, p] = real(np.nan) if new[2, p] > most_missing[p] else new[0, p] * unit
            out.error[i, p] = np.sqrt(new[1, p]) * noise


def _propagate(taps: Array, stride: int, lags: Array) -> tuple[Array, Array]:
    """Return the variance relative to that of white noise, and the new correlation."""
    overlap = np.correlate(taps, taps, "full")[len(taps) - 1 :] / np.sum(taps**2)
    overlap = np.pad(overlap, (0, MOST_LAGS * stride + lags.shape[1] + 1))
    apart = stride * np.arange(MOST_LAGS + 1)
    covariance = np.tile(overlap[apart].astype(float), (len(lags), 1))
    for lag, correlation in enumerate(lags.T, 1):
        covariance += np.outer(correlation, overlap[apart + lag] + overlap[np.abs(apart - lag)])
    new_lags = covariance[:, 1:] / covariance[:, :1]
    return covariance[:, 0], np.where(np.abs(new_lags) > 1e-3, new_lags, 0)
