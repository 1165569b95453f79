"""Structure in residuals, which shows a poor fit even where the size of the noise is not known."""

import numpy as np

from fauve.kernels.jit import Array, kernel, step

# A wave of any period shows at one of the first lags. A weaker correlation than this changes errors
# by under a fifth.
_LAGS = 3
_HARMLESS_CORRELATION = 0.2

# Residuals under this share of the data's own standard deviation are passed over.
_LEAST_MISFIT = 0.01


@kernel
def structure_sigmas(data: Array, models: Array, order: Array, dof: Array) -> Array:
    """Return (n,) how many sigma the residuals of (n, n_pixels) models are from white noise.

    `order` is (n or 1, n_pixels), and puts neighbours side by side. Data that are not finite are
    left out.
    """
    sigmas, residuals = np.zeros(len(data)), np.empty(data.shape[1])
    for i in range(len(data)):
        count, mean, spread, misfit = 0, 0.0, 0.0, 0.0
        for p in order[i % len(order)]:
            if np.isfinite(data[i, p]):
                residuals[count] = data[i, p] - models[i, p]
                misfit += residuals[count] ** 2
                count, mean = count + 1, mean + data[i, p]
        mean /= max(count, 1)
        for value in data[i]:
            spread += (value - mean) ** 2 if np.isfinite(value) else 0.0
        if misfit > _LEAST_MISFIT**2 * spread:
            for lag in range(1, _LAGS + 1):
                sigmas[i] = max(sigmas[i], _fisher_z(residuals[:count], misfit, lag, dof[i]))
    return sigmas


@step
def _fisher_z(residuals: Array, misfit: float, lag: int, dof: int) -> float:
    """Return the significance of the correlation at one lag. `misfit` is the sum of squares."""
    correlation = variance = 0.0
    for p in range(len(residuals) - lag):
        product = residuals[p] * residuals[p + lag] * (1 / misfit)
        correlation, variance = correlation + product, variance + product**2
    if abs(correlation) < _HARMLESS_CORRELATION:
        return 0.0
    # Where some pixels are far noisier than others, only those count.
    return np.arctanh(abs(correlation)) * min(1 / variance, max(dof, 0)) ** 0.5
