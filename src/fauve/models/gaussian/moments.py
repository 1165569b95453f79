"""The fast way to the normal equations of one Gaussian, which never stores its Jacobian.

Every derivative is the Gaussian g times a polynomial of degree 2 in the coordinates (u, v) of its
`Frame`. So all their products follow from 30 sums, and those fit in the processor's registers.
"""

from typing import Any

import numpy as np

from fauve.kernels.exponential import bell
from fauve.kernels.jit import Array, step
from fauve.models.gaussian.pixels import Frame, f32

MOST_PIXELS = 10_000
"""Beyond this, a float32 sum rounds chi-square by as much as the search's tolerance."""

# Which sum is the product of each two of (g, g u, g v, g u^2, g u v, g v^2, 1, residual).
_SUM_FOR_PRODUCT = np.array(
    [
        [0, 1, 2, 3, 4, 5, 15, 21],
        [1, 3, 4, 6, 7, 8, 16, 22],
        [2, 4, 5, 7, 8, 9, 17, 23],
        [3, 6, 7, 10, 11, 12, 18, 24],
        [4, 7, 8, 11, 12, 13, 19, 25],
        [5, 8, 9, 12, 13, 14, 20, 26],
        [15, 16, 17, 18, 19, 20, 27, 28],
        [21, 22, 23, 24, 25, 26, 28, 29],
    ],
    np.uint8,
)


@step
def products_from_moments(
    source: tuple[Any, Any, Any, Any],
    shape: Frame,
    grid: Array,
    values: Array,
    weights: Array,
    work: Array,
    products: Array,
) -> Any:
    """Set (8, 8) products of the design of (height, x, y, background). Return chi-square.

    `work` is at least (9, 30).
    """
    sums = work[8]
    chi2 = _sum_moments(source, shape, grid, values, weights, sums)
    for j in range(8):
        for k in range(8):
            products[j, k] = sums[_SUM_FOR_PRODUCT[j, k]]
    _to_derivatives(source[0], shape, products, work)
    _to_derivatives(source[0], shape, work, products)
    return chi2


@step
def _sum_moments(
    source: tuple[Any, ...], shape: Frame, grid: Array, values: Array, weights: Array, sums: Array
) -> f32:
    """Sum u^i v^j times g^2 (as aij), times g (bij) and times g and the residual (cij)."""
    height, x, y, background = source
    xs, ys, chi2 = grid[0], grid[1], f32(0)
    a00 = a10 = a01 = a20 = a11 = a02 = a30 = a21 = a12 = a03 = a40 = a31 = a22 = a13 = a04 = f32(0)
    b00 = b10 = b01 = b20 = b11 = b02 = c00 = c10 = c01 = c20 = c11 = c02 = ww = wr = f32(0)
    for p in range(len(values)):
        dx, dy, w = xs[p] - x, ys[p] - y, weights[p]
        u, v = shape.ux * dx + shape.uy * dy, shape.vx * dx + shape.vy * dy
        uu, uv, vv = u * u, u * v, v * v
        g = bell(f32(-0.5) * (uu + vv) - shape.beta * uv) * w
        r = (values[p] - background) * w - height * g
        a, b, c = g * g, g * w, g * r
        auu, avv = a * uu, a * vv
        a00, a10, a01 = a00 + a, a10 + a * u, a01 + a * v
        a20, a11, a02 = a20 + auu, a11 + a * uv, a02 + avv
        a30, a21, a12, a03 = a30 + auu * u, a21 + auu * v, a12 + avv * u, a03 + avv * v
        a40, a31, a22 = a40 + auu * uu, a31 + auu * uv, a22 + auu * vv
        a13, a04 = a13 + avv * uv, a04 + avv * vv
        b00, b10, b01 = b00 + b, b10 + b * u, b01 + b * v
        b20, b11, b02 = b20 + b * uu, b11 + b * uv, b02 + b * vv
        c00, c10, c01 = c00 + c, c10 + c * u, c01 + c * v
        c20, c11, c02 = c20 + c * uu, c11 + c * uv, c02 + c * vv
        ww, wr, chi2 = ww + w * w, wr + w * r, chi2 + r * r
    squares = a00, a10, a01, a20, a11, a02, a30, a21, a12, a03, a40, a31, a22, a13, a04
    others = b00, b10, b01, b20, b11, b02, c00, c10, c01, c20, c11, c02, ww, wr, chi2
    for j in range(15):
        sums[j], sums[15 + j] = squares[j], others[j]
    return chi2


@step
def _to_derivatives(height: float, shape: Frame, terms: Array, out: Array) -> None:
    """Combine the terms in each of 8 rows into the design's, and store those as a column."""
    for k in range(8):
        u, v, uu, uv, vv = terms[k, 1], terms[k, 2], terms[k, 3], terms[k, 4], terms[k, 5]
        along, across = height * (u + shape.beta * v), height * (v + shape.beta * u)
        out[1, k] = along * shape.ux + across * shape.vx
        out[2, k] = along * shape.uy + across * shape.vy
        out[3, k] = height * (uu + shape.beta * uv) * shape.per_first
        out[4, k] = height * (vv + shape.beta * uv) * shape.per_second
        out[5, k] = height * uv * shape.twist
        out[0, k], out[6, k], out[7, k] = terms[k, 0], terms[k, 6], terms[k, 7]
