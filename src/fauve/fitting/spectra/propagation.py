"""The covariance of a maximum-likelihood fit to spectra, split by its causes."""

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.estimate import Covariance
from fauve.kernels.jit import Array, kernel
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Solution
from fauve.models.spectrum.problem import Problem

# A parameter's error is held to this many times its range. One that has no effect then takes
# nothing from the others, whatever rounding noise its derivative holds.
_WIDEST = 2.0

# Jacobians are made for this many values at a time, which keeps them in cache.
_DESIGN_VALUES = 1 << 19


def propagate(
    problem: Problem, solution: Solution, from_residuals: bool = False, rough: bool = False
) -> Covariance:
    """Return the covariance at a solution.

    With `from_residuals`, each pixel's squared residual stands in for its stated variance.
    A `rough` covariance spares the sum over the pixels that correlated noise needs.
    """
    r, constraints = problem.n_reported, problem.constraints
    precision, indices = constraints.precision.copy(), problem.table.indices
    span = (constraints.upper - constraints.lower)[:, :r]
    precision[:, :r] += (_WIDEST * np.where(span > 0, span, np.inf)) ** -2
    inverse = error_matrix(solution.curvature, precision, constraints.fixed, r + len(indices))
    inverse, of_indices = inverse[:, :r].copy(), inverse[:, indices, indices]
    undetermined = np.isinf(inverse[:, :, :r])
    inverse[:, :, :r][undetermined] = 0
    systematic = _from_priors(inverse, precision)
    noise = inverse[:, :, :r] - systematic
    correlated = np.any([arm.noise.correlated for arm in problem.arms], axis=0)
    if from_residuals and correlated.any():
        raise FauveError(
            "correlated or smoothed noise has its own sandwich covariance; leave errors out"
        )
    rows = np.flatnonzero((correlated | from_residuals) & (not rough))
    noise[rows] = 0
    for arm in problem.arms:
        size = max(_DESIGN_VALUES // (problem.size * arm.pixels.flux.shape[1]), 8)
        for some in (rows[first : first + size] for first in range(0, len(rows), size)):
            design, columns = problem.linearise_arm(arm, some, solution.parameters[some])
            if from_residuals:
                design[:, :-1] *= design[:, -1:]
            noise[some] += arm.noise.covariance(some, design, inverse[some][:, :, columns[:-1]])
    systematic[undetermined] = np.inf
    return Covariance(noise, systematic, of_indices, inverse[:, :, :r])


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
