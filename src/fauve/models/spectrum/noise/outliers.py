"""Find cosmic rays and other outliers: roughly before a fit, and by the residuals after it."""

import numpy as np

from fauve.kernels.jit import Array, Real, aligned, kernel, step

OUTLIER_SIGMAS = 4.5
"""Gaussian noise passes this once in 150,000 pixels, so rejection leaves the errors calibrated."""

_SPIKE_SIGMAS = 4.0

# No real pixel's error is this many times below those of the two pixels on each side.
_TOO_GOOD = np.float32(4)


def without_spikes(flux: Array, weight: Array, inflation: Array) -> Array:
    """Return (n, w) weights that are 0 where the flux stands far above both pixels two away.

    A lone pixel whose error is far below its neighbours' is given theirs, in `weight` too.
    """
    kept = aligned(*flux.shape)
    _without_spikes(flux, weight, inflation, kept)
    return kept


@kernel
def _without_spikes(flux: Array, weight: Array, inflation: Array, kept: Array) -> None:
    for i in range(len(flux)):
        _cap_weights(weight[i], kept[i])
        _drop_spikes(flux[i], weight[i], np.float32(inflation[i] ** -0.5), kept[i])


@step
def _cap_weights(weight: Array, beside: Array) -> None:
    here, second, third, fourth = weight[2:], weight[1:], weight[3:], weight[4:]
    for p in range(len(fourth)):
        beside[p] = max(max(weight[p], second[p]), max(third[p], fourth[p]))
    for p in range(len(fourth)):
        here[p] = beside[p] if (here[p] > _TOO_GOOD * beside[p]) & (beside[p] > 0) else here[p]


@step
def _drop_spikes(flux: Array, weight: Array, noise: Real, out: Array) -> None:
    count = total = zero = np.float32(0)
    here, after, own, later = flux[2:], flux[4:], weight[2:], weight[4:]
    for p in range(len(after)):
        usable = (own[p] > 0) & (later[p] > 0)
        count += np.float32(usable)
        # Steps are capped so that the spikes themselves do not raise the bar.
        total += min(abs(here[p] - after[p]) * own[p], np.float32(30) * noise) if usable else zero
    bar = np.float32(_SPIKE_SIGMAS) * max(np.float32(1.5) * total / count, np.float32(1.4) * noise)
    for p in range(len(weight)):
        out[p] = weight[p]
    kept = out[2:]
    for p in range(len(after)):
        is_spike = (here[p] - max(flux[p], after[p])) * own[p] > bar
        kept[p] = zero if is_spike & (weight[p] + later[p] > 0) else own[p]


@step
def clipped_rms(sizes: Array, n_usable: Real, threshold: float) -> Real:
    """Return the rms of the sizes that are within `threshold` times it."""
    zero = total = np.float32(0)
    for p in range(len(sizes)):
        total += sizes[p]
    rms, before = 1.25 * total / n_usable, np.float32(-1)
    for _ in range(10):
        bar, beyond, squares = np.float32(threshold * rms), zero, zero
        for p in range(len(sizes)):
            beyond += np.float32(sizes[p] > bar)
            squares += zero if sizes[p] > bar else sizes[p] * sizes[p]
        rms = (squares / (n_usable - beyond)) ** 0.5
        if beyond == before:
            break
        before = beyond
    return rms


@step
def reject(sizes: Array, bar: Real, leaky: bool, weight: Array) -> Real:
    """Zero the weights of outliers, and return how many pixels are left."""
    count, here, after = np.float32(0), sizes[1:], sizes[2:]
    for p in range(len(weight)):
        if (here[p] > bar) | (leaky & (max(sizes[p], after[p]) > bar)):
            weight[p] = 0
        count += np.float32(weight[p] > 0)
    return count
