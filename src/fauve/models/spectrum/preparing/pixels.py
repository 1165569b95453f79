"""One arm of a block of spectra, cleaned and laid out for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, kernel, padded, read_only, row_length
from fauve.models.spectrum.preparing.cleaning import clean, guess_noise
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.preparing.setup import Window, has_own_width
from fauve.models.spectrum.preparing.smoothing import to_models_width
from fauve.models.spectrum.settings import ModelSettings
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import convert_medium, doppler


class Pixels(NamedTuple):
    """n spectra on w pixels. Arrays that all the spectra share have one row.

    Attributes:
        flux: (n, w) in units of `scale`, and 0 where there is none.
        scale: (n,) the flux that is 1 here.
        position: (n or 1, w) place on the prepared grid's axis at no velocity, in its pixels.
        reached: (n or 1, w) whether the grid covers the pixel at any velocity that is allowed.
        abscissa: (n or 1, w) wavelength less the prepared grid's `middle`.
        own_variance: (n or 1, pixels) of each spectrum's lines, in the prepared grid's pixels
            squared. It has no rows if the prepared grid already has the right width.
    """

    flux: Array
    scale: Array
    position: Array
    reached: Array
    abscissa: Array
    own_variance: Array


class Errors(NamedTuple):
    """The errors of some `Pixels`, before any fit.

    Attributes:
        given: (n, w) 1 / error, or 0 for a bad pixel. It is divided by sqrt(`inflation`).
        n_used: (n,) pixels.
        snr: (n,) the mean of flux / error, before any smoothing.
        known: (n,) whether the errors were given.
        lags: (n, lags) correlation of the noise.
        inflation: (n,) how many pixels of this noise carry one independent measurement of a smooth
            signal. Weights are lowered by it, so that chi-square can be set against priors.
        n_spikes: (n,) raw pixels that were rejected before any smoothing.
    """

    given: Array
    n_used: Array
    snr: Array
    known: Array
    lags: Array
    inflation: Array
    n_spikes: Array


def load(
    spectra: Spectra, window: Window, prepared: PreparedGrid, settings: ModelSettings
) -> tuple[Pixels, Errors]:
    """Cut one arm to its window, bring it to the models' resolution, and weigh its pixels."""
    arm, n = spectra.arm(window.arm), len(spectra)
    wavelength, flux = _cut(arm.wavelength, window), _cut(_masked(arm, prepared, settings), window)
    known = np.full(n, arm.error is not None) & (arm.error_known is None or arm.error_known)
    error = np.ones((1, 1), flux.dtype) if arm.error is None else _cut(arm.error, window)
    if not known.all():
        error = _on_flux_scale(error, flux, known)
    lags = np.zeros((1, 0)) if arm.correlation is None else np.atleast_2d(arm.correlation)
    axis, own_width = np.log(wavelength), has_own_width(arm, settings)
    width = _cut(arm.line_width(), window) if window.stride or own_width else np.empty((0, 0))
    quietening, n_spikes = np.ones(1), np.zeros(n, int)
    if window.stride:
        flux, error, lags, quietening, n_spikes = to_models_width(
            flux, error, axis, width, lags, window.stride, prepared.emulator, settings.robust
        )
        wavelength, axis, width = (a[:, :: window.stride] for a in (wavelength, axis, width))
    if arm.barycentric is not None:
        axis = axis + doppler(arm.barycentric)
    position, usable, abscissa = _place(axis, wavelength, prepared)
    lags = np.broadcast_to(lags, (n, lags.shape[1])).copy()
    inflation = np.ones(n) + np.maximum(2 * sum(lags.T), 0)

    cleaned = clean(flux, error, usable, inflation, prepared.emulator.unit * (prepared.degree < 0))
    if not known.all():
        guess_noise(cleaned, np.flatnonzero(~known), inflation)
    own = (width / prepared.pixel_size) ** 2 if own_width else width[:0]
    pixels = Pixels(cleaned.flux, cleaned.scale, position, usable, abscissa, own.astype("f4", "C"))
    snr = cleaned.snr * quietening
    return pixels, Errors(cleaned.weight, cleaned.n_used, snr, known, lags, inflation, n_spikes)


