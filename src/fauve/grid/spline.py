"""Tensor-product cubic splines on true knots, with analytic derivatives."""

from collections.abc import Sequence

import numpy as np

from fauve.jit import Array, aligned, kernel, padded, step
from fauve.products import add_four_rows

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
        rows = np.zeros((len(points), 1 + self.n_parameters, self.width), np.float32)
        spline = self.edges, self.polynomials, self.strides, self.runs, self.coefficients
        partial = aligned(padded(len(self.varying), ORDER), ORDER * self.width)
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
    n_axes = len(varying)
    basis = np.empty((n_axes, 2, ORDER), np.float32)
    # Three rows would miss the tiled product, which does four in less time.
    weights = np.zeros((ORDER if n_axes == 3 else n_axes, max(len(runs), ORDER)), np.float32)
    for i in range(len(points)):
        corner = 0
        for axis in range(n_axes):
            x = points[i, varying[axis]]
            corner += strides[axis] * _locate(x, edges[axis], polynomials[axis], basis[axis])
        _weigh_runs(basis, weights)
        _sum_runs(coefficients[corner:], runs, weights, partial)
        _contract_last_axis(partial, basis[n_axes - 1], varying, rows[i])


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
def _weigh_runs(basis: Array, weights: Array) -> None:
    """Multiply out all axes but the last. Row 0 gives the value, row 1 + a the slope along a."""
    for row in range(len(basis)):
        products, size = weights[row], 1
        products[0] = 1
        for axis in range(len(basis) - 1):
            factors = basis[axis, int(row == 1 + axis)]
            for old in range(size - 1, -1, -1):
                product = products[old]
                for j in range(ORDER):
                    products[ORDER * old + j] = product * factors[j]
            size *= ORDER


@step
def _sum_runs(coefficients: Array, runs: Array, weights: Array, partial: Array) -> None:
    length, last = partial.shape[1], len(runs) - 1
    for row in range(len(weights)):
        for k in range(length):
            partial[row, k] = 0
    for k in range(0, len(runs), ORDER):
        a, b, c, d = runs[k], runs[min(k + 1, last)], runs[min(k + 2, last)], runs[min(k + 3, last)]
        four = coefficients[a : a + length], coefficients[b:], coefficients[c:], coefficients[d:]
        add_four_rows(weights, k, four, partial)


@step
def _contract_last_axis(partial: Array, basis: Array, varying: Array, rows: Array) -> None:
    _contract(partial[0], basis[0], rows[0])
    for axis in range(len(varying) - 1):
        _contract(partial[1 + axis], basis[0], rows[1 + varying[axis]])
    _contract(partial[0], basis[1], rows[1 + varying[-1]])


@step
def _contract(run: Array, factors: Array, out: Array) -> None:
    width = len(out)
    a, b, c, d = factors[0], factors[1], factors[2], factors[3]
    second, third, fourth = run[width:], run[2 * width :], run[3 * width :]
    for k in range(width):
        out[k] = a * run[k] + b * second[k] + c * third[k] + d * fourth[k]
