"""From fitted groups of Gaussians to a catalogue's rows: one source each, with flux and flags."""

from dataclasses import replace

import numpy as np

from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.gaussian.shapes import (
    AXES_NAMES,
    LECTURE_NAMES,
    PER_SOURCE,
    RANDOM_ANGLE_ERROR,
    integrated_flux,
    to_axes,
)
from fauve.result import Flag, Result

_UNITS = dict.fromkeys(("x", "y", "sigma_major", "sigma_minor", "sx", "sy"), "pix") | {
    "angle": "rad"
}

# A source under this width that could be as narrow as the limit may be only a hot pixel.
_SPIKE = 0.5

# Noise in a 15 x 15 stamp passes these significances about once in 10,000 fits. A free shape gives
# it many more ways to look like a source.
_DETECTION, _DETECTION_OF_KNOWN_SHAPE = 6.0, 5.0
_DETECTION_PIXELS = 225

# The angle's error is this when the ellipticity is three times its own.
_UNDETERMINED_ANGLE = 1 / 6


def describe(
    result: Result,
    constraints: Constraints,
    n_pixels: int,
    *,
    fitted_axes: bool,
    form: str = "axes",
) -> Result:
    """Give each source of each group a row in the wanted form, with its flux and flags."""
    result = _row_for_each_source(result)
    values, covariance, flags = result.values, result.covariance, result.flags
    flux, flux_error = integrated_flux(values, covariance, axes=fitted_axes)
    if fitted_axes:
        _order_axes(result, constraints)
    elif form == "axes":
        to_axes(values, covariance)
        for name in {"path", "chain"} & set(result.arrays):
            to_axes(result.arrays[name])
    if form == "axes":
        flags[_limit_angle_error(covariance) > _UNDETERMINED_ANGLE] |= Flag.ANGLE_UNDETERMINED
    if fitted_axes:
        flags[np.isfinite(covariance).all(axis=(1, 2))] &= ~Flag.UNCONSTRAINED
    for j in (3, 4):
        lowest = values[:, j] - 3 * np.sqrt(np.abs(covariance[:, j, j]))
        flags[(values[:, j] < _SPIKE) & (lowest < constraints.lower[:, j])] |= Flag.UNCONSTRAINED
    # A larger stamp gives noise more places in which to look like a source.
    known_shape = constraints.lower[:, 3] == constraints.upper[:, 3]
    threshold = np.where(known_shape, _DETECTION_OF_KNOWN_SHAPE, _DETECTION)
    threshold = np.sqrt(threshold**2 + 2 * np.log(max(n_pixels / _DETECTION_PIXELS, 1)))
    flags[np.abs(result.columns["significance"]) < threshold] |= Flag.NOT_DETECTED
    names = AXES_NAMES if form == "axes" else LECTURE_NAMES
    columns = {"flux": flux, "flux_error": flux_error, **result.columns}
    units = {name: _UNITS[name] for name in names if name in _UNITS}
    return replace(result, names=names, columns=columns, units=units)


def _row_for_each_source(result: Result) -> Result:
    n, m = result.values.shape
    columns = {**result.columns, "significance": result.columns["significance"].ravel()}
    if m == 7:
        return replace(result, columns=columns)
    own = np.array([[*range(j, j + PER_SOURCE), m - 1] for j in range(0, m - 1, PER_SOURCE)])
    each = result.select(np.arange(n).repeat(len(own)))
    return replace(
        each,
        values=np.ascontiguousarray(result.values[:, own].reshape(-1, 7)),
        covariance=np.ascontiguousarray(
            result.covariance[:, own[:, :, None], own[:, None]].reshape(-1, 7, 7)
        ),
        columns={**each.columns, "significance": columns["significance"]},
    )


def _order_axes(result: Result, constraints: Constraints) -> None:
    """Where nothing tells the axes apart, make the major one the longer, and wrap a free angle."""
    values, covariance = result.values, result.covariance
    free = np.isinf(constraints.upper[:, 5] - constraints.lower[:, 5]) & (
        constraints.precision[:, 5] == 0
    )
    alike = np.all([array[:, 3] == array[:, 4] for array in constraints], axis=0)
    swapped, order = free & alike & (values[:, 3] < values[:, 4]), [0, 1, 2, 4, 3, 5, 6]
    for points in (values, *(result.arrays[n] for n in {"path", "chain"} & set(result.arrays))):
        points[swapped] = points[swapped][..., order] + np.eye(7)[5] * np.pi / 2
    covariance[swapped] = covariance[swapped][:, order][:, :, order]
    values[free, 5] = (values[free, 5] + np.pi / 2) % np.pi - np.pi / 2


def _limit_angle_error(covariance: Array) -> Array:
    """Shrink an angle's error to that of a random angle where it is larger. Return the errors."""
    error = np.sqrt(np.abs(covariance[:, 5, 5]))
    rows = np.flatnonzero(error > RANDOM_ANGLE_ERROR)
    covariance[rows, 5, 5] = 0
    covariance[rows, 5] *= RANDOM_ANGLE_ERROR / error[rows, None]
    covariance[rows, :, 5] = covariance[rows, 5]
    covariance[rows, 5, 5] = RANDOM_ANGLE_ERROR**2
    return error
