"""Small positive-definite systems, solved in place inside kernels."""

import math

from numpy import uint

from fauve.kernels.jit import Array, ordered_step
from fauve.kernels.products import four_rows

# A pivot this far below its diagonal entry is rounding noise: the other columns explain this one.
_SMALLEST_PIVOT = 1e-13


# These loops are too short to gain from vectors, and signed indices would each cost a test.
@ordered_step
def factorise(matrix: Array, size: int) -> None:
    """Replace the lower triangle of matrix[:size, :size] by L, where L L^T was the matrix.

    The diagonal is stored inverted. A column that depends on earlier ones gets 0 there, which
    drops it from any solution.
    """
    for j in range(size):
        row, column, inverse = matrix[uint(j)], uint(j), 0.0
        # A column's entries do not wait for one another, so four are summed side by side.
        for i in range(j, size, 4):
            a, b, c, d = four_rows(matrix[:size], i)
            w, x, y, z = a[column], b[column], c[column], d[column]
            for k in range(column):
                w, x, y, z = (
                    w - a[k] * row[k],
                    x - b[k] * row[k],
                    y - c[k] * row[k],
                    z - d[k] * row[k],
                )
            if i == j:
                inverse = 1 / math.sqrt(w) if w > _SMALLEST_PIVOT * row[column] else 0.0
            a[column], b[column] = w * inverse, x * inverse
            c[column], d[column] = y * inverse, z * inverse
        row[column] = inverse


@ordered_step
def solve_lower(factor: Array, vector: Array, size: int) -> None:
    """Replace vector[:size] by L^-1 times it."""
    for i in range(uint(size)):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total * factor[i, i]


@ordered_step
def solve(factor: Array, vector: Array, size: int) -> None:
    """Replace vector[:size] by (L L^T)^-1 times it."""
    solve_lower(factor, vector, size)
    for i in range(size - 1, -1, -1):
        row = factor[uint(i)]
        value = vector[uint(i)] = vector[uint(i)] * row[uint(i)]
        for k in range(uint(i)):
            vector[k] -= row[k] * value


@ordered_step
def invert(factor: Array, out: Array) -> None:
    """Set `out` (k, size) to the first k rows of (L L^T)^-1.

    This is `solve` on rows of the identity, four side by side, and without the terms that are zero
    or that symmetry gives.
    """
    wanted, size = out.shape
    for first in range(0, wanted, 4):
        for j in range(first, min(first + 4, wanted)):
            for i in range(first, size):
                out[uint(j), uint(i)] = i == j
        rows = four_rows(out, first)
        for i in range(first, size):
            _substitute(rows, factor[i], i, range(uint(first), uint(i)))
        for i in range(size - 1, first - 1, -1):
            _substitute(rows, factor[:, i], i, range(uint(i + 1), uint(size)))
    for i in range(wanted):
        for j in range(i):
            out[i, j] = out[j, i]


@ordered_step
def _substitute(rows: tuple[Array, ...], entries: Array, unknown: int, known: range) -> None:
    (a, b, c, d), i = rows, uint(unknown)
    w, x, y, z = a[i], b[i], c[i], d[i]
    for k in known:
        entry = entries[k]
        w, x, y, z = w - entry * a[k], x - entry * b[k], y - entry * c[k], z - entry * d[k]
    a[i], b[i], c[i], d[i] = w * entries[i], x * entries[i], y * entries[i], z * entries[i]
