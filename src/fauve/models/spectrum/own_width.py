"""The blur that takes the prepared models to each spectrum's own resolution."""

import numpy as np

from fauve.jit import Array, kernel
from fauve.models.spectrum.prepared import PreparedGrid


def lacking_variance(width: Array, position: Array, prepared: PreparedGrid, n: int) -> Array:
    """Return `Pixels.blur` for n spectra, from their (n, w or 1) line widths."""
    variance = np.zeros((n, len(prepared.axis) + 1), np.float32)
    own = np.broadcast_to((width / prepared.pixel_size) ** 2, (n, width.shape[1])).astype(
        np.float32
    )
    present = ((prepared.width / prepared.pixel_size) ** 2).astype(np.float32)
    _spread(own, position, float(prepared.shifts.mean() / prepared.pixel_size), present, variance)
    return variance


@kernel
def _spread(own: Array, position: Array, shift: float, present: Array, variance: Array) -> None:
    """Give each pixel of the lattice the variance that it lacks at the data's nearest pixel."""
    for i in range(len(own)):
        places, q, wanted = position[min(i, len(position) - 1)], 0, np.float32(0)
        for p in range(own.shape[1] + 1):
            end = len(present)
            if p < own.shape[1]:
                if not (own[i, p] > 0 and places[p] > 0):
                    continue
                wanted, end = own[i, p], min(int(places[p] - shift) + 1, end)
            while q < end:
                variance[i, q] = max(wanted - present[q], np.float32(0))
                variance[i, -1] = max(variance[i, -1], variance[i, q])
                q += 1
