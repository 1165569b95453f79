"""Noise that is correlated between neighbouring pixels."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fauve.errors import FauveError

# Sequences quoted to two decimals may dip this far below zero power by rounding alone.
_ROUNDING = 1e-3


def check_correlation(correlation: Any) -> NDArray[np.float64]:
    """Return correlations at lags 1, 2, ..., as (lags,) or (n, lags), if noise can have them."""
    lags = np.atleast_1d(np.asarray(correlation, np.float64))
    for sequence in np.unique(lags, axis=0) if lags.ndim == 2 else [lags]:
        if not _has_positive_power(tuple(sequence.tolist())):
            raise FauveError(
                f"correlation {sequence.tolist()} is not a valid covariance, since it implies "
                "negative noise power; give it from lag 1 on, and let it fall smoothly to zero"
            )
    return lags


@lru_cache(maxsize=64)
def _has_positive_power(lags: tuple[float, ...]) -> bool:
    if not np.isfinite(lags).all():
        return False
    return bool(noise_power(np.array(lags), max(1024, 64 * len(lags))).min() >= -_ROUNDING)


def noise_power(lags: NDArray[np.float64], n_pixels: int) -> NDArray[np.float64]:
    """Return the power spectrum of unit noise, at the frequencies of `rfft` for `n_pixels`."""
    return 1 + 2 * np.fft.rfft(np.append(0, lags), n_pixels).real


def draw_noise(
    generator: np.random.Generator, shape: tuple[int, int], lags: NDArray[np.float64] | None
) -> NDArray[np.float32]:
    """Draw (n, n_pixels) Gaussian noise of unit variance, correlated at `lags` if given."""
    if lags is None or not len(lags):
        return generator.standard_normal(shape, np.float32)
    from scipy import fft

    length = fft.next_fast_len(shape[1] + len(lags), real=True)
    white = generator.standard_normal((shape[0], length), np.float32)
    amplitude = np.sqrt(np.maximum(noise_power(lags, length), 0), dtype=np.float32)
    return fft.irfft(fft.rfft(white) * amplitude, length)[:, : shape[1]]
