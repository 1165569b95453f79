"""Small least-squares problems by QR, for those too ill-conditioned for the normal equations."""

from fauve.kernels.jit import Array, step

SMALLEST_PIVOT = 1e-10
"""A column of which less than this is left, once the others are taken out, depends on them."""


@step
def add_equation(triangle: Array, equation: Array, size: int) -> None:
    """Rotate an equation into an upper triangle. Each has `size` terms, and then the right side."""
    for i in range(size):
        length = (triangle[i, i] ** 2 + equation[i] ** 2) ** 0.5
        if length > 0:
            cosine, sine = triangle[i, i] / length, equation[i] / length
            for j in range(i, size + 1):
                upper, lower = triangle[i, j], equation[j]
                triangle[i, j] = cosine * upper + sine * lower
                equation[j] = cosine * lower - sine * upper


@step
def substitute(triangle: Array, solution: Array, size: int) -> None:
    """Solve the triangle's equations. An unknown that depends on earlier ones gets 0."""
    for i in range(size - 1, -1, -1):
        total, column = triangle[i, size], 0.0
        for j in range(i + 1, size):
            total -= triangle[i, j] * solution[j]
        for j in range(i):
            column += triangle[j, i] ** 2
        independent = triangle[i, i] > SMALLEST_PIVOT * column**0.5
        solution[i] = total / triangle[i, i] if independent else 0.0
