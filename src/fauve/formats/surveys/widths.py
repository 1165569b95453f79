"""Widths of the line-spread function, which pipelines leave at zero where pixels are bad."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def fill_gaps(widths: Any, nominal: float) -> NDArray[np.float64]:
    """Interpolate (n, pixels) widths across bad values. A row with no good one gets `nominal`."""
    widths = np.array(widths, np.float64, ndmin=2)
    good = np.isfinite(widths) & (widths > 0)
    pixels = np.arange(widths.shape[1])
    for row in np.flatnonzero(~good.all(axis=1)):
        known = good[row]
        widths[row] = (
            np.interp(pixels, pixels[known], widths[row, known]) if known.any() else nominal
        )
    return widths
