"""ESO: phase 3 spectra from the archive, and the one-dimensional products of its pipelines."""

import numpy as np

from fauve.formats import columns
from fauve.formats.contents import Contents
from fauve.formats.fits import images
from fauve.formats.fits.hdus import Hdu
from fauve.formats.fits.header import Header
from fauve.formats.fits.observation import barycentric_correction
from fauve.formats.options import ReadOptions
from fauve.formats.sheet import Sheet

# Their early phase 3 files are in air too, without the UCD that says so.
_IN_AIR = ("UVES", "XSHOOTER", "SHOOT", "GIRAFFE", "HARPS", "FEROS", "FORS", "EFOSC")
_IN_VACUUM = ("ESPRESSO", "CRIRES", "NIRPS")
_TOPOCENTRIC = ("UVES", "XSHOOTER", "SHOOT")

# For each arm: its longest wavelength in nm, its slit's key, and resolving powers by slit width.
_XSHOOTER = (
    (600, "ESO INS OPTI3 NAME", {"0.5": 9700, "0.8": 6700, "1.0": 5400, "1.3": 4100, "1.6": 3200}),
    (
        1100,
        "ESO INS OPTI4 NAME",
        {"0.4": 18400, "0.7": 11400, "0.9": 8900, "1.2": 6500, "1.5": 5000},
    ),
    (2600, "ESO INS OPTI5 NAME", {"0.4": 11600, "0.6": 8100, "0.9": 5600, "1.2": 4300}),
)

XSHOOTER_MASK_BITS = 0x7FFFFFFF & ~(1 << 0 | 1 << 4 | 1 << 22)
"""All but a corrected telluric line, a removed cosmic ray, and interpolated flux."""


def recognises(hdus: list[Hdu]) -> bool:
    header = hdus[0].header
    return header.text("PRODCATG").startswith("SCIENCE.SPECTRUM") or "ESO PRO CATG" in header


def read(hdus: list[Hdu], options: ReadOptions) -> Contents:
    header = hdus[0].header
    instrument = header.text("INSTRUME")
    if len(hdus) > 1 and hdus[1].is_table and not hdus[0].shape:
        table = hdus[1].sheet
        contents = columns.read(Sheet(table.columns, table.units), options)
        contents.medium = contents.medium or _medium(instrument, hdus[1].header.text("TUCD1"))
    else:
        contents = images.read(hdus, options)
        contents.medium = _medium(instrument, "")
    if "SHOOT" in instrument:
        contents.mask_bits = XSHOOTER_MASK_BITS
        if "SPEC_RES" not in header and contents.unit == "nm":
            contents.resolution = _xshooter_resolution(header, np.nanmax(contents.wavelength[:]))
    if "SPECSYS" not in header and instrument in _TOPOCENTRIC:
        contents.barycentric = barycentric_correction(header)
    contents.ids = header.first("ESO OBS TARG NAME") if "PRODCATG" not in header else None
    return contents


def _medium(instrument: str, ucd: str) -> str | None:
    if "OBS.ATMOS" in ucd or instrument.startswith(_IN_AIR):
        return "air"
    return "vacuum" if instrument.startswith(_IN_VACUUM) else None


def _xshooter_resolution(header: Header, longest: float) -> object:
    for end, key, by_slit in _XSHOOTER:
        if longest < end:
            power = by_slit.get(header.text(key)[:3])
            return np.full((1, 1), float(power)) if power else None
    return None
