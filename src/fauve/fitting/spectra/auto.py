"""The grid "auto": for each spectrum, the bundled grid that suits its wavelengths."""

import numpy as np

from fauve.grid import Grid, GridSource
from fauve.kernels.jit import Array
from fauve.spectra import Spectra

AUTO = "auto"
CHOICES = ("rvs", "optical")

# Between here and the range of `rvs` there is little but water vapour.
_REDDEST_OPTICAL_START = 8100.0


def is_auto(source: GridSource) -> bool:
    return isinstance(source, str) and source == AUTO


def choose(spectra: Spectra | None) -> Array:
    """Return (n or 1,) which of `CHOICES` each spectrum gets."""
    if spectra is None or spectra.wavelength is None:
        return np.zeros(1, int)
    starts = np.atleast_2d(spectra.wavelength)[:, [arm.start for arm in spectra.arm_slices]]
    return (starts < _REDDEST_OPTICAL_START).any(axis=1).astype(int)


def grid_for(source: GridSource, spectra: Spectra | None = None) -> Grid:
    """Open a grid. For "auto" it is the one that most of the spectra get, or else Gaia's."""
    if isinstance(source, Grid):
        return source
    from fauve.formats import read_grid

    return read_grid(CHOICES[np.bincount(choose(spectra)).argmax()] if is_auto(source) else source)
