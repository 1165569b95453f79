"""SDSS and BOSS: one object's `spec` file, a plate's `spPlate`, and the older `spSpec`."""

from typing import Any

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.fits.hdus import Hdu
from fauve.formats.lazy import derived
from fauve.formats.options import ReadOptions
from fauve.formats.surveys.widths import fill_gaps
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

MASK_BITS = sum(1 << bit for bit in (18, 22, 24, 25, 27))
"""FULLREJECT, BRIGHTSKY, NODATA, COMBINEREJ and BADSKYCHI. Bits under 16 mark whole fibres."""

NOMINAL_RESOLUTION = 2000.0

# `wdisp` is a Gaussian's sigma, in pixels of 1e-4 in log10(wavelength).
_RESOLUTION_AT_UNIT_WDISP = 1 / (FWHM_PER_SIGMA * 1e-4 * np.log(10))


def recognises(hdus: list[Hdu]) -> bool:
    header = hdus[0].header
    if len(hdus[0].shape) == 2:
        return header.text("TELESCOP").startswith("SDSS") and "COEFF0" in header
    return (
        len(hdus) > 1 and hdus[1].is_table and {"loglam", "and_mask"} <= set(hdus[1].sheet.columns)
    )


def read(hdus: list[Hdu], options: ReadOptions) -> Contents:
    header = hdus[0].header
    if not hdus[0].shape:
        contents = _read_spec(hdus[1].sheet.columns)
    elif len(hdus) > 5 and hdus[1].shape == hdus[0].shape:
        contents = _read_plate(hdus)
    else:
        flux, _, error, mask = hdus[0].image[:4]
        contents = Contents(flux, error=error, mask=mask, resolution=NOMINAL_RESOLUTION)
    if contents.wavelength is None:
        pixels = np.arange(contents.flux.shape[1])
        contents.wavelength = 10 ** (header["COEFF0"] + header["COEFF1"] * pixels)
    contents.medium, contents.mask_bits = "vacuum", MASK_BITS
    plate, day = header.first("PLATEID", "FIELDID"), header.get("MJD")
    if len(contents) > 1:
        contents.ids = np.array([f"{plate:0>4}-{day}-{i + 1:04}" for i in range(len(contents))])
        return contents
    if plate and (fibre := header.first("FIBERID", "CATALOGID")):
        contents.ids = f"{plate:0>4}-{day}-{fibre:0>4}"
    # RA and DEC are those of the plate's centre.
    contents.ra, contents.dec = header.first("PLUG_RA", "RAOBJ"), header.first("PLUG_DEC", "DECOBJ")
    contents.ra, contents.dec = contents.ra or np.nan, contents.dec or np.nan
    return contents


def _read_spec(table: dict[str, Any]) -> Contents:
    return Contents(
        table["flux"],
        ivar=table["ivar"],
        wavelength=10 ** table["loglam"][:].astype(float),
        mask=table["and_mask"],
        resolution=_resolution(table["wdisp"][:]) if "wdisp" in table else NOMINAL_RESOLUTION,
    )


def _read_plate(hdus: list[Hdu]) -> Contents:
    fibres = hdus[5].sheet.columns
    return Contents(
        hdus[0].image,
        ivar=hdus[1].image,
        mask=hdus[2].image,
        resolution=derived(hdus[4].image, _resolution),
        ra=fibres["ra"],
        dec=fibres["dec"],
    )


def _resolution(wdisp: Any) -> Any:
    nominal = _RESOLUTION_AT_UNIT_WDISP / NOMINAL_RESOLUTION
    return _RESOLUTION_AT_UNIT_WDISP / fill_gaps(wdisp, nominal)
