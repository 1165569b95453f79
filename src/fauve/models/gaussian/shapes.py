"""The two ways to describe a Gaussian, and the conversion between them.

The lecture's (sx, sy, beta) stay defined for a round source, so fits use them where they can.
Axes and an angle are what catalogues want. Positions count from 0 at the centre of the first
pixel, and the angle is in radians, from the x axis towards the y axis.
"""

import math
from typing import Any

import numpy as np

from fauve.kernels.jit import Array, kernel, step

AXES_NAMES = ("amplitude", "x", "y", "sigma_major", "sigma_minor", "angle", "background")
LECTURE_NAMES = ("amplitude", "x", "y", "sx", "sy", "beta", "background")

PER_SOURCE = 6
"""Parameters of each source in a group. The background follows those of the last."""


RANDOM_ANGLE_ERROR = math.pi / math.sqrt(12)
"""The scatter of an angle about which nothing is known."""


def gaussian(
    xy: Any, amplitude: Any, x: Any, y: Any, sx: Any, sy: Any, beta: Any = 0, background: Any = 0
) -> Array:
    """Return the lecture's Equation 1, plus a background, at the points xy = (x, y)."""
    u, v = (xy[0] - x) / sx, (xy[1] - y) / sy
    return amplitude * np.exp(-(u**2) / 2 - beta * u * v - v**2 / 2) + background


def pixel_grid(shape: tuple[int, ...]) -> Array:
    """Return the (2, height, width) x and y of an image's pixels."""
    return np.indices(shape, float)[::-1]


def lecture_shape(sigma_major: Any, sigma_minor: Any, angle: Any) -> tuple[Array, Array, Array]:
    """Return the (sx, sy, beta) of a Gaussian with these axes."""
    along, across = 1 / np.square(sigma_major), 1 / np.square(sigma_minor)
    cos, sin = np.cos(angle), np.sin(angle)
    sx, sy = (along * cos**2 + across * sin**2) ** -0.5, (along * sin**2 + across * cos**2) ** -0.5
    return sx, sy, (along - across) * sin * cos * sx * sy


def second_moments(sigma_major: float, sigma_minor: float, angle: float) -> Array:
    """Return the (2, 2) covariance in (x, y) of a Gaussian with these axes."""
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return turn * np.square([sigma_major, sigma_minor]) @ turn.T


def integrated_flux(values: Array, covariance: Array, *, axes: bool) -> tuple[Array, Array]:
    """Return the flux of (n, 7) sources in either form, summed over pixels, and its error."""
    amplitude, _, _, first, second, third, _ = values.T
    squeeze = 1.0 if axes else 1 - third**2
    area = 2 * np.pi * first * second / np.sqrt(squeeze)
    flux = amplitude * area
    slopes = {0: area, 3: flux / first, 4: flux / second} | (
        {} if axes else {5: flux * third / squeeze}
    )
    with np.errstate(invalid="ignore"):
        variance = sum(
            (1 if j == k else 2) * slopes[j] * slopes[k] * covariance[:, j, k]
            for j in slopes
            for k in slopes
            if k <= j
        )
        return flux, np.sqrt(variance)


def to_axes(values: Array, covariance: Array | None = None) -> None:
    """Convert contiguous (..., 7) values and covariances from the lecture's form in place."""
    _to_axes(values.reshape(-1, 7), np.empty((0, 7, 7)) if covariance is None else covariance)


@kernel
def _to_axes(values: Array, covariance: Array) -> None:
    jacobian = np.empty((3, 3))
    for i in range(len(values)):
        _diagonalise(values[i], jacobian)
        if len(covariance):
            _propagate(jacobian, covariance[i])


@step
def _diagonalise(values: Array, jacobian: Array) -> None:
    """Find the axes of the inverse covariance [[a, b], [b, c]], and their derivatives."""
    sx, sy, beta = values[3], values[4], values[5]
    a, b, c = 1 / sx**2, beta / (sx * sy), 1 / sy**2
    mean, half = (a + c) / 2, (c - a) / 2 + 1e-12 * a
    split = np.sqrt(half**2 + b**2)
    major, minor = 1 / np.sqrt(mean - split), 1 / np.sqrt(mean + split)
    values[3], values[4], values[5] = major, minor, math.atan2(-b, half) / 2
    changes = (-2 * a / sx, -b / sx, 0.0), (0.0, -b / sy, -2 * c / sy), (0.0, 1 / (sx * sy), 0.0)
    for j in range(3):
        da, db, dc = changes[j]
        d_mean, d_half = (da + dc) / 2, (dc - da) / 2
        d_split = (half * d_half + b * db) / split
        jacobian[0, j] = -(major**3) * (d_mean - d_split) / 2
        jacobian[1, j] = -(minor**3) * (d_mean + d_split) / 2
        jacobian[2, j] = (b * d_half - half * db) / (2 * split**2)


@step
def _propagate(jacobian: Array, covariance: Array) -> None:
    """Apply the shape's Jacobian to its rows and columns. If one is undetermined, all three are."""
    lost = np.isinf(covariance[3, 3] + covariance[4, 4] + covariance[5, 5])
    for k in range(7):
        u, v, w = covariance[3, k], covariance[4, k], covariance[5, k]
        for j in range(3):
            covariance[3 + j, k] = jacobian[j, 0] * u + jacobian[j, 1] * v + jacobian[j, 2] * w
    for k in range(7):
        u, v, w = covariance[k, 3], covariance[k, 4], covariance[k, 5]
        for j in range(3):
            covariance[k, 3 + j] = jacobian[j, 0] * u + jacobian[j, 1] * v + jacobian[j, 2] * w
    if lost:
        for j in range(3, 6):
            for k in range(7):
                covariance[j, k] = covariance[k, j] = np.inf if j == k else 0.0
