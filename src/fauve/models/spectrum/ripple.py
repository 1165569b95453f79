"""Ripples in the flux calibration, on scales too short for the continuum to follow.

A calibrated grid has learnt the ripples of its reference instrument, and of no other. So a fit with
one treats them as noise: a random walk x along the spectrum, in units of its typical flux.
A Kalman filter whitens such noise exactly, in one pass. Each spectrum's own residuals choose how
fast x wanders.
"""

import numpy as np

from fauve.kernels.jit import Array, Real, aligned, kernel, step
from fauve.models.spectrum.pixels import Pixels
from fauve.models.spectrum.prepared import PreparedGrid

LENGTH = 1.75e-3
"""A ripple's size is its rms change over this share of the wavelength: 15 Angstrom near Ca II."""

USUAL_SIZE = 0.01
"""The size until the residuals say otherwise."""

_SIZES = np.array([0, 0.002, 0.005, USUAL_SIZE, 0.015, 0.022, 0.033, 0.05], np.float32)

# A fit absorbs some of the ripples, so a smaller size must lower -2 ln(likelihood) by more than a
# larger one to be taken up.
_CONVINCING_LARGER, _CONVINCING_SMALLER = 2.0, 8.0

# Where the airglow has vectors, they absorb this share of the ripples' degrees of freedom. With it,
# simulated ripples are found at their true size.
_ABSORBED_BY_AIRGLOW = 0.5

# Sizes are judged on bins of this many pixels, which hold the ripples but little noise.
_BIN = 4


class Ripples:
    """The ripples that are allowed for in one arm of n spectra.

    Attributes:
        sizes: (n,), all 0 where there is no calibration.
        gains: (n, 2, pixels) the filter, which `update` keeps in step with the weights. It has
            no rows where there is no calibration.
        absorbed: the share of their degrees of freedom that residuals no longer show.
    """

    def __init__(self, prepared: PreparedGrid, pixels: Pixels, airglow_share: float) -> None:
        self.pixels, self.length = pixels, np.float32(LENGTH * prepared.middle)
        self.absorbed = _ABSORBED_BY_AIRGLOW * airglow_share
        allowed = len(prepared.nuisance) > 0
        self.sizes = np.full(len(pixels.flux), USUAL_SIZE * allowed, np.float32)
        self.gains = aligned(len(pixels.flux) * allowed, 2, pixels.flux.shape[1])
        # The correction holds the reference instrument's ripples, which others lack.
        self.ladder = _SIZES[
            np.searchsorted(_SIZES, np.float32(USUAL_SIZE)) * prepared.is_foreign :
        ]

    def update(self, rows: Array) -> None:
        """Plan the filter of some rows."""
        if len(self.gains):
            rates = self.sizes**2 / self.length
            _plan_all(rows, self.pixels.root_weight, self.pixels.abscissa, rates, self.gains)

    def review(self, rows: Array, fitted: Array, changed: Array) -> None:
        """Choose sizes by the residuals from `fitted`, and mark the rows whose size has changed."""
        if len(self.gains):
            seen = self.pixels.flux, self.pixels.root_weight, self.pixels.abscissa
            choices = self.length, self.ladder, self.absorbed
            _choose_sizes(rows, fitted, *seen, *choices, self.sizes, changed)
            self.update(rows[changed])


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
    rows: Array,
    fitted: Array,
    flux: Array,
    root_weight: Array,
    abscissa: Array,
    length: Real,
    ladder: Array,
    absorbed: float,
    sizes: Array,
    changed: Array,
) -> None:
    bins, gains = (
        np.empty((3, flux.shape[1] // _BIN), np.float32),
        np.empty((2, flux.shape[1] // _BIN), np.float32),
    )
    for slot, i in enumerate(rows):
        _bin(flux[i], fitted[slot], root_weight[i], abscissa[min(i, len(abscissa) - 1)], bins)
        present, lowest = sizes[i], np.inf
        for size in ladder:
            _plan(bins[1], bins[2], size * size / length, gains)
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
