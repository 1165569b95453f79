"""Ripples in the flux calibration, on scales too short for the continuum to follow.

A calibrated grid has learnt the ripples of its reference instrument, and of no other. So a fit with
one treats them as noise: a random walk x along the spectrum, in units of its typical flux.
A Kalman filter whitens such noise exactly, in one pass. Each spectrum's own residuals choose how
fast x wanders.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fauve.kernels.jit import LANES, Array, Real, aligned, kernel, step
from fauve.kernels.vectors import fill, load_runs, store_runs
from fauve.models.spectrum.preparing.pixels import Pixels
from fauve.models.spectrum.preparing.prepared import PreparedGrid

# The sizes that are tried, as multiples of the instrument's usual one.
_SIZES = np.array([0, 0.2, 0.5, 1, 1.5, 2.2, 3.3, 5])

# Larger ones are more likely the broad lines of a star that the models do not describe.
_LARGEST, _LARGEST_IF_FOREIGN = 2.0, 2.5

# A fit absorbs some of the ripples, so a smaller size must lower -2 ln(likelihood) by more than a
# larger one to be taken up.
_CONVINCING_LARGER, _CONVINCING_SMALLER = 2.0, 8.0

# Sizes are judged on bins of this many pixels, which hold the ripples but little noise.
_BIN = 4

# Float64 holds the product of this many bins' shares, at any S/N that is allowed.
_SAFE_FACTORS = 12


class Ripples(NamedTuple):
    """The ripples that are allowed for in one arm of n spectra.

    Attributes:
        sizes: (n,) their rms change across `length` Angstrom.
        gains: (n, 2, w) the filter. It has no rows without a calibration, or with a spline.
        choices: the sizes that are tried.
        largest: the size beyond which a fit is poor.
    """

    sizes: Array
    gains: Array
    choices: Array
    length: float
    largest: float

    @classmethod
    def of(cls, prepared: PreparedGrid, weight: Array) -> Ripples:
        instrument, foreign = prepared.setup.instrument, prepared.is_foreign
        (n, width), usual = weight.shape, instrument.ripple
        allowed = bool(prepared.amplitudes) and not prepared.has_spline
        return cls(
            np.full(n, usual * allowed, np.float32),
            aligned(n * allowed, 2, width),
            # The correction holds the reference instrument's ripples, which others lack.
            (usual * _SIZES[foreign <= _SIZES]).astype(np.float32),
            float(instrument.ripple_length * prepared.middle),
            usual * (_LARGEST_IF_FOREIGN if foreign else _LARGEST),
        )

    def plan(self, rows: Array, pixels: Pixels, weight: Array) -> None:
        """Bring the filter of some rows in step with their weights."""
        if len(self.gains):
            rates = self.sizes**2 / np.float32(self.length)
            _plan_all(rows, weight, pixels.abscissa, rates, self.gains)

    def review(
        self,
        rows: Array,
        pixels: Pixels,
        fitted: Array,
        weight: Array,
        absorbed: float,
        changed: Array,
    ) -> None:
        """Choose sizes by the residuals from `fitted`, and mark the rows whose size has changed."""
        if len(self.gains):
            _choose_sizes(self, rows, pixels, fitted, weight, absorbed, changed)
            self.plan(rows[changed], pixels, weight)


@kernel
def _plan_all(rows: Array, root_weight: Array, abscissa: Array, rates: Array, gains: Array) -> None:
    for i in rows:
        _plan(root_weight[i], abscissa[min(i, len(abscissa) - 1)], rates[i], gains[i])


@step
def _plan(root_weight: Array, abscissa: Array, rate: float, gains: Array) -> None:
    """Find how much x learns from each innovation, and the inverse of that innovation's sigma."""
    one, variance = np.float32(1), np.float32(0)
    for p in range(len(root_weight)):
        variance += rate * abs(abscissa[p] - abscissa[max(p - 1, 0)])
        share = one / (one + root_weight[p] * root_weight[p] * variance)
        variance *= share
        gains[0, p], gains[1, p] = root_weight[p] * variance, np.sqrt(share)


