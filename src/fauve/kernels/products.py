"""The matrix products that kernels are made of.

BLAS must repack its operands on every call, so it is fast only on whole blocks of spectra, and
then it rounds a row according to the block's shape. These work in tiles on the few rows of
one spectrum, which stay in cache, and a row's result never depends on its neighbours.
"""

import numpy as np
from numpy import uint

from fauve.kernels.jit import LANES, Array, kernel, step
from fauve.kernels.vectors import MANY_REGISTERS, fill, load, prefetch, store

TILE = 4
TILE_COLUMNS = 4 if MANY_REGISTERS else 3

# A strip of so many pixels of a large basis stays in cache until all rows have used it.
_STRIP = 512


@step
def scale(row: Array, factor: float, out: Array) -> None:
    """Set out = factor x row. Slices would do it through a temporary array."""
    for p in range(len(row)):
        out[p] = np.float32(factor) * row[p]


@step
def multiply(first: Array, second: Array, factor: float, out: Array) -> None:
    """Set out = factor x first x second, where the length is a multiple of 16."""
    for p in range(0, len(out), LANES):
        store(out, p, fill(factor) * load(first, p) * load(second, p))


@step
def combine(weights: Array, rows: Array, out: Array) -> None:
    """Set out[:m] = weights (m, k) @ rows (k, width), where the width is a multiple of 16."""
    tiled, width = len(weights) - len(weights) % TILE, rows.shape[1]
    for first in range(0, width, _STRIP):
        last = min(first + _STRIP, width)
        for i in range(0, tiled, TILE):
            combine_four(weights[i:], rows, out[i:], first, last, None)
        for i in range(tiled, len(weights)):
            combine_one(weights[i, : len(rows)], rows[0, first:], width, out[i, first:last])


@step
def combine_four(
    weights: Array,
    rows: Array,
    out: Array,
    first: int,
    last: int,
    ahead: tuple[Array, Array] | None,
) -> None:
    """Do so for a strip of four rows, while any two arrays `ahead` are fetched from memory."""
    width = rows.shape[1]
    for p in range(first, last, LANES * (1 + MANY_REGISTERS)):
        q = min(p + LANES, last - LANES)
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = fill(0)
        for k in range(len(rows)):
            if ahead is not None:
                prefetch(ahead[0], TILE * k)
                prefetch(ahead[1], TILE * k)
            x0, x1 = load(rows, k * width + p), load(rows, k * width + q)
            a, b = fill(weights[0, k]), fill(weights[1, k])
            c, d = fill(weights[2, k]), fill(weights[3, k])
            a0, a1, b0, b1 = a0 + a * x0, a1 + a * x1, b0 + b * x0, b1 + b * x1
            c0, c1, d0, d1 = c0 + c * x0, c1 + c * x1, d0 + d * x0, d1 + d * x1
        for i, (left, right) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
            store(out, i * width + p, left)
            if MANY_REGISTERS:
                store(out, i * width + q, right)


@step
def combine_one(weights: Array, source: Array, stride: int, out: Array) -> None:
    """Set out[p] to the sum of weights[k] x source.flat[k x stride + p].

    With a stride of one this is a convolution. The length of `out` is a multiple of 16.
    """
    last = len(out) - LANES
    for p0 in range(0, len(out), TILE * LANES):
        p1, p2, p3 = min(p0 + LANES, last), min(p0 + 2 * LANES, last), min(p0 + 3 * LANES, last)
        a = b = c = d = fill(0)
        for k in range(len(weights)):
            weight, row = fill(weights[k]), k * stride
            a = a + weight * load(source, row + p0)
            b = b + weight * load(source, row + p1)
            c = c + weight * load(source, row + p2)
            d = d + weight * load(source, row + p3)
        store(out, p0, a)
        store(out, p1, b)
        store(out, p2, c)
        store(out, p3, d)


@step
def _dot_tile(
    left: tuple[Array, ...], right: tuple[Array, ...], out: Array, i: int, j: int
) -> None:
    """Store the dot products of four rows with `TILE_COLUMNS` from out[i, j] on, where they fit."""
    zero = left[0].dtype.type(0)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = zero
    for p in range(len(left[0])):
        a, b, c, d = left[0][p], left[1][p], left[2][p], left[3][p]
        x0, x1, x2, x3 = right[0][p], right[1][p], right[2][p], right[3][p]
        a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
        b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
        c0, c1, c2, c3 = c0 + c * x0, c1 + c * x1, c2 + c * x2, c3 + c * x3
        d0, d1, d2, d3 = d0 + d * x0, d1 + d * x1, d2 + d * x2, d3 + d * x3
    if not MANY_REGISTERS:
        a3 = b3 = c3 = d3 = zero  # Unused, the last column is never computed.
    sums = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)
    for row in range(min(TILE, out.shape[0] - i)):
        for column in range(min(TILE_COLUMNS, out.shape[1] - j)):
            out[i + row, j + column] = sums[TILE * row + column]


@step
def four_rows(rows: Array, first: int) -> tuple[Array, ...]:
    """Return four rows from `first` on, repeating the last row where they run out."""
    last = len(rows) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return rows[uint(first)], rows[uint(second)], rows[uint(third)], rows[uint(fourth)]


@step
def inner(left: Array, right: Array, out: Array) -> None:
    """Set out (m, k) = left (m, n_pixels) @ right (k, n_pixels).T."""
    for i in range(0, len(left), TILE):
        for j in range(0, len(right), TILE_COLUMNS):
            _dot_tile(four_rows(left, i), four_rows(right, j), out, i, j)


@step
def gram(rows: Array, out: Array) -> None:
    """Set out (m, m) = rows (m, n_pixels) @ rows.T."""
    for i in range(0, len(rows), TILE):
        for j in range(0, min(i + TILE, len(rows)), TILE_COLUMNS):
            _dot_tile(four_rows(rows, i), four_rows(rows, j), out, i, j)
    for i in range(len(rows)):
        for j in range(i):
            out[j, i] = out[i, j]


@kernel
def products(design: Array) -> Array:
    """Return the float64 (n, m, m) `gram` of each of (n, m, n_pixels) designs."""
    systems = np.empty((len(design), design.shape[1], design.shape[1]))
    for i in range(len(design)):
        gram(design[i], systems[i])
    return systems
