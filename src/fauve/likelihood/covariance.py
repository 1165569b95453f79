"""The covariance of maximum-likelihood estimates (Nikolic 2008, Equations 14 to 31)."""

import numpy as np

from fauve.kernels.jit import Array, step
from fauve.likelihood.cholesky import factorise, invert
from fauve.likelihood.model import Constraints, Model
from fauve.likelihood.noise import Correlation

# Numerical derivatives cannot tell a smaller singular value from 0.
_SMALLEST_SINGULAR_VALUE = 1e-10


def error_matrix(
    curvature: Array, precision: Array, fixed: Array, n_wanted: int | None = None, first: int = 0
) -> Array:
    """Invert (n, m, m) curvatures, with (n, m) prior precisions added (Equation 21).

    Returns `n_wanted` rows and all the columns, both from the `first` on. A fixed parameter has no
    variance, and one that the data do not determine has an infinite one.
    """
    n, m = precision.shape
    inverse = np.empty((n, m - first if n_wanted is None else n_wanted, m - first))
    curvature, precision, fixed = map(np.ascontiguousarray, (curvature, precision, fixed))
    _invert(curvature, precision, fixed, np.empty((m, m)), inverse)
    return inverse


def error_matrix_by_svd(design: Array, precision: Array, fixed: Array) -> Array:
    """Return the error matrices of (n, m + 1, n_pixels) designs, without squaring the Jacobian."""
    identity = np.eye(precision.shape[1])
    rows = np.concatenate([design[:, :-1], np.sqrt(precision)[:, None] * identity], axis=2)
    rows = np.where(fixed[:, :, None], np.pad(identity, ((0, 0), (design.shape[2], 0))), rows)
    lengths = np.linalg.norm(rows, axis=2, keepdims=True)
    lengths[lengths == 0] = 1
    axes, values, _ = np.linalg.svd(np.nan_to_num(rows / lengths), full_matrices=False)
    null = values[:, None] < _SMALLEST_SINGULAR_VALUE
    root = axes / np.where(null | fixed[:, :, None], np.inf, values[:, None] * lengths)
    undetermined = (np.abs(axes) * null).max(axis=2) > _SMALLEST_SINGULAR_VALUE**0.5
    return _mark_undetermined(root @ root.swapaxes(1, 2), undetermined)


def inflation(curvature: Array, covariance: Array) -> Array:
    """Return (n,) the most that any variance is raised by correlations between the parameters."""
    with np.errstate(invalid="ignore", over="ignore"):
        factors = np.einsum("njj,njj->nj", curvature, covariance)
    return np.where(np.isnan(factors), np.inf, factors).max(axis=1)


def gradient_scatter(
    design: Array, correlation: Correlation | None = None, shape: tuple[int, ...] = (-1,)
) -> Array:
    """Return X^T E X of Equation 16, (n, m, m), from the designs that `Model.linearise` gives.

    E is the given correlation of data of this shape. With none, it is the squared residuals, which
    holds for independent pixels whatever their true errors (White 1980).
    """
    jacobian = design[:, :-1].astype(float, copy=False)
    if correlation:
        return correlation.project(jacobian.reshape(*jacobian.shape[:2], *shape))
    scores = jacobian * design[:, -1:]
    return scores @ scores.swapaxes(1, 2)


def sandwich(errors: Array, scatter: Array, precision: Array) -> Array:
    """Return Equation 16's covariance from error matrices, `gradient_scatter` and the priors."""
    bread = np.where(np.isfinite(errors), errors, 0)
    filling = scatter + precision[:, None] * np.eye(precision.shape[1])
    return _mark_undetermined(bread @ filling @ bread, np.isinf(np.einsum("njj->nj", errors)))


def fisher_matrix(model: Model, parameters: Array) -> Array:
    """Return the (n, m, m) information in a model's problems at these parameters (Equation 29)."""
    return model.normal_equations(np.arange(len(parameters)), parameters)[:, :-1, :-1]


def cramer_rao_bound(model: Model, parameters: Array, constraints: Constraints) -> Array:
    """Return the least (n, m, m) covariance that an unbiased estimator can have (Equation 31)."""
    return error_matrix(fisher_matrix(model, parameters), constraints.precision, constraints.fixed)


def excess_sigmas(ratio: Array, dof: Array) -> Array:
    """Turn a reduced chi-square into Gaussian sigmas (Wilson & Hilferty 1931)."""
    variance = 2 / (9 * dof)
    return (np.cbrt(ratio) - 1 + variance) / np.sqrt(variance)


def _mark_undetermined(covariance: Array, undetermined: Array) -> Array:
    np.einsum("njj->nj", covariance)[undetermined] = np.inf
    return covariance


@step
def _invert(
    curvature: Array, precision: Array, fixed: Array, factor: Array, inverse: Array
) -> None:
    m = curvature.shape[1]
    first = m - inverse.shape[2]
    for i in range(len(curvature)):
        for j in range(m):
            for k in range(j + 1):
                factor[j, k] = 0.0 if fixed[i, j] or fixed[i, k] else curvature[i, j, k]
            factor[j, j] += 0.0 if fixed[i, j] else precision[i, j]
        factorise(factor, m)
        invert(factor[first:, first:], inverse[i])
        for j in range(inverse.shape[1]):
            if factor[first + j, first + j] == 0 and not fixed[i, first + j]:
                inverse[i, j, j] = np.inf