def share_scale(arms: Sequence[tuple[Pixels, Errors]]) -> None:
    """Put all the arms of each spectrum on the flux scale of its fullest one."""
    fullest = np.argmax([errors.n_used for _, errors in arms], axis=0)
    scale = np.take_along_axis(np.array([pixels.scale for pixels, _ in arms]), fullest[None], 0)[0]
    for pixels, errors in arms:
        ratio = np.where(errors.n_used, pixels.scale / scale, 1).astype(np.float32)[:, None]
        pixels.flux[:] *= ratio
        errors.given[:] /= ratio
        pixels.scale[:] = scale


def _on_flux_scale(error: Array, flux: Array, known: Array) -> Array:
    """Scale errors that hold only up to a factor to the size of the flux, whatever its unit."""
    flux_size, error_size = (
        np.fmax.reduce(np.where(np.isinf(a), 0, np.abs(a)), axis=1, keepdims=True)
        for a in (flux[:, ::8], error[:, ::8])
    )
    usable = ~known[:, None] & (flux_size > 0) & (error_size > 0)
    return error * np.divide(flux_size, error_size, out=np.ones_like(flux_size), where=usable)


def _masked(arm: Spectra, prepared: PreparedGrid, settings: ModelSettings) -> Array:
    ranges, sky, mask = settings.excluded, prepared.setup.instrument.sky, arm.mask
    if prepared.has_spline and sky:
        ranges = ranges + [(low, high, "air") for low, high in sky.opaque]
    if ranges:
        ends = np.array([convert_medium(np.array(r[:2]), r[2], arm.medium) for r in ranges])
        inside = _within_any(np.array(arm.wavelength, ndmin=2, order="C"), ends)
        mask = inside if mask is None else inside | mask
    return arm.flux if mask is None else np.where(mask, np.nan, arm.flux)


@kernel
def _within_any(wavelength: Array, ranges: Array) -> Array:
    inside = np.zeros(wavelength.shape, np.bool_)
    for i in range(len(inside)):
        for k in range(len(ranges)):
            first = np.searchsorted(wavelength[i], ranges[k, 0])
            inside[i, first : np.searchsorted(wavelength[i], ranges[k, 1], "right")] = True
    return inside


def _cut(array: Array, window: Window) -> Array:
    """Return the window's pixels as a matrix. What has one column keeps it."""
    array = np.atleast_2d(array)
    first, width = window.first, window.width
    if array.shape[1] == 1:
        return array
    if len(first) == 1 and first[0] + width <= array.shape[1]:
        return array[:, first[0] : first[0] + width]
    taken = np.empty((len(array), width), array.dtype)
    _take_runs(read_only(array, array.dtype), first, taken)
    return taken


@kernel
def _take_runs(array: Array, first: Array, taken: Array) -> None:
    for i in range(len(taken)):
        run = array[i, first[min(i, len(first) - 1)] :][: taken.shape[1]]
        for p in range(len(run)):
            taken[i, p] = run[p]
        for p in range(len(run), taken.shape[1]):
            taken[i, p] = np.nan


def _place(axis: Array, wavelength: Array, prepared: PreparedGrid) -> tuple[Array, Array, Array]:
    """Return the `position`, `reached` and `abscissa` of `Pixels`."""
    width = (padded if prepared.pixel_size else row_length)(axis.shape[1])
    (position, abscissa), reached = aligned(2, len(axis), width), np.zeros((len(axis), width), bool)
    low, high = prepared.valid + prepared.shifts + [-1e-7, 1e-7]
    frame = low, high, prepared.axis[0], float(prepared.pixel_size), prepared.middle
    _fill_places(
        np.ascontiguousarray(axis),
        np.ascontiguousarray(wavelength),
        frame,
        position,
        reached,
        abscissa,
    )
    return position, reached, abscissa


@kernel
def _fill_places(
    axis: Array,
    wavelength: Array,
    frame: tuple[float, ...],
    position: Array,
    reached: Array,
    abscissa: Array,
) -> None:
    (low, high, origin, size, middle), n_pixels = frame, axis.shape[1]
    position[:, n_pixels:] = abscissa[:, n_pixels:] = 0
    for i in range(len(axis)):
        own = wavelength[min(i, len(wavelength) - 1)]
        for p in range(n_pixels):
            reached[i, p] = inside = (axis[i, p] >= low) & (axis[i, p] <= high)
            position[i, p] = ((axis[i, p] - origin) / size if size else p) if inside else 0.0
            abscissa[i, p] = own[p] - middle if own[p] > 0 else 0.0
