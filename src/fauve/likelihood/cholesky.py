"""Small positive-definite systems, solved in place inside kernels."""

import math

from numpy import uint

from fauve.kernels.jit import Array, ordered_step

# A pivot this far below its diagonal entry is rounding noise: the other columns explain this one.
_SMALLEST_PIVOT = 1e-13


# These loops are too short to gain from vectors, and signed indices would each cost a test.
@ordered_step
def factorise(matrix: Array, size: int) -> None:
    """Replace the lower triangle of matrix[:size, :size] by L, where L L^T was the matrix.

    The diagonal is stored inverted. A column that depends on earlier ones gets 0 there, which
    drops it from any solution.
    """
    last = size - 1
    for j in range(size):
        row, column, inverse = matrix[uint(j)], uint(j), 0.0
        # A column's entries do not wait for one another, so four are summed side by side.
        for i in range(j, size, 4):
            a, b = matrix[uint(i)], matrix[uint(min(i + 1, last))]
            c, d = matrix[uint(min(i + 2, last))], matrix[uint(min(i + 3, last))]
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
        places = (
            first,
            min(first + 1, wanted - 1),
            min(first + 2, wanted - 1),
            min(first + 3, wanted - 1),
        )
        a, b, c, d = out[places[0]], out[places[1]], out[places[2]], out[places[3]]
        for i in range(uint(first), uint(size)):
            w, x, y, z = (
                1.0 * (i == places[0]),
                1.0 * (i == places[1]),
                1.0 * (i == places[2]),
                1.0 * (i == places[3]),
            )
            for k in range(uint(first), i):
                entry = factor[i, k]
                w, x, y, z = w - entry * a[k], x - entry * b[k], y - entry * c[k], z - entry * d[k]
            a[i], b[i], c[i], d[i] = (
                w * factor[i, i],
                x * factor[i, i],
                y * factor[i, i],
                z * factor[i, i],
            )
        for back in range(size - 1, first - 1, -1):
            i = uint(back)
            w, x, y, z = a[i], b[i], c[i], d[i]
            for later in range(size - 1, back, -1):
                k = uint(later)
                entry = factor[k, i]
                w, x, y, z = w - entry * a[k], x - entry * b[k], y - entry * c[k], z - entry * d[k]
            a[i], b[i], c[i], d[i] = (
                w * factor[i, i],
                x * factor[i, i],
                y * factor[i, i],
                z * factor[i, i],
            )
    for i in range(uint(wanted)):
        for j in range(i):
            out[i, j] = out[j, i]
