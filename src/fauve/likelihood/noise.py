"""Noise that is not white and Gaussian: correlated between pixels, or from counting."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fauve.correlation import check_correlation
from fauve.errors import FauveError
from fauve.kernels.jit import Array, step

# A model of 0 counts would have infinite weight, so the deviance is rounded off below this.
_FEWEST_COUNTS = 1e-6

# A Gaussian has fallen to 4e-6 at this many sigma.
_GAUSSIAN_REACH = 5


@dataclass(frozen=True, eq=False)
class Correlation:
    """The correlation of stationary noise.

    Attributes:
        kernel: its value at each offset, with 1 in the middle, in as many dimensions as the data.
    """

    kernel: Array

    @classmethod
    def at_lags(cls, lags: Sequence[float] | Array) -> Correlation:
        """Return the correlation along one axis that has these values at lags 1, 2, ..."""
        values = check_correlation(np.ravel(lags))
        return cls(np.r_[values[::-1], 1, values])

    @classmethod
    def gaussian(cls, covariance: Array) -> Correlation:
        """Return the correlation in an image that is a Gaussian of (2, 2) covariance in (x, y)."""
        x, y = np.ceil(_GAUSSIAN_REACH * np.sqrt(np.diag(covariance)))
        offsets = np.stack(np.meshgrid(np.arange(-x, x + 1), np.arange(-y, y + 1)), axis=-1)
        return cls(np.exp(-0.5 * (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=-1)))

    @classmethod
    def of(cls, given: Any, shape: tuple[int, ...]) -> Correlation | None:
        """Interpret a user's `correlation=` for data of this shape."""
        if given is None:
            return None
        correlation = given if isinstance(given, cls) else cls.at_lags(given)
        if correlation.kernel.ndim != len(shape):
            raise FauveError(
                f"the correlation has {correlation.kernel.ndim} axes, but the data have "
                f"{len(shape)}; give a Correlation whose kernel has as many"
            )
        return correlation

    @property
    def area(self) -> float:
        """The factor by which the correlation raises the variance of chi-square."""
        return float((self.kernel**2).sum())

    def project(self, rows: Array) -> Array:
        """Return (k, m, m) X^T E X of Equation 16, for the (k, m, *shape) rows of X^T."""
        from scipy import fft

        periods = self._periods(rows.shape[2:])
        # Parseval's theorem, where the half spectrum of real data counts most terms twice.
        weights = np.maximum(self._power(periods), 0) / np.prod(periods)
        weights[..., 1 : (periods[-1] + 1) // 2] *= 2
        spectra = fft.rfftn(rows, periods) * np.sqrt(weights)
        parts = spectra.reshape(*rows.shape[:2], weights.size).view(float)
        return parts @ parts.swapaxes(1, 2)

    def draw(self, rng: np.random.Generator, n: int, shape: tuple[int, ...]) -> Array:
        """Return (n, *shape) noise of unit variance."""
        from scipy import fft

        periods = self._periods(np.maximum(shape, self.kernel.shape))
        spectra = fft.rfftn(rng.standard_normal((n, *periods)), periods)
        noise = fft.irfftn(spectra * np.sqrt(np.maximum(self._power(periods), 0)), periods)
        return noise[(slice(None), *map(slice, shape))]

    def _periods(self, shape: Any) -> tuple[int, ...]:
        """Return transform lengths at which neither the data nor the kernel wrap round."""
        from scipy.fft import next_fast_len

        lengths = zip(shape, self.kernel.shape, strict=True)
        return tuple(next_fast_len(int(max(n + k // 2, k)), real=True) for n, k in lengths)

    def _power(self, periods: tuple[int, ...]) -> Array:
        sizes = np.array(self.kernel.shape)
        padded = np.pad(self.kernel, [(0, extra) for extra in periods - sizes])
        return np.fft.rfftn(np.roll(padded, -(sizes // 2), range(len(sizes)))).real


def covariance_root(covariance: Any, n_pixels: int) -> Array:
    """Return the lower Cholesky factor of a user's covariance matrix."""
    matrix = np.asarray(covariance, float)
    if matrix.shape != (n_pixels, n_pixels):
        raise FauveError(f"the covariance has shape {matrix.shape}; give {(n_pixels, n_pixels)}")
    if np.abs(matrix - matrix.T).max() <= 1e-6 * np.abs(matrix).max():
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrix)
    raise FauveError("the covariance must be finite, symmetric and positive definite; check it")


@step
def weigh_counts(design: Array, counts: Array, expected: Array, used: Array) -> float:
    """Divide a (m + 1, n_pixels) design by the Poisson error of the model. Return the deviance.

    Gauss-Newton steps on that design are Fisher's scoring, which ends at the Poisson likelihood's
    maximum. The deviance takes the place of chi-square. `expected` is overwritten.
    """
    deviance = 0.0
    for p in range(len(counts)):
        mean = expected[p]
        if used[p] > 0 and counts[p] > 0:
            deviance += 2 * (mean - counts[p] + counts[p] * np.log(counts[p] / mean))
        elif used[p] > 0:
            # Negative models cost a finite amount, so that a search can follow a model of 0.
            mean = max(abs(mean), _FEWEST_COUNTS)
            deviance += mean + expected[p] ** 2 / mean
        expected[p] = 1 / np.sqrt(mean) if used[p] > 0 else 0.0
    for row in design:
        for p in range(len(counts)):
            row[p] *= expected[p]
    return deviance
