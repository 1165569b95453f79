"""A Gaussian process from the stars' parameters to their flux."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist

from fauve.grid.scattered import farthest_first
from fauve.kernels.jit import Array

# Lengths are in standard deviations of the stars' parameters.
_USUAL_LENGTH, _SHORTEST, _LONGEST = 4.0, 1.0, 64.0
_USUAL_RIDGE, _LEAST_RIDGE = 1e-2, 1e-5

# The process is carried by a limited number of stars, so that its cost grows linearly.
_CENTRES, _CENTRES_PER_PARAMETER = 300, 30

# The lengths and the ridge are judged on this many stars, and this many patterns of their flux.
_MOST_JUDGED, _PATTERNS = 500, 64
_SWEEPS = 6

RIDGES = 2.0 ** np.arange(-2, 9)
"""A pixel's own ridge is one of these multiples of the kernel's."""

_NEIGHBOURS = 1.5

BAND = 512
"""Pixels that share each star's weight."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """How alike two stars are, as a Matern function of order 5/2.

    Attributes:
        logarithmic: (d,) true for a temperature, whose ratios matter and not its differences.
        spread: (d,) the stars' standard deviations, or infinity for a parameter that is ignored.
        lengths: (d,) in units of `spread`.
        ridge: the variance of a typical star about the process, relative to the process's own.
    """

    logarithmic: Array
    spread: Array
    lengths: Array
    ridge: float = _USUAL_RIDGE

    @classmethod
    def usual(cls, names: Sequence[str], points: Array, informative: Array) -> Kernel:
        ones = np.ones(len(names))
        logarithmic = (np.char.lower(names) == "teff") & (points > 0).all(axis=0)
        spread = cls(logarithmic, ones, ones).places(points).std(axis=0)
        spread = np.where(informative & (spread > 0), spread, np.inf)
        return cls(logarithmic, spread, _USUAL_LENGTH * ones)

    def places(self, points: Array) -> Array:
        """Return (n, d) points in units of the lengths."""
        values = np.where(self.logarithmic, np.log(np.maximum(points, 1e-300)), points)
        return values / (self.spread * self.lengths)

    def __call__(self, first: Array, second: Array) -> Array:
        distance = 5**0.5 * cdist(self.places(first), self.places(second))
        return (1 + distance + distance**2 / 3) * np.exp(-distance)


class Features:
    """The kernel's eigenfunctions at some centres, in which the process is a ridge regression."""

    def __init__(self, kernel: Kernel, points: Array) -> None:
        count = min(len(points), _CENTRES + _CENTRES_PER_PARAMETER * points.shape[1])
        self.kernel, self.centres = kernel, points[farthest_first(kernel.places(points), count)]
        variance, functions = np.linalg.eigh(kernel(self.centres, self.centres))
        real = variance > 1e-3 * kernel.ridge
        self._whiten = (functions[:, real] / np.sqrt(variance[real]))[:, ::-1]

    def __call__(self, points: Array) -> Array:
        """Return the (n, m) features, the smoothest first."""
        return self.kernel(points, self.centres) @ self._whiten


