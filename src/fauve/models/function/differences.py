"""Numerical derivatives, with a step that suits each parameter of each problem.

A step in proportion to the parameter fails where that is near 0, or far larger than the scale on
which it acts, as for a line's wavelength or a Julian date. So each derivative is checked against
the step that it shows to be best, and is taken again if the two are far apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, kernel, ordered_step, step

_MOST_ATTEMPTS = 5

# How far a step may be from the best, for forward and for central differences.
_LEEWAY = (100.0, 5.0)

# A parameter near 0 is taken to act linearly over this share of the move that doubles the model.
_LINEAR_SHARE = 1e-4
_LEAP = 1e4

# A change in the model of under this many times its precision is rounding, and no slope.
_ROUNDINGS = 16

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


@step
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
        # The slopes to each point, at the offsets that rounding really left, give the parabola's.
        a, b = shifted[near, j] - value, shifted[far, j] - value
        share = 0.0 if order == 1 else a / (a - b)
        curves = point.values[i], values[near], values[far]
        norms = _slope(curves, 1 / a, 1 / b, share, point.weights[i], out[i, j])
        best = _best_step(steps[i, j], abs(value), norms, epsilon, order)
        if not 1 / _LEEWAY[order - 1] < best / steps[i, j] < _LEEWAY[order - 1]:
            steps[i, j], again[pair] = best, True
            if norms[1] * abs(a) < _ROUNDINGS * epsilon * norms[0]:
                out[i, j] = 0


@step
def _slope(
    curves: tuple[Array, Array, Array],
    per_near: float,
    per_far: float,
    share: float,
    weights: Array,
    out: Array,
) -> tuple[float, float, float]:
    """Store a weighted derivative. Return the norms of the model, of that, and of its change."""
    centre, near, far = curves
    height = steepness = bend = 0.0
    for p in range(len(out)):
        weight, here = weights[p], centre[p]
        first, second = _rise(near[p], here, per_near), _rise(far[p], here, per_far)
        first, second, here = (first, second, here) if weight > 0 else (0.0, 0.0, 0.0)
        first, second = first * weight, second * weight
        out[p] = slope = first + share * (second - first)
        height += (here * weight) ** 2
        steepness, bend = steepness + slope**2, bend + (second - first) ** 2
    return height**0.5, steepness**0.5, bend**0.5


@ordered_step
def _rise(value: float, centre: float, factor: float) -> float:
    """Subtract before multiplying, an order that the compiler may not change here."""
    return (value - centre) * factor


@step
def _best_step(
    used: float, size: float, norms: tuple[float, float, float], epsilon: float, order: int
) -> float:
    """Balance the rounding of the model and of the parameter against the function's bending."""
    height, steepness, bend = norms
    overshot = order == 2 and bend > 0.1 * steepness and bend * used > epsilon**0.5 * height
    if overshot or not np.isfinite(steepness):
        return used / _LEAP
    if height == 0:
        return used
    if steepness == 0:
        return max(used * _LEAP, epsilon**0.5)
    # `reach` would change the model by its own size, and the function is straight over `linear`.
    reach = height / steepness
    linear = min(max(size, _LINEAR_SHARE * reach), reach)
    rounding = epsilon * (reach + size)
    if order == 1:
        return max((rounding * linear) ** 0.5, 4 * rounding)
    linear = max(linear, min(size, used * steepness / bend))
    return max((rounding * linear**2) ** (1 / 3), 4 * rounding)
