"""What happens to one spectrum's models at rest: blur, broadening and the shift.

Each step works on the first `n_rows` of a matrix: the model, and then its derivatives.
"""

from typing import Any

import numpy as np

from fauve.kernels.jit import LANES, Array, step
from fauve.kernels.products import combine_one
from fauve.kernels.vectors import fill, load, load_runs, store, store_runs
from fauve.spectra.resampling import STENCIL, add_interpolation

ROTATION, GAUSSIAN = 0, 1
PROFILES = {"vsini": ROTATION, "broadening": GAUSSIAN}

VARIANCE_PER_SQUARE = {"vsini": 0.225, "broadening": 1.0}
"""The variance that each adds to a line, for a unit of its square."""

LIMB_DARKENING = 0.6
"""The linear coefficient of the rotation profile (Gray 2005)."""

GAUSSIAN_REACH = 4.5

# One step of diffusion adds this variance in pixels^2 with the fourth moment of a Gaussian.
_STEP_VARIANCE = 1 / 3


@step
def blur(rows: Array, n_rows: int, variance: Array, scratch: Array) -> None:
    """Smooth by a Gaussian whose variance, in pixels^2, changes from pixel to pixel."""
    n_steps = int(np.ceil(variance[-1] / _STEP_VARIANCE))  # The last entry holds the largest.
    rate = np.float32(0.5 / max(n_steps, 1))
    for r in range(n_rows):
        row = rows[r]
        middle, right, here = row[1:], row[2:], variance[1:]
        for _ in range(n_steps):
            for p in range(len(right)):
                scratch[p] = rate * here[p] * (row[p] + right[p] - middle[p] - middle[p])
            for p in range(len(right)):
                middle[p] += scratch[p]


@step
def broaden(
    rows: Array,
    n_rows: int,
    derivative: Array,
    profile: int,
    squared: float,
    taps: Array,
    scratch: Array,
) -> None:
    """Convolve with a profile of width sqrt(`squared`) pixels.

    `derivative`, unless it is empty, gets the model's derivative with respect to `squared`. Lines
    change in proportion to that, even at no width at all, and are sharpened if it is negative.
    """
    change = 0.01 + 0.01 * abs(squared)
    reach = (abs(squared) + change) ** 0.5 * (1 if profile == ROTATION else GAUSSIAN_REACH)
    half = min(int(reach) + STENCIL // 2, (taps.shape[1] - 1) // 2)
    n_nodes = 12 + 3 * int(reach)
    if len(derivative):
        _profile_taps(profile, squared + change, n_nodes, half, taps[0])
        _profile_taps(profile, squared - change, n_nodes, half, taps[1])
        for j in range(2 * half + 1):
            taps[0, j] = (taps[0, j] - taps[1, j]) / (2 * change)
        _convolve(rows[0], taps[0], half, scratch, derivative[0])
    _profile_taps(profile, squared, n_nodes, half, taps[0])
    for r in range(n_rows):
        _convolve(rows[r], taps[0], half, scratch, rows[r])


@step
def _profile_taps(profile: int, squared: float, n_nodes: int, half: int, taps: Array) -> None:
    """Integrate the profile against the interpolating polynomial, so it may be any width."""
    for j in range(2 * half + 1):
        taps[j] = 0
    total, width = 0.0, abs(squared) ** 0.5
    # The nodes are at equal steps of an angle, and turning is quicker than taking each one's sine.
    turn = complex(np.cos(np.pi / 2 / n_nodes), np.sin(np.pi / 2 / n_nodes))
    node, turn = turn.conjugate(), turn * turn
    for _ in range(n_nodes):
        node *= turn
        x, sine = node.real, node.imag
        if profile == ROTATION:
            weight = sine**2 * (2 * (1 - LIMB_DARKENING) + np.pi / 2 * LIMB_DARKENING * sine)
        else:
            x *= GAUSSIAN_REACH
            weight = sine * np.exp(-0.5 * x**2)
        place = half + x * width
        first = min(max(int(place) + 1 - STENCIL // 2, 0), 2 * half + 1 - STENCIL)
        add_interpolation(_STENCIL, place - first, weight, taps[first:])
        total += weight
    for j in range(2 * half + 1):
        taps[j] /= total if squared >= 0 else -total
    taps[half] += 2 * (squared < 0)


_STENCIL = np.arange(float(STENCIL))


@step
def _convolve(row: Array, taps: Array, half: int, scratch: Array, out: Array) -> None:
    n, middle = len(row), scratch[half:]
    for p in range(half):
        scratch[p], middle[n + p] = row[0], row[n - 1]
    for p in range(n):
        middle[p] = row[p]
    combine_one(taps[: 2 * half + 1], scratch, 1, out)


@step
def locate(position: Array, shift: float, n_knots: int, index: Array, weights: Array) -> None:
    """Find each pixel's four B-splines. `weights` gets their values, and then their slopes."""
    one, half, sixth = np.float32(1), np.float32(0.5), np.float32(1 / 6)
    whole, part = np.float32(np.floor(shift)), np.float32(shift - np.floor(shift))
    highest = np.float32(n_knots - 3)
    for p in range(len(position)):
        # Whole pixels and fractions are shifted apart, which keeps the fractions' precision.
        base = np.floor(position[p])
        t = position[p] - base - part
        carry = np.floor(t)
        knot, t = base + carry - whole, t - carry
        index[p] = np.int32(min(knot if knot > one else one, highest)) - 1
        s = one - t
        first, last = s * s * s * sixth, t * t * t * sixth
        second = np.float32(2 / 3) - t * t + half * t * t * t
        weights[0, p], weights[1, p], weights[3, p] = first, second, last
        weights[2, p] = one - first - second - last
        weights[4, p], weights[5, p] = -half * s * s, t * (np.float32(1.5) * t - np.float32(2))
        weights[6, p], weights[7, p] = s * (np.float32(2) - np.float32(1.5) * s), half * t * t


@step
def interpolate(row: Array, index: Array, weights: Array, out: Array) -> None:
    """Sum the four B-splines around each pixel, with four rows of weights from `locate`."""
    width = len(out)
    for p in range(0, width, LANES):
        a, b, c, d = load_runs(row, index[p:], 0)
        near = a * load(weights, p) + b * load(weights, width + p)
        store(out, p, near + c * load(weights, 2 * width + p) + d * load(weights, 3 * width + p))


@step
def interpolate_across(
    table: Array, index: Array, weights: Array, starts: Array, out: Array
) -> None:
    """Do so for 16 rows that are the columns of a table, which takes about half the time."""
    for lane in range(LANES):
        starts[lane] = lane * out.shape[1]
    for p in range(0, out.shape[1], 4):
        first, second = _across(table, index, weights, p), _across(table, index, weights, p + 1)
        third, last = _across(table, index, weights, p + 2), _across(table, index, weights, p + 3)
        store_runs(out, starts, p, (first, second, third, last))


@step
def _across(table: Array, index: Array, weights: Array, pixel: int) -> Any:
    p, total = np.uint64(pixel), fill(-0.0)
    for j in range(4):
        total = total + fill(weights[j, p]) * load(table, (index[p] + j) * LANES)
    return total