def bands(n_pixels: int) -> list[slice]:
    """Cut the pixels into even bands of at most `BAND`."""
    edges = np.linspace(0, n_pixels, -(-n_pixels // BAND) + 1).astype(int)
    return list(map(slice, edges[:-1], edges[1:]))


def regress(
    design: Array, values: Array, weights: Array, ridges: Array, missing: Array | None = None
) -> tuple[Array, Array]:
    """Fit (n, p) values with an (n, m) design, given each star's (n, bands) weights.

    Each pixel takes the likeliest of the `ridges`. Returns the (m, p) coefficients, and what a fit
    that left each star out expects of it. Where values are only stand-ins for `missing` ones, it
    gives better stand-ins.
    """
    coefficients = np.empty((design.shape[1], values.shape[1]), np.float32)
    expected = np.empty_like(values)
    for band, weight in zip(bands(values.shape[1]), weights.T, strict=True):
        rooted = design * np.sqrt(weight)[:, None]
        power, axes = np.linalg.eigh(rooted.T @ rooted)
        gains, rotated = 1 / (power[:, None] + ridges), design @ axes
        freedom, count = 1 - weight[:, None] * (rotated**2 @ gains), int(np.sum(weight > 0))
        rotated, weight, some = rotated.astype("f4"), weight.astype("f4"), values[:, band]
        weighted = rotated.T * weight
        sums = weighted @ some
        chosen = _likeliest(sums, weight @ some**2, gains, ridges, count)
        gains, freedom = gains.astype("f4")[:, chosen], freedom.astype("f4")[:, chosen]
        coefficients[:, band] = axes.astype("f4") @ (gains * sums)
        steps = (rotated @ (gains * sums) - some) / freedom
        if missing is not None:
            # Whole steps would overshoot where like stars lack the same pixel, and then diverge.
            gaps = steps * missing[:, band]
            met = weight @ gaps**2 - np.sum(gains * (weighted @ gaps) ** 2, axis=0)
            share = weight @ (gaps**2 * freedom) / np.maximum(met, 1e-30)
            steps += gaps * (share.clip(0, 1) - 1)
        expected[:, band] = some + steps
    return coefficients, expected


def _likeliest(sums: Array, squares: Array, gains: Array, ridges: Array, n_stars: int) -> Array:
    """Return which ridge gives each pixel and its neighbours the highest marginal likelihood.

    Most pixels hold no line, and a ridge that suits the lines would learn their noise as a slope.
    """
    left = np.maximum(squares - gains.T @ sums.astype(float) ** 2, 1e-6 * squares + 1e-30)
    deviance = n_stars * np.log(left) - np.log(gains * ridges).sum(axis=0)[:, None]
    return gaussian_filter1d(deviance, _NEIGHBOURS).argmin(axis=0)


def _inverse(matrix: Array, diagonal: Array | float) -> Array:
    """Invert a positive-definite matrix, after adding to its diagonal."""
    lower = lapack.dpotri(lapack.dpotrf(matrix + diagonal * np.eye(len(matrix)), 1)[0], 1)[0]
    return lower + np.tril(lower, -1).T


def principal(rows: Array, count: int) -> Array:
    """Return the leading principal components of some rows, each times its singular value."""
    if len(rows) > rows.shape[1]:
        power, vectors = np.linalg.eigh(rows.T @ rows)
        return (vectors * np.sqrt(np.maximum(power, 0))).T[::-1][:count]
    return np.linalg.eigh(rows @ rows.T)[1].T[::-1][:count] @ rows


def tune(kernel: Kernel, points: Array, values: Array, weights: Array) -> Kernel:
    """Choose the lengths and the ridge that best predict each star from all the others."""
    rows = np.flatnonzero(weights > 0)
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_JUDGED]
    points, variance = points[rows], 1 / weights[rows]
    power, mixtures = np.linalg.eigh((values[rows] @ values[rows].T).astype(float))
    amplitudes = mixtures * np.sqrt(np.maximum(power, 0))
    rest = np.sum(amplitudes[:, :-_PATTERNS] ** 2, axis=1) + 1e-300

    def cost(trial: Kernel) -> float:
        inverse = _inverse(trial(points, points), trial.ridge * variance)
        misses = inverse @ amplitudes[:, -_PATTERNS:] / np.diag(inverse)[:, None]
        return float(np.mean(np.log(np.sum(misses**2, axis=1) + rest)))

    least = cost(kernel)
    for _ in range(_SWEEPS):
        before = kernel
        for j in [-1, *np.flatnonzero(np.isfinite(kernel.spread))]:
            for factor in (2.0, 0.5):
                # A few stars cannot tell close choices apart.
                if (tried := cost(trial := _changed(kernel, j, factor))) < least - 0.5 / len(rows):
                    kernel, least = trial, tried
                    break
        if kernel is before:
            break
    return kernel


def _changed(kernel: Kernel, j: int, factor: float) -> Kernel:
    """Scale one length, or the ridge if j is -1."""
    if j < 0:
        return replace(kernel, ridge=max(kernel.ridge * factor**2, _LEAST_RIDGE))
    lengths = kernel.lengths * factor ** (np.arange(len(kernel.lengths)) == j)
    return replace(kernel, lengths=lengths.clip(_SHORTEST, _LONGEST))
