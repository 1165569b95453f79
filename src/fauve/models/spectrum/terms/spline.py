"""A continuum of many straight pieces, which is solved for inside each evaluation of the model.

Its normal equations are tridiagonal. Eliminating them (variable projection; Golub & Pereyra 1973)
leaves the search with none of its knots, at about the cost of three more parameters.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import LANES, Array, Real, aligned, padded, step
from fauve.kernels.products import gram
from fauve.kernels.vectors import fill, load, total

KNOT_SPACING = 0.01
"""In ln(wavelength). Wider pieces cannot follow a flux calibration across Ca II K's wings."""

# The likely change from one knot to the next, as a share of the flux. It carries them across gaps.
_LIKELY_CHANGE = 0.08

_FEWEST_PIECES = 3


class Spline(NamedTuple):
    """Scratch space for one spectrum's spline on w pixels, with k knots.

    Attributes:
        ramp: rises from 0 to 1 along the pixels of one piece. It is empty if there is no spline.
        sides: (2, w) the weighted derivatives along the knots to the left and the right.
        pivots, below: (k,) the Cholesky factor of their equations: 1 / diagonal, and sub-diagonal.
        knots: (k,).
        crossed: (rows, k) the products of other rows with those derivatives, through that factor.
        explained: (rows, rows) the products of those in turn.
    """

    ramp: Array
    sides: Array
    pivots: Array
    below: Array
    knots: Array
    crossed: Array
    explained: Array

    @classmethod
    def of(cls, piece: int, width: int, n_rows: int) -> Spline:
        """Make room for pieces of so many pixels, or for none if that is 0."""
        pivots, below, knots = np.zeros((3, count_knots(piece, width)))
        crossed = np.zeros((n_rows, padded(len(knots))), np.float32)
        ramp = ((np.arange(piece) + 0.5) / max(piece, 1)).astype(np.float32)
        return cls(
            ramp, aligned(2, width), pivots, below, knots, crossed, np.empty((n_rows, n_rows))
        )


def piece_length(n_pixels: int, span: float) -> int:
    """Return the pixels in each piece, for so many that span a range of ln(wavelength)."""
    return LANES * max(round(n_pixels / max(span / KNOT_SPACING, _FEWEST_PIECES) / LANES), 1)


def count_knots(piece: int, width: int) -> int:
    return -(-width // piece) + 1 if piece else 0


@step
def fit_spline(spline: Spline, model: Array, flux: Array, weight: Array, out: Array) -> float:
    """Set `out` to the spline that best takes the model to the flux. Return its penalty."""
    ramp, knots, pivots, below = spline.ramp, spline.knots, spline.pivots, spline.below
    stiffness, diagonal, knots[0], below[0] = spline.crossed[0], 0.0, 0.0, 0.0
    for k in range(len(knots)):
        at = slice(k * len(ramp), (k + 1) * len(ramp))
        sums = _sums(
            ramp, model[at], flux[at], weight[at], spline.sides[0, at], spline.sides[1, at]
        )
        left, both, right, left_flux, right_flux, level = sums
        stiffness[k] = 1 / (_LIKELY_CHANGE * level) ** 2 if k + 1 < len(knots) else 0.0
        diagonal += left + stiffness[k]
        pivots[k] = 1 / np.sqrt(max(diagonal - below[k] ** 2, 1e-7 * diagonal))
        knots[k] = (knots[k] + left_flux) * pivots[k]
        if k + 1 < len(knots):
            below[k + 1], diagonal = (both - stiffness[k]) * pivots[k], right + stiffness[k]
            knots[k + 1] = right_flux - below[k + 1] * knots[k]
    _substitute_back(spline, knots)
    penalty = 0.0
    for k in range(len(knots) - 1):
        piece, rise = out[k * len(ramp) : (k + 1) * len(ramp)], np.float32(knots[k + 1] - knots[k])
        penalty += stiffness[k] * rise**2
        for p in range(len(piece)):
            piece[p] = np.float32(knots[k]) + rise * ramp[p]
    return penalty


@step
def _sums(
    ramp: Array, model: Array, flux: Array, weight: Array, left: Array, right: Array
) -> tuple[Real, ...]:
    """Fill one piece of `Spline.sides`. Return its normal equations, and the level of its flux."""
    ll = lr = rr = lf = rf = weights = level = np.float32(0)
    for p in range(len(flux)):
        whole, data = weight[p] * model[p], weight[p] * flux[p]
        right[p] = b = whole * ramp[p]
        left[p] = a = whole - b
        ll, lr, rr, lf, rf = ll + a * a, lr + a * b, rr + b * b, lf + a * data, rf + b * data
        weights, level = weights + weight[p] * weight[p], level + weight[p] * data
    # Where there are next to no data, the level is the spectrum's typical one.
    return (
        float(ll),
        float(lr),
        float(rr),
        float(lf),
        float(rf),
        (abs(level) + 1.0) / (weights + 1.0),
    )


@step
def _substitute_back(spline: Spline, values: Array) -> None:
    later = 0.0
    for k in range(len(spline.knots) - 1, -1, -1):
        values[k] = (values[k] - later) * spline.pivots[k]
        later = spline.below[k] * values[k]


@step
def _cross(spline: Spline, rows: Array) -> None:
    """Fill `Spline.crossed` for some weighted rows."""
    piece, width, crossed = len(spline.ramp), rows.shape[1], spline.crossed
    for r in range(len(rows)):
        rising = fill(0)
        for k in range(len(spline.knots)):
            falling, rising = rising, fill(0)
            for p in range(k * piece, min((k + 1) * piece, width), LANES):
                values = load(rows, r * width + p)
                falling = falling + values * load(spline.sides, p)
                rising = rising + values * load(spline.sides, width + p)
            crossed[r, k] = total(falling)
    for k in range(len(spline.knots)):
        for r in range(len(rows)):
            before = spline.below[k] * crossed[r, k - 1] if k else 0.0
            crossed[r, k] = (crossed[r, k] - before) * spline.pivots[k]


@step
def eliminate_spline(spline: Spline, rows: Array, system: Array) -> None:
    """Marginalise the knots of the last fit out of the products of some weighted rows."""
    _cross(spline, rows)
    gram(spline.crossed[: len(rows)], spline.explained)
    for a in range(len(rows)):
        for b in range(len(rows)):
            system[a, b] -= spline.explained[a, b]


@step
def subtract_spline(spline: Spline, rows: Array) -> None:
    """Take from some weighted rows what the knots of the last fit can stand in for."""
    piece, left, right = len(spline.ramp), spline.sides[0], spline.sides[1]
    _cross(spline, rows)
    for r in range(len(rows)):
        knots = spline.crossed[r]
        _substitute_back(spline, knots)
        for k in range(len(spline.knots) - 1):
            at = slice(k * piece, (k + 1) * piece)
            row, falling, rising = rows[r, at], left[at], right[at]
            for p in range(len(row)):
                row[p] -= knots[k] * falling[p] + knots[k + 1] * rising[p]
