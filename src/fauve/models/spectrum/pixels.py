"""One arm of a block of spectra, cleaned and laid out for the kernels."""

from dataclasses import dataclass

import numpy as np

from fauve.jit import Array, Real, aligned, aligned_copy, kernel, padded, row_length, step
from fauve.models.spectrum.degrade import degrade
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.models.spectrum.setup import Window, doppler, has_own_width, sharpest_width
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import convert_medium

# Float32 cannot square a signal-to-noise ratio far above this.
_HIGHEST_SNR = 1e12

LEAST_NOISE = 1e-5
"""Estimated noise is at least this share of the flux, since float32 resolves little less."""


@dataclass(eq=False)
class Pixels:
    """n spectra on w pixels. Arrays that all the spectra share have one row.

    Attributes:
        flux: (n, w) in units of `scale`, and 0 where there is none.
        base_weight: (n, w) 1 / error, or 0 for a bad pixel. It is divided by sqrt(`inflation`).
        root_weight: (n, w) the same for the pixels in use, which the fit may narrow down.
        scale: (n,) the flux that is 1 here.
        snr: (n,) the mean of flux / error.
        count: (n,) pixels in use.
        known: (n,) whether the errors were given.
        noise_share: (n,) of the pixels' variance. The rest is a calibration's scatter.
        lags: (n or 1, lags) correlation of the noise.
        inflation: (n,) how many pixels of this noise carry one independent measurement of a smooth
            signal. Weights are lowered by it, so that chi-square can be set against priors.
        position: (n or 1, w) place on the prepared grid's axis at no velocity, in its pixels.
        reached: (n or 1, w) whether the grid covers the pixel at any velocity that is allowed.
        abscissa: (n or 1, w) wavelength less a constant, for the continuum.
        blur: (n, lattice + 1) variance in pixels^2 that each spectrum's own resolution adds to the
            models, followed by its largest value. It has no rows where none is needed.
    """

    flux: Array
    base_weight: Array
    root_weight: Array
    scale: Array
    snr: Array
    count: Array
    known: Array
    noise_share: Array
    lags: Array
    inflation: Array
    position: Array
    reached: Array
    abscissa: Array
    blur: Array

    def rescale(self, scale: Array) -> None:
        """Change the flux that is 1 for each spectrum, before any weights have been narrowed."""
        ratio = (self.scale / scale).astype(np.float32)[:, None]
        self.flux *= ratio
        self.base_weight /= ratio
        self.scale = scale


def load(arm: Spectra, window: Window, prepared: PreparedGrid) -> Pixels:
    """Cut one arm to its window, bring it to the models' resolution, and weigh its pixels."""
    wavelength = _cut(arm.wavelength, window)
    flux = _cut(_masked(arm, prepared), window)
    error = np.ones((1, 1), flux.dtype) if arm.error is None else _cut(arm.error, window)
    lags = np.zeros((1, 0)) if arm.correlation is None else np.atleast_2d(arm.correlation)
    axis = np.log(wavelength)
    width = _cut(arm.line_width(), window) if window.stride or has_own_width(arm) else None
    if width is not None and window.stride:
        flux, error, lags = _degrade(flux, error, axis, width, lags, window.stride, prepared)
        wavelength, axis, width = (a[:, :: window.stride] for a in (wavelength, axis, width))
    if arm.barycentric is not None:
        axis = axis + doppler(arm.barycentric)
    position, usable = _place(axis, prepared)
    inflation = np.ones(len(arm)) + np.maximum(2 * sum(lags.T), 0)

    # Freed apart, the two would go back to the system, and each block would fault in new pages.
    clean, weight = aligned(2, len(arm), position.shape[1])
    totals = np.empty((3, len(arm)))
    unit = prepared.unit if prepared.degree < 0 else 0.0
    given = (np.ascontiguousarray(array, flux.dtype) for array in (flux, error))
    _clean(*map(_read_only, given), usable, inflation, unit, clean, weight, totals)
    scale, snr, count = totals
    known = np.full(len(arm), arm.error is not None) & (arm.error_known is None or arm.error_known)
    if not known.all():
        rows = np.flatnonzero(~known)
        factor = _guess_noise(clean[rows], weight[rows], count[rows], inflation[rows])
        weight[rows] /= factor[:, None]
        snr[rows] /= factor
    noise_share = np.ones(len(arm))
    if prepared.scatter:
        _add_scatter(
            clean, weight, np.where(known, prepared.scatter**2 * inflation, 0), noise_share
        )
    blur = np.empty((0, 0), np.float32)
    if width is not None and has_own_width(arm):
        blur = _blur(width, position, prepared, len(arm))
    abscissa = aligned_copy(
        np.nan_to_num(wavelength - np.exp(prepared.axis.mean())), None, position.shape[1]
    )
    return Pixels(
        flux=clean,
        base_weight=weight,
        root_weight=weight,
        scale=scale,
        snr=snr,
        count=count,
        known=known,
        noise_share=noise_share,
        lags=lags,
        inflation=inflation,
        position=position,
        reached=usable,
        abscissa=abscissa,
        blur=blur,
    )


