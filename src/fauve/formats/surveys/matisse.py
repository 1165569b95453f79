"""The RVS spectra that MATISSE v4 takes: a (pixels, stars) image, then a start and a step in nm."""

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.fits.hdus import Hdu
from fauve.formats.options import ReadOptions
from fauve.formats.surveys import gaia

# Its 800 pixels are means of three of DR3's, whose correlations then sum to this one.
_BINNED_STEP, _BINNED_CORRELATION = 0.03, (0.29,)


def recognises(hdus: list[Hdu]) -> bool:
    if len(hdus) < 2 or len(hdus[0].shape) not in (1, 2) or "CRVAL1" in hdus[0].header:
        return False
    return hdus[1].shape in ((2,), (2, 1), (1, 2))


def read(hdus: list[Hdu], options: ReadOptions) -> Contents:
    flux = np.atleast_2d(hdus[0].image[:].T)
    start, step = hdus[1].image[:].ravel()
    contents = Contents(flux, wavelength=start + step * np.arange(flux.shape[1]), unit="nm")
    # The layout states neither medium nor resolution, so only Gaia's own window implies them.
    if abs(10 * start - gaia.FIRST) < 5:
        contents.medium, contents.resolution = "vacuum", gaia.RESOLUTION
        binned = np.isclose(step, _BINNED_STEP)
        contents.correlation = _BINNED_CORRELATION if binned else gaia.noise_correlation(10 * step)
    return contents
