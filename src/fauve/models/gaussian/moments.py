"""The fast way to the normal equations of one Gaussian, which never stores its Jacobian.

Every derivative is the Gaussian g times a polynomial of degree 2 in the coordinates (u, v) of its
`Frame`. So all their products follow from 30 sums, of which half fit in registers at a time.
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

    `work` has nine rows, as long as the pixels and at least 30.
    """
    sums = work[8]
    chi2 = _sum_moments(source, shape, grid, values, weights, work)
    for j in range(8):
        for k in range(8):
            products[j, k] = sums[_SUM_FOR_PRODUCT[j, k]]
    _to_derivatives(source[0], shape, products, work)
    _to_derivatives(source[0], shape, work, products)
    return chi2


@step
def _sum_moments(
    source: tuple[Any, ...], shape: Frame, grid: Array, values: Array, weights: Array, work: Array
) -> f32:
    """Sum u^i v^j times g^2 (as aij), times g (bij) and times g and the residual (cij)."""
    height, x, y, background = source
    a00 = a10 = a01 = a20 = a11 = a02 = a30 = a21 = a12 = a03 = a40 = a31 = a22 = a13 = a04 = f32(0)
    b00 = b10 = b01 = b20 = b11 = b02 = c00 = c10 = c01 = c20 = c11 = c02 = ww = wr = chi2 = f32(0)
    xs, ys, (us, vs, gs, rs) = grid[0], grid[1], (work[0], work[1], work[2], work[3])
    for p in range(len(values)):
        dx, dy, w = xs[p] - x, ys[p] - y, weights[p]
        us[p], vs[p] = u, v = shape.ux * dx + shape.uy * dy, shape.vx * dx + shape.vy * dy
        gs[p] = g = bell(f32(-0.5) * (u * u + v * v) - shape.beta * u * v) * w
        rs[p] = (values[p] - background) * w - height * g
    for p in range(len(values)):
        u, v, a = us[p], vs[p], gs[p] * gs[p]
        au, av = a * u, a * v
        auu, avv = au * u, av * v
        auuu, avvv, auuv = auu * u, avv * v, auu * v
        a00, a10, a01, a20, a11, a02 = (
            a00 + a,
            a10 + au,
            a01 + av,
            a20 + auu,
            a11 + au * v,
            a02 + avv,
        )
        a30, a21, a12, a03 = a30 + auuu, a21 + auuv, a12 + avv * u, a03 + avvv
        a40, a31, a22 = a40 + auuu * u, a31 + auuu * v, a22 + auuv * v
        a13, a04 = a13 + avvv * u, a04 + avvv * v
    for p in range(len(values)):
        u, v, w, r = us[p], vs[p], weights[p], rs[p]
        b, c = gs[p] * w, gs[p] * r
        bu, bv, cu, cv = b * u, b * v, c * u, c * v
        b00, b10, b01, b20, b11, b02 = (
            b00 + b,
            b10 + bu,
            b01 + bv,
            b20 + bu * u,
            b11 + bu * v,
            b02 + bv * v,
        )
        c00, c10, c01, c20, c11, c02 = (
            c00 + c,
            c10 + cu,
            c01 + cv,
            c20 + cu * u,
            c11 + cu * v,
            c02 + cv * v,
        )
        ww, wr, chi2 = ww + w * w, wr + w * r, chi2 + r * r
    squares = a00, a10, a01, a20, a11, a02, a30, a21, a12, a03, a40, a31, a22, a13, a04
    others = b00, b10, b01, b20, b11, b02, c00, c10, c01, c20, c11, c02, ww, wr, chi2
    for j in range(15):
        work[8, j], work[8, 15 + j] = squares[j], others[j]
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
