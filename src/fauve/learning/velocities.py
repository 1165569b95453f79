"""How the stars move and rotate, and what stays in the observed frame."""

import numpy as np
from scipy import fft
from scipy.ndimage import convolve1d, uniform_filter1d
from scipy.special import j1

from fauve.kernels.jit import Array
from fauve.learning.references import References

# Anything broader than this many pixels is continuum, as far as velocities go.
_BROADEST = 61
_ROUNDS = 3

# Where shifts make less than this share of a wave's power differ between stars, it cannot be told
# in which frame the wave lies. It is then left to the stars.
_LEAST_CONTRAST = 0.03

FASTEST = 10.0
"""The greatest vsini in pixels that `rotating` is made for."""

_TAPS = 41


def _phases(shifts: Array, n_pixels: int) -> Array:
    """Return the (n, waves) factors that move Fourier transforms to higher pixels."""
    angles = np.outer(shifts.astype(np.float32), fft.rfftfreq(n_pixels).astype(np.float32))
    return np.exp(np.complex64(-2j * np.pi) * angles)


def align(observed: References, typical: Array, reach: int) -> Array:
    """Return each spectrum's shift in pixels from the others', up to `reach`.

    They are cross-correlated with the best of the `typical` rows, and then with their own mean.
    """
    lines = np.array([_lines(*star) for star in zip(observed.flux, observed.noise, strict=True)])
    size = fft.next_fast_len(lines.shape[1] + reach, real=True)
    waves, lags = fft.rfft(lines, size), np.arange(-reach - 1, reach + 2)
    smoothness = np.sum(lines[typical, 1:] * lines[typical, :-1], axis=1)
    template = waves[typical[smoothness.argmax()]]
    for _ in range(_ROUNDS):
        match = fft.irfft(waves * template.conj(), size)[:, lags]
        peak = match[:, 1:-1].argmax(axis=1)
        left, top, right = np.take_along_axis(match, peak[:, None] + np.arange(3), 1).T
        offset = (right - left) / np.maximum(4 * top - 2 * (left + right), 1e-30)
        shifts = lags[peak + 1] + offset.clip(-1, 1)
        shifts -= np.median(shifts)
        template = np.mean(waves * _phases(-shifts, size), axis=0)
    return shifts


def _lines(flux: Array, noise: Array) -> Array:
    """Return a spectrum without its continuum and its spikes, with unit length."""
    good = np.isfinite(flux)
    flux = np.where(good, flux, 0)
    level = uniform_filter1d(flux, _BROADEST) / uniform_filter1d(good + 1e-6, _BROADEST)
    lines = good * (flux - level) * level / (level**2 + 100 * noise + 1e-4)
    lines = lines.clip(*np.quantile(lines, [0.002, 0.98]))
    return (lines / (np.linalg.norm(lines) or 1)).astype(np.float32)


def fixed_pattern(residuals: Array, weights: Array, shifts: Array) -> Array:
    """Return the part of (n, p) residuals at rest that is the same in the observed frame.

    Sky lines, telluric lines and a detector's ripples are such. The residuals have already lost
    their mean at rest, which took some of the pattern with it. For each wave, that is made up for
    by dividing by the contrast 1 - |mean phase|^2.
    """
    n_pixels, weights = residuals.shape[1], (weights / weights.sum()).astype(np.float32)
    waves, phases = fft.rfft(residuals), _phases(shifts, n_pixels)
    centred = phases - weights @ phases
    contrast = weights @ np.abs(centred) ** 2
    pattern = weights @ (waves * centred) * contrast / (contrast**2 + _LEAST_CONTRAST**2)
    return fft.irfft(pattern.astype(np.complex64) * phases.conj(), n_pixels)


def rotating(flux: Array, square: float) -> Array:
    """Broaden a spectrum as a uniform disc does, given the square of its vsini in pixels."""
    if not square:
        return flux
    phase = 2 * np.pi * square**0.5 * np.maximum(fft.rfftfreq(_TAPS), 1e-9)
    taps = fft.fftshift(fft.irfft(2 * j1(phase) / phase, _TAPS))
    return convolve1d(flux, taps, mode="nearest")


def widening(flux: Array) -> Array:
    """Return about what `rotating` adds to a spectrum for each unit of the square."""
    return np.pad(np.diff(flux, 2), 1) / 8
