"""Starting values for one Gaussian in each stamp, from which two or three steps end a fit."""

import numpy as np

from fauve.kernels.exponential import bell
from fauve.kernels.jit import Array, aligned, step
from fauve.models.gaussian.pixels import f32
from fauve.models.gaussian.stamps import Stamps

# The variance that a 3 x 3 box adds, and the area above half maximum for a variance of 1.
_BOX_VARIANCE = 2 / 3
_HALF_MAXIMUM_AREA = 2 * np.pi * np.log(2)
_LEAST_VARIANCE = 0.4

# Positive floats sort as their bits do, and unlike floats, integers' maxima vectorise.
_SIGN_BIT, _DOUBLE = -(1 << 31), 1 << 23

# Windowed moments are believed while they stay this close to the window that measured them.
_LARGEST_CHANGE = 6.0


def guess(stamps: Stamps, shape: tuple[int, ...]) -> Array:
    """Return (n, 7) parameters in the lecture's form."""
    start = np.empty((len(stamps.values), 7))
    border = np.zeros(stamps.values.shape[1], np.float32)
    inside = border[: shape[0] * shape[1]].reshape(shape)
    inside[[0, -1]] = inside[:, [0, -1]] = 1
    # The rest of the stamp stands in for a border that is masked.
    border += 1e-6
    margined, smooth = np.zeros(len(border) + 2 * shape[1] + 2, f32), aligned(len(border))
    _guess(stamps, border, shape[1], margined, smooth, start)
    return start


@step
def _guess(
    stamps: Stamps, border: Array, width: int, margined: Array, smooth: Array, start: Array
) -> None:
    excess = margined[width + 1 : width + 1 + len(border)]
    for i in range(len(start)):
        background = _subtract_border(stamps.values[i], stamps.weights[i], border, excess)
        _smooth(margined, width, smooth)
        sign = _invert_if_dip(smooth, smooth.view(np.int32), excess)
        peak, area = _find_peak(smooth, smooth.view(np.int32), stamps.weights[i])
        variance = max(area / _HALF_MAXIMUM_AREA - _BOX_VARIANCE, _LEAST_VARIANCE)
        found = start[i]
        found[0] = smooth[peak] / 9 * (1 + _BOX_VARIANCE / variance)
        found[1], found[2] = stamps.grid[0, peak], stamps.grid[1, peak]
        found[3] = found[4] = variance**0.5
        found[5] = 0
        _improve(excess, stamps.grid, found)
        found[0] *= sign * stamps.unit[i]
        found[6] = background * stamps.unit[i] + stamps.offset[i]


@step
def _subtract_border(values: Array, weights: Array, border: Array, excess: Array) -> f32:
    """Store the values less the border's mean, noisy pixels down-weighted. Return that mean."""
    total = total_weight = f32(0)
    for p in range(len(values)):
        weight = border[p] * weights[p] * weights[p]
        total, total_weight = total + weight * values[p], total_weight + weight
    background = total / total_weight if total_weight > 0 else f32(0)
    for p in range(len(values)):
        trust = f32(4) * weights[p]
        excess[p] = (values[p] - background) * (trust if trust < 1 else f32(1))
    return background


@step
def _smooth(margined: Array, width: int, out: Array) -> None:
    """Sum 3 x 3 boxes. A box that wraps round to the opposite edge adds only noise."""
    a, b, c = margined, margined[width:], margined[2 * width :]
    for p in range(len(out)):
        sides = a[p] + a[p + 2] + b[p] + b[p + 2] + c[p] + c[p + 2] + a[p + 1] + c[p + 1]
        # The middle counts a little more, to win among the boxes that all hold a narrow source.
        out[p] = f32(0.95) * sides + f32(1.4) * b[p + 1]


@step
def _invert_if_dip(smooth: Array, bits: Array, excess: Array) -> int:
    """Turn a stamp over if its dip is twice as deep as its peak is high. Return the sign."""
    highest = deepest = np.int32(0)
    for p in range(len(bits)):
        highest, deepest = max(highest, bits[p]), max(deepest, np.int32(bits[p] ^ _SIGN_BIT))
    if deepest <= highest + _DOUBLE:
        return 1
    for p in range(len(bits)):
        smooth[p], excess[p] = -smooth[p], -excess[p]
    return -1


@step
def _find_peak(smooth: Array, bits: Array, weights: Array) -> tuple[np.int32, np.int32]:
    """Return the highest pixel, and how many reach half its height."""
    highest = np.int32(0)
    for p in range(len(bits)):
        highest = max(highest, bits[p] if weights[p] > 0 else np.int32(0))
    half, peak, area = np.int32(highest - _DOUBLE), np.int32(0), np.int32(0)
    for p in range(len(bits)):
        peak = max(peak, np.int32(p) if bits[p] == highest else np.int32(0))
        area = np.int32(area + (bits[p] > half))
    return peak, area


@step
def _improve(excess: Array, grid: Array, found: Array) -> None:
    """Measure moments through a window of the first guess, and take the window out again."""
    x, y, window = f32(found[1]), f32(found[2]), 1 / found[3] ** 2
    xs, ys, sharpness = grid[0], grid[1], f32(-window / 2)
    total = sx = sy = sxx = sxy = syy = f32(0)
    for p in range(len(excess)):
        dx, dy = xs[p] - x, ys[p] - y
        seen = excess[p] * bell(sharpness * (dx * dx + dy * dy))
        total, sx, sy = total + seen, sx + seen * dx, sy + seen * dy
        sxx, sxy, syy = sxx + seen * dx * dx, sxy + seen * dx * dy, syy + seen * dy * dy
    mx, my = sx / total, sy / total
    xx, xy, yy = sxx / total - mx**2, sxy / total - mx * my, syy / total - my**2
    spread = xx * yy - xy**2
    # The source's inverse covariance [[a, b], [b, c]] is that of the product less the window's.
    a, b, c = yy / spread - window, -xy / spread, xx / spread - window
    least, most = window / _LARGEST_CHANGE, window * _LARGEST_CHANGE
    if not (
        total > 0 and spread > 0 and least < a < most and least < c < most and b**2 < 0.9 * a * c
    ):
        return
    pull_x, pull_y = (yy * mx - xy * my) / spread, (xx * my - xy * mx) / spread
    move_x, move_y = (
        (c * pull_x - b * pull_y) / (a * c - b**2),
        (a * pull_y - b * pull_x) / (a * c - b**2),
    )
    lost = ((move_x - mx) * pull_x + (move_y - my) * pull_y) / 2
    if lost < 1:
        found[0] = total * np.exp(lost) / (2 * np.pi * spread**0.5)
        found[1], found[2] = x + move_x, y + move_y
        found[3], found[4], found[5] = 1 / a**0.5, 1 / c**0.5, b / (a * c) ** 0.5
