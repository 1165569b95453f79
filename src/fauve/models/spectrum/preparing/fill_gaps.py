"""Mend raw pixels before they are smoothed, which would spread any fault to their neighbours."""

import numpy as np

from fauve.kernels.jit import Array, Real, step

# A pixel with an error this many times the typical one would swamp its neighbours.
_NOISIEST = 20.0

# A spike stands this many sigmas from both sides, and this many times the steps beyond them. No
# line that is sampled by two pixels or more has such sheer sides.
_SPIKE_SIGMAS = 6.0
_SPIKE_SHEERNESS = 2.0

# How many pixels past a gap to look for the slope.
_FARTHEST = 8


@step
def fill_gaps(
    flux: Array, error: Array, widest_gap: int, widest_spike: int, out: Array
) -> tuple[float, int]:
    """Drop one spectrum's spikes and fill its gaps, each of up to so many pixels.

    The three rows of `out` get the flux with bad pixels joined across by straight lines, the
    variance that each pixel adds to a smooth sum, and 1 where a gap is too wide to fill.
    Returns their unit, which is the typical error, and the number of pixels in spikes.
    """
    values, variance, missing = out[0, : len(flux)], out[1, : len(flux)], out[2, : len(flux)]
    unit, n_spikes = _typical_error(flux, error), 0
    n_bad = _convert(flux, error, unit, values, variance, missing)
    if widest_spike and _has_sharp_bend(values, variance, missing):
        for width in range(1, widest_spike + 1):
            n_spikes += _drop_spikes(values, variance, missing, width)
    if n_bad or n_spikes:
        _join_gaps(values, variance, missing, widest_gap)
    return unit, n_spikes


@step
def _typical_error(flux: Array, error: Array) -> float:
    count = total = zero = flux.dtype.type(0)
    one, infinity = flux.dtype.type(1), flux.dtype.type(np.inf)
    for p in range(len(flux)):
        usable = (abs(flux[p]) < infinity) & (error[p] > zero) & (error[p] < infinity)
        count += one if usable else zero
        total += one / error[p] if usable else zero
    return count / total if count else one


@step
def _convert(
    flux: Array, error: Array, unit: float, values: Array, variance: Array, missing: Array
) -> Real:
    real, n_bad = flux.dtype.type, np.float32(0)
    scale, brightest, noisiest, zero = (
        real(1 / unit),
        real(1e15 * unit),
        real(_NOISIEST * unit),
        real(0),
    )
    for p in range(len(flux)):
        usable = (abs(flux[p]) < brightest) & (error[p] > zero) & (error[p] < noisiest)
        values[p] = flux[p] * scale if usable else zero
        variance[p] = (error[p] * scale) ** 2 if usable else zero
        missing[p] = not usable
        n_bad += missing[p]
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