@step
def whiten(rows: Array, root_weight: Array, gains: Array, starts: Array) -> None:
    """Replace each weighted row by its innovations. `starts` is room for 16 uint32.

    Each pixel must wait for the one before, so the rows go through the filter side by side.
    """
    for first in range(0, len(rows), LANES):
        for lane in range(LANES):
            starts[lane] = min(first + lane, len(rows) - 1) * rows.shape[1]
        x = fill(0)
        for p in range(0, rows.shape[1], 4):
            a, b, c, d = load_runs(rows, starts, p)
            a, x = _innovation(a, x, root_weight[p], gains[0, p], gains[1, p])
            b, x = _innovation(b, x, root_weight[p + 1], gains[0, p + 1], gains[1, p + 1])
            c, x = _innovation(c, x, root_weight[p + 2], gains[0, p + 2], gains[1, p + 2])
            d, x = _innovation(d, x, root_weight[p + 3], gains[0, p + 3], gains[1, p + 3])
            store_runs(rows, starts, p, (a, b, c, d))


@step
def _innovation(value: Any, x: Any, root_weight: Real, learn: Real, scale: Real) -> tuple[Any, Any]:
    """Return what is new in a value, in its own sigmas, and the next estimate of x."""
    innovation = value - fill(root_weight) * x
    return fill(scale) * innovation, x + fill(learn) * innovation


@kernel
def _choose_sizes(
    ripples: Ripples,
    rows: Array,
    pixels: Pixels,
    fitted: Array,
    weight: Array,
    absorbed: float,
    changed: Array,
) -> None:
    sizes, abscissa, choices = ripples.sizes, pixels.abscissa, ripples.choices
    bins, state = np.empty((3, weight.shape[1] // _BIN), np.float32), np.empty((5, len(_SIZES)))
    rates = np.zeros(len(_SIZES))
    for k, size in enumerate(choices):
        rates[k] = size * size / ripples.length
    for slot, i in enumerate(rows):
        _bin(pixels.flux[i], fitted[slot], weight[i], abscissa[min(i, len(abscissa) - 1)], bins)
        _try_rates(bins, rates, state)
        present, lowest = sizes[i], np.inf
        for k, size in enumerate(choices):
            cost = state[0, k] + (1 - absorbed) * state[1, k]
            cost += _CONVINCING_LARGER * (size > present) + _CONVINCING_SMALLER * (size < present)
            if cost < lowest:
                sizes[i], lowest = size, cost
        changed[slot] |= sizes[i] != present


@step
def _try_rates(bins: Array, rates: Array, state: Array) -> None:
    """Filter the bins at several rates side by side. `state` begins with chi-square and ln det."""
    chi2, log_determinant, product, x, variance = state[0], state[1], state[2], state[3], state[4]
    for k in range(len(rates)):
        chi2[k], log_determinant[k], product[k], x[k], variance[k] = 0, 0, 1, 0, 0
    for q in range(bins.shape[1]):
        residual, root, apart = bins[0, q], bins[1, q], abs(bins[2, q] - bins[2, max(q - 1, 0)])
        for k in range(len(rates)):
            before = variance[k] + rates[k] * apart
            share, innovation = 1 / (1 + root * root * before), residual - root * x[k]
            variance[k] = before * share
            x[k] += root * before * share * innovation
            chi2[k] += share * innovation**2
            product[k] *= share
        # Logarithms are slow, so the determinant is multiplied up for as long as it can be.
        if q + 1 == bins.shape[1] or q % _SAFE_FACTORS == 0:
            for k in range(len(rates)):
                log_determinant[k], product[k] = log_determinant[k] - np.log(product[k]), 1


@step
def _bin(flux: Array, fitted: Array, root_weight: Array, abscissa: Array, bins: Array) -> None:
    """Fill three rows with the bins' weighted residuals, root weights and places."""
    for q in range(bins.shape[1]):
        total = weight = np.float32(0)
        for p in range(_BIN * q, _BIN * (q + 1)):
            total += root_weight[p] ** 2 * (flux[p] - fitted[p])
            weight += root_weight[p] ** 2
        root = np.sqrt(weight)
        bins[0, q], bins[1, q], bins[2, q] = total / root if root else 0, root, abscissa[_BIN * q]


@step
def chi_square(residuals: Array, root_weight: Array, gains: Array) -> float:
    """Return the sum of the squared innovations of one row of weighted residuals."""
    total, x = 0.0, np.float32(0)
    for p in range(len(residuals)):
        innovation = residuals[p] - root_weight[p] * x
        x += gains[0, p] * innovation
        total += (gains[1, p] * innovation) ** 2
    return total
