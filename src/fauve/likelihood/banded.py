"""The sandwich covariance for noise that is correlated between neighbours in one dimension."""

import numpy as np

from fauve.kernels.jit import Array, aligned, kernel, step
from fauve.kernels.products import combine, inner


def banded_sandwich(design: Array, inverse: Array, lags: Array) -> Array:
    """Return (n, r, r) D^-1 (X^T E X) D^-1 (Nikolic 2008, Equation 16), where E is banded.

    Args:
        design: float32 (n, m + 1, pixels), as `Model.linearise` gives it.
        inverse: (n, r, m) the wanted rows of D^-1.
        lags: (n, lags) the correlation of the weighted noise.
    """
    n, r, _ = inverse.shape
    weights = np.ascontiguousarray(inverse, np.float32)
    covariance = np.empty((n, r, r))
    _sandwich(
        design, weights, np.array(lags, np.float32), aligned(2, r, design.shape[2]), covariance
    )
    return (covariance + covariance.swapaxes(1, 2)) / 2


@kernel
def _sandwich(design: Array, weights: Array, lags: Array, work: Array, covariance: Array) -> None:
    # `influence` is how far a unit of noise in each pixel moves each parameter.
    influence, spread = work[0], work[1]
    for i in range(len(design)):
        combine(weights[i], design[i, :-1], influence)
        for row in range(len(influence)):
            _correlate(influence[row], lags[i], spread[row])
        inner(influence, spread, covariance[i])


@step
def _correlate(row: Array, lags: Array, out: Array) -> None:
    """Multiply by the upper half of E, doubled. The caller's transpose supplies the lower."""
    for p in range(len(row)):
        out[p] = row[p]
    for lag in range(len(lags)):
        later, twice = row[lag + 1 :], np.float32(2) * lags[lag]
        for p in range(len(later) if twice else 0):
            out[p] += twice * later[p]
