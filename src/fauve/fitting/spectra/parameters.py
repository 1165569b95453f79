"""Translate between the parameters that users see and those that the model is fitted in.

The model has the squares of the broadenings, and a scale that is relative to the data's own.
"""

import numpy as np

from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.model import SpectrumModel
from fauve.models.spectrum.options import LARGEST_BROADENING, Options
from fauve.models.spectrum.setup import doppler
from fauve.result import Result
from fauve.spectra import Spectra


def limits_of(grid: Grid, options: Options, n_arms: int) -> Array:
    """Return the (2, r) lowest and highest values of the reported parameters."""
    ranges = [options.velocities] * len(options.velocity_names(n_arms))
    ranges += [(0.0, LARGEST_BROADENING[name]) for name in options.broadenings]
    ranges += [(-np.inf, np.inf)] * (options.continuum == "scale")
    return np.hstack([grid.bounds, np.array(ranges).reshape(-1, 2).T])


def to_model(model: SpectrumModel, values: Array) -> Array:
    """Return (n, r) values, or bounds, with the broadenings squared."""
    values = values.copy()
    values[:, model.broadenings] **= 2
    return values


def model_constraints(model: SpectrumModel, given: Constraints, limits: Array) -> Constraints:
    """Return the constraints of all the model's parameters, from those of the reported ones."""
    constraints = Constraints.none(model.n_rows, model.size)
    within = given._replace(lower=given.lower.clip(*limits), upper=given.upper.clip(*limits))
    for whole, part in zip(constraints, within, strict=True):
        whole[:, : model.n_reported] = part
    lower, upper, mean, precision = constraints
    squared = model.broadenings
    # A prior on a width becomes one on its square that has the same upper one-sigma limit.
    root = np.sqrt(precision[:, squared])
    precision[:, squared] = (root**2 / (2 * np.abs(mean[:, squared]) * root + 1)) ** 2
    for array in (lower, upper, mean):
        array[:, squared] **= 2
    precision[:, model.nuisance] = 1
    if (calibration := model.grid.calibration) is not None:
        for j in np.flatnonzero(np.isfinite(calibration.prior[1])):
            unset = (precision[:, j] == 0) & (lower[:, j] < upper[:, j])
            mean[unset, j], precision[unset, j] = (
                calibration.prior[0, j],
                calibration.prior[1, j] ** -2,
            )
    return constraints


def from_model(model: SpectrumModel, parameters: Array) -> Array:
    """Return the reported values from the model's (n, ..., r or more) parameters."""
    values = parameters[..., : model.n_reported].copy()
    values[..., model.broadenings] = np.sqrt(values[..., model.broadenings])
    if model.options.continuum == "scale":
        factor = _scale_factor(model, values[..., model.leading])[0]
        values[..., -1] *= factor
    return values


def covariance_from_model(model: SpectrumModel, parameters: Array, covariance: Array) -> Array:
    """Return the (n, r, r) covariance of the reported values."""
    if not model.options.broadenings and model.options.continuum != "scale":
        return covariance
    jacobian = np.tile(np.eye(model.n_reported), (len(parameters), 1, 1))
    for j in range(model.broadenings.start, model.broadenings.stop):
        # The secant across one sigma, which stays finite where the width is zero.
        square, sigma = parameters[:, j], np.sqrt(np.abs(covariance[:, j, j]))
        jacobian[:, j, j] = 1 / np.maximum(
            np.sqrt(square + sigma) + np.sqrt(np.maximum(square - sigma, 0)), 1e-9
        )
    if model.options.continuum == "scale":
        factor, log_slope = _scale_factor(model, parameters[:, model.leading])
        jacobian[:, -1, -1] = factor
        jacobian[:, -1, model.leading] = (factor * parameters[:, model.n_reported - 1])[
            :, None
        ] * log_slope
    infinite = np.isinf(covariance)
    moved = np.einsum("nij,njk,nlk->nil", jacobian, np.where(infinite, 0, covariance), jacobian)
    return np.where(infinite, np.inf, moved)


def _scale_factor(model: SpectrumModel, points: Array) -> tuple[Array, Array]:
    """Return the reported scale over the fitted one at (n, ..., d) points, and its log's slopes."""
    prepared = model.arms[0].prepared
    factor = (
        np.expand_dims(model.arms[0].pixels.scale, tuple(range(1, points.ndim - 1))) / prepared.unit
    )
    if prepared.log_scale is None:
        return factor, np.zeros_like(points)
    log_scale = prepared.log_scale(points.reshape(-1, points.shape[-1]))[:, :, 0].astype(float)
    return factor * np.exp(-log_scale[:, 0]).reshape(points.shape[:-1]), -log_scale[:, 1:]


def observed_shifts(spectra: Spectra, result: Result) -> Array:
    """Return the (n, arms) shifts in ln(wavelength) from the rest frame to the observed one."""
    found = dict(zip(result.names, result.values.T, strict=True))
    shared = found.get("rv", np.zeros(len(result)))
    velocities = np.column_stack(
        [found.get(f"rv_{arm + 1}", shared) for arm in range(len(spectra.arms))]
    )
    return doppler(velocities) - doppler(0 if spectra.barycentric is None else spectra.barycentric)
