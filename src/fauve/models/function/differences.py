"""Numerical derivatives, with a step that suits each parameter of each problem.

A step in proportion to the parameter fails where that is near 0, or far larger than the scale on
which it acts, as for a line's wavelength or a Julian date. So each derivative is checked against
the step that it shows to be best, and is taken again if the two are far apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fauve.jit import Array, kernel, ordered_step, step

_MOST_ATTEMPTS = 5

# How far a step may be from the best, for forward and for central differences.
_LEEWAY = (100.0, 5.0)

# A parameter near 0 is taken to act linearly over this share of the move that doubles the model.
_LINEAR_SHARE = 1e-4
_LEAP = 1e4

# NumPy is fastest while a function's temporaries stay in the second-level cache.
_VALUES_PER_CALL = 32_000


class Point(NamedTuple):
    """Where derivatives are wanted, for k problems: each is (k, m) or (k, n_pixels)."""

    parameters: Array
    lower: Array
    upper: Array
    values: Array
    weights: Array


def differentiate(
    function: Callable[[Array, Array], Array],
    rows: Array,
    point: Point,
    out: Array,
    *,
    central: bool,
    epsilon: float,
) -> None:
    """Set out[:, :m] to the weighted derivatives of a function whose precision is `epsilon`."""
    k, m = point.parameters.shape
    order = 2 if central else 1
    size = np.where(point.parameters == 0, 1, np.abs(point.parameters))
    steps = size * epsilon ** (1 / (order + 1))
    out[:, :m][point.lower == point.upper] = 0
    pending = np.flatnonzero(point.lower < point.upper)
    at_once = max(1, _VALUES_PER_CALL // (order * out.shape[2]))
    for _ in range(_MOST_ATTEMPTS):
        again = np.zeros(k * m, bool)
        for first in range(0, len(pending), at_once):
            pairs = pending[first : first + at_once]
            shifted = _shift(pairs, point, steps, order)
            values = function(rows[pairs // m].repeat(order), shifted)
            _difference(pairs, point, shifted, values, epsilon, steps, again, out)
        if not len(pending := np.flatnonzero(again)):
            break


@kernel
def _shift(pairs: Array, point: Point, steps: Array, order: int) -> Array:
    """Return `order` sets of parameters for each pair (problem x m + parameter), within bounds."""
    m = steps.shape[1]
    shifted = np.empty((len(pairs) * order, m))
    for slot, pair in enumerate(pairs):
        i, j = divmod(pair, m)
        value = point.parameters[i, j]
        above, below = point.upper[i, j] - value, value - point.lower[i, j]
        size = min(steps[i, j], max(above, below) / 2)
        first = size if above >= 2 * size else -size
        second = -first if min(above, below) >= size else 2 * first
        for side in range(order):
            for other in range(m):
                shifted[slot * order + side, other] = point.parameters[i, other]
            shifted[slot * order + side, j] = value + (second if side else first)
    return shifted


@kernel
def _difference(
    pairs: Array,
    point: Point,
    shifted: Array,
    values: Array,
    epsilon: float,
    steps: Array,
    again: Array,
    out: Array,
) -> None:
    """Store the derivative of each pair. Where its step was poor, set a better one and `again`."""
    order = len(values) // len(pairs)
    for slot, pair in enumerate(pairs):
        i, j = divmod(pair, steps.shape[1])
        near, far, value = slot * order, (slot + 1) * order - 1, point.parameters[i, j]
        # The slope of the line or the parabola through the points that were really used.
        a, b = shifted[near, j] - value, shifted[far, j] - value
        factors = (1 / a, 0.0) if order == 1 else (b / (a * (b - a)), a / (b * (a - b)))
        reach = _slope(
            point.values[i], values[near], values[far], factors, point.weights[i], out[i, j]
        )
        best = _best_step(steps[i, j], abs(value), reach, epsilon, order)
        if not 1 / _LEEWAY[order - 1] < best / steps[i, j] < _LEEWAY[order - 1]:
            steps[i, j], again[pair] = best, True


@step
def _slope(
    centre: Array, near: Array, far: Array, factors: tuple[float, float], weights: Array, out: Array
) -> float:
    """Store a weighted derivative. Return the move that would change the model by its own size."""
    size = steepness = 0.0
    for p in range(len(out)):
        slope = _times(factors[0], near[p], centre[p]) + _times(factors[1], far[p], centre[p])
        slope = slope * weights[p] if weights[p] > 0 else 0.0
        size += (centre[p] * weights[p]) ** 2 if weights[p] > 0 else 0.0
        steepness += slope**2
        out[p] = slope
    if not np.isfinite(steepness):
        return np.nan
    return (size / steepness) ** 0.5 if size > 0 else 0.0


@ordered_step
def _times(factor: float, value: float, centre: float) -> float:
    """Subtract before multiplying, an order that the compiler may not change here."""
    return factor * (value - centre)


@step
def _best_step(used: float, size: float, reach: float, epsilon: float, order: int) -> float:
    """Balance the rounding of the model and of the parameter against the function's bending."""
    if np.isnan(reach):
        return used / _LEAP
    if np.isinf(reach):
        return max(used * _LEAP, epsilon**0.5)
    if reach == 0:
        return used
    linear = min(max(size, _LINEAR_SHARE * reach), reach)
    rounding = epsilon * (reach + size)
    best = (rounding * linear) ** 0.5 if order == 1 else (rounding * linear**2) ** (1 / 3)
    return max(best, 4 * epsilon * size)
