import numpy as np
import pytest
from astropy import units as u
from astropy.nddata import StdDevUncertainty

import fauve

specutils = pytest.importorskip("specutils")


def test_a_spectrum_goes_straight_into_a_fit_once_its_medium_and_resolution_are_given():
    stars = fauve.simulate("rvs-raw", 2)
    error = StdDevUncertainty(np.broadcast_to(stars.error, stars.flux.shape))
    spectrum = specutils.Spectrum(
        stars.flux * u.Jy, stars.wavelength / 10 * u.nm, uncertainty=error
    )
    with pytest.raises(fauve.FauveError, match="medium="):
        fauve.fit("rvs-raw", spectrum)
    stated = {"medium": stars.medium, "resolution": float(stars.resolution)}
    plain = fauve.Spectra(stars.flux, error.array, wavelength=stars.wavelength, **stated)
    found, expected = fauve.fit("rvs-raw", spectrum, **stated), fauve.fit("rvs-raw", plain)
    assert (np.abs(found.values - expected.values) < 0.01 * expected.errors).all()
