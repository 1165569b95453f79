"""Decide which sources overlap enough to be fitted together, and on which pixels."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import Array

MOST_TOGETHER = 8
"""A larger crowd is cut at its weakest links, and each part fitted with the rest subtracted."""

# A source is fitted out to this many sigma, which leaves a rim that shows the background.
_RADIUS_SIGMAS = 3.5
_LEAST_RADIUS = 5.0

# Two sources overlap within this many times the sum of their sigmas.
_OVERLAP = 2.5

_PIXELS_AT_ONCE = 500_000


class Batch(NamedTuple):
    """Groups with the same number of sources and the same size of stamp.

    Attributes:
        members: (n, n_sources) the sources of each group.
        corners: (n, 2) the x and y of each stamp's first pixel.
        side: of the stamps.
    """

    members: Array
    corners: Array
    side: int


def radius(sigma: Array) -> Array:
    """Return how far from a source's centre its pixels reach."""
    return np.maximum(_RADIUS_SIGMAS * sigma + 1, _LEAST_RADIUS)


def group(places: Array, sigma: Array) -> Array:
    """Return (n,) a label that overlapping sources share. The closest pairs join first."""
    from scipy.cluster.hierarchy import DisjointSet
    from scipy.spatial import KDTree

    # Every overlap is within twice the reach of the larger of the two.
    near = KDTree(places).query_ball_point(places, 2 * _OVERLAP * sigma)
    first, second = np.arange(len(places)).repeat(list(map(len, near))), np.concatenate(near)
    apart = np.hypot(*(places[first] - places[second]).T) / (sigma[first] + sigma[second])
    links = np.flatnonzero((apart < _OVERLAP) & (first != second))
    links = links[np.argsort(apart[links], kind="stable")]
    sets = DisjointSet(range(len(places)))
    for i, j in zip(first[links].tolist(), second[links].tolist(), strict=True):
        if sets.subset_size(i) + sets.subset_size(j) <= MOST_TOGETHER:
            sets.merge(i, j)
    return np.unique([sets[i] for i in range(len(places))], return_inverse=True)[1]


def batches(labels: Array, places: Array, radii: Array) -> Iterator[Batch]:
    """Sort groups into batches. Sides come in a few sizes, so that batches are large."""
    order = np.argsort(labels, kind="stable")
    firsts, counts = np.unique(labels[order], return_index=True, return_counts=True)[1:]
    low = np.minimum.reduceat(np.floor(places - radii[:, None])[order], firsts).astype(int)
    high = np.maximum.reduceat(np.ceil(places + radii[:, None])[order], firsts).astype(int)
    needed = (high - low).max(axis=1) + 1
    sides = np.ceil(2 ** (np.ceil(3 * np.log2(needed)) / 3)).astype(int)
    alike = defaultdict(list)
    for i, kind in enumerate(zip(counts.tolist(), sides.tolist(), strict=True)):
        alike[kind].append(i)
    for (count, side), groups in alike.items():
        at_once = max(1, _PIXELS_AT_ONCE // (count * side**2))
        for some in np.split(np.array(groups), range(at_once, len(groups), at_once)):
            yield Batch(order[firsts[some, None] + np.arange(count)], low[some], side)
