"""DESI's coadds and spectra files: many targets, each in up to three arms."""

from typing import Any

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.fits.hdus import Hdu
from fauve.formats.lazy import derived, side_by_side
from fauve.formats.options import ReadOptions
from fauve.formats.surveys.widths import fill_gaps
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

NOMINAL_FWHM = 1.7
"""Angstrom, for fibres that have no resolution data."""


def recognises(hdus: list[Hdu]) -> bool:
    return any(hdu.name == "FIBERMAP" for hdu in hdus) and bool(_arms(hdus))


def _arms(hdus: list[Hdu]) -> list[str]:
    names = {hdu.name for hdu in hdus}
    return [arm for arm in ("B", "R", "Z", "BRZ") if {f"{arm}_FLUX", f"{arm}_IVAR"} <= names]


def read(hdus: list[Hdu], options: ReadOptions) -> Contents:
    named, arms = {hdu.name: hdu for hdu in hdus}, _arms(hdus)
    axes = [named[f"{arm}_WAVELENGTH"].image[:] for arm in arms]
    targets = named["FIBERMAP"].sheet.columns

    def images(kind: str) -> list[Any]:
        found = [named.get(f"{arm}_{kind}") for arm in arms]
        return [hdu.image for hdu in found if hdu] if all(found) else []

    widths = list(map(_fwhm, images("RESOLUTION"), axes))
    return Contents(
        side_by_side(images("FLUX")),
        ivar=side_by_side(images("IVAR")),
        mask=side_by_side(masks) if (masks := images("MASK")) else None,
        wavelength=np.concatenate(axes),
        medium="vacuum",
        fwhm=side_by_side(widths) if widths else NOMINAL_FWHM,
        arms=tuple(map(len, axes)),
        ids=targets["targetid"],
        ra=targets.get("target_ra"),
        dec=targets.get("target_dec"),
    )


def _fwhm(diagonals: Any, wavelength: Any) -> Any:
    """Return the width of the Gaussian through the three central diagonals of each matrix.

    The outer diagonals ring about zero, which would spoil a second moment.
    """
    middle = diagonals.shape[1] // 2

    def width(matrices: Any) -> Any:
        before, peak, after = (matrices[:, middle + i].astype(float) for i in (-1, 0, 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            sigma = np.log(peak**2 / (before * after)) ** -0.5
        return fill_gaps(FWHM_PER_SIGMA * sigma * np.gradient(wavelength), NOMINAL_FWHM)

    return derived(diagonals, width, (len(diagonals), len(wavelength)))
