"""The errors that the models are left with, for each kind of star.

A cool giant and an A star are wrong in different ways. So the stars are sorted into kinds, and the
residuals of each kind and its surroundings are described by a few vectors and a variance for each
pixel, as in factor analysis.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from fauve.emulators.calibrated import FEWEST_NEIGHBOURS
from fauve.errors import FauveError
from fauve.grid.scattered import farthest_first
from fauve.kernels.jit import Array
from fauve.learning.references import Pixels
from fauve.learning.regression import Kernel, bands, principal
from fauve.learning.residuals import Residuals

_STARS_PER_KIND, _MOST_KINDS = 120, 10

# A kind's weights fall off as a Gaussian whose sigma holds at least this many stars.
_LEAST_NEAR = 70
_MOST_STARS = 400
_BORROWED = 10
_MOST_VECTORS = 16

# Each pixel's variance is drawn this far to the median. Otherwise the cores of deep lines, which
# are steady in the references but not between instruments, would count for too much.
_SHRINKAGE = 1 / 3

# The scatter of a pixel that too few of a kind's stars cover, relative to the flux.
_UNKNOWN_SCATTER = 1.0
_FEWEST_COVERING, _LEAST_COVERING = 3, 0.05

# Stars within this many standard deviations are alike. That grows while more than a share of the
# references would be flagged as alone, or the typical one would have few neighbours.
_LEAST_REACH = 0.6
_LONELY = 0.07
_TYPICAL_NEIGHBOURS = 15

# A parameter counts for less among neighbours once its length is this many times the shortest.
_IRRELEVANT = 4.0


@dataclass(frozen=True)
class Allowances:
    """What the references cannot show of the spectra that the grid will meet.

    Attributes:
        scatter: the error in each pixel, as a multiple of the references'.
        offset: the error of the flux's zero, as a share of the continuum, as from scattered light.
        distrusted: (low, high, error) for ranges of Angstrom at rest, such as interstellar lines,
            with the error as a share of the flux.
    """

    scatter: float = 1.0
    offset: float = 0.0
    distrusted: tuple[tuple[float, float, float], ...] = ()

    def __post_init__(self) -> None:
        if not (0 < self.scatter < np.inf and 0 <= self.offset < np.inf):
            raise FauveError(f"{self} is out of range; give a scatter over 0, and an offset from 0")


class Kinds:
    """Clusters of stars, by k-means in the kernel's metric."""

    def __init__(self, kernel: Kernel, points: Array) -> None:
        self.kernel, places = kernel, kernel.places(points)
        most = min(len(np.unique(places, axis=0)), _MOST_KINDS)
        count = int(np.clip(len(points) // _STARS_PER_KIND, 1, most))
        self.centres = kmeans2(places, places[farthest_first(places, count)], 20, minit="matrix")[0]

    def of(self, points: Array) -> Array:
        """Return the kind of each of (n, d) points."""
        return cdist(self.kernel.places(points), self.centres).argmin(axis=1)

    def members(self, points: Array) -> Array:
        """Return (kinds, n) weights that leave each kind to its own stars, if it has enough."""
        own = self.of(points) == np.arange(len(self.centres))[:, None]
        near = self.weights(points)
        return own + near * _BORROWED / near.sum(axis=1, keepdims=True)

    def weights(self, points: Array) -> Array:
        """Return (kinds, n): how much each star has to say of each kind."""
        apart = cdist(self.centres, self.kernel.places(points))
        near = min(max(_LEAST_NEAR, 2 * len(points) // (3 * len(apart))), len(points) - 1)
        return np.exp(-0.5 * (apart / (np.sort(apart, axis=1)[:, [near]] + 1e-30)) ** 2)


def describe_errors(
    residuals: Residuals, expected: Array, weights: Array, pixels: Pixels, allowances: Allowances
) -> tuple[Array, Array]:
    """Return one kind's (a, p) nuisance vectors and (p,) scatter, given (n, bands) weights."""
    means = weights.mean(axis=1)
    rows = np.argsort(-means)[: min(_MOST_STARS, np.count_nonzero(means))]
    measured, sizes = residuals.measured[rows], [b.stop - b.start for b in bands(expected.shape[1])]
    weights = np.repeat(weights[rows].astype(np.float32), sizes, axis=1)
    weights /= np.maximum(np.sum(weights * measured, axis=0), weights.sum(axis=0) / 10 + 1e-30)
    left = np.sqrt(weights) * (residuals.values[rows] - expected[rows]) * measured
    means = means[rows] / means[rows].sum()
    vectors, variance = _factors(left, measured, 1 / np.sum(means**2))
    noise = np.sum(weights * residuals.noise[rows] * measured, axis=0)
    variance = np.maximum(variance - noise, variance / 10)
    covered = measured.sum(axis=0) >= max(_FEWEST_COVERING, _LEAST_COVERING * len(rows))
    variance += _SHRINKAGE * (np.median(variance[covered | ~covered.any()]) - variance)

    level = np.abs(means.astype(np.float32) @ (residuals.models[rows] + expected[rows]))
    scatter = allowances.scatter * np.sqrt(variance) / np.maximum(level, np.median(level) / 10)
    for low, high, error in allowances.distrusted:
        inside = (pixels.axis > np.log(low)) & (pixels.axis < np.log(high))
        scatter[inside] = np.hypot(scatter[inside], error)
    scatter[~covered] = _UNKNOWN_SCATTER

    if allowances.offset:
        vectors[-1] = allowances.offset
    return vectors, np.minimum(scatter, _UNKNOWN_SCATTER)


def _factors(left: Array, measured: Array, n_effective: float) -> tuple[Array, Array]:
    """Describe the sum of the products of (n, p) residuals as vectors and a diagonal."""
    count, rest = min(_MOST_VECTORS, len(left) // 2), left
    for _ in range(2):
        sigma = np.sqrt(_diagonal(rest))
        whitened = left / sigma
        vectors = principal(whitened, count)
        units = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)
        fitted = whitened @ units.T @ (units * sigma)
        left, rest = np.where(measured, left, fitted), (left - fitted) * measured
    # The vectors were fitted to these very stars, and will leave more of any others.
    return vectors * sigma, _diagonal(rest) / max(1 - count / n_effective, 0.3)


def _diagonal(rest: Array) -> Array:
    variance = np.einsum("np,np->p", rest, rest)
    return variance + (np.median(variance[variance > 0]) / 10 if variance.any() else 1e-12)


def by_spread(kernel: Kernel) -> Kernel:
    """Return the metric in which stars are neighbours, whose unit is a standard deviation."""
    shortest = kernel.lengths[np.isfinite(kernel.spread)].min(initial=np.inf)
    return replace(kernel, lengths=np.maximum(kernel.lengths / (_IRRELEVANT * shortest), 1))


def log_neighbours(kernel: Kernel, nodes: Array, points: Array) -> Array:
    """Return ln of a smooth count of the stars near each node."""
    metric = by_spread(kernel)
    places = metric.places(points)
    sample = np.arange(0, len(points), -(-len(points) // 500))
    apart = cdist(places[sample], places, "sqeuclidean")
    apart[np.arange(len(sample)), sample] = np.inf
    enough = min(_TYPICAL_NEIGHBOURS, len(points) / 3)
    for reach in _LEAST_REACH * 1.05 ** np.arange(34):
        few, typical = np.quantile(np.exp(-apart / (2 * reach**2)).sum(axis=1), [_LONELY, 0.5])
        if few >= FEWEST_NEIGHBOURS and typical >= enough:
            break
    counts = [
        np.exp(-cdist(metric.places(some), places, "sqeuclidean") / (2 * reach**2)).sum(axis=1)
        for some in np.array_split(nodes, -(-len(nodes) // 1024))
    ]
    return np.log(np.concatenate(counts) + 1e-3).astype(np.float32)
