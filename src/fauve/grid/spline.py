"""Tensor-product cubic splines on true knots, with analytic derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fauve.kernels.jit import LANES, Array, aligned, kernel, padded, step
from fauve.kernels.vectors import fill, load, store

Four = tuple[Any, Any, Any, Any]

ORDER = 4
"""The number of B-splines that are not zero at any point."""


class Spline:
    """The not-a-knot cubic spline through values on a full lattice.

    An axis with three values is a parabola, with two a line, and with one a constant.
    """

    def __init__(self, axes: Sequence[Array], values: Array) -> None:
        """`values` has one dimension for each axis, then one for the k quantities."""
        self.n_parameters = len(axes)
        self.varying = np.array([i for i, axis in enumerate(axes) if len(axis) > 1])
        bases = [_Basis(axes[i]) for i in self.varying]
        table = values.reshape(*(len(basis.nodes) for basis in bases), -1)
        for axis, basis in enumerate(bases):
            lines = table.reshape(-1, table.shape[axis], np.prod(table.shape[axis + 1 :]))
            shape = (*table.shape[:axis], -1, *table.shape[axis + 1 :])
            table = (basis.from_values @ lines).reshape(shape)
        self.width = padded(table.shape[-1])
        coefficients = aligned(*table.shape[:-1], self.width)
        coefficients[..., : table.shape[-1]] = table
        coefficients[..., table.shape[-1] :] = 0
        self.coefficients = coefficients.reshape(-1)
        self.strides = np.array(coefficients.strides[:-1]) // coefficients.itemsize
        longest = max(len(basis.nodes) for basis in bases)
        self.edges = np.full((len(bases), longest), np.inf)
        self.polynomials = np.zeros((len(bases), longest, ORDER, ORDER))
        for i, basis in enumerate(bases):
            self.edges[i, : len(basis.edges)] = basis.edges
            self.polynomials[i, : len(basis.edges)] = basis.polynomials
        # Offsets of the runs that surround a point. A run is four neighbours on the last axis.
        corners = np.indices((ORDER,) * (len(bases) - 1) + (1,)).reshape(len(bases), -1)
        self.runs = self.strides @ corners

    def __call__(self, points: Array) -> Array:
        """Return float32 (n, 1 + d, k) at (n, d) points: the values, then each derivative."""
        rows = aligned(len(points), 1 + self.n_parameters, self.width)
        if len(self.varying) < self.n_parameters:
            rows[:] = 0
        spline = self.edges, self.polynomials, self.strides, self.runs, self.coefficients
        partial = aligned(1 + len(self.varying), len(self.runs), LANES)
        _evaluate(np.ascontiguousarray(points, np.float64), self.varying, *spline, partial, rows)
        return rows


class _Basis:
    """The B-splines of one axis.

    Attributes:
        edges: where each polynomial piece starts.
        polynomials: (pieces, 4 B-splines, 4 powers of the distance from the piece's start).
        from_values: the matrix that turns values at the nodes into coefficients.
    """

    def __init__(self, nodes: Array) -> None:
        self.nodes = nodes
        knots = np.concatenate([[nodes[0]] * ORDER, nodes[2:-2], [nodes[-1]] * ORDER])
        self.edges = knots[ORDER - 1 : -ORDER]
        self.polynomials = _b_splines(knots)
        # A short axis is sampled at four points of its own polynomial, to be a cubic like the rest.
        points = nodes if len(nodes) >= ORDER else np.linspace(nodes[0], nodes[-1], ORDER)
        piece = np.searchsorted(self.edges, points, "right") - 1
        powers = (points - self.edges[piece])[:, None] ** np.arange(ORDER)
        collocation = np.zeros((len(points), len(points)))
        columns = piece[:, None] + np.arange(ORDER)
        entries = np.einsum("nbp,np->nb", self.polynomials[piece], powers)
        np.put_along_axis(collocation, columns, entries, axis=1)
        from_values = np.linalg.inv(collocation)
        if len(nodes) < ORDER:
            unit = [np.vander((x - nodes[0]) / np.ptp(nodes), len(nodes)) for x in (points, nodes)]
            from_values = from_values @ unit[0] @ np.linalg.inv(unit[1])
        self.from_values = from_values


def _b_splines(knots: Array) -> Array:
    """Run de Boor's recurrence on polynomial coefficients, for all pieces at once."""
    span = np.arange(ORDER - 1, len(knots) - ORDER)
    splines = np.zeros((len(span), ORDER, ORDER))
    splines[:, 0, 0] = 1
    for degree in range(1, ORDER):
        lower, splines = splines, np.zeros_like(splines)
        for j in range(degree):
            left, right = knots[span + j + 1 - degree], knots[span + j + 1]
            share = lower[:, j] / (right - left)[:, None]
            times_distance = np.roll(share, 1, axis=1)
            splines[:, j] += (right - knots[span])[:, None] * share - times_distance
            splines[:, j + 1] += (knots[span] - left)[:, None] * share + times_distance
    return splines


@kernel
def _evaluate(
    points: Array,
    varying: Array,
    edges: Array,
    polynomials: Array,
    strides: Array,
    runs: Array,
    coefficients: Array,
    partial: Array,
    rows: Array,
) -> None:
    """Contract the coefficients around each point one axis at a time, from the last to the first.

    `partial[0]` holds the values so far, and `partial[1 + a]` the slopes along axis a.
    """
    last, width, size = len(varying) - 1, rows.shape[2], partial.shape[1] * LANES
    basis = np.empty((len(varying), 2, ORDER), np.float32)
    for i in range(len(points)):
        corner = 0
        for axis in range(last + 1):
            x = points[i, varying[axis]]
            corner += strides[axis] * _locate(x, edges[axis], polynomials[axis], basis[axis])
        for lane in range(0, width, LANES):
            values, slopes, count = _weights(basis, last, 0), _weights(basis, last, 1), len(runs)
            for run in range(count):
                four = _four(coefficients, corner + runs[run] + lane, width)
                store(partial, run * LANES, _sum(values, four))
                store(partial, (1 + last) * size + run * LANES, _sum(slopes, four))
            for axis in range(last - 1, -1, -1):
                count //= ORDER
                _contract(partial, axis, count, _weights(basis, axis, 0), _weights(basis, axis, 1))
            first = i * rows.shape[1] * width + lane
            store(rows, first, load(partial, 0))
            for axis in range(last + 1):
                store(rows, first + (1 + varying[axis]) * width, load(partial, (1 + axis) * size))


@step
def _locate(x: float, edges: Array, polynomials: Array, basis: Array) -> int:
    """Find the piece that holds x, and fill `basis` with its B-splines and their slopes."""
    piece, size = 0, len(edges)
    while size > 1:
        half = size // 2
        piece += half * (edges[piece + half] <= x)
        size -= half
    t = x - edges[piece]
    for j in range(ORDER):
        c = polynomials[piece, j]
        basis[0, j] = c[0] + t * (c[1] + t * (c[2] + t * c[3]))
        basis[1, j] = c[1] + t * (2 * c[2] + 3 * t * c[3])
    return piece


@step
def _contract(partial: Array, axis: int, count: int, values: Four, slopes: Four) -> None:
    """Reduce each four neighbours along an axis to one, in place, leaving `count` of them."""
    size = partial.shape[1] * LANES
    for place in range(0, count * LANES, LANES):
        four = _four(partial, ORDER * place, LANES)
        store(partial, place, _sum(values, four))
        store(partial, (1 + axis) * size + place, _sum(slopes, four))
    for later in range(2 + axis, len(partial)):
        for place in range(0, count * LANES, LANES):
            four = _four(partial, later * size + ORDER * place, LANES)
            store(partial, later * size + place, _sum(values, four))


@step
def _weights(basis: Array, axis: int, order: int) -> Four:
    row = basis[axis, order]
    return fill(row[0]), fill(row[1]), fill(row[2]), fill(row[3])


@step
def _four(array: Array, first: int, stride: int) -> Four:
    second, third, fourth = first + stride, first + 2 * stride, first + 3 * stride
    return load(array, first), load(array, second), load(array, third), load(array, fourth)


@step
def _sum(weights: Four, four: Four) -> Any:
    return weights[0] * four[0] + weights[1] * four[1] + weights[2] * four[2] + weights[3] * four[3]
