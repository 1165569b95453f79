"""Decide which pixels count, and for how much: coverage, outliers, unknown noise, ripples."""

from typing import NamedTuple

import numpy as np

from fauve.jit import Array, aligned, kernel, step
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.pixels import LEAST_NOISE
from fauve.models.spectrum.setup import doppler

OUTLIER_SIGMAS = 4.5
"""Gaussian noise passes this once in 150,000 pixels, so rejection leaves the errors calibrated."""

_SPIKE_SIGMAS = 4.0

# Where neighbours correlate more than this, an outlier has leaked into them too.
_LEAKY = 0.3

# An estimate of the noise that moves by less than this is not worth another fit.
_SETTLED = 0.03


class Review(NamedTuple):
    """What the residuals of k spectra showed.

    Attributes:
        changed: whether the weights are now different, so that the fit should be repeated.
        n_rejected: the number of outlying pixels.
    """

    changed: Array
    n_rejected: Array


def set_aside_spikes(arm: Arm) -> None:
    """Leave out narrow peaks until there is a model to judge them by."""
    pixels = arm.pixels
    pixels.root_weight = aligned(*pixels.flux.shape)
    _without_spikes(pixels.flux, pixels.base_weight, pixels.inflation, pixels.root_weight)


def keep_covered(model: SpectrumModel, parameters: Array) -> None:
    """Leave out the pixels that lie past the grid's ends at each spectrum's velocity."""
    for i, arm in enumerate(model.arms):
        pixels = arm.pixels
        if model.options.velocities:
            if pixels.root_weight is pixels.base_weight:
                pixels.root_weight = aligned(*pixels.flux.shape)
                pixels.root_weight[:] = pixels.base_weight
            arm.covered = _covered(model, i, parameters)
        if pixels.root_weight is not pixels.base_weight:
            _keep_within(pixels.position, arm.covered, pixels.root_weight, pixels.count)
        arm.frame_continuum()
        arm.ripples.update(np.arange(model.n_rows))


def _covered(model: SpectrumModel, arm: int, parameters: Array) -> Array:
    """Return the (k, 2) range of positions that the grid covers."""
    prepared = model.arms[arm].prepared
    ends = np.array(prepared.valid) + doppler(parameters[:, model.velocity_of(arm)])
    return (ends - prepared.axis[0]) / prepared.pixel_size


def review(model: SpectrumModel, rows: Array, parameters: Array) -> Review:
    """Weigh the pixels of some rows afresh, in the light of their fitted models."""
    changed, n_rejected = np.zeros(len(rows), bool), np.zeros(len(rows), np.int64)
    threshold = OUTLIER_SIGMAS if model.options.robust else np.inf
    n_parameters = model.size - (model.nuisance.stop - model.nuisance.start)
    for i, arm in enumerate(model.arms):
        pixels = arm.pixels
        if model.options.velocities:
            covered = _covered(model, i, parameters)
            moved = np.abs(covered[:, 0] - arm.covered[rows, 0]) > 1
            arm.covered[rows[moved]] = covered[moved]
        n = len(pixels.flux)
        leaky = np.broadcast_to((pixels.lags[:, :1] > _LEAKY).any(axis=1), n).copy()
        data = (
            pixels.flux,
            pixels.position,
            arm.covered,
            pixels.inflation,
            pixels.known.copy(),
            leaky,
        )
        state = pixels.base_weight, pixels.root_weight, pixels.count, pixels.snr
        fitted = model.predict(i, rows, parameters)
        _review(
            rows,
            fitted,
            threshold,
            n_parameters / len(model.arms),
            *data,
            *state,
            changed,
            n_rejected,
        )
        arm.ripples.review(rows, fitted, changed)
    return Review(changed, n_rejected)


@kernel
def _without_spikes(flux: Array, base_weight: Array, inflation: Array, root_weight: Array) -> None:
    for i in range(len(flux)):
        _drop_spikes(flux[i], base_weight[i], np.float32(inflation[i] ** -0.5), root_weight[i])


@step
def _drop_spikes(flux: Array, weight: Array, noise: float, out: Array) -> None:
    """Copy the weights, but not where the flux stands far above both pixels two away."""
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


@kernel
def _keep_within(position: Array, covered: Array, root_weight: Array, count: Array) -> None:
    for i in range(len(root_weight)):
        count[i] = _within(
            position[min(i, len(position) - 1)], covered[i], root_weight[i], root_weight[i]
        )


@step
def _within(position: Array, covered: Array, weight: Array, out: Array) -> float:
    """Copy the weights of the covered pixels, and return how many are in use."""
    low, high, count = np.float32(covered[0]), np.float32(covered[1]), np.float32(0)
    for p in range(len(weight)):
        kept = weight[p] if (position[p] >= low) & (position[p] <= high) else np.float32(0)
        count += np.float32(kept > 0)
        out[p] = kept
    return count


@kernel
def _review(
    rows: Array,
    fitted: Array,
    threshold: float,
    n_parameters: float,
    flux: Array,
    position: Array,
    covered: Array,
    inflation: Array,
    known: Array,
    leaky: Array,
    base_weight: Array,
    root_weight: Array,
    count: Array,
    snr: Array,
    changed: Array,
    n_rejected: Array,
) -> None:
    weight, sizes = np.empty(flux.shape[1], np.float32), np.zeros(flux.shape[1] + 2, np.float32)
    for slot, i in enumerate(rows):
        n_usable = _within(position[min(i, len(position) - 1)], covered[i], base_weight[i], weight)
        to_sigmas = np.float32(inflation[i] ** 0.5)
        for p in range(len(weight)):
            sizes[p + 1] = abs(flux[i, p] - fitted[slot, p]) * weight[p] * to_sigmas
        scatter = _clipped_rms(sizes, n_usable, threshold)
        bar = threshold * max(scatter, 1.0 if known[i] else LEAST_NOISE * snr[i])
        count[i] = _reject(sizes, np.float32(bar), leaky[i], weight)
        n_rejected[slot] += int(n_usable - count[i])
        factor = 1.0
        if not known[i] and count[i] > n_parameters:
            factor = max(
                scatter * (count[i] / (count[i] - n_parameters)) ** 0.5, LEAST_NOISE * snr[i]
            )
            factor = factor if factor > 0 and abs(factor - 1) > _SETTLED else 1.0
            snr[i] /= factor
        changed[slot] |= _adopt(weight, np.float32(1 / factor), base_weight[i], root_weight[i])


@step
def _clipped_rms(sizes: Array, n_usable: float, threshold: float) -> float:
    """Return the rms of the sizes that are within `threshold` times it."""
    zero = total = np.float32(0)
    for p in range(len(sizes)):
        total += sizes[p]
    rms, before = 1.25 * total / n_usable, -1.0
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
def _reject(sizes: Array, bar: float, leaky: bool, weight: Array) -> float:
    """Zero the weights of outliers, and return how many pixels are left."""
    count, here, after = np.float32(0), sizes[1:], sizes[2:]
    for p in range(len(weight)):
        if (here[p] > bar) | (leaky & (max(sizes[p], after[p]) > bar)):
            weight[p] = 0
        count += np.float32(weight[p] > 0)
    return count


@step
def _adopt(weight: Array, factor: float, base_weight: Array, root_weight: Array) -> bool:
    """Take up new weights times `factor`, and tell whether they differ from the old."""
    differences = np.float32(0)
    for p in range(len(weight)):
        new = weight[p] * factor
        differences += np.float32(new != root_weight[p])
        base_weight[p] *= factor
        root_weight[p] = new
    return differences > 0
