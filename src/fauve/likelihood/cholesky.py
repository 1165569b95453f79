"""Small positive-definite systems, solved in place inside kernels."""

import math

from numpy import uint

from fauve.kernels.jit import Array, step

# A pivot this far below its diagonal entry is rounding noise: the other columns explain this one.
_SMALLEST_PIVOT = 1e-13


@step
def factorise(matrix: Array, size: int) -> None:
    """Replace the lower triangle of matrix[:size, :size] by L, where L L^T was the matrix.

    The diagonal is stored inverted. A column that depends on earlier ones gets 0 there, which
    drops it from any solution.
    """
    # A column's entries do not wait for one another, which makes this order twice as fast.
    for j in range(size):
        pivot = matrix[j, j]
        for k in range(j):
            pivot -= matrix[j, k] * matrix[j, k]
        inverse = 1 / math.sqrt(pivot) if pivot > _SMALLEST_PIVOT * matrix[j, j] else 0.0
        matrix[j, j] = inverse
        for i in range(j + 1, size):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = total * inverse


@step
def solve_lower(factor: Array, vector: Array, size: int) -> None:
    """Replace vector[:size] by L^-1 times it."""
    for i in range(size):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total * factor[i, i]


@step
def solve(factor: Array, vector: Array, size: int) -> None:
    """Replace vector[:size] by (L L^T)^-1 times it."""
    solve_lower(factor, vector, size)
    for i in range(size - 1, -1, -1):
        value = vector[i] = vector[i] * factor[i, i]
        for k in range(i):
            vector[k] -= factor[i, k] * value


@step
def invert(factor: Array, out: Array) -> None:
    """Set `out` (k, size) to the first k rows of (L L^T)^-1.

    This is `solve` on rows of the identity, side by side so that none waits for another, and
    without the terms that are zero or that symmetry gives.
    """
    wanted, size = out.shape
    for i in range(size):
        for j in range(min(i + 1, wanted)):
            total = 1.0 if i == j else 0.0
            for k in range(j, i):
                total -= factor[i, uint(k)] * out[j, uint(k)]
            out[j, i] = total * factor[i, i]
    for i in range(size - 1, -1, -1):
        for j in range(min(i + 1, wanted)):
            total = out[j, i]
            for k in range(i + 1, size):
                total -= factor[uint(k), i] * out[j, uint(k)]
            out[j, i] = total * factor[i, i]
            if i < wanted:
                out[i, j] = out[j, i]
