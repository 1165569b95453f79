"""Small positive-definite systems, solved in place inside kernels."""

from fauve.jit import Array, step

# A pivot this far below its diagonal entry is rounding noise: the other columns explain this one.
_SMALLEST_PIVOT = 1e-13


@step
def factorise(matrix: Array, size: int) -> None:
    """Replace the lower triangle of matrix[:size, :size] by L, where L L^T was the matrix.

    The diagonal is stored inverted. A column that depends on earlier ones gets 0 there, which
    drops it from any solution.
    """
    for i in range(size):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] = total * matrix[j, j]
            else:
                matrix[i, i] = 1 / total**0.5 if total > _SMALLEST_PIVOT * matrix[i, i] else 0.0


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
