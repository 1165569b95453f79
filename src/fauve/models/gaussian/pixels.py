"""Kernels that draw Gaussians and their derivatives on a stamp's pixels, in float32.

Rows of pixels are flat, and padded with pixels of no weight to a whole number of vectors.
"""

import math

import numpy as np

from fauve.jit import Array, ordered_step, step

f32 = np.float32

# The exponent is cut off here, where a Gaussian is 1e-7 of its peak, in units of log 2. Squares of
# much smaller numbers are subnormal, and those take a hundred times as long.
_LOWEST_POWER = f32(-30)
_LOG2_E = f32(1 / math.log(2))

# 2^t for |t| <= 1/2, good to 1e-7.
_C0, _C1, _C2, _C3, _C4, _C5 = map(
    f32,
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef,
)


@ordered_step
def bell(exponent: float) -> float:
    """Return exp(exponent) for an exponent of 0 or less, in operations that vectorise."""
    power = exponent * _LOG2_E
    power = power if power > _LOWEST_POWER else _LOWEST_POWER
    whole = np.rint(power)
    t = power - whole
    fraction = _C0 + t * (_C1 + t * (_C2 + t * (_C3 + t * (_C4 + t * _C5))))
    return fraction * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@step
def add_source(
    source: Array,
    axes: bool,
    unit: float,
    node: Array,
    again: bool,
    grid: Array,
    weights: Array,
    rows: Array,
    model: Array,
) -> None:
    """Add a source to `model`, and store its six weighted derivatives in `rows`.

    Args:
        source: its parameters, with `axes` and an angle, or else in the lecture's form.
        unit: of the model.
        node: (x offset, y offset, share) of the point in each pixel at which to evaluate it.
        again: add to the derivatives, as for every node but the first.
        grid: (2, n_pixels) x and y.
    """
    first, second, third = source[3], source[4], source[5]
    cos, sin = (math.cos(third), math.sin(third)) if axes else (1.0, 0.0)
    beta, twist = (f32(0), f32(first / second - second / first)) if axes else (f32(third), f32(-1))
    ux, uy, vx, vy = f32(cos / first), f32(sin / first), f32(-sin / second), f32(cos / second)
    per_first, per_second = f32(1 / first), f32(1 / second)
    amplitude, share = f32(source[0] / unit), f32(node[2])
    x, y = f32(source[1] - node[0]), f32(source[2] - node[1])
    r0, r1, r2, r3, r4, r5 = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    xs, ys, zero = grid[0], grid[1], f32(0)
    for p in range(len(model)):
        dx, dy = xs[p] - x, ys[p] - y
        u, v = ux * dx + uy * dy, vx * dx + vy * dy
        along, across = u + beta * v, v + beta * u
        profile = share * bell(f32(-0.5) * (u * along + v * across))
        model[p] += amplitude * profile
        profile *= weights[p]
        along, across, height = (
            along * profile * amplitude,
            across * profile * amplitude,
            profile * amplitude,
        )
        r0[p] = (r0[p] if again else zero) + profile
        r1[p] = (r1[p] if again else zero) + along * ux + across * vx
        r2[p] = (r2[p] if again else zero) + along * uy + across * vy
        r3[p] = (r3[p] if again else zero) + along * u * per_first
        r4[p] = (r4[p] if again else zero) + across * v * per_second
        r5[p] = (r5[p] if again else zero) + height * u * v * twist


@step
def subtract(values: Array, model: Array, weights: Array, rows: Array) -> float:
    """Store the background's derivative and the residuals in two rows. Return chi-square."""
    chi2, flat, residuals = 0.0, rows[0], rows[1]
    for p in range(len(model)):
        flat[p] = weights[p]
        residual = residuals[p] = (values[p] - model[p]) * weights[p]
        chi2 += residual * residual
    return chi2
