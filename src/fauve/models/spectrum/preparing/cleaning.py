"""Turn flux and errors, in any unit and with any bad values, into float32 flux and weights."""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, Real, aligned, kernel, read_only, step

# Float32 cannot square a signal-to-noise ratio far above this.
_HIGHEST_SNR = 1e12

LEAST_NOISE = 1e-5
"""Estimated noise is at least this share of the flux, since float32 resolves little less."""


class Cleaned(NamedTuple):
    """n spectra, with the fields of the same names in `Pixels` and `Errors`."""

    flux: Array
    weight: Array
    scale: Array
    snr: Array
    n_used: Array


def clean(flux: Array, error: Array, usable: Array, inflation: Array, unit: float) -> Cleaned:
    """Weigh the (n or 1, w) `usable` pixels. A `unit` of 0 gives each spectrum its own scale."""
    # Freed apart, the two would go back to the system, and each block would fault in new pages.
    scaled, weight = aligned(2, len(flux), usable.shape[1])
    totals = np.empty((3, len(flux)))
    flux, error = read_only(flux, flux.dtype), read_only(error, flux.dtype)
    _clean(flux, error, usable, inflation, unit, scaled, weight, totals)
    return Cleaned(scaled, weight, *totals)


def guess_noise(spectra: Cleaned, rows: Array, inflation: Array) -> None:
    """Scale the errors of some rows to match the scatter between neighbouring pixels.

    That mistakes lines for noise, so it serves only until there are residuals to measure.
    """
    flux, weight, count = spectra.flux[rows], spectra.weight[rows], spectra.n_used[rows]
    both = np.minimum(weight[:, 2:], weight[:, :-2])
    steps = np.sum(np.abs(flux[:, 2:] - flux[:, :-2]) * both, axis=1, dtype=float)
    mean_step = steps / np.maximum(np.count_nonzero(both, axis=1), 1)
    least = 100 * LEAST_NOISE * weight.sum(axis=1, dtype=float) / np.maximum(count, 1)
    factor = np.where(count, np.maximum(mean_step * np.sqrt(inflation[rows] * np.pi) / 2, least), 1)
    spectra.weight[rows] = weight / factor[:, None].astype(np.float32)
    spectra.snr[rows] /= factor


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
    """Fill `clean`, `weight` and the (scale, snr, count) `totals`."""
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
