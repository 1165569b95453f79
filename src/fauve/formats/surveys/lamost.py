"""LAMOST: low resolution as an image or a table, and medium resolution in two arms."""

from typing import Any

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.fits.hdus import Hdu
from fauve.formats.fits.observation import stated_medium
from fauve.formats.options import ReadOptions

LOW_RESOLUTION, MEDIUM_RESOLUTION = 1800.0, 7500.0


def recognises(hdus: list[Hdu]) -> bool:
    if hdus[0].header.text("TELESCOP") != "LAMOST":
        return False
    return len(hdus[0].shape) == 2 or any(
        hdu.is_table and "ivar" in hdu.sheet.columns for hdu in hdus
    )


def read(hdus: list[Hdu], options: ReadOptions) -> Contents:
    header = hdus[0].header
    tables = [hdu for hdu in hdus if hdu.is_table and "ivar" in hdu.sheet.columns]
    # Single exposures follow the sums, and serve only where there are no sums.
    tables = [hdu for hdu in tables if hdu.name.startswith("COADD")] or tables
    arms = [_from_image(hdus[0])] if hdus[0].shape else list(map(_from_table, tables))
    wavelength, flux, ivar, mask = map(np.concatenate, zip(*arms, strict=True))
    in_arms = any(hdu.name.endswith(("_B", "_R")) or hdu.name[:2] in ("B-", "R-") for hdu in tables)
    return Contents(
        flux,
        ivar=ivar,
        wavelength=wavelength,
        medium=stated_medium(header) or "vacuum",
        resolution=MEDIUM_RESOLUTION if in_arms else LOW_RESOLUTION,
        mask=mask,
        arms=tuple(len(arm[0]) for arm in arms),
        ids=header.get("OBSID"),
    )


def _from_image(hdu: Hdu) -> tuple[Any, ...]:
    # The third row holds wavelengths only in later releases, and the header always does.
    flux, ivar, _, mask = hdu.image[:4]
    logarithm = hdu.header["COEFF0"] + hdu.header["COEFF1"] * np.arange(len(flux))
    return 10**logarithm, flux, ivar, mask


def _from_table(hdu: Hdu) -> tuple[Any, ...]:
    table = {name: column[:].ravel() for name, column in hdu.sheet.columns.items()}
    wavelength = 10 ** table["loglam"].astype(float) if "loglam" in table else table["wavelength"]
    mask = table.get("andmask", table.get("pixmask", np.zeros(len(wavelength))))
    return wavelength, table["flux"], table["ivar"], mask
