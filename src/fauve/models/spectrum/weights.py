"""Decide which pixels count, and for how much: coverage, outliers, unknown noise, ripples."""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, Real, aligned, kernel, step
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.cleaning import LEAST_NOISE
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.own_width import lacking_variance
from fauve.models.spectrum.ripple import deviance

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


class _State(NamedTuple):
    """What a review reads and changes of one arm. The fields are those of `Pixels` and `Arm`."""

    flux: Array
    position: Array
    covered: Array
    inflation: Array
    known: Array
    leaky: Array
    gains: Array
    base_weight: Array
    root_weight: Array
    n_used: Array
    snr: Array

    @classmethod
    def of(cls, arm: Arm) -> "_State":
        pixels = arm.pixels
        leaky = (pixels.lags[:, :1] > _LEAKY).any(axis=1) & np.ones(len(pixels.flux), bool)
        others = {
            "covered": arm.covered,
            "leaky": leaky,
            "gains": arm.ripples.gains,
            "n_used": pixels.count,
        }
        return cls(**{name: (vars(pixels) | others)[name] for name in cls._fields})


def set_aside_spikes(arm: Arm) -> None:
    """Leave out narrow peaks until there is a model to judge them by."""
    pixels = arm.pixels
    pixels.root_weight = aligned(*pixels.flux.shape)
    _without_spikes(pixels.flux, pixels.base_weight, pixels.inflation, pixels.root_weight)


def settle_at(model: SpectrumModel, parameters: Array) -> None:
    """Fix what depends on each spectrum's velocity, above all which pixels the grid covers."""
    for i, arm in enumerate(model.arms):
        pixels = arm.pixels
        shifts = model.shifts(i, parameters)
        arm.blur = lacking_variance(pixels, arm.prepared, shifts)
        if len(arm.prepared.gaps):
            _drop_gaps(arm, shifts)
        if model.options.velocities:
            if pixels.root_weight is pixels.base_weight:
                pixels.root_weight = aligned(*pixels.flux.shape)
                pixels.root_weight[:] = pixels.base_weight
            arm.covered = _covered(model, i, parameters)
        if pixels.root_weight is not pixels.base_weight:
            _keep_within(pixels.position, arm.covered, pixels.root_weight, pixels.count)
        arm.frame_continuum()
        arm.ripples.update(np.arange(model.n_rows))


def _drop_gaps(arm: Arm, shifts: Array) -> None:
    pixels, prepared = arm.pixels, arm.prepared
    if prepared.pixel_size:
        observed = prepared.axis[0] + prepared.pixel_size * pixels.position.astype(float)
    else:
        observed = prepared.axis[pixels.position.astype(int)]
    ends = np.maximum.accumulate(prepared.gaps.ravel())
    inside = np.searchsorted(ends, observed - shifts[:, None]) % 2 == 1
    pixels.base_weight[inside] = pixels.root_weight[inside] = 0
    pixels.reached = pixels.reached & ~inside
    pixels.count[:] = np.count_nonzero(pixels.root_weight, axis=1)


def _covered(model: SpectrumModel, arm: int, parameters: Array) -> Array:
    """Return the (k, 2) range of positions that the grid covers."""
    prepared = model.arms[arm].prepared
    ends = np.array(prepared.valid) + model.shifts(arm, parameters)[:, None]
    return (ends - prepared.axis[0]) / prepared.pixel_size


def review(model: SpectrumModel, rows: Array, parameters: Array) -> Review:
    """Weigh the pixels of some rows afresh, in the light of their fitted models."""
    changed, n_rejected = np.zeros(len(rows), bool), np.zeros(len(rows), np.int64)
    threshold = OUTLIER_SIGMAS if model.options.robust else np.inf
    n_parameters = (model.size - len(model.arms[0].prepared.nuisance)) / len(model.arms)
    for i, arm in enumerate(model.arms):
        if model.options.velocities:
            covered = _covered(model, i, parameters)
            moved = np.abs(covered[:, 0] - arm.covered[rows, 0]) > 1
            arm.covered[rows[moved]] = covered[moved]
        fitted = model.predict(i, rows, parameters)
        _review(rows, fitted, threshold, n_parameters, _State.of(arm), changed, n_rejected)
        arm.ripples.review(rows, fitted, changed)
    return Review(changed, n_rejected)


@kernel
def _without_spikes(flux: Array, base_weight: Array, inflation: Array, root_weight: Array) -> None:
    for i in range(len(flux)):
        _drop_spikes(flux[i], base_weight[i], np.float32(inflation[i] ** -0.5), root_weight[i])


@step
def _drop_spikes(flux: Array, weight: Array, noise: Real, out: Array) -> None:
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
def _within(position: Array, covered: Array, weight: Array, out: Array) -> Real:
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
    arm: _State,
    changed: Array,
    n_rejected: Array,
) -> None:
    width = arm.flux.shape[1]
    weight, sizes = np.empty(width, np.float32), np.zeros(width + 2, np.float32)
    for slot, i in enumerate(rows):
        position, least = arm.position[min(i, len(arm.position) - 1)], LEAST_NOISE * arm.snr[i]
        n_usable = _within(position, arm.covered[i], arm.base_weight[i], weight)
        to_sigmas = np.float32(arm.inflation[i] ** 0.5)
        for p in range(width):
            sizes[p + 1] = abs(arm.flux[i, p] - fitted[slot, p]) * weight[p] * to_sigmas
        scatter, factor = _clipped_rms(sizes, n_usable, threshold), 1.0
        bar = threshold * max(scatter, 1.0 if arm.known[i] else least)
        count = arm.n_used[i] = _reject(sizes, np.float32(bar), arm.leaky[i], weight)
        n_rejected[slot] += int(n_usable - count)
        if not arm.known[i] and count > n_parameters:
            if len(arm.gains):
                scatter = (
                    to_sigmas
                    * (_unrippled(i, fitted[slot], weight, arm, sizes[1:-1]) / count) ** 0.5
                )
            factor = float(max(scatter * (count / (count - n_parameters)) ** 0.5, least))
            factor = factor if factor > 0 and abs(factor - 1) > _SETTLED else 1.0
            arm.snr[i] /= factor
        if _adopt(weight, np.float32(1 / factor), arm.base_weight[i], arm.root_weight[i]):
            changed[slot] = True


@step
def _unrippled(i: int, fitted: Array, kept: Array, arm: _State, residuals: Array) -> float:
    """Return chi-square of the kept pixels, less what the ripples explain."""
    for p in range(len(residuals)):
        residuals[p] = (arm.flux[i, p] - fitted[p]) * min(kept[p], arm.root_weight[i, p])
    return deviance(residuals, arm.root_weight[i], arm.gains[i])[0]


@step
def _clipped_rms(sizes: Array, n_usable: Real, threshold: float) -> Real:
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
def _reject(sizes: Array, bar: Real, leaky: bool, weight: Array) -> Real:
    """Zero the weights of outliers, and return how many pixels are left."""
    count, here, after = np.float32(0), sizes[1:], sizes[2:]
    for p in range(len(weight)):
        if (here[p] > bar) | (leaky & (max(sizes[p], after[p]) > bar)):
            weight[p] = 0
        count += np.float32(weight[p] > 0)
    return count


@step
def _adopt(weight: Array, factor: Real, base_weight: Array, root_weight: Array) -> Real:
    """Take up new weights times `factor`, and return how many differ from the old."""
    differences = np.float32(0)
    for p in range(len(weight)):
        new = weight[p] * factor
        differences += np.float32(new != root_weight[p])
        base_weight[p] *= factor
        root_weight[p] = new
    return differences
