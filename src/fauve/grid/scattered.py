"""Nodes at any parameters, such as a random sample of models or a library of real stars.

They are interpolated by a polyharmonic smoothing spline: a quadratic, plus a cubed distance from
each of up to a thousand centres. Its smoothing is chosen for each quantity by leaving out one node
at a time, so it passes through computed models and averages over the noise of real stars.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from fauve.grid.nodes import Nodes
from fauve.kernels.jit import Array, kernel, padded, step
from fauve.kernels.parallel import one_blas_thread
from fauve.kernels.products import inner

MOST_CENTRES = 1024
"""Each costs time in every evaluation. This many hold three parameters as a lattice does."""

_MOST_JUDGED = 2048
_CHUNK = 4096

# The penalties that are tried run from one that takes this share off the roughest shape, below
# which rounding spoils the leverages, to one that leaves only the polynomial.
_LEAST_SMOOTHING = 0.01
_N_PENALTIES = 12

# A point is in a hole when it is this many times further from a node than 95% of the nodes are
# from each other. In a random sample in three dimensions, that is one point in a few thousand.
_HOLE = 1.75


class Scattered(Nodes):
    """The layout of nodes that lie on no lattice."""

    def __init__(self, nodes: Array, lengths: Array | None = None) -> None:
        super().__init__(nodes)
        self.centre, span = nodes.mean(axis=0), np.ptp(nodes, axis=0)
        span = span if lengths is None else lengths * (span / lengths).max()
        self.step = np.where(span > 0, span, 1) / len(nodes) ** (1 / len(self.varying))

    def places(self, points: Array) -> Array:
        return (points - self.centre) / self.step

    def interpolator(self, values: Array) -> Polyharmonic:
        with one_blas_thread():
            shapes = self._shapes
            return Polyharmonic(self, shapes, shapes.to_terms @ shapes.smooth(values)[0])

    def left_out(self, values: Array) -> tuple[Array, Array]:
        amplitudes, filters = self._shapes.smooth(values)
        parts = [
            _left_out(self._shapes.at(rows), values[rows], amplitudes, filters)
            for rows in _chunks(len(values))
        ]
        misses, freedom = (np.concatenate(part) for part in zip(*parts, strict=True))
        return misses, np.sqrt(freedom[:, values.var(axis=0).argmax()])

    def holes(self) -> Array:
        return self.nodes[:0]

    def in_hole(self, points: Array) -> Array:
        return self.index.around(self.places(points)).least > _HOLE**2 * self._widest_gap

    @cached_property
    def _widest_gap(self) -> float:
        sample = self.node_places[_sample(len(self.nodes), _MOST_JUDGED)]
        return float(np.quantile(self.index.nearest(sample, 2)[1][:, 1], 0.95))

    @cached_property
    def _shapes(self) -> _Shapes:
        with one_blas_thread():
            return _Shapes(self.node_places, self.varying)


class _Shapes:
    """Functions that are orthonormal over the nodes, and in which the roughness is diagonal.

    Attributes:
        centres: (c, d) places.
        pairs: (p, 2) the two factors of each term of the polynomial, where d stands for 1.
        to_terms: (c + p, shapes) each shape as a sum of cubed distances and of those terms.
        roughness: (shapes,) relative to the smoothest that has any. The polynomials have none.
    """

    def __init__(self, places: Array, varying: Array) -> None:
        self.places, (n, d) = places, places.shape
        self.centres = _spread_out(places, MOST_CENTRES)
        pairs = np.array(list(combinations_with_replacement([d, *varying], 2)))
        self.pairs = pairs if n >= 3 * len(pairs) else pairs[: 1 + len(varying)]
        c, p = len(self.centres), len(self.pairs)
        products = _products(self._terms(places[rows]) for rows in _chunks(n))
        polynomials = np.pad(_whitening(products[c:, c:])[0], ((c, 0), (0, 0)))
        # Cubed distances measure roughness only in sums that are blind to straight lines.
        at_centres = self._terms(self.centres)
        blind = np.linalg.qr(at_centres[:, c : c + 1 + len(varying)], "complete")[0]
        blind = blind[:, 1 + len(varying) :]
        rough = np.pad(blind @ _whitening(blind.T @ at_centres[:, :c] @ blind)[0], ((0, p), (0, 0)))
        rough -= polynomials @ (polynomials.T @ products @ rough)
        overlaps = _products(self._terms(places[rows]) @ rough for rows in _chunks(n))
        to_orthonormal, power = _whitening(overlaps)
        self.to_terms = np.hstack([polynomials, rough @ to_orthonormal])
        self.roughness = np.append(np.zeros(polynomials.shape[1]), power.max(initial=0) / power)
        self._judged = _sample(n, _MOST_JUDGED)
        self._at_judged = self.at(self._judged)

    def _terms(self, places: Array) -> Array:
        squares = np.add.outer(np.sum(places**2, axis=1), np.sum(self.centres**2, axis=1))
        squares = np.maximum(squares - 2 * places @ self.centres.T, 0)
        factors = np.column_stack([places, np.ones(len(places))])
        return np.hstack([squares * np.sqrt(squares), factors[:, self.pairs].prod(axis=2)])

    def at(self, nodes: Array) -> Array:
        """Return the shapes' values at some nodes."""
        return self._terms(self.places[nodes]) @ self.to_terms

    def smooth(self, values: Array) -> tuple[Array, Array]:
        """Return the (shapes, k) amplitudes that best predict values left out, and filters."""
        sums = sum(self._terms(self.places[rows]).T @ values[rows] for rows in _chunks(len(values)))
        amplitudes, judged = self.to_terms.T @ sums, values[self._judged]
        least = _LEAST_SMOOTHING / self.roughness.max(initial=1)
        filters = 1 / (1 + np.outer(self.roughness, np.geomspace(least, 10, _N_PENALTIES)))
        # Sizes are summed, not squares, so that one bad model does not smooth all the others.
        losses = [
            np.abs(_left_out(self._at_judged, judged, amplitudes * one, one)[0]).sum(axis=0)
            for one in filters.T[:, :, None]
        ]
        chosen = filters[:, np.argmin(losses, axis=0)]
        return amplitudes * chosen, chosen


