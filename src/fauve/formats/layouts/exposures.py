"""The single exposures that some surveys store beside their sums."""

import re

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.failures import NoSpectrum
from fauve.formats.fits.observation import DAY, MJD_ZERO, as_mjd
from fauve.formats.layouts.layout import pipelines_velocity
from fauve.formats.sheet import Sheet, as_number

_LAMOST_TIME_ZONE = 8 / 24


def lamost(contents: Contents, sheet: Sheet) -> None:
    """LAMOST keeps local time. Its obsid is of one night, so the id becomes the star's name."""
    is_sum = sheet.fact("EXTNAME").startswith("COADD_")
    if is_sum and any(re.match("[BR]-", name) for name in sheet.extensions):
        raise NoSpectrum("this is a sum of exposures")
    start, end = (as_mjd(sheet.fact(key)) for key in ("DATE-BEG", "DATE-END"))
    if minute := as_number(sheet.fact("LMJM")):
        start = 60 * minute / DAY
        end = start + (as_number(sheet.fact("EXPTIME")) or 0) / DAY
    if start and end:
        contents.facts["mjd"] = (start + end) / 2 - _LAMOST_TIME_ZONE
    if "id" not in contents.origin and sheet.fact("DESIG") and sheet.fact("OBSID").isdecimal():
        contents.facts["obsid"] = int(sheet.fact("OBSID"))
        contents.ids, contents.integer_id = sheet.fact("DESIG"), ""


def apogee(contents: Contents, sheet: Sheet) -> None:
    """An apStar's visits follow its two sums, each shifted to rest by the pipeline's velocity."""
    if "JD1" not in sheet.meta:
        return
    if (shape := sheet.shape("hdu1"))[1:] and shape[0] > 2:
        flux, contents.error, contents.mask = (
            sheet.numbers(sheet.aliases[f"hdu{number}"])[2:] for number in (1, 2, 3)
        )
        contents.flux = np.where(flux == 0, np.nan, flux)
    date, velocity, error = (
        np.array([as_number(sheet.fact(f"{key}{i + 1}")) for i in range(len(contents))], float)
        for key in ("JD", "VHELIO", "VERR")
    )
    contents.facts |= {"mjd": date - MJD_ZERO} | pipelines_velocity(velocity, error)
    known = np.isfinite(contents.facts["rv_pipeline"])
    if known.any():
        contents.frame, contents.barycentric = "BARYCENT", np.where(known, velocity, 0)
        contents.flux = np.where(known[:, None], contents.flux, np.nan)
