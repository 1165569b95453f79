"""The lecture's alternatives to maximum likelihood, which need no iteration and give no errors.

Each takes stamps whose background has been subtracted, (n, height, width) or one, and leaves out
NaN. Each returns a `Result`, so that `monte_carlo` can measure its bias and scatter.
"""

import numpy as np
from numpy.typing import ArrayLike

from fauve.fitting.functions.gaussians import as_stamps
from fauve.kernels.jit import Array
from fauve.models.gaussian.shapes import pixel_grid
from fauve.result import Flag, Result
from fauve.spectra.wavelengths import FWHM_PER_SIGMA


def peak_pixel(stamps: ArrayLike) -> Result:
    """Take the amplitude, x and y of the highest pixel."""
    values = _filled(stamps, -np.inf)
    flat = values.reshape(len(values), -1)
    y, x = np.unravel_index(flat.argmax(axis=1), values.shape[1:])
    return _result(amplitude=flat.max(axis=1), x=x, y=y)


def centroid(stamps: ArrayLike) -> Result:
    """Take the flux-weighted means of x and y (Equations 3 and 4)."""
    values = _filled(stamps, 0)
    total = values.sum(axis=(1, 2), dtype=float)
    moments = np.einsum("nij,aij->an", values, pixel_grid(values.shape[1:]))
    x, y = moments / np.where(total > 0, total, np.nan)
    return _result(x=x, y=y)


def projections(stamps: ArrayLike) -> Result:
    """Sum along each axis, and take x and y from the peaks, and sx and sy from their widths.

    Projections cannot show a rotation, so the widths are the lecture's only where beta is 0.
    """
    values = _filled(stamps, 0)
    (x, sx), (y, sy) = (_peak_and_width(values.sum(axis=axis, dtype=float)) for axis in (1, 2))
    return _result(x=x, y=y, sx=sx, sy=sy)


def _peak_and_width(profiles: Array) -> tuple[Array, Array]:
    """Return where (n, length) profiles peak, and the sigma that their half maxima imply."""
    above = np.pad(profiles, ((0, 0), (1, 1)))
    above -= above.max(axis=1, keepdims=True) / 2
    peak, places, rows = above.argmax(axis=1), np.arange(above.shape[1]), np.arange(len(above))
    left = np.where((above <= 0) & (places < peak[:, None]), places, 0).max(axis=1)
    right = np.where((above <= 0) & (places > peak[:, None]), places, places[-1]).min(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        start = left + above[rows, left] / (above[rows, left] - above[rows, left + 1])
        end = right - above[rows, right] / (above[rows, right] - above[rows, right - 1])
    return np.where(peak > 0, peak - 1, np.nan), (end - start) / FWHM_PER_SIGMA


def _filled(stamps: ArrayLike, missing: float) -> Array:
    values = as_stamps(stamps)
    return np.where(np.isfinite(values), values, missing)


def _result(**estimates: Array) -> Result:
    values = np.column_stack(list(estimates.values())).astype(float)
    failed = ~np.isfinite(values).all(axis=1)
    values[failed] = np.nan
    n, m = values.shape
    unknown = np.full((n, m, m), np.nan), np.full(n, np.nan), np.zeros(n, int)
    return Result(tuple(estimates), values, *unknown, np.where(failed, Flag.NOT_DETECTED, 0))
