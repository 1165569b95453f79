import numpy as np
import pytest
from astropy.io import fits

from fauve.models.gaussian.beam import beam_correlation
from fauve.models.gaussian.shapes import gaussian, lecture_shape, pixel_grid
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

HEADER = {
    **{"CTYPE1": "RA---SIN", "CRVAL1": 150.0, "CDELT1": -1 / 3600, "CRPIX1": 41.0},
    **{"CTYPE2": "DEC--SIN", "CRVAL2": 60.0, "CDELT2": 1 / 3600, "CRPIX2": 31.0},
    **{"CTYPE3": "FREQ", "CRVAL3": 1.4e9, "CTYPE4": "STOKES", "BUNIT": "JY/BEAM"},
    **{"BMAJ": 5 / 3600, "BMIN": 3 / 3600, "BPA": 30.0},
}


@pytest.fixture
def radio(tmp_path, rng):
    """A radio map with a blank strip, and sources of 2 Jy at (40, 30) and 1 Jy at (70, 55)."""
    beam = 5, 3, np.radians(120)
    shape = lecture_shape(beam[0] / FWHM_PER_SIGMA, beam[1] / FWHM_PER_SIGMA, beam[2])
    xy = pixel_grid((80, 100))
    image = gaussian(xy, 2, 40, 30, *shape) + gaussian(xy, 1, 70, 55, *shape)
    image += 0.01 * beam_correlation(beam).draw(rng, 1, image.shape)[0]
    image[:, :15] = np.nan
    fits.writeto(tmp_path / "radio.fits", image[None, None], fits.Header(HEADER))
    return tmp_path / "radio.fits"
