"""The blur that takes the prepared models to each spectrum's own resolution."""

import numpy as np

from fauve.kernels.jit import Array, kernel
from fauve.models.spectrum.pixels import Pixels
from fauve.models.spectrum.prepared import PreparedGrid


def lacking_variance(pixels: Pixels, prepared: PreparedGrid, shifts: Array) -> Array:
    """Return (n, lattice + 1) variances in pixels^2, for spectra at (n,) shifts in ln(wavelength).

    Each row ends with its largest value. There are no rows where no blur is needed.
    """
    if not len(pixels.own_width):
        return np.empty((0, 0), np.float32)
    own, present = ((w / prepared.pixel_size) ** 2 for w in (pixels.own_width, prepared.width))
    own = np.broadcast_to(own, (len(shifts), own.shape[1])).astype(np.float32)
    variance = np.zeros((len(shifts), len(present) + 1), np.float32)
    _spread(
        own, pixels.position, shifts / prepared.pixel_size, present.astype(np.float32), variance
    )
    return variance


@kernel
def _spread(own: Array, position: Array, shifts: Array, present: Array, variance: Array) -> None:
    """Give each pixel of the lattice the variance that it lacks at the data's nearest pixel."""
    for i in range(len(own)):
        places, q, wanted = position[min(i, len(position) - 1)], 0, np.float32(0)
        for p in range(own.shape[1] + 1):
            end = len(present)
            if p < own.shape[1]:
                if not (own[i, p] > 0 and places[p] > 0):
                    continue
                wanted, end = own[i, p], min(int(places[p] - shifts[i]) + 1, end)
            while q < end:
                variance[i, q] = max(wanted - present[q], np.float32(0))
                variance[i, -1] = max(variance[i, -1], variance[i, q])
                q += 1