def _read_only(array: Array) -> Array:
    """Users' arrays may or may not be writable, and numba would compile a kernel for each."""
    view = array.view()
    view.flags.writeable = False
    return view


def _masked(arm: Spectra, prepared: PreparedGrid) -> Array:
    mask = False if arm.mask is None else arm.mask
    for low, high, medium in prepared.options.exclude:
        low, high = convert_medium(np.array([low, high]), medium, arm.medium)
        mask = mask | ((arm.wavelength >= low) & (arm.wavelength <= high))
    return arm.flux if mask is False else np.where(mask, np.nan, arm.flux)


def _cut(array: Array, window: Window) -> Array:
    """Return the window's pixels as a matrix. What has one column keeps it."""
    array = np.atleast_2d(array)
    first, width = window.first, window.width
    if array.shape[1] == 1:
        return array
    if len(first) == 1 and first[0] + width <= array.shape[1]:
        return array[:, first[0] : first[0] + width]
    filled = np.full((len(array), array.shape[1] + width), np.nan, array.dtype)
    filled[:, : array.shape[1]] = array
    runs = np.lib.stride_tricks.sliding_window_view(filled, width, axis=1)
    return runs[np.arange(len(array)), first]


def _degrade(
    flux: Array,
    error: Array,
    axis: Array,
    width: Array,
    lags: Array,
    stride: int,
    prepared: PreparedGrid,
) -> tuple[Array, Array, Array]:
    """Smooth the data to the models' resolution: all at once, or each by its own kernel."""
    grid, medium = prepared.grid, prepared.setup.medium
    wanted = sharpest_width(grid, medium, axis)
    unstated = sharpest_width(grid.with_calibration(None), medium, axis)
    width = np.where(np.isnan(width), np.fmin(unstated, wanted), width)
    error = np.broadcast_to(error, flux.shape)
    if len(axis) == len(width) == 1 and np.isfinite(axis).all():
        return degrade(flux, error, axis[0], width[0], wanted[0], stride, lags)
    axis, width, wanted = np.broadcast_arrays(axis, width, wanted, flux)[:3]
    lags = np.broadcast_to(lags, (len(flux), lags.shape[1]))
    smooth = np.full((2, *flux[:, ::stride].shape), np.nan)
    new_lags = []
    for i, size in enumerate(np.isfinite(axis).sum(axis=1)):
        row, kept = np.s_[i : i + 1, :size], -(-size // stride)
        *both, lag = degrade(
            flux[row], error[row], axis[row][0], width[row][0], wanted[row][0], stride, lags[[i]]
        )
        smooth[:, i, :kept] = np.vstack(both)
        new_lags.append(lag)
    return smooth[0], smooth[1], np.vstack(new_lags)


def _place(axis: Array, prepared: PreparedGrid) -> tuple[Array, Array]:
    """Return the pixels' places on the prepared grid, and which of them it can ever cover."""
    if prepared.pixel_size:
        place, width = (axis - prepared.axis[0]) / prepared.pixel_size, padded(axis.shape[1], 64)
    else:
        place, width = np.arange(axis.shape[1])[None], row_length(axis.shape[1])
    low, high = prepared.valid + prepared.shifts + [-1e-7, 1e-7]
    usable = (axis >= low) & (axis <= high)
    return aligned_copy(np.where(usable, place, 0), width=width), np.pad(
        usable, ((0, 0), (0, width - axis.shape[1]))
    )


@kernel
def _clean(
    flux: Array,
    error: Array,
    usable: Array,
    inflation: Array,
    unit: float,
    clean: Array,
    weight: Array,
    totals: Array,
) -> None:
    """Fill `clean`, `weight` and the (scale, snr, count) `totals`. A `unit` of 0 means each one's own."""
    inverse, snr = np.empty(flux.shape[1], flux.dtype), np.empty(flux.shape[1], flux.dtype)
    for i in range(len(flux)):
        row, reached = error[min(i, len(error) - 1)], usable[min(i, len(usable) - 1)]
        if len(row) == 1:
            count, total = _invert(flux[i], np.full_like(snr, row[0]), reached, inverse, snr)
        else:
            count, total = _invert(flux[i], row, reached, inverse, snr)
        scale = unit or _typical(flux[i], inverse)
        _scale(flux[i], inverse, scale, inflation[i] ** -0.5, clean[i], weight[i])
        totals[0, i], totals[1, i], totals[2, i] = scale, total / count, count


@step
def _invert(flux: Array, error: Array, usable: Array, out: Array, snr: Array) -> tuple[Real, Real]:
    """Set `out` to 1 / error, or to 0 at bad pixels. Return the count and summed S/N."""
    count = total = zero = np.float32(0)
    for p in range(len(flux)):
        inverse = np.float32(1) / error[p]
        snr[p] = flux[p] * inverse
        good = usable[p] & (inverse > 0) & (abs(snr[p]) < np.float32(_HIGHEST_SNR))
        out[p] = inverse if good else zero
        count += np.float32(1) if good else zero
        total += np.float32(snr[p]) if good else zero
    return count, total


@step
def _typical(flux: Array, inverse_error: Array) -> float:
    """Return the mean size of the flux, where a lone spike counts as its neighbour."""
    count = total = flux.dtype.type(0)
    later, later_inverse = flux[min(2, len(flux) // 2) :], inverse_error[min(2, len(flux) // 2) :]
    for p in range(len(later)):
        own, other = abs(flux[p]), abs(later[p])
        size = other if (later_inverse[p] > 0) & (other < own) else own
        count += np.float32(inverse_error[p] > 0)
        total += size if inverse_error[p] > 0 else np.float32(0)
    return total / count if total > 0 else 1.0


@step
def _scale(
    flux: Array, inverse_error: Array, scale: float, factor: Real, clean: Array, weight: Array
) -> None:
    down, up = flux.dtype.type(1 / scale), flux.dtype.type(scale * factor)
    for p in range(len(flux)):
        clean[p] = flux[p] * down if inverse_error[p] > 0 else np.float32(0)
        weight[p] = inverse_error[p] * up
    for p in range(len(flux), len(clean)):
        clean[p] = weight[p] = 0


@kernel
def _add_scatter(flux: Array, weight: Array, variance: Array, noise_share: Array) -> None:
    """Add a variance, relative to the flux, to that of each pixel."""
    for i in range(len(flux)):
        relative, count, total = np.float32(variance[i]), np.float32(0), np.float32(0)
        for p in range(flux.shape[1]):
            share = np.float32(1) / (np.float32(1) + relative * (flux[i, p] * weight[i, p]) ** 2)
            count += np.float32(weight[i, p] > 0)
            total += share if weight[i, p] > 0 else np.float32(0)
            weight[i, p] *= np.sqrt(share)
        noise_share[i] = total / max(count, np.float32(1))


def _guess_noise(flux: Array, weight: Array, count: Array, inflation: Array) -> Array:
    """Return by what factor the errors must grow to match the scatter between neighbours.

    That mistakes lines for noise, so it serves only until there are residuals to measure.
    """
    both = np.minimum(weight[:, 2:], weight[:, :-2])
    steps = np.sum(np.abs(flux[:, 2:] - flux[:, :-2]) * both, axis=1, dtype=float)
    scatter = steps / np.maximum(np.count_nonzero(both, axis=1), 1) * np.sqrt(inflation * np.pi) / 2
    least = 100 * LEAST_NOISE * weight.sum(axis=1, dtype=float) / np.maximum(count, 1)
    return np.where(count > 0, np.maximum(scatter, least), 1)


def _blur(width: Array, position: Array, prepared: PreparedGrid, n: int) -> Array:
    variance = np.zeros((n, len(prepared.axis) + 1), np.float32)
    own = np.broadcast_to((width / prepared.pixel_size) ** 2, (n, width.shape[1])).astype(
        np.float32
    )
    present = ((prepared.width / prepared.pixel_size) ** 2).astype(np.float32)
    _spread(own, position, float(prepared.shifts.mean() / prepared.pixel_size), present, variance)
    return variance


@kernel
def _spread(own: Array, position: Array, shift: float, present: Array, variance: Array) -> None:
    """Give each pixel of the lattice the variance that it lacks at the nearest pixel of the data."""
    for i in range(len(own)):
        places, q, wanted = position[min(i, len(position) - 1)], 0, np.float32(0)
        for p in range(own.shape[1] + 1):
            end = len(present)
            if p < own.shape[1]:
                if not (own[i, p] > 0 and places[p] > 0):
                    continue
                wanted, end = own[i, p], min(int(places[p] - shift) + 1, end)
            while q < end:
                variance[i, q] = max(wanted - present[q], np.float32(0))
                variance[i, -1] = max(variance[i, -1], variance[i, q])
                q += 1
