"""The covariance of maximum-likelihood estimates (Nikolic 2008, Equations 14 to 22)."""

import numpy as np

from fauve.jit import Array, kernel
from fauve.likelihood.cholesky import factorise, solve


def error_matrix(
    curvature: Array, precision: Array, fixed: Array, n_wanted: int | None = None
) -> Array:
    """Invert (n, m, m) curvatures, with (n, m) prior precisions added (Equation 21).

    Returns the first `n_wanted` rows, as (n, n_wanted, m). A fixed parameter has no variance, and
    one that the data do not determine has an infinite one.
    """
    n, m = precision.shape
    inverse = np.zeros((n, m if n_wanted is None else n_wanted, m))
    arrays = map(np.ascontiguousarray, (curvature, precision, fixed))
    _invert(*arrays, inverse)
    return inverse


@kernel
def _invert(curvature: Array, precision: Array, fixed: Array, inverse: Array) -> None:
    m = curvature.shape[1]
    factor = np.empty((m, m))
    for i in range(len(curvature)):
        for j in range(m):
            for k in range(j + 1):
                factor[j, k] = 0.0 if fixed[i, j] or fixed[i, k] else curvature[i, j, k]
            factor[j, j] += 0.0 if fixed[i, j] else precision[i, j]
        factorise(factor, m)
        for j in range(inverse.shape[1]):
            inverse[i, j, j] = 1
            solve(factor, inverse[i, j], m)
            if factor[j, j] == 0 and not fixed[i, j]:
                inverse[i, j, j] = np.inf
