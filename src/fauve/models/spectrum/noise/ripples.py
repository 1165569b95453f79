"""Ripples in the flux calibration, on scales too short for the continuum to follow.

A calibrated grid has learnt the ripples of its reference instrument, and of no other. So a fit with
one treats them as noise: a random walk x along the spectrum, in units of its typical flux.
A Kalman filter whitens such noise exactly, in one pass. Each spectrum's own residuals choose how
fast x wanders.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array, aligned, kernel, step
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
def whiten(rows: Array, root_weight: Array, gains: Array) -> None:
    """Replace each weighted row by its innovations."""
    last = len(rows) - 1
    for first in range(0, len(rows), 6):
        # Six rows at a time keep the processor busy while each waits for its previous pixel.
        a, b, c = rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)]
        d, e, f = rows[min(first + 3, last)], rows[min(first + 4, last)], rows[min(first + 5, last)]
        xa = xb = xc = xd = xe = xf = np.float32(0)
        for p in range(rows.shape[1]):
            gain, learn = root_weight[p], gains[0, p]
            ra, rb, rc = a[p] - gain * xa, b[p] - gain * xb, c[p] - gain * xc
            rd, re, rf = d[p] - gain * xd, e[p] - gain * xe, f[p] - gain * xf
            a[p], b[p], c[p], d[p], e[p], f[p] = ra, rb, rc, rd, re, rf
            xa, xb, xc = xa + learn * ra, xb + learn * rb, xc + learn * rc
            xd, xe, xf = xd + learn * rd, xe + learn * re, xf + learn * rf
    for r in range(len(rows)):
        for p in range(rows.shape[1]):
            rows[r, p] *= gains[1, p]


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
    sizes, abscissa, n_bins = ripples.sizes, pixels.abscissa, weight.shape[1] // _BIN
    bins, gains = np.empty((3, n_bins), np.float32), np.empty((2, n_bins), np.float32)
    for slot, i in enumerate(rows):
        _bin(pixels.flux[i], fitted[slot], weight[i], abscissa[min(i, len(abscissa) - 1)], bins)
        present, lowest = sizes[i], np.inf
        for size in ripples.choices:
            _plan(bins[1], bins[2], size * size / np.float32(ripples.length), gains)
            chi2, log_determinant = deviance(bins[0], bins[1], gains)
            cost = chi2 + (1 - absorbed) * log_determinant
            cost += _CONVINCING_LARGER * (size > present) + _CONVINCING_SMALLER * (size < present)
            if cost < lowest:
                sizes[i], lowest = size, cost
        changed[slot] |= sizes[i] != present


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
def deviance(residuals: Array, root_weight: Array, gains: Array) -> tuple[float, float]:
    """Return the two terms of -2 ln(likelihood) of weighted residuals: chi-square and ln det."""
    total, log_determinant, product, x = 0.0, 0.0, 1.0, np.float32(0)
    for p in range(len(residuals)):
        innovation = residuals[p] - root_weight[p] * x
        x += gains[0, p] * innovation
        total += (gains[1, p] * innovation) ** 2
        # Logarithms are slow, so the determinant is multiplied up for as long as it can be.
        product *= gains[1, p]
        if product < 1e-200:
            log_determinant, product = log_determinant - 2 * np.log(product), 1.0
    return total, log_determinant - 2 * np.log(product)
