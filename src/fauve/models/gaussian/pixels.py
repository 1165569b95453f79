"""Kernels that draw Gaussians and their derivatives on a stamp's pixels, in float32.

Rows of pixels are flat, and padded with pixels of no weight to a whole number of vectors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fauve.kernels.exponential import bell
from fauve.kernels.jit import Array, step

f32 = np.float32


class Frame(NamedTuple):
    """A shape as the exponent -(u^2 + v^2) / 2 - beta u v, where u = ux dx + uy dy, and so for v.

    The derivative by the shape's third parameter is the source times u v `twist`.
    """

    ux: Any
    uy: Any
    vx: Any
    vy: Any
    beta: Any
    per_first: Any
    per_second: Any
    twist: Any


@step
def frame(source: Array, axes: bool) -> Frame:
    """Return the frame of a source, given with `axes` and an angle, or in the lecture's form."""
    first, second, third = source[3], source[4], source[5]
    cos, sin = (math.cos(third), math.sin(third)) if axes else (1.0, 0.0)
    beta, twist = (0.0, first / second - second / first) if axes else (third, -1.0)
    turn = f32(cos / first), f32(sin / first), f32(-sin / second), f32(cos / second)
    return Frame(*turn, f32(beta), f32(1 / first), f32(1 / second), f32(twist))


@step
def add_source(
    source: tuple[Any, Any, Any, Any],
    shape: Frame,
    grid: Array,
    weights: Array,
    rows: Array,
    model: Array,
) -> None:
    """Add a source's (height, x, y, share) to `model`, and store six weighted derivatives."""
    height, x, y, share = source
    ux, uy, vx, vy, beta, per_first, per_second, twist = shape
    r0, r1, r2, r3, r4, r5 = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    xs, ys = grid[0], grid[1]
    for p in range(len(model)):
        dx, dy = xs[p] - x, ys[p] - y
        u, v = ux * dx + uy * dy, vx * dx + vy * dy
        along, across = u + beta * v, v + beta * u
        profile = share * bell(f32(-0.5) * (u * along + v * across))
        model[p] += height * profile
        r0[p] = profile = profile * weights[p]
        along, across = along * profile * height, across * profile * height
        r1[p] = along * ux + across * vx
        r2[p] = along * uy + across * vy
        r3[p] = along * u * per_first
        r4[p] = across * v * per_second
        r5[p] = profile * height * u * v * twist


@step
def subtract(values: Array, model: Array, weights: Array, rows: Array) -> float:
    """Store the background's derivative and the residuals in two rows. Return chi-square."""
    chi2, flat, residuals = 0.0, rows[0], rows[1]
    for p in range(len(model)):
        flat[p] = weights[p]
        residual = residuals[p] = (values[p] - model[p]) * weights[p]
        chi2 += residual * residual
    return chi2
