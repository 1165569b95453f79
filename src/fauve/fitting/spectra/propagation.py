"""The covariance of a maximum-likelihood fit to spectra, split by its causes."""

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array, kernel
from fauve.likelihood.banded import banded_sandwich
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Constraints, Solution
from fauve.models.spectrum.model import SpectrumModel

# A parameter's error is held to this many times its range. One that has no effect then takes
# nothing from the others, whatever rounding noise its derivative holds.
_WIDEST = 2.0

# Jacobians are made for this many values at a time, which keeps them in cache.
_DESIGN_VALUES = 1 << 19


def propagate(
    model: SpectrumModel, solution: Solution, constraints: Constraints, from_residuals: bool = False
) -> tuple[Array, Array]:
    """Return the (n, r, r) covariances that are due to the noise, and to the priors.

    With `from_residuals`, each pixel's squared residual stands in for its stated variance.
    """
    r, fixed = model.n_reported, constraints.fixed
    precision = constraints.precision.copy()
    span = (constraints.upper - constraints.lower)[:, :r]
    precision[:, :r] += (_WIDEST * np.where(span > 0, span, np.inf)) ** -2
    inverse = error_matrix(solution.curvature, precision, fixed, r)
    undetermined = np.isinf(inverse[:, :, :r])
    inverse[:, :, :r][undetermined] = 0
    systematic = _from_priors(inverse, precision)
    noise = inverse[:, :, :r] - systematic
    correlated = np.zeros(model.n_rows, bool)
    for arm in model.arms:
        correlated |= arm.pixels.lags.any(axis=1)
    if from_residuals and correlated.any():
        raise FauveError("correlated noise has its own sandwich covariance; leave errors out")
    rows = np.flatnonzero(correlated | from_residuals)
    noise[rows] = sandwich(model, rows, solution.parameters[rows], inverse[rows], from_residuals)
    systematic[undetermined] = np.inf
    return noise, systematic


def sandwich(
    model: SpectrumModel,
    rows: Array,
    parameters: Array,
    influence: Array,
    from_residuals: bool = False,
) -> Array:
    """Return the (k, r, r) covariance of `influence` (k, r, m) times the noisy gradient."""
    covariance = np.zeros((len(rows), influence.shape[1], influence.shape[1]))
    for i, arm in enumerate(model.arms):
        pixels = arm.pixels
        lags = np.broadcast_to(pixels.lags, (model.n_rows, pixels.lags.shape[1]))
        size = max(_DESIGN_VALUES // (model.size * pixels.flux.shape[1]), 8)
        for first in range(0, len(rows), size):
            some = slice(first, first + size)
            design, columns = model.linearise_arm(i, rows[some], parameters[some])
            if from_residuals:
                design[:, :-1] *= design[:, -1:]
            part = banded_sandwich(design, influence[some][:, :, columns[:-1]], lags[rows[some]])
            covariance[some] += part / pixels.inflation[rows[some], None, None]
    return covariance


@kernel
def _from_priors(inverse: Array, precision: Array) -> Array:
    """Return inverse x diag(precision) x inverse^T for each fit."""
    n, r, m = inverse.shape
    covariance = np.zeros((n, r, r))
    for i in range(n):
        for a in range(r):
            for b in range(r):
                for k in range(m):
                    covariance[i, a, b] += inverse[i, a, k] * precision[i, k] * inverse[i, b, k]
    return covariance
