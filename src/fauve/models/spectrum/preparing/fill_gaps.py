"""Mend raw pixels before they are smoothed, which would spread any fault to their neighbours."""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, kernel, step

# A pixel with an error this many times the typical one would swamp its neighbours.
_NOISIEST = 20.0

# A spike stands this many sigmas from both sides, and this many times the steps beyond them. No
# line that is sampled by two pixels or more has such sheer sides.
_SPIKE_SIGMAS = 6.0
_SPIKE_SHEERNESS = 2.0

# How many pixels past a gap to look for the slope.
_FARTHEST = 8


class Filled(NamedTuple):
    """n spectra as float32 (n, p), in units of each one's typical error.

    Attributes:
        flux: with bad pixels joined across by straight lines.
        variance: of each pixel's contribution to a smooth sum.
        missing: 1 where a gap is too wide to fill.
        unit: (n, 1) float64.
        n_spikes: (n,) pixels that were dropped as cosmic rays or dead.
    """

    flux: Array
    variance: Array
    missing: Array
    unit: Array
    n_spikes: Array


def fill_gaps(flux: Array, error: Array, widest_gap: int, widest_spike: int) -> Filled:
    """Drop spikes and fill gaps, each of up to so many pixels."""
    values, variance, missing = np.empty((3, *flux.shape), np.float32)
    filled = Filled(values, variance, missing, np.empty((len(flux), 1)), np.zeros(len(flux), int))
    flux, error = (np.require(array, flux.dtype, ["C", "W"]) for array in (flux, error))
    _fill(flux, error, widest_gap, widest_spike, filled)
    return filled


@kernel
def _fill(flux: Array, error: Array, widest_gap: int, widest_spike: int, out: Filled) -> None:
    for i in range(len(flux)):
        values, variance, missing = out.flux[i], out.variance[i], out.missing[i]
        out.unit[i, 0] = unit = _typical_error(flux[i], error[i])
        n_bad = _convert(flux[i], error[i], unit, values, variance, missing)
        if widest_spike and _has_sharp_bend(values, variance, missing):
            for width in range(1, widest_spike + 1):
                out.n_spikes[i] += _drop_spikes(values, variance, missing, width)
        if n_bad or out.n_spikes[i]:
            _join_gaps(values, variance, missing, widest_gap)


@step
def _typical_error(flux: Array, error: Array) -> float:
    count, total = 0.0, 0.0
    for p in range(len(flux)):
        usable = (abs(flux[p]) < np.inf) & (error[p] > 0) & (error[p] < np.inf)
        count += 1.0 if usable else 0.0
        total += 1 / error[p] if usable else 0.0
    return count / total if count else 1.0


@step
def _convert(
    flux: Array, error: Array, unit: float, values: Array, variance: Array, missing: Array
) -> int:
    scale, n_bad = 1 / unit, 0
    for p in range(len(flux)):
        usable = (abs(flux[p]) < 1e15 * unit) & (error[p] > 0) & (error[p] < _NOISIEST * unit)
        values[p] = flux[p] * scale if usable else 0.0
        variance[p] = (error[p] * scale) ** 2 if usable else 0.0
        missing[p] = not usable
        n_bad += not usable
    return n_bad


@step
def _has_sharp_bend(values: Array, variance: Array, missing: Array) -> bool:
    """Tell quickly whether there can be a spike at all."""
    found, here, after, noise = 0, values[1:], values[2:], variance[1:]
    for p in range(len(after)):
        bend = here[p] + here[p] - values[p] - after[p]
        whole = missing[p] + missing[p + 1] + missing[p + 2] == 0
        found |= whole & (bend * bend > np.float32(_SPIKE_SIGMAS**2) * noise[p])
    return found > 0


@step
def _drop_spikes(values: Array, variance: Array, missing: Array, width: int) -> int:
    """Mark as missing each run of `width` pixels that stands sheer above or below both sides."""
    count = 0
    for first in range(2, len(values) - width - 1):
        last = first + width - 1
        up, down = values[first] - values[first - 1], values[last] - values[last + 1]
        height = min(abs(up), abs(down))
        if height * height < _SPIKE_SIGMAS**2 * variance[first] or up * down <= 0:
            continue
        beyond = max(
            abs(values[first - 1] - values[first - 2]), abs(values[last + 1] - values[last + 2])
        )
        if height > _SPIKE_SHEERNESS * beyond and not missing[first - 2 : last + 3].any():
            missing[first] = missing[last] = 1
            count += width
    return count


@step
def _join_gaps(values: Array, variance: Array, missing: Array, widest_gap: int) -> None:
    left, share = -1, 1.0
    for right in range(len(values)):
        if missing[right]:
            variance[right] = 0
            continue
        gap, left_share, share = right - left - 1, share, 1.0
        if gap and left >= 0:
            bend = _bend_across(values, missing, left, right)
            for p in range(left + 1, right):
                values[p] = values[left] + (values[right] - values[left]) * (p - left) / (gap + 1)
                # The line misses the curve by the same sign all along, so its errors add up. They
                # are doubled, since they make all lines shallower and do not average out.
                variance[p] = gap * (bend * (p - left) * (right - p)) ** 2
                missing[p] = gap > widest_gap
            if gap <= widest_gap:
                # Each end now stands for half of the gap, besides what it stood for before.
                share += gap / 2
                variance[left] *= (1 + gap / 2 / left_share) ** 2
                variance[right] *= share**2
        left = right


@step
def _bend_across(values: Array, missing: Array, left: int, right: int) -> float:
    """Return the second derivative across a gap, from the nearest pixels beyond its ends."""
    before, after = max(left - 1, 0), min(right + 1, len(values) - 1)
    while missing[after] and after < min(right + _FARTHEST, len(values) - 1):
        after += 1
    slope = (values[right] - values[left]) / (right - left)
    entering = slope if missing[before] or before == left else values[left] - values[before]
    leaving = (
        slope
        if missing[after] or after == right
        else (values[after] - values[right]) / (after - right)
    )
    return (abs(slope - entering) + abs(leaving - slope)) / (right - left + 1)
