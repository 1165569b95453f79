"""APOGEE: combined spectra (apStar), normalised ones (aspcapStar), and single visits (apVisit)."""

from typing import Any

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.fits.axis import wavelength_axis
from fauve.formats.fits.hdus import Hdu
from fauve.formats.options import ReadOptions

RESOLUTION = 22_500.0

MASK_BITS = 0x50FF
"""Bits 0 to 7 (bad pixels and calibrations), SIG_SKYLINE and NOT_ENOUGH_PSF."""


def recognises(hdus: list[Hdu]) -> bool:
    if len(hdus) < 4 or hdus[0].shape or not hdus[1].shape or hdus[2].shape != hdus[1].shape:
        return False
    on_common_axis = hdus[1].header.get("CRVAL1") == 4.179 and hdus[1].shape[-1] == 8575
    return on_common_axis or _is_visit(hdus)


def _is_visit(hdus: list[Hdu]) -> bool:
    chips = hdus[1].shape in ((3, 2048), (3, 4096))
    return chips and hdus[0].header.text("TELESCOP")[:3] in ("APO", "LCO")


def read(hdus: list[Hdu], options: ReadOptions) -> Contents:
    header = hdus[0].header
    frame: dict[str, Any]
    if _is_visit(hdus):
        # The chips are stored from red to blue, and visits are in the observer's frame.
        flux, error, mask, wavelength = (hdu.image[:][::-1].ravel() for hdu in hdus[1:5])
        frame = {"arms": (hdus[1].shape[1],) * 3, "barycentric": header.get("BC")}
    else:
        flux, error, third = map(_combined, hdus[1:4])
        # In aspcapStar the third image is the pipeline's best model.
        mask = third if third.dtype.kind in "iu" else None
        wavelength, frame = wavelength_axis(hdus[1].header, len(flux)), {}
    return Contents(
        np.where(flux == 0, np.nan, flux),
        error=error,
        wavelength=wavelength,
        medium="vacuum",
        resolution=RESOLUTION,
        mask=mask,
        mask_bits=MASK_BITS,
        ids=header.first("OBJID", "OBJ", "APOGEE_ID"),
        **frame,
    )


def _combined(hdu: Hdu) -> Any:
    return hdu.image[:] if len(hdu.shape) == 1 else hdu.image[:1][0]
