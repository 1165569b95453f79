"""Smooth and resample flux in one banded linear step."""

from typing import NamedTuple

import numpy as np

from fauve.kernels.exponential import bell
from fauve.kernels.jit import Array, kernel, step

STENCIL = 8
"""Pixels in the interpolating polynomial."""

REACH = 4.0
"""Sigmas out to which a Gaussian is summed."""

# A Gaussian narrower than this many pixels cannot be summed on them, so it is integrated exactly
# against the interpolating polynomial, with the three-point Gauss-Hermite rule.
_NARROW = 0.7
_HERMITE = ((-(3**0.5), 1 / 6), (0.0, 2 / 3), (3**0.5, 1 / 6))

# A step this many times those beside it is a gap.
_GAP = 5.0


class Resampling(NamedTuple):
    """New pixel i is the sum over j of taps[i, j] x old pixel (first[i] + j)."""

    first: Array
    taps: Array

    def __call__(self, flux: Array) -> Array:
        """Resample (n, old pixels) to float32 (n, new pixels)."""
        return _apply(np.ascontiguousarray(flux, np.float32), self.first, self.taps)


def find_gaps(axis: Array) -> Array:
    """Return the pixels that are followed by a gap, as between the arms of an instrument."""
    steps = np.diff(axis)
    return 1 + np.flatnonzero(steps[1:-1] > _GAP * np.maximum(steps[:-2], steps[2:]))


def resampling(old: Array, new: Array, sigma: Array | float = 0.0) -> Resampling:
    """Plan the move from rising coordinates `old` to `new`, through a Gaussian of width `sigma`.

    All three share a unit, and `sigma` may differ for each new pixel. With no smoothing this is
    interpolation, which leaves coinciding pixels unchanged. Beyond the ends, the end value holds.
    """
    old = np.array(old, np.float64)
    new = np.clip(new, old[0], old[-1])
    sigma = np.broadcast_to(sigma, new.shape).astype(np.float64)
    above = np.searchsorted(old, new)
    low = np.minimum(np.searchsorted(old, new - REACH * sigma), above - STENCIL // 2)
    high = np.maximum(np.searchsorted(old, new + REACH * sigma), above + STENCIL // 2)
    width = min(int((high - low).max()), len(old))
    first = np.clip(low, 0, len(old) - width)
    taps = np.zeros((len(new), width), np.float32)
    _fill_taps(old, np.gradient(old), new, sigma, above, first, taps)
    return Resampling(first, taps)


@kernel
def _fill_taps(
    old: Array, spacing: Array, new: Array, sigma: Array, above: Array, first: Array, taps: Array
) -> None:
    size = min(STENCIL, len(old))
    for i in range(len(new)):
        if sigma[i] > _NARROW * spacing[above[i]]:
            _gaussian(old[first[i] :], spacing[first[i] :], new[i], sigma[i], taps[i])
            continue
        start = min(max(above[i] - STENCIL // 2, 0), len(old) - size)
        for offset, weight in _HERMITE:
            point = new[i] + offset * sigma[i]
            add_interpolation(old[start : start + size], point, weight, taps[i, start - first[i] :])


@step
def _gaussian(old: Array, spacing: Array, centre: float, sigma: float, taps: Array) -> None:
    total, per_sigma = np.float32(0), 1 / sigma
    for j in range(len(taps)):
        distance = np.float32((old[j] - centre) * per_sigma)
        height = np.float32(spacing[j] * per_sigma) * bell(np.float32(-0.5) * distance * distance)
        taps[j] = height if abs(distance) < np.float32(REACH) else np.float32(0)
        total += taps[j]
    for j in range(len(taps)):
        taps[j] /= total


@step
def add_interpolation(nodes: Array, point: float, weight: float, taps: Array) -> None:
    """Add `weight` times the Lagrange weights that interpolate from `nodes` to `point`."""
    for j in range(len(nodes)):
        numerator, denominator = weight, 1.0
        for k in range(len(nodes)):
            if k != j:
                numerator *= point - nodes[k]
                denominator *= nodes[j] - nodes[k]
        taps[j] += numerator / denominator


@kernel
def _apply(flux: Array, first: Array, taps: Array) -> Array:
    resampled = np.empty((len(flux), len(first)), np.float32)
    for row in range(len(flux)):
        resample_row(flux[row], first, taps, resampled[row])
    return resampled


@step
def resample_row(flux: Array, first: Array, taps: Array, resampled: Array) -> None:
    """Apply the `first` and `taps` of a `Resampling` to one row."""
    for i in range(len(first)):
        window, total = flux[first[i] :], np.float32(0)
        for j in range(taps.shape[1]):
            total += taps[i, j] * window[j]
        resampled[i] = total
