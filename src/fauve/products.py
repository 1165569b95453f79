"""The two matrix products that kernels are made of.

BLAS must repack its operands on every call, so it is fast only on whole blocks of spectra, and
then it rounds a row according to the block's shape. These work in 4 x 4 tiles on the few rows of
one spectrum, which stay in cache, and a row's result never depends on its neighbours.
"""

import numpy as np

from fauve.jit import Array, ordered_step, step

TILE = 4


@ordered_step
def add_tile(weights: Array, i: int, k: int, rows: tuple[Array, ...], out: Array) -> None:
    """Add weights[i:i+4, k:k+4] @ (four rows) to out[i:i+4]."""
    a0, a1, a2, a3 = _four(weights[i], k)
    b0, b1, b2, b3 = _four(weights[i + 1], k)
    c0, c1, c2, c3 = _four(weights[i + 2], k)
    d0, d1, d2, d3 = _four(weights[i + 3], k)
    a, b, c, d = out[i], out[i + 1], out[i + 2], out[i + 3]
    for p in range(len(rows[0])):
        x0, x1, x2, x3 = rows[0][p], rows[1][p], rows[2][p], rows[3][p]
        a[p] = a[p] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
        b[p] = b[p] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
        c[p] = c[p] + c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
        d[p] = d[p] + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3


@ordered_step
def _four(values: Array, first: int) -> tuple[float, float, float, float]:
    return values[first], values[first + 1], values[first + 2], values[first + 3]


@ordered_step
def add_four_rows(weights: Array, k: int, rows: tuple[Array, ...], out: Array) -> None:
    """Add weights[:, k:k+4] @ (four rows) to the first rows of `out`."""
    tiled = len(weights) - len(weights) % TILE
    for i in range(0, tiled, TILE):
        add_tile(weights, i, k, rows, out)
    for i in range(tiled, len(weights)):
        w0, w1, w2, w3 = _four(weights[i], k)
        row = out[i]
        for p in range(len(rows[0])):
            row[p] = row[p] + w0 * rows[0][p] + w1 * rows[1][p] + w2 * rows[2][p] + w3 * rows[3][p]


@ordered_step
def combine(weights: Array, rows: Array, out: Array) -> None:
    """Set out[:m] = weights (m, k) @ rows (k, n_pixels), where k is a multiple of four."""
    for i in range(len(weights)):
        for p in range(out.shape[1]):
            out[i, p] = 0
    for k in range(0, len(rows), TILE):
        add_four_rows(weights, k, (rows[k], rows[k + 1], rows[k + 2], rows[k + 3]), out)


@step
def dot_tile(left: tuple[Array, ...], right: tuple[Array, ...], out: Array, i: int, j: int) -> None:
    """Store the dot products of four rows with four rows at out[i:i+4, j:j+4], where that exists."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = np.float32(0)
    for p in range(len(left[0])):
        a, b, c, d = left[0][p], left[1][p], left[2][p], left[3][p]
        x0, x1, x2, x3 = right[0][p], right[1][p], right[2][p], right[3][p]
        a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
        b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
        c0, c1, c2, c3 = c0 + c * x0, c1 + c * x1, c2 + c * x2, c3 + c * x3
        d0, d1, d2, d3 = d0 + d * x0, d1 + d * x1, d2 + d * x2, d3 + d * x3
    sums = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)
    for row in range(min(TILE, out.shape[0] - i)):
        for column in range(min(TILE, out.shape[1] - j)):
            out[i + row, j + column] = sums[TILE * row + column]


@step
def four_rows(rows: Array, first: int) -> tuple[Array, ...]:
    """Return four rows from `first` on, repeating the last row where they run out."""
    last = len(rows) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return rows[first], rows[second], rows[third], rows[fourth]


@step
def inner(left: Array, right: Array, out: Array) -> None:
    """Set out (m, k) = left (m, n_pixels) @ right (k, n_pixels).T."""
    for i in range(0, len(left), TILE):
        for j in range(0, len(right), TILE):
            dot_tile(four_rows(left, i), four_rows(right, j), out, i, j)


@step
def gram(rows: Array, out: Array) -> None:
    """Set out (m, m) = rows (m, n_pixels) @ rows.T."""
    for i in range(0, len(rows), TILE):
        for j in range(0, i + 1, TILE):
            dot_tile(four_rows(rows, i), four_rows(rows, j), out, i, j)
    for i in range(len(rows)):
        for j in range(i):
            out[j, i] = out[i, j]