def _left_out(
    shapes: Array, values: Array, amplitudes: Array, filters: Array
) -> tuple[Array, Array]:
    """Return the residuals of fits that each lack one node, and one less each node's leverage."""
    freedom = np.maximum(1 - shapes**2 @ filters, 1e-12)
    return (values - shapes @ amplitudes) / freedom, freedom


def _products(chunks: Iterable[Array]) -> Array:
    return np.asarray(sum(chunk.T @ chunk for chunk in chunks))


def _whitening(products: Array) -> tuple[Array, Array]:
    """Return the mixtures that are orthonormal under these products, and their eigenvalues."""
    power, axes = np.linalg.eigh(products)
    real = power > 1e-13 * power.max(initial=0)
    return axes[:, real] / np.sqrt(power[real]), power[real]


def farthest_first(places: Array, count: int) -> Array:
    """Choose `count` rows of (n, d) places, each as far as can be from those before."""
    chosen, apart = [], np.full(len(places), np.inf)
    for _ in range(count):
        chosen.append(apart.argmax())
        offsets = places - places[chosen[-1]]
        apart = np.minimum(apart, np.einsum("nd,nd->n", offsets, offsets))
    return np.array(chosen)


def _spread_out(places: Array, most: int) -> Array:
    """Return all the places, or `most` of them that lie far apart."""
    if len(places) <= most:
        return places
    places = places[_sample(len(places), 8 * most)]
    return places[farthest_first(places, most)]


def _sample(n: int, most: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(n)[:most])


def _chunks(n: int) -> list[Array]:
    return np.array_split(np.arange(n), -(-n // _CHUNK))


class Polyharmonic:
    """The spline with (terms, k) `weights`. They nearly cancel, so it works in float64."""

    def __init__(self, layout: Scattered, shapes: _Shapes, weights: Array) -> None:
        self.layout, self.pairs = layout, shapes.pairs
        self.centres = np.ascontiguousarray(shapes.centres.T)
        self.weights = np.zeros((padded(weights.shape[1]), len(weights)))
        self.weights[: weights.shape[1]] = weights.T

    def __call__(self, points: Array) -> Array:
        """Return float32 (n, 1 + d, k) at (n, d) points: the values, then each derivative."""
        rows = np.empty((len(points), 1 + points.shape[1], len(self.weights)), np.float32)
        places = np.ones((len(points), points.shape[1] + 1))
        places[:, :-1] = self.layout.places(points)
        per_place = np.append(1, 1 / self.layout.step)
        _evaluate(places, self.centres, self.pairs, self.weights, per_place, rows)
        return rows


@kernel
def _evaluate(
    places: Array, centres: Array, pairs: Array, weights: Array, per_place: Array, rows: Array
) -> None:
    terms, sums = (
        np.zeros((rows.shape[1], weights.shape[1])),
        np.empty((len(weights), rows.shape[1])),
    )
    for i in range(len(places)):
        _cubed_distances(places[i], centres, terms)
        _polynomial(places[i], pairs, centres.shape[1], terms)
        inner(weights, terms, sums)
        for r in range(len(terms)):
            for k in range(len(weights)):
                rows[i, r, k] = per_place[r] * sums[k, r]


@step
def _cubed_distances(place: Array, centres: Array, terms: Array) -> None:
    """Fill the first columns of `terms` with r^3, and its slope along each parameter."""
    n, values = centres.shape[1], terms[0]
    for c in range(n):
        values[c] = 0
    for a in range(len(centres)):
        for c in range(n):
            values[c] += (place[a] - centres[a, c]) ** 2
    for c in range(n):
        values[c] = np.sqrt(values[c])
    for a in range(len(centres)):
        for c in range(n):
            terms[1 + a, c] = 3 * values[c] * (place[a] - centres[a, c])
    for c in range(n):
        values[c] = values[c] ** 3


@step
def _polynomial(place: Array, pairs: Array, first: int, terms: Array) -> None:
    """Fill the columns from `first` on with products of pairs. `place` ends with a 1."""
    for p in range(len(pairs)):
        a, b = pairs[p, 0], pairs[p, 1]
        terms[0, first + p] = place[a] * place[b]
        if a < len(place) - 1:
            terms[1 + a, first + p] = place[b]
        if b < len(place) - 1:
            terms[1 + b, first + p] = place[a] * (1 + (a == b))
