"""One arm of a block of spectra, cleaned and laid out for the kernels."""

from dataclasses import dataclass

import numpy as np

from fauve.kernels.jit import Array, aligned_copy, padded, row_length
from fauve.models.spectrum.cleaning import add_scatter, clean, guess_noise
from fauve.models.spectrum.degrade import to_models_width
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.models.spectrum.setup import Window, doppler, has_own_width
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import convert_medium


@dataclass(eq=False)
class Pixels:
    """n spectra on w pixels. Arrays that all the spectra share have one row.

    Attributes:
        flux: (n, w) in units of `scale`, and 0 where there is none.
        base_weight: (n, w) 1 / error, or 0 for a bad pixel. It is divided by sqrt(`inflation`).
        root_weight: (n, w) the same for the pixels in use, which the fit may narrow down.
        scale: (n,) the flux that is 1 here.
        snr: (n,) the mean of flux / error, before any smoothing.
        count: (n,) pixels in use.
        known: (n,) whether the errors were given.
        noise_share: (n,) of the pixels' variance. The rest is a calibration's scatter.
        lags: (n or 1, lags) correlation of the noise.
        inflation: (n,) how many pixels of this noise carry one independent measurement of a smooth
            signal. Weights are lowered by it, so that chi-square can be set against priors.
        position: (n or 1, w) place on the prepared grid's axis at no velocity, in its pixels.
        reached: (n or 1, w) whether the grid covers the pixel at any velocity that is allowed.
        abscissa: (n or 1, w) wavelength less the prepared grid's `middle`.
        own_width: (n or 1, pixels or 1) line widths that the prepared grid does not yet have, or
            no rows.
        n_spikes: (n,) raw pixels that were rejected before any smoothing.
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
    own_width: Array
    n_spikes: Array

    def rescale(self, scale: Array) -> None:
        """Change the flux that is 1 for each spectrum, before any weights have been narrowed."""
        ratio = np.where(self.count, self.scale / scale, 1).astype(np.float32)[:, None]
        self.flux *= ratio
        self.base_weight /= ratio
        self.scale = scale


def load(arm: Spectra, window: Window, prepared: PreparedGrid) -> Pixels:
    """Cut one arm to its window, bring it to the models' resolution, and weigh its pixels."""
    wavelength, flux = _cut(arm.wavelength, window), _cut(_masked(arm, prepared), window)
    known = np.full(len(arm), arm.error is not None) & (arm.error_known is None or arm.error_known)
    error = np.ones((1, 1), flux.dtype) if arm.error is None else _cut(arm.error, window)
    if not known.all():
        error = _on_flux_scale(error, flux, known)
    lags = np.zeros((1, 0)) if arm.correlation is None else np.atleast_2d(arm.correlation)
    axis, own_width = np.log(wavelength), has_own_width(arm, prepared.options)
    width = _cut(arm.line_width(), window) if window.stride or own_width else np.empty((0, 0))
    quietening, n_spikes = np.ones((1, 1)), np.zeros((len(arm), 1))
    if window.stride:
        smoothed = to_models_width(flux, error, axis, width, lags, window.stride, prepared)
        flux, error, lags, quietening, n_spikes = smoothed
        wavelength, axis, width = (a[:, :: window.stride] for a in (wavelength, axis, width))
    if arm.barycentric is not None:
        axis = axis + doppler(arm.barycentric)
    position, usable = _place(axis, prepared)
    inflation = np.ones(len(arm)) + np.maximum(2 * sum(lags.T), 0)

    cleaned = clean(flux, error, usable, inflation, prepared.unit if prepared.degree < 0 else 0.0)
    if not known.all():
        guess_noise(cleaned, np.flatnonzero(~known), inflation)
    noise_share = np.ones(len(arm))
    if prepared.scatter:
        variance = np.where(known, prepared.scatter**2 * inflation, 0)
        add_scatter(cleaned.flux, cleaned.weight, variance, noise_share)
    from_middle = np.nan_to_num(wavelength - prepared.middle)
    return Pixels(
        flux=cleaned.flux,
        base_weight=cleaned.weight,
        root_weight=cleaned.weight,
        scale=cleaned.scale,
        snr=cleaned.snr * quietening[:, 0],
        count=cleaned.n_used,
        known=known,
        noise_share=noise_share,
        lags=lags,
        inflation=inflation,
        position=position,
        reached=usable,
        abscissa=aligned_copy(from_middle, width=position.shape[1]),
        own_width=width if own_width else width[:0],
        n_spikes=n_spikes[:, 0].astype(int),
    )


def _on_flux_scale(error: Array, flux: Array, known: Array) -> Array:
    """Scale errors that hold only up to a factor to the size of the flux, whatever its unit."""
    flux_size, error_size = (
        np.fmax.reduce(np.where(np.isinf(a), 0, np.abs(a)), axis=1, keepdims=True)
        for a in (flux[:, ::8], error[:, ::8])
    )
    usable = ~known[:, None] & (flux_size > 0) & (error_size > 0)
    return error * np.divide(flux_size, error_size, out=np.ones_like(flux_size), where=usable)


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
    if len(first) == 1:
        taken = array[:, first[0] : first[0] + width]
        lacking = ((0, 0), (0, width - taken.shape[1]))
        return taken if taken.shape[1] == width else np.pad(taken, lacking, constant_values=np.nan)
    filled = np.full((len(array), array.shape[1] + width), np.nan, array.dtype)
    filled[:, : array.shape[1]] = array
    runs = np.lib.stride_tricks.sliding_window_view(filled, width, axis=1)
    return runs[np.arange(len(array)), first]


def _place(axis: Array, prepared: PreparedGrid) -> tuple[Array, Array]:
    """Return the pixels' places on the prepared grid, and which of them it can ever cover."""
    if prepared.pixel_size:
        place, width = (axis - prepared.axis[0]) / prepared.pixel_size, padded(axis.shape[1])
    else:
        place, width = np.arange(axis.shape[1])[None], row_length(axis.shape[1])
    low, high = prepared.valid + prepared.shifts + [-1e-7, 1e-7]
    usable = (axis >= low) & (axis <= high)
    return aligned_copy(np.where(usable, place, 0), width=width), np.pad(
        usable, ((0, 0), (0, width - axis.shape[1]))
    )
