"""GALAH DR3 and DR4: one file for each star and camera."""

import re
from pathlib import PurePath

from fauve.formats.contents import Contents
from fauve.formats.fits.axis import wavelength_axis
from fauve.formats.fits.hdus import Hdu
from fauve.formats.options import ReadOptions
from fauve.formats.surveys.widths import fill_gaps

RESOLUTION = 28_000.0

_RELATIVE_ERRORS = ("INPUT_SIGMA", "RELATIVE_ERROR")


def recognises(hdus: list[Hdu]) -> bool:
    hermes = hdus[0].header.text("INSTRUME").startswith("HERMES")
    return hermes and any(hdu.name in _RELATIVE_ERRORS for hdu in hdus)


def read(hdus: list[Hdu], options: ReadOptions) -> Contents:
    """Read the spectrum as observed: DR3's normalised one is shifted off its errors' axis."""
    header, flux = hdus[0].header, hdus[0].image[:]
    named = {hdu.name: hdu for hdu in hdus}
    relative = next(named[name] for name in _RELATIVE_ERRORS if name in named).image[:]
    wavelength = wavelength_axis(header, len(flux))
    contents = Contents(flux, error=abs(relative * flux), wavelength=wavelength, medium="air")
    if profile := named.get("RESOLUTION_PROFILE"):
        contents.fwhm = fill_gaps(profile.image[:], wavelength.mean() / RESOLUTION)
    else:
        contents.resolution = RESOLUTION
    # DR4 gives the sobject_id only in the file's name, where the camera's number follows it.
    names = f"{header.text('OBJECT')} {PurePath(hdus[0].source).name}"
    contents.ids = found[1] if (found := re.search(r"\b(\d{15})[1-4]?\b", names)) else None
    ra, dec = header.first("RA_ICRS", "RA"), header.first("DEC_ICRS", "DEC")
    contents.ra, contents.dec = (ra, dec) if ra or dec else (None, None)
    return contents
